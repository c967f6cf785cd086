"""A pool's pods in the cluster. One annotation lists the code that a pod has been sent, and guards every write."""

from collections.abc import Callable, Hashable, Iterator

import aiohttp
from msgspec import DecodeError, Struct, json

from tidebook.domain.errors import BadInput
from tidebook.domain.pool.observations import PREFIX, CodeLoad, PodView, RetireCause
from tidebook.infra.fission import fetcher
from tidebook.infra.fission.settings import FissionSettings
from tidebook.infra.fission.signing import Signer
from tidebook.infra.fission.template import FETCHER_PORT, INSTANCE, RUNTIME
from tidebook.infra.http.addresses import host_port
from tidebook.infra.kubernetes import pods
from tidebook.infra.kubernetes.api import ORDERS, URGENT, Api, Kind, Object, Refused, json_patch, metadata_pointer
from tidebook.infra.kubernetes.cache import Source
from tidebook.infra.platform.pools import LivePool, LoadFailed

LOADS = "tidebook.dev/loads"
# On a pool's Deployment: host:port of the pool leader.
LEADER = "tidebook.dev/keeper"
SERVED, GENERATION = "fission.io/served", "fission.io/function-generation"
POOLED = "executorType=poolmgr"
DEPLOYMENT = Kind("apps/v1", "deployments")
_FUNCTION_LABELS = ("functionName", "functionNamespace", "functionUid", GENERATION, SERVED)
_MAX_ATTEMPTS = 8


class _LoadsAnnotation(Struct, omit_defaults=True):
    loads: tuple[CodeLoad, ...] = ()
    retired: bool = False
    # The pod's restart count when it was first sent code. A container that restarts after that has lost the code.
    restarts: int = 0
    retired_for: RetireCause = ""


def pool_of(item: Object) -> Iterator[Hashable]:
    labels = item["metadata"].get("labels") or {}
    if "environmentName" in labels and "environmentNamespace" in labels:
        yield f"{PREFIX}{labels['environmentNamespace']}/{labels['environmentName']}"


def is_ours(item: Object) -> bool:
    return bool(INSTANCE.items() <= (item["metadata"].get("annotations") or {}).items())


def _trim(whole: Object) -> Object:
    pod = pods.PODS.trim(whole)
    metadata, status = whole["metadata"], whole.get("status", {})
    annotations, labels = metadata.get("annotations") or {}, metadata.get("labels") or {}
    containers = status.get("containerStatuses") or ()
    restarts = sum(container.get("restartCount", 0) for container in containers)
    try:
        marks = json.decode(annotations.get(LOADS, "{}"), type=_LoadsAnnotation)
    except DecodeError:
        marks = _LoadsAnnotation(retired=True)
    # A pod that something else took out of the pool may hold anyone's code.
    retired = marks.retired or (labels.get("managed") != "true" and not marks.loads)
    lost_code = bool(marks.loads) and restarts > marks.restarts
    ready = pod["ready"] and bool(containers) and not lost_code
    runtime = labels.get(RUNTIME, "") if is_ours(whole) else ""
    return pod | {
        "view": PodView(runtime, ready, pod["problem"] or "", marks.loads, retired, marks.retired_for),
        "waits_for": _waits_for([*status.get("initContainerStatuses", ()), *containers]),
        "loads_annotation": annotations.get(LOADS),
        "restarts": restarts,
        "ending": "deletionTimestamp" in metadata,
    }


def _waits_for(containers: list[Object]) -> str:
    states = []
    for container in containers:
        if not container.get("ready"):
            state = container.get("state", {}).get("waiting", {}).get("reason", "not ready")
            states.append(f"{container.get('name')} is {state}")
    return ", ".join(states) or "no container has been started"


PODS = Source(pods.PODS.kind, pool_of, _trim, selector=POOLED)


class PoolResources(Struct):
    """The objects that a pool was last planned from, and the name and namespace of its Deployment."""

    namespace: str
    deployment: str
    environment: Object
    functions: dict[str, Object]
    pods: dict[str, Object]


