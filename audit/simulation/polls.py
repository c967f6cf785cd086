"""Stands in for the poller and for the senders of samples, one signal at a time."""

from collections.abc import Sequence
from math import inf

from tidebook.audit.simulation.backlog import Backlog
from tidebook.audit.simulation.outcome import BacklogFigures
from tidebook.audit.simulation.tracks import Point, Track
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.observations import POLLER, Sample

# Polled at other times than it was, a signal shows its latest recorded sample, if that is at most so many periods old.
_PERIODS_VALID = 2


class _Poll:
    """A signal is sampled when it really was, which keeps its silences, unless it is polled with another period."""

    def __init__(self, track: Track, now: float, ready: int, idle_after: bool) -> None:
        self.name = track.signal.name
        self.backlog = Backlog(track, track.drain, now, ready) if track.drain else None
        self._points = track.points
        self._idle_after = idle_after
        self._latest = 0
        self.due = max(now, track.points[0].at)

    def take(self, period: float | None, now: float) -> Point | None:
        """The recorded sample that stands for this moment. `period` is None if the poller does not set the pace."""
        points = self._points
        while self._latest + 1 < len(points) and points[self._latest + 1].at <= now:
            self._latest += 1
        point = points[self._latest]
        is_last = point is points[-1]
        if is_last and self._idle_after:
            self.due = round(now + (period or point.signal.period), 3)
            return point
        is_valid = now <= point.at + _PERIODS_VALID * point.signal.period
        if is_valid and period not in (None, point.signal.period):
            self.due = round(now + (period or 0), 3)
        else:
            self.due = inf if is_last else points[self._latest + 1].at
        return point if is_valid else None


class Polls:
    """All of a workload's named signals. With `idle_after`, each goes on with no load once its record has ended."""

    def __init__(self, workload: str, tracks: Sequence[Track], now: float, ready: int, idle_after: bool) -> None:
        self._workload = workload
        self._polls = [_Poll(track, now, ready, idle_after and track.points[-1].value == 0) for track in tracks]
        self._backlogs = {poll.name: poll.backlog for poll in self._polls if poll.backlog}
        self._on_record = True
        self.due = min((poll.due for poll in self._polls), default=inf)

    @property
    def drained(self) -> bool:
        return all(backlog.is_empty for backlog in self._backlogs.values())

    def scale(self, replicas: int, ready_at: float, now: float) -> None:
        for backlog in self._backlogs.values():
            backlog.scale(replicas, ready_at, now)

    def set_on_record(self, on_record: bool, now: float) -> None:
        self._on_record = on_record
        for backlog in self._backlogs.values():
            backlog.advance(now)
            backlog.on_record = on_record

    def figures(self, now: float) -> dict[str, BacklogFigures]:
        return {name: backlog.figures(now) for name, backlog in self._backlogs.items()}

    def sample(self, settings: Settings, ready: int, now: float) -> Sample | None:
        """Takes the sample that is due, if there is one to take."""
        poll = next(poll for poll in self._polls if poll.due == self.due)
        signal = next((signal for signal in settings.all_signals if signal.name == poll.name), None)
        point = poll.take(signal.period if signal and signal.polled else None, now)
        self.due = min(poll.due for poll in self._polls)
        if not (point and signal and self._on_record) or (signal.from_pods and not ready):
            return None
        return Sample(
            workload=self._workload,
            at=now,
            source=POLLER,
            signal=poll.name,
            value=poll.backlog.read(now) if poll.backlog and point.value is not None else point.value,
            problem=point.problem,
            partial=point.partial,
            most_pods=point.most_pods,
        )
