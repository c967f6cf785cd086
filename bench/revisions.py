"""Knative revisions by the thousand. Their pods are only objects, and one server answers every pod's scrapes."""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import uvloop

from bench import loads, manifests, stack
from bench.manifests import AUTOSCALERS, DEPLOYMENTS, KNATIVE_CLASS, METRICS, PODS, ROUTERS, Object
from tests.services import knative
from tidebook.consumers.role import cancel
from tidebook.domain.autoscaler.sampling import Stat
from tidebook.infra.knative.stats import encode_stat
from tidebook.infra.kubernetes.api import Api, Kind, full_name
from tidebook.infra.kubernetes.cache import Cache, Source

QUEUE_METRICS_PORT = 9090
QUIET_S = 3
_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Type: application/protobuf\r\nContent-Length: %d\r\n\r\n%b"
_addresses = (f"10.2.{high}.{low}" for high, low in itertools.product(range(256), range(1, 255)))
_fleet_numbers = itertools.count()
Result = TypeVar("Result")


class Revisions:
    """It also stands in for the controllers that give a Deployment its pods, and a ServerlessService its status."""

    def __init__(self, services: stack.Stack, api: Api) -> None:
        self.services = services
        self.load: dict[str, float] = {}
        self.is_noisy = False
        self.scrapes = 0
        # The revisions whose pods come and go as their count changes.
        self.with_pods_following: set[str] = set()
        self.following = loads.Following()
        # When a watch saw each new count.
        self.counts: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        self._api = api
        self._turns = asyncio.Semaphore(16)
        self._namespaces: set[str] = set()
        self._revision_at: dict[str, str] = {}
        self._addresses: defaultdict[str, list[str]] = defaultdict(list)
        self._written_at = 0.0
        self._chores: asyncio.Queue[Callable[[], Awaitable[object]]] = asyncio.Queue()

    async def name(self, count: int, namespaces: int = 1) -> list[str]:
        """Names for that many revisions, spread over new namespaces."""
        fleet_number = next(_fleet_numbers)
        spaces = [f"fleet{fleet_number}-{number}" for number in range(min(count, namespaces))]
        for namespace in spaces:
            await self._api.call("create", Kind("v1", "namespaces"), body={"metadata": {"name": namespace}})
            await self._api.call(
                "create", Kind("v1", "serviceaccounts"), namespace, "", {"metadata": {"name": "default"}}
            )
        self._namespaces.update(spaces)
        return [f"{spaces[number % len(spaces)]}/r{number}" for number in range(count)]

    async def create(self, counts: dict[str, int], annotations: dict[str, str] = KNATIVE_CLASS) -> None:
        """Each revision gets that many pods, and the load that needs them."""
        await asyncio.gather(*(self._create(name, pods, annotations) for name, pods in counts.items()))

    async def create_sleepers(self, count: int) -> list[str]:
        names = await self.name(count)
        await self.create(dict.fromkeys(names, 0), KNATIVE_CLASS | manifests.ALWAYS_PROXIED)
        return names

    async def _create(self, name: str, pods: int, annotations: dict[str, str]) -> None:
        namespace, short = name.split("/")
        self.load[name] = loads.load_for(pods)
        async with self._turns:
            await self._api.call("create", DEPLOYMENTS, namespace, "", manifests.deployment(short, pods))
            owner = await self._put(AUTOSCALERS, namespace, manifests.autoscaler(short, pods, annotations))
            await self._put(ROUTERS, namespace, manifests.router(owner, pods))
            if KNATIVE_CLASS.items() <= annotations.items():
                await self._put(METRICS, namespace, manifests.metric(owner))
            await self._set_pods(name, pods)

    async def _put(self, kind: Kind, namespace: str, whole: Object) -> Object:
        """The API server takes a status only in a second request."""
        status = {"status": whole.pop("status")}
        await self._api.call("create", kind, namespace, "", whole)
        return await self._api.call("patch", kind, namespace, whole["metadata"]["name"] + "/status", status)

    async def _set_pods(self, name: str, count: int) -> None:
        namespace, short = name.split("/")
        addresses = self._addresses[name]
        while len(addresses) > count:
            await self._api.call("delete", PODS, namespace, f"{short}-{addresses.pop()}")
        while len(addresses) < count:
            ip = next(_addresses)
            self._revision_at[ip] = name
            await self._put(PODS, namespace, manifests.pod(short, ip))
            addresses.append(ip)

    async def restore(self, counts: dict[str, int]) -> None:
        """Puts these revisions back as they were created, while no autoscaler runs."""
        self.with_pods_following.clear()
        await self._chores.join()
        for name, pods in counts.items():
            namespace, short = name.split("/")
            self.load[name] = loads.load_for(pods)
            if self.count(name) != pods:
                patch = {"spec": {"replicas": pods}}
                await self._api.call("patch", DEPLOYMENTS, namespace, f"{short}-deployment", patch)
            await self._set_pods(name, pods)

    async def delete(self, names: list[str]) -> None:
        """Deletes these revisions, and any others in their namespaces."""
        await self._empty({name.split("/")[0] for name in names})

    async def _empty(self, namespaces: set[str]) -> None:
        async def delete_all(kind: Kind, namespace: str) -> None:
            async with self._turns, self._api.request("delete", kind, namespace, "", None, timeout=120) as answer:
                await answer.read()

        self._namespaces = self._namespaces - namespaces
        await self._chores.join()
        kinds = AUTOSCALERS, METRICS, ROUTERS, DEPLOYMENTS, PODS
        await asyncio.gather(*(delete_all(kind, namespace) for namespace in namespaces for kind in kinds))

    def count(self, name: str) -> int:
        return self.counts[name][-1][1]

    async def reached(self, name: str, count: int, since: float) -> float:
        """How long after `since` a watch first saw at least that count."""

        def moments() -> list[float]:
            return [at for at, seen in self.counts[name] if at >= since and seen >= count]

        await until(moments, f"{name} has {count} pods")
        return moments()[0] - since

    async def until_quiet(self) -> None:
        """Waits until nothing has been written to any revision for some seconds."""
        self._written_at = time.monotonic()
        await until(lambda: time.monotonic() - self._written_at > QUIET_S, "the autoscaler stops writing")

    def _saw_deployment(self, deployment: Object) -> Object:
        name = full_name(deployment).removesuffix("-deployment")
        count = deployment["spec"]["replicas"]
        if not self.counts[name] or self.count(name) != count:
            now = time.monotonic()
            self.counts[name].append((now, count))
            self.following.saw(name, count, now)
            if name in self.with_pods_following:
                self._chores.put_nowait(lambda: self._set_pods(name, count))
        return self._saw(deployment)

    def _saw_router(self, router: Object) -> Object:
        metadata = router["metadata"]
        is_observed = router.get("status", {}).get("observedGeneration", 1) == metadata["generation"]
        if not is_observed and metadata["namespace"] in self._namespaces:
            patch = {"status": {"observedGeneration": metadata["generation"]}}
            place = metadata["namespace"], metadata["name"] + "/status"
            self._chores.put_nowait(lambda: self._api.call("patch", ROUTERS, *place, patch))
        return self._saw(router)

    def _saw(self, whole: Object) -> Object:
        """Returns the little that the watch has to keep."""
        self._written_at = time.monotonic()
        return {"metadata": {key: whole["metadata"][key] for key in ("namespace", "name")}}

    async def _do_chores(self) -> None:
        while True:
            chore = await self._chores.get()
            await chore()
            self._chores.task_done()

    def _answer(self, ip: str) -> bytes:
        self.scrapes += 1
        name = self._revision_at[ip]
        load = self.load[name] / max(1, len(self._addresses[name]))
        if self.is_noisy:
            load = loads.noisy(load)
        body = encode_stat(Stat(ip, load, 0.0, 10 * load, 0.0, 600.0))
        return _ANSWER % (len(body), body)


