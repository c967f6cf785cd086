"""The objects of a Knative revision, as Knative leaves them once settled, so its autoscaler has nothing to write."""

from typing import Any

from tests.kubernetes.rig import KNATIVE, revision
from tidebook.infra.kubernetes.api import Kind

Object = dict[str, Any]

DEPLOYMENTS = Kind("apps/v1", "deployments")
PODS = Kind("v1", "pods")
AUTOSCALERS = Kind("autoscaling.internal.knative.dev/v1alpha1", "podautoscalers")
METRICS = Kind("autoscaling.internal.knative.dev/v1alpha1", "metrics")
ROUTERS = Kind("networking.internal.knative.dev/v1alpha1", "serverlessservices")

KNATIVE_CLASS = {KNATIVE + "class": "kpa.autoscaling.knative.dev"}
TIDEBOOK_CLASS = {KNATIVE + "class": "kpa.tidebook.dev"}
# Without this, Knative probes the Service of a revision that it finds idle, and here no activator would answer.
ALWAYS_PROXIED = {KNATIVE + "target-burst-capacity": "-1"}

_LONG_AGO = "2020-01-01T00:00:00Z"
_NO_TRAFFIC = {"status": "False", "reason": "NoTraffic", "message": "The target is not receiving traffic."}
_SECOND_NS = 10**9
# Under the default burst capacity, and at half a pod less than full load, the activators leave the path from here on.
_PODS_TO_SERVE = 6


def deployment(name: str, pods: int) -> Object:
    return revision(name, replicas=pods)[0]


def autoscaler(name: str, pods: int, annotations: dict[str, str]) -> Object:
    resource = revision(name)[1]
    resource["metadata"] = {"name": name, "labels": _labels(name), "annotations": annotations}
    activity = {} if pods else _NO_TRAFFIC
    resource["status"] = {
        "observedGeneration": 1,
        "desiredScale": pods,
        "actualScale": pods,
        "serviceName": name,
        "metricsServiceName": name,
        "conditions": [
            _condition("Active") | activity,
            _condition("Ready") | activity,
            _condition("SKSReady"),
            _condition("ScaleTargetInitialized"),
        ],
    }
    return resource


def router(owner: Object, pods: int) -> Object:
    """The ServerlessService of that PodAutoscaler."""
    name = owner["metadata"]["name"]
    spec = {
        "mode": "Serve" if pods >= _PODS_TO_SERVE else "Proxy",
        "numActivators": 2 if _is_always_proxied(owner) else 3 + pods,
        "protocolType": "http1",
        "objectRef": owner["spec"]["scaleTargetRef"],
    }
    conditions = [_condition("ActivatorEndpointsPopulated"), _condition("Ready")]
    status = {"observedGeneration": 1, "serviceName": name, "privateServiceName": name, "conditions": conditions}
    return _owned(owner, ROUTERS, "ServerlessService") | {"spec": spec, "status": status}


def metric(owner: Object) -> Object:
    """What makes Knative scrape the pods of that PodAutoscaler."""
    spec = {
        "stableWindow": 60 * _SECOND_NS,
        "panicWindow": 6 * _SECOND_NS,
        "scrapeTarget": "" if _is_always_proxied(owner) else owner["metadata"]["name"],
    }
    status = {"observedGeneration": 1, "conditions": [_condition("Ready")]}
    return _owned(owner, METRICS, "Metric") | {"spec": spec, "status": status}


def pod(name: str, ip: str) -> Object:
    return {
        "metadata": {"name": f"{name}-{ip}", "labels": _labels(name)},
        "spec": {"containers": [{"name": "server", "image": "server"}]},
        "status": {"phase": "Running", "podIP": ip, "startTime": _LONG_AGO, "conditions": [_condition("Ready")]},
    }


def _labels(name: str) -> dict[str, str]:
    return {f"serving.knative.dev/{key}": name for key in ("revision", "revisionUID", "configuration")}


def _condition(name: str) -> Object:
    return {"type": name, "status": "True", "lastTransitionTime": _LONG_AGO}


def _is_always_proxied(owner: Object) -> bool:
    return ALWAYS_PROXIED.items() <= owner["metadata"]["annotations"].items()


def _owned(owner: Object, kind: Kind, kind_name: str) -> Object:
    name = owner["metadata"]["name"]
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name,
        "uid": owner["metadata"]["uid"],
        "controller": True,
    }
    metadata = {
        "name": name,
        "labels": _labels(name),
        "annotations": owner["metadata"]["annotations"],
        "ownerReferences": [reference],
    }
    return {"apiVersion": kind.api_version, "kind": kind_name, "metadata": metadata}
