"""Events as the API gives them: in pages of one history, and as a feed of all."""

import heapq
from typing import Any

from msgspec import Struct, json

from tidebook.app.web import queries as q
from tidebook.audit.history import words
from tidebook.audit.pools.subjects import Subject
from tidebook.audit.replay.rewind import dropped_events
from tidebook.domain.chain import NewerRelease, StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.infra.store.reader import Reader

_FEED_PAGE = 500


class Told(Struct):
    workload: str
    version: int
    at: float
    type: str
    data: dict[str, Any]
    text: str


class HistoryPage(Struct):
    events: list[Told]
    # Give it as `before` for the older events. Null on the last page.
    next: int | None
    # On the last page, if the range reaches back past what is kept.
    dropped: str | None


class Feed(Struct):
    # The text to send, where to go on from, and whether more is waiting.
    text: str
    after: str
    more: bool


def told(entry: StoredEvent) -> Told:
    try:
        text = words.tell(entry)
    except NewerRelease:
        text = f"{entry.type}, from a newer release of Tidebook"
    return Told(entry.workload, entry.version, entry.at, entry.type, json.decode(entry.payload), text)


def history(reader: Reader, subject: Subject, query: q.Paging, now: float) -> HistoryPage:
    since, until = query.times(now)
    name, about = subject.status.workload, (subject.kind, subject.name) if subject.kind in ("function", "pod") else None
    kept = reader.kept(name)
    stretch = max(since or 0, kept.events_from), 1e18 if until is None else until
    entries = reader.latest_entries(name, query.limit + 1, *stretch, query.type, about, query.before)
    page = entries[::-1][: query.limit]
    if len(entries) > query.limit:
        return HistoryPage([told(entry) for entry in page], page[-1].version, None)
    return HistoryPage([told(entry) for entry in page], None, dropped_events(kept, since or 0))


def feed(reader: Reader, query: q.Following) -> Feed:
    heads = reader.heads()
    ends = [heads[number].position if number in heads else 0 for number in range(max(heads, default=0) + 1)]
    after = {"now": list(ends), "start": []}.get(query.after)
    after = [int(part) for part in query.after.split(".")] if after is None else after
    if len(after) > len(ends) or any(given > end for given, end in zip(after, ends, strict=False)):
        raise BadInput("That event id is ahead of this log. It is another log's, or this one was restored.")
    after += [0] * (len(ends) - len(after))
    share, pages, text = max(20, _FEED_PAGE // len(ends)), [], []
    for number, end in enumerate(ends):
        page = reader.entries_past(number, after[number], share) if after[number] < end else {}
        pages.append([(entry.at, number, position, entry) for position, entry in page.items()])
        if (reached := max(page, default=0) if len(page) == share else end) - after[number] > len(page):
            dropped = {"partition": number, "dropped": reached - after[number] - len(page)}
            text.append(f"event: gap\ndata: {json.encode(dropped).decode()}\n\n")
    for _, number, position, entry in heapq.merge(*pages):
        after[number] = position
        if query.workload in ("", entry.workload) and (not query.type or entry.type in query.type):
            text.append(f"id: {'.'.join(map(str, after))}\ndata: {json.encode(told(entry)).decode()}\n\n")
    after = [at if len(page) == share else end for at, end, page in zip(after, ends, pages, strict=True)]
    return Feed("".join(text), ".".join(map(str, after)), after != ends)
