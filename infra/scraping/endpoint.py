"""One page of one pod that is asked for again and again: its redirects, its timeouts, and why it fails."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from yarl import URL

from tidebook.infra.knative import stats
from tidebook.infra.platform.workloads import MetricSource
from tidebook.infra.scraping.polling import Answer, HttpClient, Request, TooLong, Unreachable
from tidebook.infra.scraping.sweep import Sweep
from tidebook.infra.scraping.tunnel import TunnelClient, TunnelRefused

TIMEOUT_S = 3
# A request that is given up stays in the listen queue of a busy one-worker server, which may hold only five,
# and callers need those places. So each is waited for longer than the last, in multiples of the timeout.
_PATIENCE = (1, 4, 16, 64)
MAX_REDIRECTS = 3
_REDIRECTS = frozenset((301, 302, 303, 307, 308))
MAX_TEXT_BYTES = 4 * 2**20
# A mesh's 503 must be recognised as one, although its page is longer than the limit on a Knative stat.
_ERROR_PAGE_BYTES = 16 * 1024
SILENT = "no answer in time"

_T = TypeVar("_T")


class PodFailure(Exception):
    """A pod gave no usable reading. The message says why."""

    def __init__(self, cause: str, mesh: bool = False) -> None:
        super().__init__(cause)
        # Whether it is what a mesh answers for a pod that it hides.
        self.mesh = mesh


class Network:
    """What the endpoints of one client have in common."""

    def __init__(self, http: HttpClient) -> None:
        self.http = http
        self.sweep = Sweep()
        # The open requests that others may join.
        self.shared: dict[Hashable, _Fetch[Any]] = {}


class Endpoint(ABC, Generic[_T]):
    __slots__ = ("_network", "_request", "_shared_as", "_source")

    def __init__(self, network: Network, source: MetricSource, address: str, keep: bool, shared: bool) -> None:
        """With `keep` its connection stays open. With `shared`, all who ask at the same time share one request."""
        self._network = network
        self._source = source
        self._shared_as = (type(self), address, source) if shared else None
        # It goes where the last redirect led. That halves the requests, which the pod may count as load.
        self._request = self._request_for(address, source.path, keep)

    @abstractmethod
    def _read(self, body: bytes) -> _T:
        """Raises ValueError."""

    def ask(self, take: "Callable[[Any, _T | PodFailure], None]") -> None:
        """Calls `take` with this endpoint and the outcome, in a later turn of the event loop and within the timeout."""
        network = self._network
        fetch = network.shared.get(self._shared_as) if self._shared_as else None
        waiter = network.sweep.now + TIMEOUT_S, self, take
        if fetch:
            fetch.join(waiter)
        else:
            _Fetch(self, waiter)

    async def get(self) -> _T:
        """Raises PodFailure."""
        taken: asyncio.Queue[_T | PodFailure] = asyncio.Queue()
        self.ask(lambda _, outcome: taken.put_nowait(outcome))
        outcome = await taken.get()
        if isinstance(outcome, PodFailure):
            raise outcome
        return outcome

    @property
    def _limit(self) -> int:
        return stats.MAX_STAT_BYTES if self._source.format == "knative" else MAX_TEXT_BYTES

    def _request_for(self, address: str, path: str, keep: bool) -> Request:
        source = self._source
        headers = {"Host": source.service_host, "Knative-Direct-Lb": "true"} if source.passthrough else {}
        headers["Accept"] = stats.CONTENT_TYPE if source.format == "knative" else "text/plain;version=0.0.4"
        return Request.of(address, path, headers, max(self._limit, _ERROR_PAGE_BYTES), keep)

    def _redirected(self, request: Request, answer: Answer) -> Request:
        """The request to send to the same address. No redirect leads anywhere else. Raises PodFailure."""
        host = self._source.service_host if self._source.passthrough else request.address
        with suppress(ValueError):
            asked = URL(f"http://{host}{request.path}")
            target = asked.join(URL(answer.location))
            if isinstance(self._network.http, TunnelClient):
                # The API server rewrites the location. A path of the pod's choice would also be sent there with
                # our credentials, so only the common case is followed.
                if target.path.endswith(f"{asked.path}/"):
                    path = asked.with_path(f"{asked.path}/", keep_query=True).raw_path_qs
                    return self._request_for(request.address, path, request.keep)
            elif (target.scheme, target.host, target.port) == (asked.scheme, asked.host, asked.port):
                return self._request_for(request.address, target.raw_path_qs, request.keep)
        raise PodFailure(f"it answers {answer.status}, and a redirect is followed only to the same pod and port")

    def _value_of(self, answer: Answer) -> _T:
        """Raises PodFailure."""
        if not 200 <= answer.status < 300:
            raise PodFailure(f"it answers {answer.status}", mesh=answer.status in (502, 503))
        if self._source.format == "knative" and answer.content_type != stats.CONTENT_TYPE:
            raise PodFailure(f"its Content-Type is not {stats.CONTENT_TYPE}")
        if len(answer.body) > self._limit:
            raise self._failure_for(TooLong())
        try:
            return self._read(answer.body)
        except ValueError as error:
            raise PodFailure(str(error)) from None

    def _failure_for(self, error: OSError) -> PodFailure:
        match error:
            case TimeoutError():
                return PodFailure(SILENT)
            case TunnelRefused():
                return PodFailure(str(error))
            case Unreachable():
                return PodFailure("it cannot be connected to")
            case TooLong():
                return PodFailure(f"its answer is longer than {self._limit} bytes")
        return PodFailure("its answer broke off or is not HTTP")

    def _forget_redirect(self) -> None:
        request = self._request
        if request.path != self._source.path:
            self._request = self._request_for(request.address, self._source.path, request.keep)


# When it stops waiting, on the sweep's clock; the endpoint that it asked; and its callback.
_Waiter = tuple[float, Endpoint[_T], Callable[[Any, _T | PodFailure], None]]


class _Fetch(Generic[_T]):
    """One request with its redirects, from when it is sent until its outcome is known."""

    __slots__ = ("_attempt", "_endpoint", "_give_up_at", "_redirects", "_request", "_sent", "_waiters", "due")

    def __init__(self, endpoint: Endpoint[_T], waiter: _Waiter[_T]) -> None:
        self._endpoint = endpoint
        self._waiters = [waiter]
        self.due = self._give_up_at = waiter[0]
        self._attempt = self._redirects = 0
        self._request = endpoint._request
        network = endpoint._network
        self._sent = network.http.send(self._request, self._receive)
        network.sweep.add(self)
        if endpoint._shared_as:
            network.shared[endpoint._shared_as] = self

    def join(self, waiter: _Waiter[_T]) -> None:
        self._waiters.append(waiter)
        self.due = min(self.due, waiter[0])

    def on_due(self) -> None:
        endpoint = self._endpoint
        now = endpoint._network.sweep.now
        if self._give_up_at < now:
            self._sent.cancel()
            self._attempt += 1
            if not endpoint._shared_as or self._attempt == len(_PATIENCE):
                self._fail(PodFailure(SILENT))
                return
            self._give_up_at = now + _PATIENCE[self._attempt] * TIMEOUT_S
            self._redirects = 0
            endpoint._forget_redirect()
            self._send(endpoint._request)
        overdue = [waiter for waiter in self._waiters if waiter[0] < now]
        del self._waiters[: len(overdue)]
        self.due = min([self._give_up_at, *(waiter[0] for waiter in self._waiters)])
        for _, asked, take in overdue:
            take(asked, PodFailure(SILENT))

    def cancel(self) -> None:
        self._sent.cancel()
        self._fail(PodFailure(SILENT))

    def _send(self, request: Request) -> None:
        self._request = request
        self._sent = self._endpoint._network.http.send(request, self._receive)

    def _receive(self, outcome: Answer | OSError) -> None:
        endpoint = self._endpoint
        if isinstance(outcome, OSError):
            self._fail(endpoint._failure_for(outcome))
            return
        try:
            if outcome.status in _REDIRECTS and outcome.location:
                self._follow(outcome)
                return
            value = endpoint._value_of(outcome)
        except PodFailure as failure:
            self._fail(failure)
        else:
            endpoint._request = self._request
            self._end(value)

    def _follow(self, redirect: Answer) -> None:
        """Raises PodFailure."""
        request = self._endpoint._redirected(self._request, redirect)
        if self._redirects == MAX_REDIRECTS:
            raise PodFailure(f"it answers {redirect.status} again after {MAX_REDIRECTS} redirects")
        self._redirects += 1
        self._send(request)

    def _fail(self, failure: PodFailure) -> None:
        self._endpoint._forget_redirect()
        self._end(failure)

    def _end(self, outcome: _T | PodFailure) -> None:
        endpoint = self._endpoint
        del endpoint._network.sweep.open[self]
        if endpoint._shared_as:
            del endpoint._network.shared[endpoint._shared_as]
        for _, asked, take in self._waiters:
            take(asked, outcome)
