"""Knative revisions by the thousand. Their pods are only objects, and one server answers every pod's scrapes."""

import asyncio
import itertools
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from tests.kubernetes.rig import IP, revision
from tidebook.consumers.role import cancel
from tidebook.domain.autoscaler.sampling import Stat
from tidebook.infra.knative.autoscalers import AUTOSCALERS, SERVERLESS_SERVICES, STATS_PORT
from tidebook.infra.knative.stats import encode_stat
from tidebook.infra.kubernetes.api import Api, Kind, Refused
from tidebook.infra.kubernetes.cache import Cache, Source
from tidebook.infra.kubernetes.plan import reference

DEPLOYMENTS, PODS = Kind("apps/v1", "deployments"), Kind("v1", "pods")
_addresses = (f"10.2.{high}.{low}" for high, low in itertools.product(range(256), range(1, 255)))


class Revisions:
    def __init__(self, api: Api) -> None:
        self._api, self._turns = api, asyncio.Semaphore(16)
        self.load: defaultdict[str, float] = defaultdict(lambda: 35.0)
        self.noise, self.scrapes = 0.0, 0
        # When a watch saw each new count.
        self.counts: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        self._owners: dict[str, str] = {}
        self._pods: defaultdict[str, list[str]] = defaultdict(list)

    async def create(self, names: Iterable[str], replicas: int = 1) -> None:
        names = list(names)
        for namespace in {name.partition("/")[0] for name in names}:
            for kind, place, name in ("namespaces", None, namespace), ("serviceaccounts", namespace, "default"):
                with suppress(Refused):
                    await self._api.call("create", Kind("v1", kind), place, "", {"metadata": {"name": name}})
        await asyncio.gather(*(self._create(name, replicas) for name in names))

    async def _create(self, name: str, replicas: int) -> None:
        namespace, _, short = name.partition("/")
        target, resource = revision(short, replicas=replicas)
        resource["metadata"]["annotations"] = {}
        spec = {"mode": "Proxy", "numActivators": 3 + replicas, "protocolType": "http1"}
        conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "ActivatorEndpointsPopulated")]
        status = {"observedGeneration": 1, "serviceName": short, "privateServiceName": short, "conditions": conditions}
        async with self._turns:
            await self._api.call("create", DEPLOYMENTS, namespace, "", target)
            owner = reference(await self._api.call("create", AUTOSCALERS.kind, namespace, "", resource))
            router = {"apiVersion": SERVERLESS_SERVICES.kind.api_version, "kind": "ServerlessService"}
            router |= {"metadata": {"name": short, "ownerReferences": [owner]}}
            router["spec"] = spec | {"objectRef": resource["spec"]["scaleTargetRef"]}
            await self._api.call("create", SERVERLESS_SERVICES.kind, namespace, "", router)
            await self._api.call("patch", SERVERLESS_SERVICES.kind, namespace, f"{short}/status", {"status": status})
            await self.set_pods(name, replicas)

    async def set_pods(self, name: str, count: int) -> None:
        (namespace, _, short), pods = name.partition("/"), self._pods[name]
        while len(pods) > count:
            await self._api.call("delete", PODS, namespace, pods.pop())
        while len(pods) < count:
            self._owners[ip := next(_addresses)] = name
            metadata = {"name": (pod := f"{short}-{ip}"), "labels": {"serving.knative.dev/revision": short}}
            body = {"metadata": metadata, "spec": {"containers": [{"name": "server", "image": "server"}]}}
            status = {"phase": "Running", "podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]}
            await self._api.call("create", PODS, namespace, "", body)
            await self._api.call("patch", PODS, namespace, f"{pod}/status", {"status": status})
            pods.append(pod)

    def count(self, name: str) -> int:
        return self.counts[name][-1][1]

    async def reached(self, name: str, count: int, since: float) -> float:
        """How long after `since` a watch first saw at least that count."""
        await until(lambda: any(at >= since and seen >= count for at, seen in self.counts[name]))
        return next(at for at, seen in self.counts[name] if at >= since and seen >= count) - since

    def _saw(self, deployment: dict[str, Any]) -> dict[str, Any]:
        name = "{namespace}/{name}".format(**deployment["metadata"]).removesuffix("-deployment")
        if not self.counts[name] or self.count(name) != deployment["spec"]["replicas"]:
            self.counts[name].append((time.perf_counter(), deployment["spec"]["replicas"]))
        return {"metadata": deployment["metadata"]}

    def _answer(self, ip: str) -> bytes:
        self.scrapes, name = self.scrapes + 1, self._owners[ip]
        load = self.load[name] / max(1, len(self._pods[name])) * random.uniform(1 - self.noise, 1 + self.noise)
        body = encode_stat(Stat(ip, load, 0.0, 10 * load, 0.0, 600.0))
        return b"HTTP/1.1 200 OK\r\nContent-Type: application/protobuf\r\nContent-Length: %d\r\n\r\n%b" % (
            len(body),
            body,
        )


class Answering(asyncio.Protocol):
    """The cheapest server that there can be, for requests that come in one piece."""

    def __init__(self, answer: Callable[[str], bytes]) -> None:
        self._answer = answer

    def connection_made(self, transport: Any) -> None:
        self._write, self._ip = transport.write, transport.get_extra_info("sockname")[0]

    def data_received(self, data: bytes) -> None:
        self._write(self._answer(self._ip))


async def until(condition: Callable[[], object], timeout: float = 300) -> None:
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.05)


@asynccontextmanager
async def serving(stack: Any) -> AsyncIterator[Revisions]:
    for part in stack.kube.node, stack.kube.controllers:
        part.stop()
    await (api := Api(10**6, time.time, read_only=False)).open(str(stack.kube.kubeconfig))
    made, cache = Revisions(api), Cache(api, None, lambda _: None)
    cache.follow(Source(DEPLOYMENTS, trim=made._saw))
    loop = asyncio.get_running_loop()
    try:
        async with await loop.create_server(lambda: Answering(made._answer), "0.0.0.0", STATS_PORT, backlog=4096):
            yield made
    finally:
        await cancel(*cache.tasks)
        await api.aclose()


def launch(rig: Any, ip: str = IP, everywhere: bool = False) -> Any:
    """One process with every role, in place of Knative's autoscaler, with the chart's rights."""
    if not hasattr(rig, "arguments"):
        rig.install(plain=False, knative="replace", apiRate=500)
    arguments = [word for word in rig.arguments if not (everywhere and word.startswith("--namespace"))]
    process = rig.launch(None, *arguments, f"--admin={ip}:9091", f"--stats-listen={ip}:8080")
    process.ip, process.admin = ip, 9091
    return process


async def start(rig: Any, ip: str = IP, everywhere: bool = False) -> Any:
    process = launch(rig, ip, everywhere)
    # Adopting thousands of revisions keeps the API server and both cores busy for longer than a test waits.
    return await asyncio.to_thread(rig.wait_for, process, 300)