class ClusterPods:
    """The `PoolPods` of a cluster. `Environments` keeps its `resources` up to date."""

    def __init__(self, api: Api, settings: FissionSettings, clock: Callable[[], float]) -> None:
        self._api, self._settings, self._clock = api, settings, clock
        self.resources: dict[str, PoolResources] = {}
        # For each namespace, the keys to sign with. The one that was last accepted there comes first.
        self._signers: dict[str, list[Signer]] = {}
        connector = aiohttp.TCPConnector(force_close=True, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(sock_connect=5))

    async def aclose(self) -> None:
        await self._session.close()

    async def _read(self, pool: LivePool, name: str) -> Object | None:
        try:
            pod = _trim(await self._api.call("get", PODS.kind, self.resources[pool.name].namespace, name))
        except Refused as error:
            if error.status == 404:
                return None
            raise
        return pod if pool.name in pool_of(pod) and not pod["ending"] else None

    async def edit(self, pool: LivePool, pod: str, change: Callable[[PodView], PodView]) -> PodView | None:
        resources = self.resources[pool.name]
        current = resources.pods.get(pod)
        is_fresh = False
        for _ in range(_MAX_ATTEMPTS):
            wanted = change(current["view"]) if current else None
            if current and wanted and wanted != current["view"]:
                patch = _patch(current, wanted, pool.settings.shared)
                try:
                    await self._api.call(
                        "patch", PODS.kind, resources.namespace, pod, patch, URGENT, fieldManager="tidebook"
                    )
                    return wanted
                except Refused as error:
                    # A failed test answers 422, as a real fault does. Only a new reading tells them apart.
                    fresh = await self._read(pool, pod)
                    if error.status not in (404, 409, 422) or fresh == current:
                        raise
                    current = fresh
            elif is_fresh:
                return current["view"] if current else None
            else:
                # The watch may be behind, so only the server can say that there is nothing to write.
                current = await self._read(pool, pod)
            is_fresh = True
        raise Refused(409, f"the pod {pod} keeps changing under the write")

    async def read(self, pool: LivePool, function: str) -> list[PodView]:
        namespace, _, name = function.partition("/")
        selector = f"{POOLED},functionNamespace={namespace},functionName={name}"
        listed = await self._api.call("list", PODS.kind, self.resources[pool.name].namespace, labelSelector=selector)
        return [pod["view"] for pod in map(_trim, listed["items"]) if pool.name in pool_of(pod) and not pod["ending"]]

    async def load(self, pool: LivePool, pod: str, function: str) -> None:
        resources = self.resources[pool.name]
        current = resources.pods[pod] if resources.pods.get(pod, {}).get("ip") else await self._read(pool, pod)
        if not (current and current["ip"]):
            raise LoadFailed("the pod has no IP address")
        if function not in resources.functions:
            raise BadInput(f"there is no function {function}")
        # In a mesh a pod can be reached only through a Service.
        host = pool.services[function].rpartition(":")[0] if pool.settings.exclusive else current["ip"]
        body = fetcher.specialize_request(resources.functions[function], resources.environment, pool.settings.shared)
        signers = self._signers_for(resources.namespace)
        address = host_port(host, FETCHER_PORT)
        accepted = await fetcher.specialize(self._session, address, body, signers, self._clock)
        signers.sort(key=lambda signer: signer is not accepted)

    def _signers_for(self, namespace: str) -> list[Signer]:
        """A fetcher takes only its namespace's key if it found one as it started, and else only the shared one.

        Tidebook may read no Secret, so only the fetcher's answer tells which it is.
        """
        if namespace not in self._signers:
            services = f"fetcher:{namespace}", "fetcher"
            self._signers[namespace] = [Signer(self._settings.secrets, service) for service in services]
        return self._signers[namespace]

    async def delete(self, pool: LivePool, pod: str) -> None:
        resources = self.resources[pool.name]
        if current := resources.pods.get(pod):
            try:
                guard = {"preconditions": {"uid": current["metadata"]["uid"]}}
                await self._api.call("delete", PODS.kind, resources.namespace, pod, guard, ORDERS)
            except Refused as error:
                if error.status not in (404, 409):
                    raise

    async def set_leader(self, pool: LivePool, address: str) -> None:
        resources = self.resources[pool.name]
        body = {"metadata": {"annotations": {LEADER: address}}}
        await self._api.call(
            "patch", DEPLOYMENT, resources.namespace, resources.deployment, body, URGENT, fieldManager="tidebook"
        )


def _labels(view: PodView, shared: bool) -> dict[str, str]:
    """Without `managed=true` a pod drops out of its ReplicaSet, which starts another."""
    labels = {"managed": "true" if shared and not view.retired else "false"}
    if not shared and view.loads and view.loads[0].state != "failed":
        load = view.loads[0]
        namespace, _, name = load.function.partition("/")
        uid, _, generation = load.version.partition("@")
        labels |= {"functionName": name, "functionNamespace": namespace, "functionUid": uid, GENERATION: generation}
        if load.state == "serving" and not view.retired:
            labels[SERVED] = "true"
    return labels


def _patch(current: Object, wanted: PodView, shared: bool) -> list[Object]:
    """Tests what was read, not the resource version, which the ReplicaSet moves as it lets the pod go."""
    old_labels = current["metadata"]["labels"]
    labels = _labels(wanted, shared)
    restarts = current["restarts"]
    if current["view"].loads:
        restarts = json.decode(current["loads_annotation"], type=_LoadsAnnotation).restarts
    marks = _LoadsAnnotation(wanted.loads, wanted.retired, restarts, wanted.retired_for)
    loads_pointer = metadata_pointer("annotations", LOADS)
    tests = {
        "/metadata/uid": current["metadata"]["uid"],
        loads_pointer: current["loads_annotation"],
        metadata_pointer("labels", "managed"): old_labels.get("managed"),
    }
    writes = {loads_pointer: json.encode(marks).decode()}
    writes |= {metadata_pointer("labels", key): text for key, text in labels.items()}
    dropped = [key for key in _FUNCTION_LABELS if key in old_labels and key not in labels]
    return json_patch(tests, writes) + [{"op": "remove", "path": metadata_pointer("labels", key)} for key in dropped]
