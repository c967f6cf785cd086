"""One request for one pod's load."""

import asyncio
from collections.abc import Callable

from tidebook.domain.autoscaler.sampling import Stat
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import MAX_LOAD
from tidebook.infra import prometheus
from tidebook.infra.knative import stats
from tidebook.infra.outage import Unavailable
from tidebook.infra.platform import MetricSource, Tunnel
from tidebook.infra.polling import Answer, HttpClient, Poller, TooLong, Unreachable

TIMEOUT_S = 3
MAX_TEXT_BYTES = 4 * 2**20
# A mesh's 503 must be known for one, though it is longer than a stat.
_ERROR_PAGE_BYTES = 16 * 1024
SILENT = "no answer in time"


class PodFailure(Exception):
    def __init__(self, cause: str, mesh: bool = False) -> None:
        super().__init__(cause)
        # Whether it is what a mesh answers for a pod that it hides.
        self.mesh = mesh


class ScrapeClient:
    def __init__(
        self, clock: Callable[[], float], tunnel: Tunnel | None = None, http: HttpClient | None = None
    ) -> None:
        self._clock, self._tunnel = clock, tunnel
        self._http = http or Poller()

    async def aclose(self) -> None:
        self._http.close()

    async def ask_pod(self, source: MetricSource, address: str, counters: dict[str, tuple[float, float]]) -> Stat:
        """`counters` remembers each pod's request count and its time, to make a rate of."""
        headers = {"Host": source.service_host, "Knative-Direct-Lb": "true"} if source.passthrough else {}
        return self._read(source, await self._get(source, address, headers), address, counters)

    async def ask_service(self, source: MetricSource, address: str) -> Stat:
        # A new connection each time, or the Service would keep choosing the same pod.
        return self._read(source, await self._get(source, address, {}, keep=False), address, {})

    async def _get(self, source: MetricSource, address: str, headers: dict[str, str], keep: bool = True) -> bytes:
        protobuf = source.format == "knative"
        limit = stats.MAX_STAT_BYTES if protobuf else MAX_TEXT_BYTES
        headers["Accept"] = stats.CONTENT_TYPE if protobuf else "text/plain;version=0.0.4"
        try:
            async with asyncio.timeout(TIMEOUT_S):
                if self._tunnel:
                    answer = await _through(self._tunnel, address, source.path, limit)
                else:
                    answer = await self._http.get(address, source.path, headers, max(limit, _ERROR_PAGE_BYTES), keep)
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
        return answer.body

    def _read(self, source: MetricSource, body: bytes, pod: str, counters: dict[str, tuple[float, float]]) -> Stat:
        try:
            if source.format == "knative":
                stat = stats.decode_stat(body)
            else:
                stat = Stat(concurrency=prometheus.total(body, source.concurrency) if source.concurrency else None)
                if source.requests:
                    count, now = prometheus.total(body, source.requests), self._clock()
                    before, then = counters.get(pod, (count, now))
                    counters[pod] = count, now
                    # The first reading gives no rate, and neither does one after the counter was reset.
                    stat.rps = (count - before) / (now - then) if now > then and count >= before else None
        except ValueError as error:
            raise PodFailure(str(error)) from None
        if not all(load is None or 0 <= load <= MAX_LOAD for load in stat.loads):
            raise PodFailure("its load is negative, too large or not a number")
        return stat


async def _through(tunnel: Tunnel, address: str, path: str, limit: int) -> Answer:
    body = bytearray()
    async with tunnel(address, path) as answer:
        while len(body) <= limit and (chunk := await answer.content.readany()):
            body += chunk
        return Answer(answer.status, answer.headers.get("Content-Type", ""), bytes(body))
