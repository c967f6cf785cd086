"""The JSON on the topics."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from types import GenericAlias
from typing import Any, Literal, NamedTuple, get_args

from msgspec import DecodeError, Raw, Struct, json

from tidebook.domain.chain import StoredEvent
from tidebook.domain.commands import Command
from tidebook.domain.digest import Digest
from tidebook.domain.hpa.report import HpaReport
from tidebook.domain.observations import (
    CommandResult,
    Declaration,
    OverridesReport,
    PodsReport,
    ProbeReport,
    Removal,
    Resync,
    Sample,
    ScrapeReport,
)
from tidebook.domain.observations import Message as AutoscalerMessage
from tidebook.domain.pool.observations import PoolControl, PoolMessage, PoolProbe
from tidebook.infra.bus.base import CONTROL, DEAD_LETTERS, EVENTS, OWN_KEY, PROBES, SCRAPES, Outgoing, partition_of
from tidebook.infra.store.rows import DeadLetter

MAX_MESSAGE_BYTES = 256 * 1024
# A message with more bad items than this becomes one dead letter, so that it cannot push all other dead letters out.
MAX_REFUSALS = 16
# Tidebook's own messages are filled to this size, which is well under MAX_MESSAGE_BYTES.
_PACK_BYTES = 64 * 1024
DEAD_LETTER_HEADERS = tuple(f"tidebook-{name}" for name in ("reason", "detail", "topic", "partition", "offset"))

Message = AutoscalerMessage | PoolMessage | HpaReport | Resync | Digest
MESSAGES: dict[str, Any] = {
    SCRAPES: Sample,
    # A sample here is a copy of one on `scrapes`, which it overtakes if the decider is behind.
    PROBES: PodsReport | ScrapeReport | ProbeReport | PoolProbe | HpaReport | Sample,
    CONTROL: Declaration | Removal | CommandResult | OverridesReport | Resync | Digest | PoolControl,
}
_TOPIC_OF = {kind: topic for topic, kinds in MESSAGES.items() for kind in get_args(kinds)} | {Sample: SCRAPES}
_ITEM_DECODERS = {topic: json.Decoder(kinds) for topic, kinds in MESSAGES.items()}
_ARRAY_DECODERS = {topic: json.Decoder(GenericAlias(list, kinds)) for topic, kinds in MESSAGES.items()}
_MALFORMED = (DecodeError, UnicodeDecodeError, RecursionError)
_command_decoder: json.Decoder[Command] = json.Decoder(Command)
encode = json.Encoder().encode


class RefusedMessage(NamedTuple):
    reason: str
    detail: str
    value: bytes


Unpacked = Message | RefusedMessage


class _Versioned(Struct):
    v: Any = 1


class CloudEvent(Struct, kw_only=True):
    """An event of the log, in the structured JSON mode of CloudEvents 1.0."""

    specversion: Literal["1.0"]
    # The event's hash in the chain: the same on every delivery.
    id: str
    source: str
    type: str
    subject: str
    time: datetime
    # The event's version in its workload's stream, padded so that it sorts as text.
    sequence: str
    datacontenttype: Literal["application/json"]
    data: Any


def pack(messages: Iterable[Message], partitions: int, urgent: Iterable[Sample] = ()) -> Iterator[Outgoing]:
    """Puts many observations into each message, and keeps each workload's in order. `urgent` ones go on `probes`."""
    groups: defaultdict[tuple[str, int], list[Message]] = defaultdict(list)
    for sample in urgent:
        groups[PROBES, partition_of(sample.workload, partitions)].append(sample)
    for message in messages:
        if isinstance(message, (Resync, Digest)):
            partition = message.partition
        else:
            partition = partition_of(message.workload, partitions)
        groups[_TOPIC_OF[type(message)], partition].append(message)
    for (topic, partition), items in groups.items():
        for value in _as_arrays(items):
            yield Outgoing(topic, partition, OWN_KEY, value)


def _as_arrays(items: list[Message]) -> list[bytes]:
    """Encoding them all at once costs less than encoding each, and the result is nearly always small enough."""
    value = encode(items)
    if len(value) <= _PACK_BYTES or len(items) == 1:
        return [value]
    size = max(1, len(items) * _PACK_BYTES // len(value))
    return [part for first in range(0, len(items), size) for part in _as_arrays(items[first : first + size])]


def unpack(topic: str, value: bytes) -> list[Unpacked]:
    """Reads one observation or an array of them. A bad one is refused, and the rest of its array is still used."""
    if len(value) > MAX_MESSAGE_BYTES:
        return [RefusedMessage("oversized", f"it has {len(value)} bytes, and the limit is {MAX_MESSAGE_BYTES}", value)]
    if not value.lstrip().startswith(b"["):
        return [_unpack_one(topic, value)]
    try:
        items: list[Unpacked] = _ARRAY_DECODERS[topic].decode(value)
        return items
    except _MALFORMED:
        try:
            items = [_unpack_one(topic, bytes(item)) for item in json.decode(value, type=list[Raw])]
        except _MALFORMED as error:
            return [RefusedMessage("undecodable", str(error), value)]
    refused = [item for item in items if isinstance(item, RefusedMessage)]
    if len(refused) <= MAX_REFUSALS:
        return items
    accepted = [item for item in items if not isinstance(item, RefusedMessage)]
    detail = f"{len(refused)} items; the first: {refused[0].detail}"
    return [*accepted, RefusedMessage(refused[0].reason, detail, value)]


def as_received(message: Message) -> Message | RefusedMessage:
    """What the decider reads when this is sent: a whole number may have become a float, for example."""
    return _unpack_one(_TOPIC_OF[type(message)], encode(message))


def _unpack_one(topic: str, value: bytes) -> Unpacked:
    try:
        message: Message = _ITEM_DECODERS[topic].decode(value)
        return message
    except _MALFORMED as error:
        try:
            version = json.decode(value, type=_Versioned).v
        except _MALFORMED:
            version = 1
        if version != 1:
            return RefusedMessage(
                "unknown_version", f"it is version {version!r}, and this release reads version 1", value
            )
        return RefusedMessage("undecodable", str(error), value)


def unpack_command(value: bytes) -> Command | RefusedMessage:
    try:
        return _command_decoder.decode(value)
    except _MALFORMED as error:
        return RefusedMessage("undecodable", str(error), value)


def event_type(name: str, schema_version: int) -> str:
    return f"dev.tidebook.{name}.v{schema_version}"


def cloud_event(entry: StoredEvent, partition: int) -> Outgoing:
    event = CloudEvent(
        specversion="1.0",
        id=entry.hash,
        source="/tidebook",
        type=event_type(entry.type, entry.schema_version),
        subject=entry.workload,
        time=datetime.fromtimestamp(entry.at, UTC),
        sequence=f"{entry.version:020}",
        datacontenttype="application/json",
        data=Raw(entry.payload),
    )
    headers = (("content-type", b"application/cloudevents+json"),)
    return Outgoing(EVENTS, partition, entry.workload, encode(event), headers)


def dead_letter(letter: DeadLetter) -> Outgoing:
    """The message as it came, cut to the size limit, with its reason and origin in headers."""
    facts = letter.reason, letter.detail, letter.topic, letter.partition, letter.message_offset
    headers = tuple((name, str(fact).encode()) for name, fact in zip(DEAD_LETTER_HEADERS, facts, strict=True))
    return Outgoing(DEAD_LETTERS, 0, None, letter.value[:MAX_MESSAGE_BYTES], headers)
