"""The status of a Knative PodAutoscaler, from which Knative derives that of its Revision."""

from tidebook.domain.autoscaler.events import ShownStatus
from tidebook.domain.autoscaler.phases import Phase
from tidebook.infra.kubernetes.api import Object
from tidebook.infra.kubernetes.plan import condition

_MESSAGES = {
    "Queued": "Requests wait while pods start.",
    "NoTraffic": "There is no traffic.",
    "TimedOut": "The pods did not become ready in time.",
}


def has_condition(item: Object | None, name: str) -> bool:
    conditions = ((item or {}).get("status") or {}).get("conditions") or ()
    return any(entry["type"] == name and entry["status"] == "True" for entry in conditions)


def status_of(
    shown: ShownStatus, ready: int, resource: Object, sks: Object, wanted_spec: Object
) -> tuple[Object, list[Object]]:
    """The fields and the conditions. `sks` is the ServerlessService, which is being given `wanted_spec`."""
    sks_status = sks.get("status") or {}
    sks_is_observed = sks_status.get("observedGeneration") == sks["metadata"]["generation"]
    sks_ready = sks_is_observed and wanted_spec.items() <= sks["spec"].items() and has_condition(sks, "Ready")
    initialized = shown.initialized or has_condition(resource, "ScaleTargetInitialized")
    active = {Phase.ACTIVE: True, Phase.INACTIVE: False}.get(shown.phase)

    service_name = sks_status.get("serviceName", "")
    # A Revision fails if it is inactive and has a Service before it is initialized. Only a timeout may do that.
    if active is False and not initialized and shown.phase_reason != "TimedOut":
        service_name = (resource.get("status") or {}).get("serviceName", "")
    fields = {
        "desiredScale": shown.desired,
        "actualScale": ready if sks_status.get("privateServiceName") else 0,
        "serviceName": service_name,
        "metricsServiceName": sks_status.get("privateServiceName", ""),
    }

    if active:
        active_condition = condition("Active", True)
        ready_condition = _true_or_not_ready("Ready", sks_ready and initialized)
    else:
        message = _MESSAGES.get(shown.phase_reason, "")
        active_condition = condition("Active", active, shown.phase_reason, message)
        ready_condition = condition("Ready", active, shown.phase_reason, message)
    return fields, [
        active_condition,
        condition("ScaleTargetInitialized", True if initialized else None),
        _true_or_not_ready("SKSReady", sks_ready),
        ready_condition,
    ]


def _true_or_not_ready(name: str, holds: bool) -> Object:
    return condition(name, True) if holds else condition(name, None, "NotReady")
