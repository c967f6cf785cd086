"""Events as the API gives them: in pages of one history, and as a feed of all."""

import heapq
from typing import Any

from msgspec import Struct, json

from tidebook.app.web import queries
from tidebook.app.web.scoped_reader import ScopedReader
from tidebook.audit.history import words
from tidebook.audit.pools.subjects import Subject
from tidebook.audit.replay.rewind import dropped_events
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.chain import NewerRelease, StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.infra.store.reader import Reader

# One read of the feed takes about this many events, shared among the partitions.
_FEED_PAGE = 500


class ApiEvent(Struct):
    workload: str
    version: int
    at: float
    type: str
    data: dict[str, Any]
    text: str


class HistoryPage(Struct):
    events: list[ApiEvent]
    # Give it as `before` for the older events. Null on the last page.
    next: int | None
    # On the last page, if the range reaches back past what is kept.
    dropped: str | None


class Feed(Struct):
    """One batch of the event stream."""

    # Server-sent events, ready to send.
    text: str
    # The id from which the next batch starts.
    after: str
    more: bool


def api_event(entry: StoredEvent, settings: Settings | None = None) -> ApiEvent:
    try:
        text = words.describe_entry(entry, settings)
    except NewerRelease:
        text = f"{entry.type}, from a newer release of Tidebook"
    return ApiEvent(entry.workload, entry.version, entry.at, entry.type, json.decode(entry.payload), text)


def history(reader: Reader, subject: Subject, query: queries.HistoryQuery, now: float) -> HistoryPage:
    since, until = query.times(now)
    name = subject.status.workload
    about = (subject.kind, subject.name) if subject.kind in ("function", "pod") else None
    kept = reader.kept(name)
    start = max(since or 0, kept.events_from)
    end = 1e18 if until is None else until
    # One more than the limit shows whether there is another page.
    entries = reader.latest_entries(name, query.limit + 1, start, end, query.type, about, query.before)
    newest = entries[::-1][: query.limit]
    page = list(map(api_event, newest, words.settings_at(reader, newest)))
    if len(entries) > query.limit:
        return HistoryPage(page, next=page[-1].version, dropped=None)
    return HistoryPage(page, next=None, dropped=dropped_events(kept, since or 0))


def feed(reader: ScopedReader, query: queries.FeedQuery) -> Feed:
    """The next events of every partition, merged by time."""
    heads = reader.heads()
    partitions = range(max(heads, default=0) + 1)
    ends = [heads[partition].position if partition in heads else 0 for partition in partitions]
    positions = _start_positions(query.after, ends)
    limit = max(20, _FEED_PAGE // len(ends))
    messages = []
    pages = []
    reached = []
    for partition, (start, end) in enumerate(zip(positions, ends, strict=True)):
        page = reader.entries_past(partition, start, limit) if start < end else {}
        pages.append([(entry.at, partition, position, entry) for position, entry in page.items()])
        reached.append(max(page) if len(page) == limit else end)
        # Positions are consecutive, so any that the page lacks were dropped by retention.
        dropped = reached[partition] - start - len(page)
        if dropped > 0:
            data = json.encode({"partition": partition, "dropped": dropped}).decode()
            messages.append(f"event: gap\ndata: {data}\n\n")
    for _, partition, position, entry in heapq.merge(*pages):
        positions[partition] = position
        is_wanted = query.workload in ("", entry.workload) and (not query.type or entry.type in query.type)
        if is_wanted and reader.shows(entry.workload):
            data = json.encode(api_event(entry)).decode()
            messages.append(f"id: {_event_id(positions)}\ndata: {data}\n\n")
    return Feed("".join(messages), after=_event_id(reached), more=reached != ends)


def _event_id(positions: list[int]) -> str:
    return ".".join(map(str, positions))


def _start_positions(after: str, ends: list[int]) -> list[int]:
    """For each partition, the position of the last event that the caller already has."""
    if after == "now":
        return list(ends)
    positions = [] if after == "start" else [int(part) for part in after.split(".")]
    if len(positions) > len(ends) or any(position > end for position, end in zip(positions, ends, strict=False)):
        raise BadInput("That event id is ahead of this log. It is another log's, or this one was restored.")
    return positions + [0] * (len(ends) - len(positions))
