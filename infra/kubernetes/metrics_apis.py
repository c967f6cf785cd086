"""Reads signals from the cluster's three metrics APIs: resource, custom and external.

These requests take no turn in the rate limit for writes. Each API has its own bound, so a slow one delays nothing else.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import urlencode

from msgspec import DecodeError, Struct, field, json

from tidebook.domain.autoscaler.setting_syntax import seconds
from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.kubernetes import pod_values, selectors
from tidebook.infra.kubernetes.api import Api, Kind, Object, Refused
from tidebook.infra.kubernetes.pod_values import STALE_METRIC_S, Measurement
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.signals.reading import NoData, Reading

MAX_IN_FLIGHT = 16
# It includes the wait for room among those. It is below the poller's own, whose message could give no remedy.
TIMEOUT_S = 8
# A list of 100,000 pods' usage is about 50 MB.
MAX_ANSWER_BYTES = 2**27
# An answer is shared for a third of the signal's period, and for no longer than this.
MAX_SHARED_S = 5
# With CPU or memory read in more namespaces than this within a minute, one list of them all is cheaper.
MAX_NAMESPACE_LISTS, _NAMESPACE_KEPT_S = 50, 60
_T = TypeVar("_T")


class _Group(NamedTuple):
    name: str
    # The first of these that the cluster serves is used.
    versions: tuple[str, ...]
    provider: str


_RESOURCE = _Group("metrics.k8s.io", ("v1beta1",), "metrics-server")
# Many clusters register only v1beta1, which is the same in all that is read here.
_CUSTOM = _Group("custom.metrics.k8s.io", ("v1beta2", "v1beta1"), "an adapter that serves it")
_EXTERNAL = _Group("external.metrics.k8s.io", ("v1beta1",), "an adapter that serves it")


class _Request(NamedTuple):
    group: _Group
    # Empty to ask which versions the group has.
    version: str = ""
    namespace: str | None = None
    path: str = ""
    query: tuple[tuple[str, str], ...] = ()

    @property
    def kind(self) -> Kind:
        return Kind(f"{self.group.name}/{self.version}", self.path)

    @property
    def by_hand(self) -> str:
        url = self.kind.path(self.namespace) + (f"?{urlencode(self.query)}" if self.query else "")
        return f"kubectl get --raw '{url}'"


class _Named(Struct):
    name: str = ""
    namespace: str = ""


class _Container(Struct):
    name: str
    usage: dict[str, str | float] = {}


class _Item(Struct, rename="camel"):
    """An entry in a list of any of the three APIs."""

    timestamp: datetime | None = None
    metadata: _Named = field(default_factory=_Named)
    containers: list[_Container] | None = None
    # For a pod's usage, a duration such as 15s.
    window: str | int | None = None
    described_object: _Named = field(default_factory=_Named)
    value: str | float = ""

    def taken_at(self, now: float) -> float:
        """Some adapters give no time."""
        return self.timestamp.timestamp() if self.timestamp else now


class _List(Struct):
    items: list[_Item] | None


class _Version(Struct):
    version: str


class _Versions(Struct):
    versions: list[_Version]


class _Shared(NamedTuple):
    asked_at: float
    # It gives the answer or the NoData, and never raises: by then nobody may be waiting.
    task: asyncio.Task[Any]


class MetricsApis:
    def __init__(self, api: Api, clock: Callable[[], float], all_namespaces: bool) -> None:
        self._api, self._clock, self._all_namespaces = api, clock, all_namespaces
        self._room: defaultdict[_Group, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_IN_FLIGHT))
        self._shared: dict[_Request, _Shared] = {}
        # When usage was last wanted in each namespace, the earliest first.
        self._namespaces: dict[str, float] = {}

    async def aclose(self) -> None:
        tasks = [shared.task for shared in self._shared.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def read(self, signal: Signal, namespace: str, selector: Object, pod_objects: Sequence[Object]) -> Reading:
        """`selector` is that of the workload's pods. Raises NoData."""
        if signal.kind in ("cpu", "memory"):
            measurements = await self._usage(signal, namespace, pod_objects)
        elif signal.kind == "pod_metric":
            measurements = await self._of_pods(signal, namespace, selector)
        else:
            return await self._of_others(signal, namespace)
        return pod_values.total(signal, pod_objects, measurements, self._clock())

    async def _usage(self, signal: Signal, namespace: str, pod_objects: Sequence[Object]) -> dict[str, Measurement]:
        request = _Request(_RESOURCE, namespace=self._where_to_list(namespace), path="pods")
        by_pod = await self._ask(signal, request, _usage_by_pod)
        measurements = {}
        for name in (pod["metadata"]["name"] for pod in pod_objects):
            if item := by_pod.get((namespace, name)):
                used = {each.name: each.usage.get(signal.kind) for each in item.containers or ()}
                amounts = {container: amount for container, amount in used.items() if amount is not None}
                measurements[name] = Measurement(item.taken_at(self._clock()), seconds(str(item.window)) or 0, amounts)
        return measurements

    def _where_to_list(self, namespace: str) -> str | None:
        now = asyncio.get_running_loop().time()
        self._namespaces.pop(namespace, None)
        self._namespaces[namespace] = now
        while self._namespaces[earliest := next(iter(self._namespaces))] < now - _NAMESPACE_KEPT_S:
            del self._namespaces[earliest]
        return None if self._all_namespaces and len(self._namespaces) > MAX_NAMESPACE_LISTS else namespace

    async def _of_pods(self, signal: Signal, namespace: str, selector: Object) -> dict[str, Measurement]:
        query = _query(labelSelector=selectors.selector_text(selector), metricLabelSelector=signal.selector)
        request = _Request(_CUSTOM, namespace=namespace, path=f"pods/*/{signal.metric_name}", query=query)
        return {
            item.described_object.name: Measurement(item.taken_at(self._clock()), 0, {"": item.value})
            for item in await self._ask(signal, request, _items)
        }

    async def _of_others(self, signal: Signal, namespace: str) -> Reading:
        if signal.kind == "external_metric":
            group, path, query = _EXTERNAL, signal.metric_name, _query(labelSelector=signal.selector)
        else:
            # A namespace's own metrics have a path of their own.
            of = "metrics" if signal.of.startswith("namespaces/") else signal.of
            group, path, query = _CUSTOM, f"{of}/{signal.metric_name}", _query(metricLabelSelector=signal.selector)
        items = await self._ask(signal, _Request(group, namespace=namespace, path=path, query=query), _items)
        if not items:
            matching = f" that matches {signal.selector}" if signal.selector else ""
            raise NoData(f"{group.name} has no value of {signal.metric_name}{matching}")
        now = self._clock()
        if any(now - item.taken_at(now) > STALE_METRIC_S for item in items):
            raise NoData(f"the value of {signal.metric_name} is over {STALE_METRIC_S // 60} minutes old")
        return Reading(sum(pod_values.amount(item.value) for item in items))

    async def _ask(self, signal: Signal, request: _Request, decode: Callable[[bytes], _T]) -> _T:
        group = request.group
        shared_s = min(signal.period / 3, MAX_SHARED_S)
        served = await self._share(_Request(group), _versions, shared_s)
        version = next((version for version in group.versions if version in served), None)
        if version is None:
            raise NoData(f"the cluster has no {group.name}/{group.versions[0]}. Install {group.provider}")
        return await self._share(request._replace(version=version), decode, shared_s)

    async def _share(self, request: _Request, decode: Callable[[bytes], _T], shared_s: float) -> _T:
        """Joins the same request if that is under way, or was made within that time."""
        now = asyncio.get_running_loop().time()
        shared = self._shared.get(request)
        if shared is None or (shared.task.done() and now - shared.asked_at > shared_s):
            shared = self._shared[request] = _Shared(now, asyncio.create_task(self._fetch(request, decode)))
        # One poll that gives up must not cancel it for the others.
        answer = await asyncio.shield(shared.task)
        if isinstance(answer, NoData):
            raise NoData(str(answer))
        return cast(_T, answer)

    def _forget(self, request: _Request, task: asyncio.Task[Any] | None) -> None:
        if request in self._shared and self._shared[request].task is task:
            del self._shared[request]

    async def _fetch(self, request: _Request, decode: Callable[[bytes], _T]) -> _T | NoData:
        """An adapter's own message is not repeated, as it can hold the address or the credentials of its source."""
        name = request.group.name
        try:
            async with asyncio.timeout(TIMEOUT_S), self._room[request.group]:
                return decode(await self._get(request))
        except NoData as error:
            return error
        except Refused as error:
            return NoData(_refusal(request, error))
        except TimeoutError:
            return NoData(f"{name} does not answer within {TIMEOUT_S} s. Try {request.by_hand}")
        except Unavailable:
            return NoData(f"{name} is unavailable, or answers with an error. Try {request.by_hand}")
        except DecodeError:
            return NoData(f"the answer of {name} cannot be read. Try {request.by_hand}")
        finally:
            asyncio.get_running_loop().call_later(MAX_SHARED_S, self._forget, request, asyncio.current_task())

    async def _get(self, request: _Request) -> bytes:
        body = bytearray()
        query = dict(request.query)
        async with self._api.request(
            "get", request.kind, request.namespace, "", None, 2 * TIMEOUT_S, **query
        ) as answer:
            async for chunk in answer.content.iter_any():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise NoData(f"the answer of {request.group.name} is over {MAX_ANSWER_BYTES >> 20} MiB")
        return bytes(body)


def _refusal(request: _Request, error: Refused) -> str:
    group = request.group
    if error.status == 403:
        where = f"in the namespace {request.namespace}" if request.namespace else "in all namespaces"
        return f"Tidebook's account lacks the right to read {group.name} {where}. Grant get and list, as the chart does"
    if error.status == 401:
        return "the cluster does not accept Tidebook's credentials"
    if error.status == 404 and not request.version:
        return f"the cluster has no {group.name}. Install {group.provider}"
    if error.status == 404:
        return f"{group.name} has no {request.path}. Check the name, and the adapter's rules"
    return f"{group.name} refuses the request with {error.status}. Try {request.by_hand}"


def _query(**texts: str) -> tuple[tuple[str, str], ...]:
    return tuple((key, text) for key, text in texts.items() if text)


def _versions(body: bytes) -> set[str]:
    return {entry.version for entry in json.decode(body, type=_Versions).versions}


def _items(body: bytes) -> list[_Item]:
    return json.decode(body, type=_List).items or []


def _usage_by_pod(body: bytes) -> dict[tuple[str, str], _Item]:
    return {(item.metadata.namespace, item.metadata.name): item for item in _items(body)}