class _Answering(asyncio.Protocol):
    """The cheapest server that there can be, for requests that come in one piece."""

    def __init__(self, answer: Callable[[str], bytes]) -> None:
        self._answer = answer

    def connection_made(self, transport: Any) -> None:
        self._write = transport.write
        self._ip = transport.get_extra_info("sockname")[0]

    def data_received(self, data: bytes) -> None:
        self._write(self._answer(self._ip))


async def until(condition: Callable[[], object], what: str, timeout: float = 400, every_s: float = 0.05) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s in vain until {what}")
        await asyncio.sleep(every_s)


@asynccontextmanager
async def meanwhile(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs the jobs until the block ends. A job that fails ends the block, as its figures would mean nothing."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()


def run(scene: Callable[[Revisions], Awaitable[Result]]) -> Result:
    """Plays the scene on the shared services, and then deletes the revisions that it has made."""
    # Nothing can be downloaded inside the network namespace.
    knative.program()
    with stack.running(node=False) as services:
        assert services.knative_kubeconfig
        return uvloop.run(_play(services, scene))


async def _play(services: stack.Stack, scene: Callable[[Revisions], Awaitable[Result]]) -> Result:
    api = Api(10**6, time.time, read_only=False)
    await api.open(str(services.kube.kubeconfig))
    fleet = Revisions(services, api)
    watches = Cache(api, None, lambda _: None)
    watches.follow(Source(DEPLOYMENTS, trim=fleet._saw_deployment))
    watches.follow(Source(ROUTERS, trim=fleet._saw_router))
    watches.follow(Source(AUTOSCALERS, trim=fleet._saw))
    loop = asyncio.get_running_loop()
    pods = await loop.create_server(lambda: _Answering(fleet._answer), "0.0.0.0", QUEUE_METRICS_PORT, backlog=4096)
    try:
        async with meanwhile(fleet._do_chores()):
            result = await scene(fleet)
            await fleet._empty(fleet._namespaces)
        return result
    finally:
        pods.close()
        await cancel(*watches.tasks)
        await api.aclose()
