"""Drafts the PodAutoscaler for a ScaledObject."""

from msgspec.structs import replace

from tidebook.app.convert import cron, triggers
from tidebook.app.convert.draft import Draft
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.errors import BadInput
from tidebook.infra.hpa import meaning
from tidebook.infra.hpa.manifests import ScaledObjectSpec, Trigger
from tidebook.infra.kubernetes.api import Object

# KEDA's HPA asks for each trigger's value this often, whatever the polling interval.
_SYNC_PERIOD_S = 15
_SWITCHES = "paused", "paused-replicas", "paused-scale-in", "paused-scale-out", "force-activation"


def draft_scaled_object(draft: Draft, manifest: Object, annotations: Object) -> None:
    if manifest.get("apiVersion") != "keda.sh/v1alpha1":
        raise BadInput(f"its apiVersion is {manifest.get('apiVersion') or 'missing'}, and not keda.sh/v1alpha1.")
    for key in (f"autoscaling.keda.sh/{switch}" for switch in _SWITCHES):
        if str(annotations.get(key, "false")).lower() != "false":
            draft.obstacles.append(f"it has the annotation {key}. Take that off first.")
    spec = draft.read(manifest.get("spec", {}), ScaledObjectSpec)
    draft.target = spec.scale_target_ref
    _check(draft, spec)
    for number, trigger in enumerate(spec.triggers, 1):
        with draft.noting_obstacles(f"trigger {number} ({trigger.type})"):
            _add_trigger(draft, spec, trigger, namespace=manifest["metadata"].get("namespace", ""))
    if all(trigger.type in ("cpu", "memory") for trigger in spec.triggers):
        # These two are always active, so KEDA never takes such a workload to zero.
        spec = replace(spec, min_replica_count=max(1, spec.min_replica_count), idle_replica_count=None)
    draft.settings = meaning.keda_settings(spec, spec.advanced.horizontal_pod_autoscaler_config.behavior)
    if spec.fallback and any(signal.fallback for signal, _ in draft.signals):
        # A signal asks for its fallback once it has been silent for this long.
        draft.settings["window"] = f"{min(max(6, spec.fallback.failure_threshold * _SYNC_PERIOD_S), 3600)}s"
        if spec.fallback.behavior == "static":
            draft.notes.append(
                "While a signal fails, its fallback raises the count, and unlike KEDA's never lowers it."
            )


def _check(draft: Draft, spec: ScaledObjectSpec) -> None:
    behavior = spec.fallback.behavior if spec.fallback else "static"
    behavior_of_hpa = spec.advanced.horizontal_pod_autoscaler_config.behavior
    obstacles = {
        "it has no triggers.": not spec.triggers,
        "idleReplicaCount is not 0.": spec.idle_replica_count,
        "it has scalingModifiers.": spec.advanced.scaling_modifiers,
        "with restoreToOriginalReplicaCount, deleting it would move the count. Turn that off first.": (
            spec.advanced.restore_to_original_replica_count
        ),
        f"its fallback has the behavior {behavior}.": behavior
        not in ("static", "currentReplicas", "currentReplicasIfHigher"),
        "a schedule would not keep to its scaleUp behavior, as its cron trigger does.": (
            any(trigger.type == "cron" for trigger in spec.triggers) and behavior_of_hpa and behavior_of_hpa.scale_up
        ),
    }
    draft.obstacles += [text for text, is_so in obstacles.items() if is_so]
    if spec.initial_cooldown_period > spec.cooldown_period:
        draft.notes.append("Its first cooldown, from the takeover on, is cooldownPeriod and not initialCooldownPeriod.")


def _add_trigger(draft: Draft, spec: ScaledObjectSpec, trigger: Trigger, namespace: str) -> None:
    if trigger.type == "cron":
        draft.schedules += cron.schedules(trigger)
    elif trigger.type in ("cpu", "memory"):
        draft.signals.append((triggers.resource(trigger), None))
    elif trigger.type in ("prometheus", "kafka"):
        read = triggers.prometheus if trigger.type == "prometheus" else triggers.kafka
        signal, need = read(trigger, namespace)
        draft.signals.append((_polled(signal, spec, trigger), need))
    else:
        raise BadInput("only cpu, memory, prometheus, kafka and cron triggers can be converted.")


def _polled(signal: Signal, spec: ScaledObjectSpec, trigger: Trigger) -> Signal:
    period = spec.polling_interval if trigger.use_cached_metrics else min(spec.polling_interval, _SYNC_PERIOD_S)
    # With no fallback count, a silent signal keeps the current one.
    fallback = spec.fallback.replicas if spec.fallback and spec.fallback.behavior != "currentReplicas" else 0
    return replace(signal, period=float(min(max(1, period), 3600)), fallback=fallback)
