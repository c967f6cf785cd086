"""Puts each recorded decision of the HPA controller to the policy `hpa`, and to the shadow's own account of it."""

from bisect import bisect
from types import SimpleNamespace
from typing import NamedTuple

from tidebook.domain.autoscaler.hpa import Syncs
from tidebook.domain.autoscaler.readings import Readings
from tidebook.domain.autoscaler.tracker import Tracker
from tidebook.domain.hpa.report import HpaReport
from tidebook.domain.hpa.verdict import total_of
from tidebook.domain.observations import POLLER, Declaration, PodsReport, Sample
from tidebook.domain.stream import Stream

# The controller has read the pods and the metrics at most this long before its status arrives.
_READ_S = 0.5


class Decision(NamedTuple):
    at: float
    real: int
    ours: int
    # The policy's reason, and what the shadow says of the status.
    reason: str
    agreement: str
    failing: bool
    # Whether the statuses hold all that the controller went by.
    complete: bool


def decisions(messages):
    """Of one HPA. Whether a decision is complete goes by its pods and the times alone, and never by its outcome."""
    (settings,) = [each.settings for each in messages if type(each) is Declaration]
    hpa = settings.hpa
    pods = [each for each in messages if type(each) is PodsReport]
    stream, syncs, standing = Stream(messages[0].workload), None, None
    # Up to here, a window or a limit may still hold what a status did not show.
    hidden_until = 0.0
    waits, times = (hpa.up.delay, hpa.down.delay, *_periods(hpa)), []
    for message in messages:
        stream.step(message, max(stream.now, round(message.at, 3)))
        status = message.status if type(message) is HpaReport else None
        if status is None:
            continue
        at = round(message.at, 3)
        syncs = syncs or Syncs.start(status.current, at)
        if standing and at - syncs.last.at > 1.5 * hpa.sync_period:
            # The syncs in between wrote nothing, as they found the same.
            _sync(syncs, settings, standing, at - hpa.sync_period)
        result = _sync(syncs, settings, status, at)
        standing = None if status.rescaled else status
        by_metrics = bool(status.values)
        if (by_metrics and not _had_settled(pods, status.current, at)) or status.able.startswith("Failed"):
            hidden_until = at + max(waits) + hpa.sync_period
        if by_metrics or status.rescaled:
            verdict = stream.hpa.verdict
            failing = None in status.values
            # No status has the exact time of its sync, which decides where a wait ends at about that moment.
            is_timed = all(abs(at - earlier - wait) > _READ_S for earlier in times for wait in waits)
            complete = is_timed and at > hidden_until
            yield Decision(at, status.desired, result.count, result.reason, verdict.agreement, failing, complete)
        times.append(at)
        # From here on the policy remembers the change that was made, whether or not it had the same.
        result.count = status.replicas
        syncs.memory, result.current = syncs.memory_after(hpa), result.count


def _periods(hpa):
    return [limit.period for limit in (*hpa.up.limits, *hpa.down.limits)] if hpa.has_behavior else []


def _had_settled(pods, count, at):
    """Whether the target had just that many pods, all ready, while the controller looked."""
    last = bisect(pods, at - _READ_S, key=lambda report: report.at) - 1
    return last >= 0 and pods[last].replicas == pods[last].ready == count


def _sync(syncs, settings, status, at):
    count = status.current
    workload = SimpleNamespace(
        settings=settings, replicas=count, ready=count, may_sleep=False, scheduled=0, is_shadow=False
    )
    trackers = [Tracker(signal=signal, readings=Readings(awaited_since=at)) for signal in settings.all_signals]
    for tracker, value in zip(trackers, status.values, strict=False):
        if value is not None:
            total = total_of(tracker.signal, value, count, count)
            tracker.readings.take(Sample(workload="", at=at, source=POLLER, value=total), at)
    return syncs.sync(trackers, workload, settings.hpa, at)
