"""Requests to the API server, as plain JSON. The client's models cost five times as much to build."""

import asyncio
import heapq
import itertools
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

import aiohttp
from msgspec import DecodeError, json

from tidebook.domain.errors import BadInput
from tidebook.infra.kubernetes.http_proxy import proxy_for
from tidebook.infra.kubernetes.library import import_without_models, kubeconfig_file, load_credentials
from tidebook.infra.runtime.outage import Unavailable

Object = dict[str, Any]
SERVICE = "The Kubernetes API"
TIMEOUT_S = 15
# Priorities, the most urgent first. They decide which request goes first when a limit is reached.
URGENT, ROUTES, ORDERS, STATUSES = range(4)
# A request waits while this many are in flight. Each needs a connection, and so a TLS handshake: without a bound, a
# server that slows down is sent ever more of them, until all time out. Less urgent requests have lower limits,
# which keeps room for the more urgent.
MAX_IN_FLIGHT = {URGENT: 64, ROUTES: 32, ORDERS: 24, STATUSES: 16}
# This share of the rate limit's tokens is kept for urgent requests, so that a wake does not wait for the next one.
URGENT_SHARE = 0.2
# The HTTP client closes a connection that has been idle for 15 s.
KEEP_WARM_S = 10
_METHODS = {"get": "GET", "list": "GET", "watch": "GET", "create": "POST", "patch": "PATCH", "delete": "DELETE"}


def full_name(item: Object) -> str:
    return "{namespace}/{name}".format(**item["metadata"])


def json_patch(tests: Object, writes: Object) -> list[Object]:
    """A JSON patch that sets each path of `writes`, provided that each path of `tests` has its value."""
    steps = [{"op": "test", "path": path, "value": value} for path, value in tests.items()]
    return steps + [{"op": "add", "path": path, "value": value} for path, value in writes.items()]


def metadata_pointer(section: str, key: str) -> str:
    """The JSON pointer to one of an object's labels or annotations."""
    return f"/metadata/{section}/{key.replace('/', '~1')}"


class Kind(NamedTuple):
    api_version: str
    plural: str

    def __str__(self) -> str:
        group = self.api_version.rpartition("/")[0]
        return f"{self.plural}.{group}" if group else self.plural

    def path(self, namespace: str | None = None, name: str = "") -> str:
        prefix = "apis" if "/" in self.api_version else "api"
        # With nothing after its slash, `api_version` stands for the whole group.
        root = f"/{prefix}/{self.api_version}".removesuffix("/")
        return "/".join(filter(None, (root, namespace and f"namespaces/{namespace}", self.plural, name)))


class Refused(BadInput):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class RateLimit:
    """A token bucket with a queue in order of priority. It holds at most one second's tokens."""

    def __init__(self, per_second: float, clock: Callable[[], float]) -> None:
        self._rate, self._clock = per_second, clock
        self._tokens = per_second
        self._refilled_at = clock()
        self._queue: list[tuple[int, int, asyncio.Future[None]]] = []
        self._order = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        self._in_flight = 0
        # Turns that were granted to tasks that have yet to wake up and begin their request.
        self._granted: set[asyncio.Future[None]] = set()

    async def turn(self, priority: int) -> None:
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        heapq.heappush(self._queue, (priority, next(self._order), turn))
        self._release()
        try:
            await turn
        finally:
            self._granted.discard(turn)
            # By then its request is in flight, or it has turned out to need none.
            loop.call_soon(self._release)

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._release()

    def _has_room(self) -> bool:
        """Whether the first in the queue waits for nothing but a token."""
        return bool(self._queue) and self._in_flight + len(self._granted) < MAX_IN_FLIGHT[self._queue[0][0]]

    def _tokens_needed(self) -> int:
        """For the first in the queue to go."""
        return 1 if self._queue[0][0] == URGENT else 1 + int(URGENT_SHARE * self._rate)

    def _release(self) -> None:
        now = self._clock()
        self._tokens = min(self._rate, self._tokens + max(0, now - self._refilled_at) * self._rate)
        self._refilled_at = now
        while self._has_room() and self._tokens >= self._tokens_needed():
            _, _, turn = heapq.heappop(self._queue)
            if not turn.cancelled():
                self._tokens -= 1
                self._granted.add(turn)
                turn.set_result(None)
        if self._timer:
            self._timer.cancel()
        if self._has_room():
            wait_s = (self._tokens_needed() - self._tokens) / self._rate
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._release)


