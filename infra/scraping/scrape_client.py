"""One request for one pod's load, or for its page of metrics."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from yarl import URL

from tidebook.domain.autoscaler.sampling import Stat
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import MAX_LOAD
from tidebook.infra.knative import stats
from tidebook.infra.platform.base import Tunnel
from tidebook.infra.platform.workloads import MetricSource
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.scraping import prometheus
from tidebook.infra.scraping.polling import Answer, HttpClient, KeepAliveClient, TooLong, Unreachable

TIMEOUT_S = 3
# A request that is given up stays in the listen queue of a busy one-worker server, which may hold only five,
# and callers need those places. So each is waited for longer than the last, in multiples of the timeout.
_PATIENCE = (1, 4, 16, 64)
MAX_REDIRECTS = 3
_REDIRECTS = (301, 302, 303, 307, 308)
MAX_TEXT_BYTES = 4 * 2**20
# A mesh's 503 must be recognised as one, although its page is longer than the limit on a Knative stat.
_ERROR_PAGE_BYTES = 16 * 1024
SILENT = "no answer in time"

_T = TypeVar("_T")


class Page(NamedTuple):
    body: bytes
    # When it came, on the client's clock.
    at: float


@dataclass
class ScrapeMemory:
    """What one scrape of a pod leaves for the next."""

    # Its request count and when that was read, to make a rate of.
    counter: tuple[float, float] | None = None
    # A path that redirected, and where to. Asking there at once halves the requests, which the pod may count as load.
    moved: tuple[str, str] | None = None


class PodFailure(Exception):
    """A pod gave no usable reading. The message says why."""

    def __init__(self, cause: str, mesh: bool = False) -> None:
        super().__init__(cause)
        # Whether it is what a mesh answers for a pod that it hides.
        self.mesh = mesh


class ScrapeClient:
    """Reads a pod's load, directly or through the API server's tunnel."""

    def __init__(
        self, clock: Callable[[], float], tunnel: Tunnel | None = None, http: HttpClient | None = None
    ) -> None:
        """`clock` times the rates of counters, so it must be monotonic."""
        self._clock = clock
        self._tunnel = tunnel
        self._http = http or KeepAliveClient()
        self._shared_requests: dict[Hashable, asyncio.Task[Any]] = {}

    async def aclose(self) -> None:
        for task in self._shared_requests.values():
            task.cancel()
        await asyncio.gather(*self._shared_requests.values(), return_exceptions=True)
        self._http.close()

    async def ask_pod(
        self, source: MetricSource, address: str, memory: dict[str, ScrapeMemory], keep: bool = False
    ) -> Stat:
        """`memory` is by address. `keep` is for a port that serves only metrics.

        On the callers' port a kept connection would take a worker, perhaps the only one. There each request has
        a connection of its own, and scrapes that overlap share one request.
        """
        remembered = memory.get(address) or memory.setdefault(address, ScrapeMemory())
        ask = partial(self._ask, source, address, remembered, keep)
        if not keep:
            return await self._share((address, source), ask)
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await ask()
        except TimeoutError:
            raise PodFailure(SILENT) from None

    async def ask_page(self, address: str, path: str, remembered: ScrapeMemory, keep: bool) -> Page:
        """A pod's Prometheus text. All who ask for it at the same time share one request."""

        async def ask() -> Page:
            body = await self._get(MetricSource(format="prometheus", path=path), address, {}, remembered, keep)
            return Page(body, self._clock())

        return await self._share((address, path), ask)

    async def ask_service(self, source: MetricSource, address: str) -> Stat:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                # A new connection each time, or the Service would keep choosing the same pod.
                remembered = ScrapeMemory()
                return self._read(source, await self._get(source, address, {}, remembered, keep=False), remembered)
        except TimeoutError:
            raise PodFailure(SILENT) from None

    async def _share(self, key: Hashable, ask: Callable[[], Awaitable[_T]]) -> _T:
        if key not in self._shared_requests:
            self._shared_requests[key] = asyncio.create_task(self._ask_patiently(key, ask))
        try:
            async with asyncio.timeout(TIMEOUT_S):
                outcome: _T | PodFailure = await asyncio.shield(self._shared_requests[key])
        except TimeoutError:
            raise PodFailure(SILENT) from None
        if isinstance(outcome, PodFailure):
            raise outcome
        return outcome

    async def _ask_patiently(self, key: Hashable, ask: Callable[[], Awaitable[_T]]) -> _T | PodFailure:
        try:
            for factor in _PATIENCE:
                with suppress(TimeoutError):
                    async with asyncio.timeout(factor * TIMEOUT_S):
                        return await ask()
            return PodFailure(SILENT)
        except PodFailure as failure:
            return failure
        finally:
            del self._shared_requests[key]

    async def _ask(self, source: MetricSource, address: str, remembered: ScrapeMemory, keep: bool) -> Stat:
        headers = {"Host": source.service_host, "Knative-Direct-Lb": "true"} if source.passthrough else {}
        return self._read(source, await self._get(source, address, headers, remembered, keep), remembered)

    async def _get(
        self, source: MetricSource, address: str, headers: dict[str, str], remembered: ScrapeMemory, keep: bool
    ) -> bytes:
        protobuf = source.format == "knative"
        limit = stats.MAX_STAT_BYTES if protobuf else MAX_TEXT_BYTES
        headers["Accept"] = stats.CONTENT_TYPE if protobuf else "text/plain;version=0.0.4"
        path = remembered.moved[1] if remembered.moved and remembered.moved[0] == source.path else source.path
        remembered.moved = None
        try:
            answer, path = await self._follow_redirects(address, path, headers, limit, keep)
        except TimeoutError:
            raise PodFailure(SILENT) from None
        except (BadInput, Unavailable) as error:
            raise PodFailure(str(error)) from None
        except Unreachable:
            raise PodFailure("it cannot be connected to") from None
        except TooLong:
            raise PodFailure(f"its answer is longer than {limit} bytes") from None
        except OSError:
            raise PodFailure("its answer broke off or is not HTTP") from None
        if not 200 <= answer.status < 300:
            raise PodFailure(f"it answers {answer.status}", mesh=answer.status in (502, 503))
        if protobuf and answer.content_type != stats.CONTENT_TYPE:
            raise PodFailure(f"its Content-Type is not {stats.CONTENT_TYPE}")
        if len(answer.body) > limit:
            raise PodFailure(f"its answer is longer than {limit} bytes")
        if path != source.path:
            remembered.moved = source.path, path
        return answer.body

    async def _follow_redirects(
        self, address: str, path: str, headers: dict[str, str], limit: int, keep: bool
    ) -> tuple[Answer, str]:
        """Returns the final answer, and the path that gave it."""
        for _ in range(1 + MAX_REDIRECTS):
            if self._tunnel:
                answer = await _get_through_tunnel(self._tunnel, address, path, limit)
            else:
                answer = await self._http.get(address, path, headers, max(limit, _ERROR_PAGE_BYTES), keep)
            if answer.status not in _REDIRECTS or not answer.location:
                return answer, path
            path = self._redirected(answer, headers.get("Host", address), path)
        raise PodFailure(f"it answers {answer.status} again after {MAX_REDIRECTS} redirects")

    def _redirected(self, answer: Answer, host: str, path: str) -> str:
        """The path to ask the same address for. No redirect leads anywhere else."""
        with suppress(ValueError):
            asked = URL(f"http://{host}{path}")
            target = asked.join(URL(answer.location))
            if self._tunnel:
                # The API server rewrites the location. A path of the pod's choice would also be sent there with
                # our credentials, so only the common case is followed.
                if target.path.endswith(f"{asked.path}/"):
                    return asked.with_path(f"{asked.path}/", keep_query=True).raw_path_qs
            elif (target.scheme, target.host, target.port) == (asked.scheme, asked.host, asked.port):
                return target.raw_path_qs
        raise PodFailure(f"it answers {answer.status}, and a redirect is followed only to the same pod and port")

    def _read(self, source: MetricSource, body: bytes, remembered: ScrapeMemory) -> Stat:
        try:
            is_knative = source.format == "knative"
            stat = stats.decode_stat(body) if is_knative else self._read_prometheus(source, body, remembered)
        except ValueError as error:
            raise PodFailure(str(error)) from None
        if not all(load is None or 0 <= load <= MAX_LOAD for load in stat.loads):
            raise PodFailure("its load is negative, too large or not a number")
        return stat

    def _read_prometheus(self, source: MetricSource, body: bytes, remembered: ScrapeMemory) -> Stat:
        stat = Stat()
        if source.concurrency:
            stat.concurrency = prometheus.total(body, source.concurrency, source.path)
        if source.requests:
            count = prometheus.total(body, source.requests, source.path)
            now = self._clock()
            last_count, last_at = remembered.counter or (count, now)
            remembered.counter = count, now
            # The first reading gives no rate, and neither does one after the counter was reset.
            has_rate = now > last_at and count >= last_count
            stat.rps = (count - last_count) / (now - last_at) if has_rate else None
        return stat


async def _get_through_tunnel(tunnel: Tunnel, address: str, path: str, limit: int) -> Answer:
    body = bytearray()
    async with tunnel(address, path) as answer:
        while len(body) <= limit and (chunk := await answer.content.readany()):
            body += chunk
        headers = answer.headers
        return Answer(answer.status, headers.get("Content-Type", ""), bytes(body), headers.get("Location", ""))
