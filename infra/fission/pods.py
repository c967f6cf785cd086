"""A pool's pods in the cluster. One annotation holds what a pod has been given, and guards every write to it."""

from collections.abc import Callable, Hashable, Iterator

import aiohttp
from msgspec import DecodeError, Struct, json

from tidebook.domain.errors import BadInput
from tidebook.domain.pool.observations import PREFIX, CodeLoad, PodView, RetireCause
from tidebook.infra.fission import fetcher
from tidebook.infra.fission.settings import FissionSettings
from tidebook.infra.fission.signing import Signer
from tidebook.infra.fission.template import FETCHER_PORT, INSTANCE, RUNTIME
from tidebook.infra.kubernetes import pods
from tidebook.infra.kubernetes.api import ORDERS, URGENT, Api, Kind, Object, Refused
from tidebook.infra.kubernetes.cache import Source
from tidebook.infra.platform.pools import LivePool, LoadFailed

LOADS, KEEPER = "tidebook.dev/loads", "tidebook.dev/keeper"
SERVED, GENERATION = "fission.io/served", "fission.io/function-generation"
POOLED = "executorType=poolmgr"
DEPLOYMENT = Kind("apps/v1", "deployments")
_FUNCTION_LABELS = ("functionName", "functionNamespace", "functionUid", GENERATION, SERVED)
_MAX_ATTEMPTS = 8


class _Given(Struct, omit_defaults=True):
    loads: tuple[CodeLoad, ...] = ()
    retired: bool = False
    # A container that restarts after this has lost its code.
    restarts: int = 0
    retired_for: RetireCause = ""


def pool_of(item: Object) -> Iterator[Hashable]:
    labels = item["metadata"].get("labels") or {}
    if "environmentName" in labels and "environmentNamespace" in labels:
        yield f"{PREFIX}{labels['environmentNamespace']}/{labels['environmentName']}"


def is_ours(item: Object) -> bool:
    return bool(INSTANCE.items() <= (item["metadata"].get("annotations") or {}).items())


def _trim(whole: Object) -> Object:
    pod, metadata, status = pods.PODS.trim(whole), whole["metadata"], whole.get("status", {})
    annotations, labels = metadata.get("annotations") or {}, metadata.get("labels") or {}
    containers = status.get("containerStatuses") or ()
    restarts = sum(each.get("restartCount", 0) for each in containers)
    try:
        given = json.decode(annotations.get(LOADS, "{}"), type=_Given)
    except DecodeError:
        given = _Given(retired=True)
    # One that was taken out of the pool by something else may hold anyone's code.
    retired = given.retired or (labels.get("managed") != "true" and not given.loads)
    ready = pod["ready"] and bool(containers) and not (given.loads and restarts > given.restarts)
    runtime = labels.get(RUNTIME, "") if is_ours(whole) else ""
    view = PodView(runtime, ready, pod["problem"] or "", given.loads, retired, given.retired_for)
    unready = (each for each in (*status.get("initContainerStatuses", ()), *containers) if not each.get("ready"))
    states = [
        (each.get("name"), each.get("state", {}).get("waiting", {}).get("reason", "not ready")) for each in unready
    ]
    pod["waits_for"] = ", ".join(f"{name} is {state}" for name, state in states) or "no container has been started"
    ending = "deletionTimestamp" in metadata
    given_text = annotations.get(LOADS)
    return pod | {"view": view, "given": given_text, "restarts": restarts, "ending": ending, "ours": is_ours(whole)}


PODS = Source(pods.PODS.kind, pool_of, _trim, selector=POOLED)


class Makings(Struct):
    """What a pool was last planned from."""

    namespace: str
    deployment: str
    environment: Object
    functions: dict[str, Object]
    pods: dict[str, Object]


