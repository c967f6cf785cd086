"""Knative's protobuf messages: what a queue-proxy answers, and what an activator sends."""

from operator import attrgetter
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, unknown_fields
from google.protobuf.message import DecodeError

from tidebook.domain.autoscaler.sampling import Stat

CONTENT_TYPE = "application/protobuf"
# Knative reads no more of an answer than this.
MAX_STAT_BYTES = 336
# A batch has an entry of about 100 bytes for each revision that had requests in the last second. What costs time is the
# number of entries and of unknown fields, and either can be as short as two bytes.
MAX_BATCH_BYTES, MAX_ENTRIES, MAX_UNKNOWN_BYTES = 2 * 2**20, 20_000, 2**18

_Field = descriptor_pb2.FieldDescriptorProto
_STAT_FIELDS = {
    "pod": _Field.TYPE_STRING,
    "concurrency": _Field.TYPE_DOUBLE,
    "proxied_concurrency": _Field.TYPE_DOUBLE,
    "rps": _Field.TYPE_DOUBLE,
    "proxied_rps": _Field.TYPE_DOUBLE,
    "uptime_s": _Field.TYPE_DOUBLE,
    "timestamp": _Field.TYPE_INT64,
}
_stat_values = attrgetter(*_STAT_FIELDS)


class WireStat(NamedTuple):
    namespace: str
    name: str
    stat: Stat | None


class TooLarge(ValueError):
    pass


def _message_classes() -> list[Any]:
    """Built from descriptors at run time, so there is no generated code to keep."""
    file = descriptor_pb2.FileDescriptorProto(name="stat.proto", syntax="proto3")
    stat, entry, batch = (file.message_type.add(name=name) for name in ("Stat", "Entry", "Batch"))
    for number, (name, kind) in enumerate(_STAT_FIELDS.items(), 1):
        stat.field.add(name=name, number=number, type=kind)
    entry.field.add(name="namespace", number=1, type=_Field.TYPE_STRING)
    entry.field.add(name="name", number=2, type=_Field.TYPE_STRING)
    entry.field.add(name="stat", number=3, type=_Field.TYPE_MESSAGE, type_name=".Stat")
    batch.field.add(name="entries", number=1, type=_Field.TYPE_MESSAGE, type_name=".Entry", label="LABEL_REPEATED")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("Stat", "Batch")]


_Stat, _Batch = _message_classes()


def decode_stat(data: bytes) -> Stat:
    """Raises ValueError if the bytes are malformed."""
    return _stat(_strict(_parse(_Stat, data)))


def decode_batch(data: bytes) -> list[WireStat]:
    """Raises ValueError if the bytes are malformed, or TooLarge."""
    batch = _parse(_Batch, data)
    if len(batch.entries) > MAX_ENTRIES:
        raise TooLarge(f"it tells of {len(batch.entries)} revisions, and the most is {MAX_ENTRIES}")
    whole_bytes = batch.ByteSize()
    batch.DiscardUnknownFields()
    unknown_bytes = whole_bytes - batch.ByteSize()
    if unknown_bytes > MAX_UNKNOWN_BYTES:
        raise TooLarge(f"it has {unknown_bytes} bytes in unknown fields, and the most is {MAX_UNKNOWN_BYTES}")
    if unknown_bytes:
        for entry in _strict(_parse(_Batch, data)).entries:
            _strict(_strict(entry).stat)
    return [
        WireStat(entry.namespace, entry.name, _stat(entry.stat) if entry.HasField("stat") else None)
        for entry in batch.entries
    ]


def encode_stat(stat: Stat) -> bytes:
    return bytes(_Stat(**{name: getattr(stat, name) for name in _STAT_FIELDS}).SerializeToString())


def _parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise ValueError("malformed protobuf") from None


def _strict(message: Any) -> Any:
    # The library files a known field with the wrong wire type under unknown ones, and it would read as 0.
    for field in unknown_fields.UnknownFieldSet(message):  # type: ignore[attr-defined]
        if field.field_number <= len(message.DESCRIPTOR.fields):
            raise ValueError(f"malformed protobuf: field {field.field_number} has the wrong wire type")
    return message


def _stat(message: Any) -> Stat:
    return Stat(*_stat_values(message))
