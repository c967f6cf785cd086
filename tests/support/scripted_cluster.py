"""The Kubernetes platform on a cluster that is only a dictionary, so that a test sets the order of all changes."""

import asyncio
import json
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import patch

from tidebook.infra.kubernetes import platform
from tidebook.infra.kubernetes.api import STATUSES, Api
from tidebook.infra.kubernetes.plan import ClusterSettings

_STORED = {"namespace": "shop", "uid": "u", "resourceVersion": "1", "generation": 1, "creationTimestamp": "2026-01-01"}


def _plural(item):
    return f"{item['kind'].lower()}s".replace("ys", "ies")


def _stored(item):
    metadata = _STORED | item["metadata"]
    if item["kind"] == "Namespace":
        del metadata["namespace"]
    return item | {"metadata": metadata}


class ScriptedCluster(Api):
    """Writes are accepted, and have no effect."""

    def __init__(self, *objects):
        super().__init__(1e6, time.monotonic, read_only=False)
        self._objects = [_stored(item) for item in objects]
        self._watches = defaultdict(asyncio.Queue)
        # The names of the resources that have been planned since the last change, and the kinds that are read.
        self.planned, self.listed = [], set()

    async def start(self, stack, writes=STATUSES, **settings):
        with patch.object(platform, "Api", lambda *_, **__: self):
            self.platform = platform.KubernetesPlatform(ClusterSettings(**settings), time.time, writes)
        stack.push_async_callback(self.platform.close)
        self.plans = {}
        self.platform._writer.submit = self._submit
        await self.platform.open()
        self.workloads = self.platform.inventory.workloads
        return self

    def _submit(self, name, plan):
        self.planned.append(name)
        self.plans[name] = plan

    def status(self, name):
        """The status that the resource's latest plan would write."""
        return next(write.body["status"] for write in self.plans[name].writes if write.name.endswith("/status"))

    def condition(self, name, kind):
        found = [each for each in self.status(name)["conditions"] if each["type"] == kind]
        return (found[0]["status"], found[0]["reason"], found[0].get("message")) if found else None

    async def put(self, *items, event="MODIFIED"):
        """Returns once the platform has made its plans anew."""
        self.planned.clear()
        for item in items:
            if _plural(item) in self.listed:
                watch = self._watches[_plural(item)]
                watch.put_nowait(json.dumps({"type": event, "object": _stored(item)}))
                await watch.join()
        self.platform._plan_stale()

    async def delete(self, *items):
        await self.put(*items, event="DELETED")

    async def open(self, _):
        pass

    @asynccontextmanager
    async def request(self, verb, kind, namespace, *_, **__):
        async def read():
            self.listed.add(kind.plural)
            items = [item for item in self._objects if _plural(item) == kind.plural]
            items = [item for item in items if namespace in (None, item["metadata"].get("namespace"))]
            return json.dumps({"metadata": {"resourceVersion": "1"}, "items": items})

        async def lines():
            while True:
                yield await self._watches[kind.plural].get()
                self._watches[kind.plural].task_done()

        yield SimpleNamespace(read=read, content=lines(), connection=None)