class ClusterPods:
    def __init__(self, api: Api, settings: FissionSettings, clock: Callable[[], float]) -> None:
        self._api, self._settings, self._clock = api, settings, clock
        self.makings: dict[str, Makings] = {}
        # For each namespace, the keys to sign with. The one that was last accepted there comes first.
        self._signers: dict[str, list[Signer]] = {}
        connector, timeout = aiohttp.TCPConnector(force_close=True, limit=0), aiohttp.ClientTimeout(sock_connect=5)
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout)

    async def aclose(self) -> None:
        await self._session.close()

    async def _read(self, pool: LivePool, name: str) -> Object | None:
        try:
            pod = _trim(await self._api.call("get", PODS.kind, self.makings[pool.name].namespace, name))
        except Refused as error:
            if error.status == 404:
                return None
            raise
        return pod if pool.name in pool_of(pod) and not pod["ending"] else None

    async def edit(self, pool: LivePool, pod: str, change: Callable[[PodView], PodView]) -> PodView | None:
        made = self.makings[pool.name]
        current, is_fresh = made.pods.get(pod), False
        for _ in range(_MAX_ATTEMPTS):
            # The watch may be behind, so only the server can say that there is nothing to write.
            if current and (wanted := change(current["view"])) != current["view"]:
                try:
                    patch = _patch(current, wanted, pool.settings.shared)
                    await self._api.call(
                        "patch", PODS.kind, made.namespace, pod, patch, URGENT, fieldManager="tidebook"
                    )
                    return wanted
                except Refused as error:
                    # A failed test answers 422, as a real fault does. Only a new reading tells them apart.
                    read, current, is_fresh = current, await self._read(pool, pod), True
                    if error.status not in (404, 409, 422) or current == read:
                        raise
            elif is_fresh:
                return current["view"] if current else None
            else:
                current, is_fresh = await self._read(pool, pod), True
        raise Refused(409, f"the pod {pod} keeps changing under the write")

    async def read(self, pool: LivePool, function: str) -> list[PodView]:
        namespace, _, name = function.partition("/")
        selector = f"{POOLED},functionNamespace={namespace},functionName={name}"
        listed = await self._api.call("list", PODS.kind, self.makings[pool.name].namespace, labelSelector=selector)
        found = map(_trim, listed["items"])
        return [pod["view"] for pod in found if pool.name in pool_of(pod) and not pod["ending"]]

    async def load(self, pool: LivePool, pod: str, function: str) -> None:
        made = self.makings[pool.name]
        found = made.pods[pod] if made.pods.get(pod, {}).get("ip") else await self._read(pool, pod)
        if not (found and found["ip"]):
            raise LoadFailed("the pod has no IP address")
        if function not in made.functions:
            raise BadInput(f"there is no function {function}")
        # In a mesh a pod can be reached only through a Service.
        host = pool.services[function].rpartition(":")[0] if pool.settings.exclusive else found["ip"]
        body = fetcher.specialize_request(made.functions[function], made.environment, pool.settings.shared)
        signers = self._signers_for(made.namespace)
        address = pods.address(host, FETCHER_PORT)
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
        made = self.makings[pool.name]
        if found := made.pods.get(pod):
            try:
                guard = {"preconditions": {"uid": found["metadata"]["uid"]}}
                await self._api.call("delete", PODS.kind, made.namespace, pod, guard, ORDERS)
            except Refused as error:
                if error.status not in (404, 409):
                    raise

    async def set_leader(self, pool: LivePool, address: str) -> None:
        made, body = self.makings[pool.name], {"metadata": {"annotations": {KEEPER: address}}}
        await self._api.call(
            "patch", DEPLOYMENT, made.namespace, made.deployment, body, URGENT, fieldManager="tidebook"
        )


def _labels(view: PodView, shared: bool) -> dict[str, str]:
    """Without `managed=true` a pod drops out of its ReplicaSet, which starts another."""
    labels = {"managed": "true" if shared and not view.retired else "false"}
    if not shared and view.loads and (load := view.loads[0]).state != "failed":
        namespace, _, name = load.function.partition("/")
        uid, _, generation = load.version.partition("@")
        labels |= {"functionName": name, "functionNamespace": namespace, "functionUid": uid, GENERATION: generation}
        labels |= {SERVED: "true"} if load.state == "serving" and not view.retired else {}
    return labels


def _patch(current: Object, wanted: PodView, shared: bool) -> list[Object]:
    """Tests what was read, not the resource version, which the ReplicaSet moves as it lets the pod go."""

    def at(part: str, key: str) -> str:
        return f"/metadata/{part}/{key.replace('/', '~1')}"

    had, labels = current["metadata"]["labels"], _labels(wanted, shared)
    restarts = json.decode(current["given"], type=_Given).restarts if current["view"].loads else current["restarts"]
    given = json.encode(_Given(wanted.loads, wanted.retired, restarts, wanted.retired_for)).decode()
    tests = {
        "/metadata/uid": current["metadata"]["uid"],
        at("annotations", LOADS): current["given"],
        at("labels", "managed"): had.get("managed"),
    }
    writes = {at("annotations", LOADS): given} | {at("labels", key): text for key, text in labels.items()}
    return [
        *(
            {"op": op, "path": path, "value": value}
            for op, its in (("test", tests), ("add", writes))
            for path, value in its.items()
        ),
        *({"op": "remove", "path": at("labels", key)} for key in _FUNCTION_LABELS if key in had and key not in labels),
    ]
