"""Finds the senders of a signal that have stopped while others go on, and whose last value still counts."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import DecodeError

from tidebook.audit.replay.latest import LatestStates
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.autoscaler.tracker import Tracker
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import RECORDED
from tidebook.infra.store.packing import Damaged
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status

# Reading a workload's latest inputs takes several queries, so a list does it for no more than this many.
_MOST_READ = 100


class StoppedSender(NamedTuple):
    signal: Signal
    name: str
    sent_at: float
    value: float


def stopped_senders(tracker: Tracker) -> Iterator[StoppedSender]:
    readings = tracker.readings
    if readings is None or readings.health in ("silent", "fallback"):
        return
    for name, (sent_at, value) in readings.sources.items():
        if value and readings.valued_at - sent_at > tracker.signal.stale_after:
            yield StoppedSender(tracker.signal, name, sent_at, value)


class StoppedSenderFinder:
    """No event says that a sender has stopped, so this takes the workload's state, which its status row lacks."""

    def __init__(self, reader: Reader) -> None:
        self._states = LatestStates(reader)
        self._read = 0

    def of(self, status: Status) -> list[StoppedSender]:
        """Looks only where a value can be keeping pods: where a named signal sets the count, or at max-scale."""
        if not (status.deciding_signal or status.capped) or status.executor in RECORDED or self._read >= _MOST_READ:
            return []
        try:
            saved = self._states.saved(status).autoscaler
            if saved and not _has_several_senders(saved):
                return []
            self._read += 1
            state = self._states.of(status).autoscaler
        except (BadInput, Damaged, DecodeError):
            # One damaged record, or a policy that is not installed here, must not hide the other concerns.
            return []
        trackers = state.assessment.trackers if state else []
        return [sender for tracker in trackers for sender in stopped_senders(tracker)]


def _has_several_senders(state: Autoscaler) -> bool:
    return any(tracker.readings and len(tracker.readings.sources) > 1 for tracker in state.assessment.trackers)
