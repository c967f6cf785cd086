"""The events of a recorded HPA, and the causes of its count, in a few words."""

from tidebook.audit.units import moment, pods
from tidebook.domain.events import Event
from tidebook.domain.hpa import events as e

_CAUSES = {
    "tolerance": "{metric} being within the tolerance of its target",
    "scale_down_delay": "the scale-down stabilization window",
    "scale_up_delay": "the scale-up stabilization window",
    "scale_up_policies": "the limit on how fast it grows",
    "scale_down_policies": "the limit on how fast it shrinks",
    "min_scale": "its minimum",
    "max_scale": "its maximum",
    "metric": "{metric}",
    "active": "a trigger being active",
    "cooldown": "the cooldown before zero",
    "idle": "no trigger being active",
}
# These come about only where Kubernetes decides.
_RECORDED_CAUSES = _CAUSES | {
    "silent_signal": "a metric that cannot be read",
    "cannot_scale": "the HPA being unable to read or scale its target",
    "disabled": "its target being at zero, which turns an HPA off",
    "paused": "the ScaledObject being paused",
    "drift": "a change that the HPA's status does not show",
    "unsynced": "a cause that the HPA has not written into its status yet",
    "unexplained": "a cause that the HPA's status does not show",
    "unwatched": "the cluster being out of Tidebook's sight",
}
_KEDA = {
    "active": "A trigger is active",
    "cooldown": "No trigger is active, and the cooldown runs",
    "idle": "No trigger is active",
    "paused": "The ScaledObject is paused",
    "failing": "KEDA cannot work its triggers",
}
FALLBACK = "KEDA's fallback is in force: it makes up the value of a trigger that fails"


def cause(code: str, signal: str | None, recorded: bool) -> str | None:
    """What follows "because of"."""
    text = (_RECORDED_CAUSES if recorded else _CAUSES).get(code)
    if text and not recorded:
        text = text.replace("trigger", "signal")
    noun = "metric" if recorded else "signal"
    return text and text.format(metric=f"the {noun} {signal}" if signal else "its load")


def describe(event: Event) -> str | None:
    """None for an event that an autoscaler has too."""
    match event:
        case e.HpaFound():
            scaled = f" The HPA last scaled at {moment(event.scaled_at)}" if event.scaled_at else ""
            unseen = "" if event.reason == "first_seen" else ", after a change that Tidebook did not see"
            return f"Found with {pods(event.replicas)}{unseen}{'.' if scaled else ''}{scaled}"
        case e.HpaScaled():
            return _scaled(event)
        case e.HpaHeld():
            return _held(event)
        case e.KedaChanged():
            return keda(event)
    return None


def _scaled(event: e.HpaScaled) -> str:
    change = f"{event.previous} → {event.replicas}"
    if event.by == "other":
        return f"The HPA found the count changed {change}, and its status does not show that it did that itself"
    if event.by == "keda":
        return f"KEDA scaled {change}, because of {cause(event.reason, None, True)}"
    text = f"The HPA scaled {change}"
    if event.reason == "metric":
        return f"{text}, because of the metric {event.signal}"
    if event.signal:
        text += f" for the metric {event.signal}"
    if event.reason != "unexplained":
        text += f", {'as far as' if event.agreement else 'to keep within'} {cause(event.reason, event.signal, True)}"
        text += " allows" if event.agreement else ""
    if event.agreement in ("differs", "too_early"):
        text += ". The values in its status do not account for this"
    return text


def _held(event: e.HpaHeld) -> str:
    if event.hold is None:
        return "Nothing holds the count back any more"
    if event.hold == "unwatched":
        return "Tidebook cannot watch the cluster, so what the HPA does is not known"
    text = f"Held by {cause(event.hold, event.signal, True)}"
    if event.until:
        text += f" until about {moment(event.until)}"
    if event.wanted is not None and event.hold != "tolerance":
        text += f", while the metric {event.signal} asks for {pods(event.wanted)}"
    return f"{text}: {event.problem.removesuffix('.')}" if event.problem else text


def keda(event: e.KedaChanged) -> str:
    text = _KEDA[event.state] + (f" until {moment(event.until)}" if event.until else "")
    if event.problem:
        text += f". KEDA says: {event.problem.removesuffix('.')}"
    return f"{text}. {FALLBACK}" if event.fallback else text
