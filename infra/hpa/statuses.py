"""Reads the status of an HPA and of a ScaledObject."""

import re
from datetime import datetime

from tidebook.domain.autoscaler.setting_syntax import quantity
from tidebook.domain.autoscaler.signal import MAX_METRICS, MAX_VALUE
from tidebook.domain.hpa.report import HpaStatus, KedaState, KedaStatus
from tidebook.domain.observations import printable
from tidebook.infra.kubernetes.api import Object

_CHOSEN = "calculate a replica count from "
# An adapter's message can hold the address of its source, with a password or a token in it.
_ADDRESS = re.compile(r"\w+://[^\s\"']+|[^\s\"'/:]+:[^\s\"'@]+@[^\s\"']+")


def _conditions(status: Object) -> dict[str, Object]:
    return {each["type"]: each for each in status.get("conditions") or ()}


def _problem(condition: Object) -> str:
    return printable(_ADDRESS.sub("(an address)", str(condition.get("message") or condition.get("reason"))[:2000]))


def _time(text: str | None) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0.0


def hpa_status(status: Object) -> HpaStatus | None:
    """None until the controller has written one."""
    conditions = _conditions(status)
    able, active = conditions.get("AbleToScale"), conditions.get("ScalingActive", {})
    if able is None:
        return None
    current, desired = status.get("currentReplicas", 0), status.get("desiredReplicas", 0)
    metrics = status.get("currentMetrics") or ()
    problem = ""
    if able["status"] == "False":
        problem = _problem(able)
    # A count outside the bounds is put right without a look at the metrics, and their condition is left as it was.
    elif active.get("status") == "False" and active.get("reason") != "ScalingDisabled":
        problem = "" if able.get("reason") == "SucceededRescale" else _problem(active)
    return HpaStatus(
        current=current,
        desired=desired,
        # After a failure the status keeps the values of the last sync that worked.
        values=() if problem else tuple(map(_value, metrics[:MAX_METRICS])),
        able=printable(able.get("reason", "")),
        active=printable(active.get("reason", "")),
        limited=printable(conditions.get("ScalingLimited", {}).get("reason", "")),
        chosen=printable(active.get("message", "").partition(_CHOSEN)[2].partition("(&")[0]),
        problem=problem,
        scaled_at=_time(status.get("lastScaleTime")),
    )


def _value(metric: Object) -> float | None:
    """A metric that failed has an entry with no type."""
    kind = metric.get("type", "")
    current = metric.get(kind[:1].lower() + kind[1:], {}).get("current", {})
    for key in "averageUtilization", "averageValue", "value":
        if key in current:
            number = quantity(str(current[key]))
            # Less than nothing asks for no pod, as nothing does.
            return None if number is None else min(max(number, 0.0), MAX_VALUE)
    return None


def keda_status(status: Object) -> KedaStatus | None:
    """None until KEDA has judged its triggers."""
    conditions = _conditions(status)
    ready, active = conditions.get("Ready", {}), conditions.get("Active", {})
    is_troubled = ready.get("status") == "False" or ready.get("reason") == "PartialTriggerError"
    state: KedaState
    if conditions.get("Paused", {}).get("status") == "True":
        state = "paused"
    elif active.get("status") == "True":
        state = "active"
    elif ready.get("status") == "False":
        state = "failing"
    elif active.get("status") == "False":
        state = "cooldown" if active.get("reason") == "ScalerCooldown" else "idle"
    else:
        return None
    return KedaStatus(
        state=state,
        fallback=conditions.get("Fallback", {}).get("status") == "True",
        problem=_problem(ready) if is_troubled else "",
        active_at=_time(status.get("lastActiveTime")) if state == "cooldown" else 0.0,
    )