class Api:
    def __init__(self, rate: float, clock: Callable[[], float], read_only: bool) -> None:
        self.limit = RateLimit(rate, clock)
        self._read_only = read_only
        self._client: Any = None

    async def open(self, kubeconfig: str | None = None) -> None:
        import_without_models()
        from kubernetes_asyncio import client

        self._kubeconfig = kubeconfig
        self._configuration = client.Configuration()
        # Watches hold connections, and MAX_IN_FLIGHT bounds the rest.
        self._configuration.connection_pool_maxsize = 0
        # Python 3.13's strict mode refuses the CA of many EKS clusters. The chain and the name are still checked.
        self._configuration.disable_strict_ssl_verification = True
        await self._load_credentials()
        self._configuration.trust_env = False
        self._configuration.proxy = self._configuration.proxy or proxy_for(str(self._configuration.host), os.environ)
        self._client = client.ApiClient(self._configuration)
        self._client.user_agent = "tidebook"

    async def _load_credentials(self) -> None:
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG")
        await load_credentials(self._configuration, self._kubeconfig or (None if in_pod else kubeconfig_file()))

    async def keep_warm(self) -> None:
        """Keeps a connection open beside those of the watches, so that a wake does not wait for a TLS handshake."""
        while True:
            await asyncio.sleep(KEEP_WARM_S)
            # Any account may ask for the API's versions. The watches report an outage.
            with suppress(Refused, Unavailable):
                await self.call("get", Kind("", ""))

    async def aclose(self) -> None:
        if self._client:
            await self._client.close()

    async def call(
        self,
        verb: str,
        kind: Kind,
        namespace: str | None = None,
        name: str = "",
        body: object = None,
        priority: int | None = None,
        **query: object,
    ) -> Object:
        """Without a priority it skips the rate limit. A patch is a merge patch, or as a list a JSON patch."""
        if priority is not None:
            await self.limit.turn(priority)
        with self.limit.in_flight():
            async with self.request(verb, kind, namespace, name, body, TIMEOUT_S, **query) as answer:
                decoded: Object = json.decode(await answer.read())
                return decoded

    @asynccontextmanager
    async def request(
        self, verb: str, kind: Kind, namespace: str | None, name: str, body: object, timeout: float, **query: object
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._read_only and _METHODS[verb] != "GET":
            raise RuntimeError(f"a shadow tried to {verb} {kind}")
        patch = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        try:
            for tries_left in 3, 2, 1, 0:
                answer = await self._client.call_api(
                    kind.path(namespace, name),
                    _METHODS[verb],
                    query_params=[(key, value) for key, value in query.items() if value],
                    header_params={"Content-Type": patch if verb == "patch" else "application/json"},
                    body=body,
                    auth_settings=["BearerToken"],
                    _preload_content=False,
                    _request_timeout=aiohttp.ClientTimeout(timeout, sock_connect=3),
                )
                async with answer:
                    if answer.status < 300:
                        yield answer
                        return
                    error = await _refusal(answer, verb, kind, namespace, name)
                if answer.status == 429 and tries_left:
                    wait = answer.headers.get("Retry-After", "")
                    await asyncio.sleep(min(int(wait), 30) if wait.isdigit() else 1)
                elif answer.status == 401 and tries_left == 3:
                    # A token from a kubeconfig's plug-in lasts only minutes. If none can be had, 401 comes again.
                    with suppress(BadInput):
                        await self._load_credentials()
                else:
                    raise error
        except (aiohttp.ClientError, OSError, DecodeError) as error:
            raise Unavailable(SERVICE, error) from None


async def _refusal(
    answer: aiohttp.ClientResponse, verb: str, kind: Kind, namespace: str | None, name: str
) -> Exception:
    try:
        message = str(json.decode(await answer.read())["message"])
    except (DecodeError, KeyError, TypeError):
        message = f"it answers {answer.status} {answer.reason}"
    if answer.status == 429 or answer.status >= 500:
        return Unavailable(SERVICE, message)
    # A quota or an admission rule also answers 403, but only RBAC's message has the word "cannot".
    if answer.status == 403 and " cannot " in message:
        # The name can be followed by a subresource, as in `cart-1/proxy/metrics`.
        resource = "/".join([str(kind), *name.split("/")[1:2]])
        where = f"in the namespace {namespace}" if namespace else "in all namespaces"
        message = f"Tidebook's account lacks the right to {verb} {resource} {where}."
    elif answer.status == 404 and verb == "list":
        message = f"The cluster has no {kind}: is its CustomResourceDefinition installed?"
    elif answer.status == 401:
        message = "The cluster does not accept Tidebook's credentials."
    return Refused(answer.status, message)
