"""The bus on Apache Kafka: its topics, and sending."""

import asyncio
import secrets
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.helpers import create_ssl_context

from tidebook.domain.errors import BadInput
from tidebook.infra.bus.base import DEAD_LETTERS, DEFAULT_PARTITIONS, INPUT_TOPICS, SCRAPES, TOPICS, Outgoing
from tidebook.infra.bus.kafka_consumer import FAILURES, TIMEOUT_S, Consumer
from tidebook.infra.bus.kafka_member import KafkaMember, Unassigned
from tidebook.infra.runtime.outage import Unavailable

# Samples are in the log within a second. The topic need only bridge an outage.
_TOPIC_CONFIGS = {SCRAPES: {"retention.ms": str(24 * 3600 * 1000)}}

# A partition sends only one batch in each round trip, so batches are large. A broker takes up to 1 MiB by default.
_BATCH_BYTES = 256 * 1024


@dataclass(frozen=True)
class KafkaSettings:
    hosts: str
    prefix: str = "tidebook"
    # This applies only to topics that do not exist yet.
    partitions: int = DEFAULT_PARTITIONS
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    sasl: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    def security(self) -> dict[str, Any]:
        """The TLS and SASL options for aiokafka's clients."""
        tls = self.tls or bool(self.ca_file or self.cert_file)
        transport = "SSL" if tls else "PLAINTEXT"
        options: dict[str, Any] = {"security_protocol": f"SASL_{transport}" if self.sasl else transport}
        if tls:
            options["ssl_context"] = self._tls_context()
        if self.sasl:
            options["sasl_mechanism"] = self.sasl
            options["sasl_plain_username"] = self.username
            options["sasl_plain_password"] = self.password
        return options

    def _tls_context(self) -> ssl.SSLContext:
        files = {"cafile": self.ca_file, "certfile": self.cert_file, "keyfile": self.key_file}
        try:
            context: ssl.SSLContext = create_ssl_context(**files)
        except OSError as error:
            named = ", ".join(filter(None, files.values()))
            raise BadInput(f"Cannot load Kafka's TLS files ({named}): {error.strerror}") from None
        # Python 3.13 turns strict checks on, which refuse many private CAs that Kafka's own clients accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context


