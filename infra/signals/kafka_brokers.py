"""One connection to each of a source's brokers, shared by every workload that reads from it.

aiokafka's own clients are made for one group each, only log why a login failed, and may create a topic by asking about
it. So this uses the connection beneath them.
"""

import asyncio
import ssl
import time
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn

from tidebook.domain.errors import BadInput
from tidebook.infra.bus.kafka import KafkaSettings
from tidebook.infra.runtime.backoff import Backoff
from tidebook.infra.signals.reading import NoData
from tidebook.infra.signals.sources import KafkaSource

T = TypeVar("T")
Address = tuple[str, int]

TIMEOUT_S = 4.0
# After a failure, reads wait only for this first part of a new attempt, so that one broker holds up no other.
_RECONNECT_WAIT_S = 0.5
# A broker answers one connection's requests in turn. With few under way, a late answer means that it hangs.
# With too few, a busy event loop sets the pace: each request keeps its place for several of its turns.
_MOST_IN_FLIGHT = 64

# These reach the log, so they hold no address.
NO_ANSWER = "Kafka does not answer"
_HANGS_UP = "Kafka hangs up. If that lasts, check the source's TLS and SASL settings"


class Unreachable(NoData):
    """One broker cannot be used, though others may."""


class Tasks:
    """Work that goes on if the read that began it is cancelled, as other reads depend on its outcome."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            # Otherwise asyncio logs a failure that no read was left to see.
            task.exception()

    async def aclose(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


class Broker:
    def __init__(self, address: Address, source: KafkaSource, tasks: Tasks) -> None:
        self._address = address
        self._source = source
        self._tasks = tasks
        self._connection: Any = None
        self._connecting: asyncio.Task[None] | None = None
        self._slots = asyncio.Semaphore(_MOST_IN_FLIGHT)
        # Why it last failed. Empty once it has answered again.
        self.failure = ""
        self._backoff = Backoff(0.5, 5.0)
        self._retry_at = self._wait_until = 0.0

    @property
    def connected(self) -> bool:
        return self._connection is not None and bool(self._connection.connected())

    async def ask(self, request: Any) -> Any:
        await self._ensure_connected()
        async with self._slots:
            # Shielded, or a caller with less patience than ours would keep a hung connection from being found out.
            return await asyncio.shield(self._tasks.start(self._exchange(request)))

    async def _exchange(self, request: Any) -> Any:
        # Brokers close connections that are idle or whose login has expired, so one hang-up is no failure.
        for is_last_try in (False, True):
            await self._ensure_connected()
            connection = self._connection
            try:
                answer = await connection.send(request)
            except TimeoutError:
                self._fail(NO_ANSWER)
                break
            except (errors.IncompatibleBrokerVersion, NotImplementedError):
                raise NoData("this version of Kafka is not supported") from None
            except (errors.KafkaError, OSError):
                connection.close()
                if is_last_try:
                    self._fail(_HANGS_UP)
            else:
                self.failure = ""
                self._backoff.reset()
                return answer
        raise Unreachable(self.failure)

    async def _ensure_connected(self) -> None:
        if self.connected:
            return
        if self._connecting is None and time.monotonic() >= self._retry_at:
            self._connecting = self._tasks.start(self._connect())
            self._wait_until = time.monotonic() + _RECONNECT_WAIT_S
        if self._connecting:
            patience_s = max(0.0, self._wait_until - time.monotonic()) if self.failure else None
            await asyncio.wait([self._connecting], timeout=patience_s)
        if not self.connected:
            raise Unreachable(self.failure or _HANGS_UP)

    async def _connect(self) -> None:
        self.close()
        try:
            # The files are read for each connection, since a mounted Secret is renewed in place.
            security = await asyncio.to_thread(_security, self._source)
            self._connection = await create_conn(
                *self._address, client_id="tidebook-lag", request_timeout_ms=TIMEOUT_S * 1000, **security
            )
        # aiokafka raises ValueError if the broker's part of a SCRAM login is wrong.
        except (BadInput, errors.KafkaError, OSError, ValueError) as error:
            self._fail(_why_not_connected(error, self._source))
        finally:
            self._connecting = None

    def _fail(self, failure: str) -> None:
        self.close()
        self.failure = failure
        if time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + self._backoff.next_delay()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()


class Brokers:
    def __init__(self, source: KafkaSource, tasks: Tasks) -> None:
        self._source = source
        self._tasks = tasks
        self._seeds: list[Address] = [(host, port) for host, port, _ in collect_hosts(source.hosts)]
        self._advertised: list[Address] = []
        self._brokers: dict[Address, Broker] = {}

    def at(self, address: Address) -> Broker:
        if address not in self._brokers:
            self._brokers[address] = Broker(address, self._source, self._tasks)
        return self._brokers[address]

    async def ask_any(self, request: Any) -> Any:
        known = [self.at(address) for address in dict.fromkeys(self._advertised + self._seeds)]
        for broker in sorted(known, key=lambda broker: (bool(broker.failure), not broker.connected)):
            try:
                return await broker.ask(request)
            except Unreachable:
                continue
        # A refused login says more than a silence, and the choice must not vary from one read to the next.
        raise NoData(min((broker.failure or NO_ANSWER for broker in known), key=lambda why: (why == NO_ANSWER, why)))

    def advertise(self, addresses: Iterable[Address]) -> None:
        """Hangs up on all others, as a seed is often another name for one of these."""
        self._advertised = list(addresses)
        for address in self._brokers.keys() - set(self._advertised):
            self._brokers[address].close()
            if address not in self._seeds:
                del self._brokers[address]

    def close(self) -> None:
        for broker in self._brokers.values():
            broker.close()


def _security(source: KafkaSource) -> dict[str, Any]:
    try:
        password = source.password_file.read_text().rstrip("\r\n") if source.password_file else ""
    except OSError as error:
        raise BadInput(f"the source's password file cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise BadInput("the source's password file is not UTF-8 text") from None
    return KafkaSettings(
        source.hosts,
        tls=source.tls,
        ca_file=str(source.ca_file) if source.ca_file else None,
        cert_file=str(source.cert_file) if source.cert_file else None,
        key_file=str(source.key_file) if source.key_file else None,
        sasl=source.sasl,
        username=source.username,
        password=password,
    ).security()


def _why_not_connected(error: Exception, source: KafkaSource) -> str:
    """In our own words, as the broker's may repeat the user's name, and those of TLS the address."""
    match error:
        case BadInput():
            return str(error)
        case ssl.SSLCertVerificationError():
            return "Kafka's certificate is not trusted, or is for another name. Check the source's CA file and hosts"
        case errors.UnsupportedSaslMechanismError():
            return f"Kafka refused the login, as it does not offer {source.sasl}. Check the source's SASL mechanism"
        case errors.IllegalSaslStateError():
            return "Kafka refused the login, as it expects none there. Check the source's hosts and SASL mechanism"
        case errors.SaslAuthenticationFailed() | ValueError():
            return "Kafka refused the login. Check the source's username and password"
        case errors.KafkaError() | ssl.SSLError() | ConnectionResetError():
            return _HANGS_UP
        case _:
            return NO_ANSWER
