"""Works an HPA's status out again, and says whether the arithmetic bears it out. If not, only the status speaks."""

import math
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from tidebook.domain.autoscaler.events import SignalCount
from tidebook.domain.autoscaler.settings import HpaSettings
from tidebook.domain.autoscaler.signal import MAX_VALUE, Signal
from tidebook.domain.hpa import arithmetic
from tidebook.domain.hpa.arithmetic import Bounds, Memory, Sync
from tidebook.domain.hpa.events import Agreement
from tidebook.domain.hpa.report import HpaStatus

_LIMITS = {
    "ScaleUpLimit": "scale_up_policies",
    "ScaleDownLimit": "scale_down_policies",
    "TooManyReplicas": "max_scale",
    "TooFewReplicas": "min_scale",
}
_WINDOWS = {"ScaleUpStabilized": "scale_up_delay", "ScaleDownStabilized": "scale_down_delay"}
_HOLDS_DOWN = "scale_up_policies", "max_scale", "scale_up_delay"


class Verdict(Struct, kw_only=True):
    # What the arithmetic gives.
    sync: Sync
    # None if the status has no metrics to work from.
    agreement: Agreement | None
    # What settled the count, and the metric that asked for the most. They are the status' own word unless it agrees.
    reason: str
    signal: str = ""


def total_of(signal: Signal, value: float, ready: int, current: int) -> float:
    """For the whole workload, from the value for one pod that a status shows."""
    if signal.is_averaged:
        return min(MAX_VALUE, round(value * max(1, ready), 3))
    # The controller has divided the total and rounded up to thousandths. A whole number that fits is the likeliest.
    pods = max(1, current)
    thousandths = round(value * 1000) * pods
    return min(MAX_VALUE, (thousandths // 1000 * 1000 if thousandths % 1000 < pods else thousandths) / 1000)


def judge(
    status: HpaStatus,
    signals: Sequence[Signal],
    ready: int,
    bounds: Bounds,
    hpa: HpaSettings,
    memory: Memory,
    at: float,
) -> Verdict:
    if reason := _without_metrics(status, signals, bounds):
        unread = tuple(SignalCount(signal.name, None, signal.target, None, "no_data") for signal in signals)
        count = status.replicas or 0
        sync = Sync(at=at, current=status.current, ready=ready, asks=unread, count=count, reason=reason)
        return Verdict(sync=sync, agreement=None, reason=reason)
    chosen = [signal.name for signal in signals if is_chosen(signal, status.chosen)]
    first = None
    for pods, rules, shift_s in _possibilities(status, ready, hpa):
        asks = [_ask(*pair, pods, status.current, rules) for pair in zip(signals, status.values, strict=True)]
        sync = arithmetic.sync(asks, status.current, pods, bounds, rules, memory, at + shift_s)
        sync.at = at
        if _agrees(sync, status, chosen):
            return Verdict(sync=sync, agreement="agrees", reason=sync.reason, signal=sync.signal)
        first = first or sync
    reason = _LIMITS.get(status.limited) or _WINDOWS.get(status.able, "unexplained")
    return Verdict(sync=first or sync, agreement="differs", reason=reason, signal="" if chosen[1:] else "".join(chosen))


def _without_metrics(status: HpaStatus, signals: Sequence[Signal], bounds: Bounds) -> str | None:
    """Why the controller has gone by no metric, if it has not."""
    if status.able.startswith("Failed"):
        return "cannot_scale"
    if status.rescaled and not status.values:
        return {bounds.least: "min_scale", bounds.most: "max_scale"}.get(status.desired, "unexplained")
    if status.active == "ScalingDisabled":
        return "disabled"
    if status.problem:
        return "silent_signal"
    return None if len(status.values) == len(signals) > 0 else "unexplained"


def _possibilities(status: HpaStatus, ready: int, hpa: HpaSettings) -> Iterator[tuple[int, HpaSettings, float]]:
    """What the status leaves open, the likeliest first: the pods that were measured, the rules, and the exact time."""
    # Up to Kubernetes 1.32, a ratio of exactly 1.1 was outside a tolerance of 0.1.
    older = replace(hpa, up=replace(hpa.up, tolerance=hpa.up.tolerance - 1e-9))
    for rules in hpa, older:
        for pods in dict.fromkeys([ready or status.current, status.current]):
            # A window ends about when a sync falls, and on which side of it is a matter of milliseconds.
            for shift_s in 0.0, hpa.sync_period / 2, -hpa.sync_period / 2:
                yield pods, rules, shift_s


def _ask(signal: Signal, value: float | None, ready: int, current: int, hpa: HpaSettings) -> SignalCount:
    if value is None:
        return SignalCount(signal.name, None, signal.target, None, "no_data")
    return arithmetic.propose(signal, total_of(signal, value, ready, current), ready, current, hpa)


def _agrees(sync: Sync, status: HpaStatus, chosen: Sequence[str]) -> bool:
    if sync.proposal is None or sync.count != status.desired or sync.limit != _LIMITS.get(status.limited, ""):
        return False
    # A change of the count hides whether a window had a say.
    if not status.rescaled and sync.stabilized != (status.able in _WINDOWS):
        return False
    # Of several metrics that ask for no pod, the controller names the last.
    return sync.signal in chosen or not (chosen and sync.proposal)


def is_chosen(signal: Signal, words: str) -> bool:
    """Whether those are the controller's words for this metric."""
    if signal.kind in ("cpu", "memory"):
        share = " utilization (percentage of request)" if signal.percent else ""
        return words == f"{signal.kind} {'container ' if signal.container else ''}resource{share}"
    return words.partition("(")[0].endswith(f" metric {signal.metric_name}")


def is_blamed(signal: Signal, problem: str) -> bool:
    """Whether the controller's message of a failure names this metric. It tells only of the first that fails."""
    name = signal.metric_name or signal.kind
    return re.search(rf"(get|metric|for|resource) (\S+/)?{re.escape(name)}([ /:]|$)", problem) is not None


def proposal_of(verdict: Verdict, status: HpaStatus) -> int | None:
    """What the controller has put into its windows. If the arithmetic differs, the nearest that fits the status."""
    proposal = verdict.sync.proposal
    if verdict.agreement in (None, "agrees"):
        return proposal
    if verdict.reason == "unexplained" or proposal is None:
        return status.desired
    return max(proposal, status.desired) if verdict.reason in _HOLDS_DOWN else min(proposal, status.desired)


def forget_disproved(memory: Memory, verdict: Verdict, status: HpaStatus) -> None:
    """After a difference: a count that was free to go higher shows that no window holds a higher proposal."""
    ceiling = math.inf if verdict.reason in _HOLDS_DOWN else status.desired
    if status.desired < status.current or verdict.sync.count > status.desired:
        memory.proposals = {count: at for count, at in memory.proposals.items() if count <= ceiling}