class KafkaBus:
    shared = True

    def __init__(self, settings: KafkaSettings, instance: str, clock: Callable[[], float]) -> None:
        self.name = settings.prefix
        self._settings = settings
        self._instance = instance
        self._clock = clock
        self._security = settings.security()
        self._lock = asyncio.Lock()
        # The number of partitions of each topic. Any failure empties it, so that the topics are checked again.
        self._counts: dict[str, int] = {}
        self._producer: Any = None
        # By group, what this process adds to its member name in order to join as a new member.
        self._name_suffixes: dict[str, str] = {}

    @property
    def _client_options(self) -> dict[str, Any]:
        return {"bootstrap_servers": self._settings.hosts, "client_id": f"tidebook-{self._instance}", **self._security}

    def _topic(self, name: str) -> str:
        return f"{self.name}.{name}"

    async def connect(self) -> int:
        return (await self._connected())[SCRAPES]

    async def _connected(self) -> dict[str, int]:
        async with self._lock:
            if not self._counts:
                await self.aclose()
                # The files are read again, since certificates are renewed in place.
                self._security = await asyncio.to_thread(self._settings.security)
                await self._try_brokers()
                async with self._as_outage():
                    counts = await self._ensure_topics()
                    # An idempotent producer would retry with no deadline. None is needed: readers ignore repeats.
                    self._producer = AIOKafkaProducer(
                        **self._client_options,
                        acks="all",
                        request_timeout_ms=TIMEOUT_S * 1000,
                        max_batch_size=_BATCH_BYTES,
                    )
                    await self._producer.start()
                    self._counts = counts
            return self._counts

    async def _try_brokers(self) -> None:
        """aiokafka's own start only logs why it failed, and a wrong password would look like an outage."""
        for host, port, _ in collect_hosts(self._settings.hosts):
            try:
                connection = await create_conn(host, port, request_timeout_ms=TIMEOUT_S * 1000, **self._security)
                connection.close()
                return
            except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, ssl.SSLError) as error:
                raise BadInput(f"Kafka at {host}:{port} did not accept the connection: {error}") from None
            except errors.KafkaError:
                cause = f"{host}:{port} hangs up; if that lasts, check its TLS and SASL settings"
            except OSError:
                cause = f"nothing answers at {self._settings.hosts}"
        raise Unavailable("Kafka", cause)

    async def _ensure_topics(self) -> dict[str, int]:
        async with self._admin() as admin:
            while True:
                # All topics are listed, because asking for one by name can create it with the broker's defaults.
                existing = {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
                counts = {name: existing[self._topic(name)] for name in TOPICS if existing.get(self._topic(name))}
                inputs = {self._topic(name): counts[name] for name in INPUT_TOPICS if name in counts}
                if len(set(inputs.values())) > 1:
                    listed = ", ".join(f"{topic} has {count}" for topic, count in inputs.items())
                    raise BadInput(f"The input topics must have the same number of partitions, but {listed}.")
                if len(counts) == len(TOPICS):
                    return counts
                partitions = next(iter(inputs.values()), self._settings.partitions)
                await self._create(admin, [name for name in TOPICS if name not in counts], partitions)
                await asyncio.sleep(0.1)

    @asynccontextmanager
    async def _admin(self) -> AsyncIterator[Any]:
        admin = AIOKafkaAdminClient(**self._client_options, request_timeout_ms=TIMEOUT_S * 1000)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()

    async def _create(self, admin: Any, names: list[str], partitions: int) -> None:
        replicas = min(3, len((await admin.describe_cluster())["brokers"]))
        topics = [
            NewTopic(
                self._topic(name),
                num_partitions=1 if name == DEAD_LETTERS else partitions,
                replication_factor=replicas,
                topic_configs=_TOPIC_CONFIGS.get(name),
            )
            for name in names
        ]
        for topic, code, *message in (await admin.create_topics(topics)).topic_errors:
            error = errors.for_code(code)
            if code and error is not errors.TopicAlreadyExistsError:
                cause = f"cannot create the topic {topic}: {error.__name__} {' '.join(filter(None, message))}"
                raise Unavailable("Kafka", cause) if error.retriable else BadInput(f"Kafka {cause}")

    @asynccontextmanager
    async def _as_outage(self) -> AsyncIterator[None]:
        """Gives a call to Kafka a deadline, and turns its failure into Unavailable."""
        try:
            async with asyncio.timeout(3 * TIMEOUT_S):
                yield
        # aiokafka asserts that a partition exists, which it may not in a topic that was made anew.
        except (*FAILURES, AssertionError) as error:
            self._counts = {}
            raise Unavailable("Kafka", error) from None

    async def send(self, messages: Sequence[Outgoing]) -> None:
        counts = await self._connected()
        producer = self._producer
        sent_at_ms = int(self._clock() * 1000)
        async with self._as_outage():
            acks = [
                await producer.send(
                    self._topic(topic),
                    value,
                    key=key and key.encode(),
                    partition=partition % counts[topic],
                    timestamp_ms=sent_at_ms,
                    headers=list(headers),
                )
                for topic, partition, key, value, headers in messages
            ]
            await asyncio.gather(*acks)

    @asynccontextmanager
    async def join(self, group: str, topics: Sequence[str], prompt: bool = True) -> AsyncIterator[KafkaMember]:
        count = (await self._connected())[topics[0]]
        # A static member that comes back gets its old partitions with no rebalance, so new ones would go
        # unread. With the count in its name, it is a new member when the count changes.
        name = f"{self._instance}-of-{count}{self._name_suffixes.get(group, '')}"
        client = self._client_options | {"group_id": self._topic(group), "group_instance_id": name}
        names = {self._topic(topic): topic for topic in topics}
        member = KafkaMember(Consumer(client, prompt), names, count, self._clock, partial(self._count_members, group))
        try:
            await member.open()
            yield member
        except Unavailable as error:
            if error.service == "Kafka":
                self._counts = {}
            if isinstance(error, Unassigned):
                # It would also get back an assignment that was made while a topic was missing, so it takes a new name.
                self._name_suffixes[group] = f"-{secrets.token_hex(3)}"
            raise
        finally:
            await member.close()

    async def has_members(self, group: str) -> bool:
        return await self._count_members(group) > 0

    async def _count_members(self, group: str) -> int:
        await self._connected()
        async with self._as_outage(), self._admin() as admin:
            group_ids = [group_id for group_id, *_ in await admin.list_consumer_groups()]
            if self._topic(group) not in group_ids:
                return 0
            (answer,) = await admin.describe_consumer_groups([self._topic(group)])
            return sum(len(description["members"]) for description in answer.to_object()["groups"])

    async def aclose(self) -> None:
        producer, self._producer = self._producer, None
        self._counts = {}
        if producer:
            with suppress(*FAILURES):
                async with asyncio.timeout(1):
                    await producer.stop()
            await producer.client.close()
