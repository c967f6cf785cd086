"""Informers, and a cache of the cluster that is built on them.

The cache records which objects each reader (the plan of one workload or pool) has read, so a change to an object
makes only those readers stale.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple

import structlog
from msgspec import Raw, Struct, json

from tidebook.infra.http.keepalive import keep_alive
from tidebook.infra.kubernetes.api import SERVICE, TIMEOUT_S, Api, Kind, Object, Refused
from tidebook.infra.runtime.backoff import Backoff
from tidebook.infra.runtime.outage import Unavailable

PAGE = 500
_MOST_SHARED_LENGTH = 256
# The server ends a watch after this long, and the next replays whatever it missed. So this bounds how long a watch that
# is open but silent can hide a change. One that outlasts its time by LATE_S is given up.
WATCH_S, LATE_S = 20, 10
# After this many silent watches in a row, the kind is listed again. The number doubles while that finds nothing new.
FEWEST_SILENT, MOST_SILENT = 2, 32
# The interval of TCP keep-alive probes. Until a lost server is noticed, no new pod is seen and every cold start waits.
PROBE_S = 3
FIRST_RETRY_S, MAX_RETRY_S = 0.1, 5


class NotSynced(Exception):
    """The cache cannot answer yet, as the kind has not been discovered or listed."""


class UnreliableWatch(Unavailable):
    """A watch was opened, but missed changes. The error stays until a later watch is seen to work."""

    def __init__(self, kind: Kind, fault: str) -> None:
        super().__init__(SERVICE, f"the watch of {kind} {fault}, so they are listed again")


class Source(NamedTuple):
    """A kind to watch, and how to keep it."""

    kind: Kind
    # Index keys for an object, besides (namespace, name). A string key names a reader, which a change makes stale.
    keys: Callable[[Object], Iterable[Hashable]] = lambda _: ()
    trim: Callable[[Object], Object] = lambda whole: whole
    # Watches only this namespace, whatever the cache's own.
    namespace: str | None = None
    # Watches only the objects with these labels.
    selector: str = ""
    # Whether the keys hold all that those who `find` an object read of it, so that no other change concerns them.
    keys_suffice: bool = False


class _Page(Struct):
    metadata: Object
    # They are decoded one by one. All at once they would take several times the memory of what is kept of them.
    items: list[Raw]


class Informer:
    """Lists a kind, then follows its watch. Through an outage it keeps what it has, and lists again afterwards."""

    def __init__(self, api: Api, source: Source, namespace: str | None, changed: Callable[[Hashable], None]) -> None:
        self._api, self._source, self._namespace, self._changed = api, source, namespace, changed
        self.objects: dict[tuple[str, str], Object] = {}
        self.index: defaultdict[Hashable, set[tuple[str, str]]] = defaultdict(set)
        self.listed = False
        # Each is called with the old and the new form of an object that has changed. One of the two may be None.
        self.listeners: list[Callable[[Object | None, Object | None], None]] = []
        self._changes = 0
        self.error: Exception | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        backoff = Backoff(FIRST_RETRY_S, MAX_RETRY_S)
        while True:
            began_at = loop.time()
            try:
                # Always list again. The last watch may have been broken by a restore of etcd, after which resource
                # versions are reused: the server would accept our old version and skip every change up to it.
                await self._list_and_watch()
            except (Refused, Unavailable) as error:
                if not (isinstance(error, Refused) and error.status == HTTPStatus.GONE):
                    self._set_error(error)
            except Exception as error:
                self._set_error(Unavailable(SERVICE, f"its answer about {self._source.kind} is unreadable: {error!r}"))
            if loop.time() - began_at > WATCH_S + LATE_S:
                backoff.reset()
            await asyncio.sleep(backoff.next_delay())

    async def _list_and_watch(self) -> None:
        version = await self._list()
        max_silent = FEWEST_SILENT
        while True:
            await self._follow(version, max_silent)
            changes = self._changes
            version = await self._list()
            if self._changes == changes:
                # Some clusters send no bookmarks, and there silence is usual.
                max_silent = min(2 * max_silent, MOST_SILENT)
            else:
                max_silent = FEWEST_SILENT
                self._set_error(UnreliableWatch(self._source.kind, "has missed changes"))

    async def _follow(self, version: str, max_silent: int) -> None:
        """Watches from that version on, until `max_silent` watches in a row were silent while the cluster changed."""
        time = asyncio.get_running_loop().time
        silent = 0
        while silent < max_silent:
            began_at = time()
            first_version = version
            version = await self._watch(version)
            ran_its_time = time() - began_at > 0.9 * WATCH_S
            moved = version != first_version
            if moved:
                silent = 0
            # Even a quiet kind gets a bookmark before its watch ends, unless nothing in the whole cluster has changed.
            if moved and ran_its_time:
                continue
            ahead_by = await self._server_ahead_by(version)
            if ahead_by < 0:
                raise UnreliableWatch(self._source.kind, "is ahead of the server, as after a restore of etcd")
            if ahead_by and not moved:
                silent += 1
            if not (moved or ran_its_time):
                # A server that ends each watch at once must not be asked in a tight loop.
                await asyncio.sleep(WATCH_S / 20)

    async def _server_ahead_by(self, version: str) -> int:
        page = await self._api.call("list", self._source.kind, self._namespace, limit=1)
        return int(page["metadata"]["resourceVersion"]) - int(version)

    def _set_error(self, error: Exception | None) -> None:
        before = self.error
        self.error = error
        if str(before) != str(error) and not self.listed:
            self._changed(None)

    async def _list(self) -> str:
        gone = set(self.objects)
        query: dict[str, Any] = {"limit": PAGE, "labelSelector": self._source.selector}
        while True:
            page = await self._page(query)
            for item in map(json.decode, page.items):
                key = _key(item)
                gone.discard(key)
                self._put(key, item)
            query["continue"] = page.metadata.get("continue")
            if not query["continue"]:
                break
        for key in gone:
            self._put(key, None)
        if not self.listed:
            self.listed = True
            self._changed(None)
        return str(page.metadata["resourceVersion"])

    async def _page(self, query: dict[str, Any]) -> _Page:
        request = self._api.request("list", self._source.kind, self._namespace, "", None, TIMEOUT_S, **query)
        with self._api.limit.in_flight():
            async with request as answer:
                return json.decode(await answer.read(), type=_Page)

    async def _watch(self, version: str) -> str:
        """Returns the version that it has reached when the server ends it."""
        query = {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_S}
        query["labelSelector"] = self._source.selector
        request = self._api.request("watch", self._source.kind, self._namespace, "", None, WATCH_S + LATE_S, **query)
        async with request as answer:
            if not isinstance(self.error, UnreliableWatch):
                self._set_error(None)
            keep_alive(answer.connection and answer.connection.transport, PROBE_S)
            try:
                async for line in answer.content:
                    version = self._apply_event(json.decode(line))
                    self._set_error(None)
            except TimeoutError:
                raise UnreliableWatch(self._source.kind, "has hung") from None
        self._set_error(None)
        return version

    def _apply_event(self, event: Object) -> str:
        """Returns the event's version."""
        item = event["object"]
        if event["type"] == "ERROR":
            raise Refused(item.get("code", 500), item.get("message", "the watch failed"))
        version = str(item["metadata"]["resourceVersion"])
        if event["type"] != "BOOKMARK":
            self._put(_key(item), None if event["type"] == "DELETED" else item)
        return version

    def _put(self, key: tuple[str, str], item: Object | None) -> None:
        old = self.objects.get(key)
        try:
            if item:
                item["metadata"].pop("managedFields", None)
                item = _sharing_strings(self._source.trim(item))
            before = set(self._source.keys(old)) if old else set()
            after = set(self._source.keys(item)) if item else set()
        except Exception as error:
            # One object of an unusual shape must not end the watch of all the others.
            structlog.get_logger().warning(
                "Passed over an object", kind=str(self._source.kind), name=key, cause=repr(error)
            )
            return
        if item == old:
            return
        self._changes += 1
        if item:
            self.objects[key] = item
        else:
            del self.objects[key]
        for lost in before - after:
            self.index[lost].discard(key)
            if not self.index[lost]:
                del self.index[lost]
        for gained in after - before:
            self.index[gained].add(key)
        self._changed(key)
        if before != after or not self._source.keys_suffice:
            for touched in before | after:
                self._changed(touched)
        for listener in self.listeners:
            listener(old, item)


