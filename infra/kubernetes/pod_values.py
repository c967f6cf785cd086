"""Adds up what a metrics API says of a workload's pods, and decides which of them count."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tidebook.domain.autoscaler.setting_syntax import quantity
from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.kubernetes.api import Object
from tidebook.infra.signals.reading import NoData, Reading

# metrics-server needs two of its scrapes to report a pod, and by default they are a minute apart.
FIRST_METRICS_S = 120
# For this long after its start, a pod's CPU counts only while it is ready. The HPA controller has the same default.
CPU_STARTUP_S = 300
# A pod whose readiness last changed this soon after its start, and that is not ready, never was. Also as for an HPA.
FIRST_READINESS_S = 30
# Three of those scrapes. An adapter gets longer, as a cloud's monitoring is often minutes behind.
STALE_USAGE_S, STALE_METRIC_S = 180, 600


class Measurement(NamedTuple):
    # When it was taken, and the length of the time before that over which it is a mean.
    at: float
    window_s: float
    # Quantities, by container. A custom metric is of the whole pod, and has the one key "".
    amounts: Mapping[str, str | float]


class _TooYoung(Exception):
    """The pod is ready, and has yet to be measured at its work."""


def amount(value: str | float) -> float:
    text = str(value)
    number = quantity(text)
    if number is None or number < 0:
        raise NoData("the metrics API gives a value that is negative or not a number")
    return number


def total(signal: Signal, pods: Iterable[Object], measurements: Mapping[str, Measurement], now: float) -> Reading:
    """A pod that is not ready and has nothing to add is left out, or one that never starts would hold the count."""
    values, problems = [], []
    has_young = False
    for pod in pods:
        if pod["ending"]:
            continue
        try:
            values.append(_value(signal, pod, measurements.get(pod["metadata"]["name"]), now))
        except _TooYoung:
            has_young |= pod["ready"]
        except NoData as error:
            if pod["ready"]:
                problems.append(str(error))
    if problems and not values:
        raise NoData(min(problems))
    if not values:
        return Reading(None)
    return Reading(sum(values), partial=has_young or bool(problems), problem=min(problems, default=""))


def _value(signal: Signal, pod: Object, measured: Measurement | None, now: float) -> float:
    if signal.container and signal.container not in pod["requests"]:
        raise NoData(f"a pod has no container {signal.container}")
    request = _request(signal, pod) if signal.percent else None
    # A StatefulSet's new pod has the name of its old one, whose last measurement may still be served.
    if measured is None or measured.at < pod["started_at"] or not _amounts(signal, measured):
        if now - pod["readiness_at"] < FIRST_METRICS_S:
            raise _TooYoung
        raise NoData(f"the metrics API has no {signal.metric_name or signal.kind} for a pod that is ready")
    stale_s = STALE_METRIC_S if signal.kind == "pod_metric" else STALE_USAGE_S
    if now - measured.at > stale_s:
        raise NoData(
            f"the metrics API's {signal.metric_name or signal.kind} of a pod is over {stale_s // 60} minutes old"
        )
    if signal.kind == "cpu" and _is_starting(pod, measured, now):
        raise _TooYoung
    used = sum(map(amount, _amounts(signal, measured)))
    return 100 * used / request if request else used


def _amounts(signal: Signal, measured: Measurement) -> list[str | float]:
    return [value for container, value in measured.amounts.items() if signal.container in ("", container)]


def _is_starting(pod: Object, measured: Measurement, now: float) -> bool:
    """An older pod that is no longer ready does count: it may be failing its probes because it is overloaded."""
    if now - pod["started_at"] < CPU_STARTUP_S:
        return bool(not pod["ready"] or measured.at - measured.window_s < pod["readiness_at"])
    return bool(not pod["ready"] and pod["readiness_at"] - pod["started_at"] < FIRST_READINESS_S)


def _request(signal: Signal, pod: Object) -> float:
    """That of the named container, or else of the pod as a whole, or else the sum over its containers."""
    if not signal.container and (whole := amount(pod["pod_requests"].get(signal.kind, 0))):
        return whole
    requested = 0.0
    for container in [signal.container] if signal.container else pod["requests"]:
        request = amount(pod["requests"][container].get(signal.kind, 0))
        if not request:
            raise NoData(
                f"the container {container} has no {signal.kind} request to take a percentage of. "
                "Give it one, or write the target as a quantity"
            )
        requested += request
    return requested
