"""A time range of one stream's history, ready to be drawn."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from tidebook.audit import units
from tidebook.audit.history import words
from tidebook.audit.replay.rewind import dropped_events
from tidebook.audit.status.freshness import freshness_of
from tidebook.domain.chain import StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status

MAX_EVENTS = 50_000
# How much is shown unless a range is given: of a log that is being kept, and of one that has ended.
LIVE_S, ENDED_S = 1800, 86400

T = TypeVar("T")
# Each value stands from its time until the next. None means that it is not known.
Steps = list[tuple[float, T | None]]


class Mark(Struct):
    at: float
    type: str
    text: str
    trouble: bool


class Frame(Struct, kw_only=True):
    workload: str
    start: float
    end: float
    # The stream's first event, and the moment up to which the log speaks for it.
    begins: float
    known_until: float
    stale: str | None
    # Later than `start` if the earlier events have been dropped, or are too many to read.
    events_from: float
    notes: list[str]


class TimeRange(NamedTuple):
    frame: Frame
    entries: list[StoredEvent]

    def earlier(
        self,
        reader: Reader,
        kind: str | Collection[str],
        limit: int | None,
        since: float = 0,
        about: tuple[str, str] | None = None,
    ) -> list[StoredEvent]:
        """The last events before the range, which tell how things stood as it began."""
        first = self.entries[0].version if self.entries else None
        return reader.latest_entries(self.frame.workload, limit, since, self.frame.events_from, kind, about, first)

    def thinned(self, steps: Steps[Any], points: int) -> Steps[Any]:
        """Keeps the lowest, the highest and the last value at each point of the chart, so that no peak is lost."""
        start = self.frame.events_from
        first = [(start, value) for at, value in steps if at <= start][-1:]
        later = [(at, value) for at, value in steps if at > start]
        kept: Steps[Any] = []
        for group in self._by_point(first + later, points, itemgetter(0)):
            ranked = sorted((value is not None, value, index) for index, (_, value) in enumerate(group))
            lowest, highest = ranked[0][2], ranked[-1][2]
            for index in sorted({lowest, highest, len(group) - 1}):
                if not kept or kept[-1][1] != group[index][1]:
                    kept.append(group[index])
        return kept

    def marks(self, marked: Sequence[tuple[StoredEvent, bool]], points: int) -> list[Mark]:
        """Keeps the last event of each type at each point of the chart."""
        shown = [(entry, trouble) for entry, trouble in marked if entry.at >= self.frame.events_from]
        marks = []
        for group in self._by_point(shown, points, lambda pair: pair[0].at):
            by_type = {entry.type: (entry, trouble) for entry, trouble in group}
            marks += [
                Mark(entry.at, entry.type, words.describe_entry(entry), trouble) for entry, trouble in by_type.values()
            ]
        return marks

    def _by_point(self, items: list[T], points: int, time_of: Callable[[T], float]) -> list[list[T]]:
        width = (self.frame.end - self.frame.start) / points
        return [list(group) for _, group in groupby(items, lambda item: time_of(item) // width)]


def read_range(
    reader: Reader, status: Status, kinds: Collection[str], since: float | None, until: float | None, now: float
) -> TimeRange:
    name = status.workload
    known_until, stale = freshness_of(reader, status, now)
    begins = next((entry.at for entry in reader.entries(name, dated=True)), status.updated_at)
    end = until
    if end is None:
        # A workload that has long been quiet is shown up to its last event, as the present would be empty.
        has_pods = status.desired and status.phase != "Removed"
        up_to_now = has_pods or known_until - status.updated_at < LIVE_S / 2 or since is not None
        end = known_until if up_to_now else status.updated_at + 60
    start = since
    if start is None:
        length_s = ENDED_S if stale else LIVE_S
        start = min(max(begins, end - length_s), end - 60)
    if end - start < 1:
        last = units.moment(known_until)
        raise BadInput(f"The range must be a second or longer, and `from` before `to`. The log goes up to {last}.")

    kept = reader.kept(name)
    events_from = min(end, max(start, kept.events_from))
    dropped = dropped_events(kept, start)
    notes = [dropped] if dropped else []
    entries = reader.latest_entries(name, MAX_EVENTS, events_from, end, kinds)
    if len(entries) == MAX_EVENTS:
        events_from = entries[0].at
        notes.append(f"There are too many events to draw any before {units.moment(events_from)}. Zoom in to see them.")
    frame = Frame(
        workload=name,
        start=start,
        end=end,
        begins=begins,
        known_until=known_until,
        stale=stale,
        events_from=events_from,
        notes=notes,
    )
    return TimeRange(frame, entries)