def _key(item: Object) -> tuple[str, str]:
    return _shared(item["metadata"].get("namespace", "")), _shared(item["metadata"]["name"])


@lru_cache(maxsize=2048)
def _shared(text: str) -> str:
    """An equal string that was seen lately. Python 3.12 would never free one from `sys.intern`."""
    return text


def _sharing_strings(value: Any) -> Any:
    """A copy of the JSON value. Most of its strings are also in other objects: namespaces, labels, conditions."""
    kind = type(value)
    if kind is str:
        return _shared(value) if len(value) < _MOST_SHARED_LENGTH else value
    if kind is dict:
        return {_sharing_strings(key): _sharing_strings(each) for key, each in value.items()}
    return list(map(_sharing_strings, value)) if kind is list else value


class Cache:
    def __init__(self, api: Api, namespace: str | None, stale: Callable[[str], None]) -> None:
        """`stale` is called with each reader whose answers have changed."""
        self._api, self._namespace, self._stale = api, namespace, stale
        self.informers: dict[tuple[Kind, str | None, str], Informer] = {}
        self.tasks: list[asyncio.Task[None]] = []
        self._readers: defaultdict[Hashable, set[str]] = defaultdict(set)
        self._dependencies: dict[str, list[Hashable]] = {}
        self._reader: str | None = None

    def follow(self, source: Source, on_object: Callable[[str], None] | None = None) -> Informer:
        """`on_object` is called with the namespace/name of each that changes."""
        place = self._place(source)

        def changed(key: Hashable) -> None:
            self.touch((place, key))
            if isinstance(key, str):
                self._stale(key)
            if on_object and isinstance(key, tuple) and key in self.informers[place].objects:
                on_object("/".join(key))

        if place not in self.informers:
            self.informers[place] = Informer(self._api, source, place[1], changed)
            self.tasks.append(asyncio.create_task(self.informers[place].run()))
        return self.informers[place]

    def check(self) -> None:
        """Raises an informer's error if part of the cache may be out of date."""
        for informer in self.informers.values():
            # A kind that was refused from the start is reported in the status of the resources that need it.
            if informer.error and (informer.listed or not isinstance(informer.error, Refused)):
                raise informer.error.with_traceback(None)

    def _place(self, source: Source) -> tuple[Kind, str | None, str]:
        return source.kind, source.namespace or self._namespace, source.selector

    @contextmanager
    def reading_for(self, reader: str) -> Iterator[None]:
        """Records all that is read inside the block as the reader's dependencies, in place of its earlier ones."""
        for key in self._dependencies.pop(reader, ()):
            self._readers[key].discard(reader)
            if not self._readers[key]:
                del self._readers[key]
        self._reader = reader
        try:
            yield
        finally:
            self._reader = None

    @contextmanager
    def reading_unrecorded(self) -> Iterator[None]:
        """The present reader does not come to depend on what is read inside the block."""
        reader, self._reader = self._reader, None
        try:
            yield
        finally:
            self._reader = reader

    def depend_on(self, key: Hashable) -> None:
        """Makes the present reader stale when `touch` is next called with this key."""
        if self._reader:
            self._readers[key].add(self._reader)
            self._dependencies.setdefault(self._reader, []).append(key)

    def touch(self, key: Hashable) -> None:
        for reader in self._readers.get(key, ()):
            self._stale(reader)

    def _informer(self, source: Source, key: Hashable) -> Informer:
        informer = self.follow(source)
        self.depend_on((self._place(source), key if informer.listed else None))
        if not informer.listed:
            raise informer.error if isinstance(informer.error, Refused) else NotSynced
        return informer

    def get(self, source: Source, namespace: str, name: str) -> Object | None:
        return self._informer(source, (namespace, name)).objects.get((namespace, name))

    def find(self, source: Source, key: Hashable) -> list[Object]:
        informer = self._informer(source, key)
        return [informer.objects[object_key] for object_key in sorted(informer.index.get(key, ()))]

    def count(self, source: Source, key: Hashable) -> int:
        """Unlike `find`, this does not make the reader depend on the key."""
        return len(self.follow(source).index.get(key, ()))
