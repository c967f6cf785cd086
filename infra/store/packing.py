"""How a commit's inputs, checkpoints and snapshots are packed: a format byte, then zstd over MessagePack.

A commit's inputs are stored by column. That takes fewer bytes, and repacking need not build an object for each.
"""

import struct
import sys
import threading
from array import array
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from types import GenericAlias
from typing import Any, NamedTuple, TypeAlias
from zlib import crc32

import zstandard
from msgspec import UNSET, DecodeError, defstruct, msgpack, structs

from tidebook.domain.observations import Sample
from tidebook.domain.stream import AnyObservation, Input

# Format 1 is also that of the batches of 0.1.0, which map each workload to its inputs. Format 2 is that of chunks.
_FORMAT = b"\x01"
_BATCH_FORMAT = b"\x03"

_FIELDS = structs.fields(Sample)
_DEFAULTS = {field.name: field.default for field in _FIELDS if not field.required}
# A column of floats is stored as their little-endian bytes, and any other as a list.
_StoredBatch: Any = defstruct(
    "_StoredBatch",
    [
        ("seq", list[int]),
        ("others", dict[int, AnyObservation]),
        ("now", bytes),
        *((field.name, GenericAlias(list, field.type) | bytes, UNSET) for field in _FIELDS),
    ],
    forbid_unknown_fields=True,
)
_stored_batch = msgpack.Decoder(_StoredBatch)
_COLUMNS = _StoredBatch.__struct_fields__[2:]
_by_workload = msgpack.Decoder(dict[str, list[Input]])
_BLANK = Sample(workload="", at=0.0, source="-")

Column: TypeAlias = "list[Any] | array[float]"


class Batch(NamedTuple):
    """A commit's inputs, with one row for each. Those of a workload are in order."""

    seq: Sequence[int]
    # The observations that are not samples, by row. Of these, only `workload`, `at` and `now` in the columns are true.
    others: dict[int, AnyObservation]
    # `now`, and each field of a sample. A single value holds for all rows, and a column of defaults is left out.
    columns: dict[str, Column]

    def stored(self, name: str) -> Column:
        """The value in each row, or the one that holds for all."""
        return self.columns.get(name) or [_DEFAULTS[name]]

    def column(self, name: str) -> Column:
        """The value in each row."""
        values = self.stored(name)
        return values if len(values) > 1 else values * len(self.seq)


class _Zstd(threading.local):
    """One compressor and decompressor for each thread, since making one takes as long as using it."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


class Damaged(Exception):
    """Stored bytes cannot be unpacked."""


def compress(data: bytes) -> bytes:
    return _FORMAT + _zstd.compress(data)


def decompress(data: bytes, format_byte: bytes = _FORMAT) -> bytes:
    # A release with another format also has a newer schema, and its database is refused before this.
    if data[:1] != format_byte:
        raise Damaged("its format byte is wrong")
    try:
        return _zstd.decompress(data[1:])
    except zstandard.ZstdError as error:
        raise Damaged(error) from None


def pack(inputs: Sequence[Input]) -> bytes:
    return _BATCH_FORMAT + _zstd.compress(_encode(inputs))


def unpack(data: bytes, workload: str | None = None) -> dict[str, list[Input]]:
    """The inputs of each workload, or of one. Raises Damaged."""
    batch = read_batch(data)
    names, times = batch.column("workload"), batch.column("now")
    columns = {name: values for name, values in batch.columns.items() if name != "now"}
    rows: Sequence[int] = range(len(names))
    if workload is not None:
        rows = [row for row, name in enumerate(names) if name == workload]
        columns = {name: [each[row] for row in rows] if len(each) > 1 else each for name, each in columns.items()}
    inputs: dict[Any, list[Input]] = {}
    for row, sample in zip(rows, samples_of(_BLANK, columns, len(rows)), strict=True):
        inputs.setdefault(names[row], []).append(Input(batch.seq[row], times[row], batch.others.get(row, sample)))
    return inputs


def read_batch(data: bytes) -> Batch:
    """Raises Damaged."""
    try:
        if data[:1] == _FORMAT:
            encoded = _encode(list(chain.from_iterable(_by_workload.decode(decompress(data)).values())))
        else:
            encoded = decompress(data, _BATCH_FORMAT)
        seq, others, *stored = structs.astuple(_stored_batch.decode(encoded))
        columns = {
            name: _floats(values) if type(values) is bytes else values
            for name, values in zip(_COLUMNS, stored, strict=True)
            if values is not UNSET
        }
    except (DecodeError, ValueError) as error:
        raise Damaged(error) from None
    is_whole = columns.keys() >= {"workload", "at", "source"} and {1, len(seq)}.issuperset(map(len, columns.values()))
    if not (seq and is_whole and all(0 <= row < len(seq) for row in others)):
        raise Damaged("its columns do not fit together")
    return Batch(seq, others, columns)


def samples_of(blank: Sample, columns: Mapping[str, Sequence[Any]], count: int) -> list[Sample]:
    """Copies of a sample, with their fields set from the columns. A single value holds for all."""
    constants = {name: values[0] for name, values in columns.items() if len(values) == 1}
    samples = list(map(Sample.__copy__, repeat(structs.replace(blank, **constants), count)))  # type: ignore[attr-defined]
    for name, values in columns.items():
        if name not in constants:
            # This runs the loop in C, which takes half the time.
            deque(map(setattr, samples, repeat(name), values), maxlen=0)
    return samples


def _encode(items: Sequence[Input]) -> bytes:
    others = {}
    # Another input's row is filled in from a sample's, so that it breaks no column of equal values.
    model = next((item.observation for item in items if type(item.observation) is Sample), _BLANK)
    cells: list[Any] = []
    for item in items:
        observation = item.observation
        if type(observation) is not Sample:
            others[len(cells) // len(_FIELDS)] = observation
            observation = structs.replace(model, workload=observation.workload, at=observation.at)
        cells += structs.astuple(observation)
    stored = {"seq": [item.seq for item in items], "others": others, "now": _float_bytes([item.now for item in items])}
    for index, name in enumerate(Sample.__struct_fields__ if items else ()):
        values = cells[index :: len(_FIELDS)]
        first = values[0]
        if type(first) is float:
            stored[name] = values
            # This fails if any is None.
            with suppress(struct.error):
                stored[name] = _float_bytes(values)
        elif values != [first] * len(values):
            stored[name] = values
        elif first != _DEFAULTS.get(name, UNSET):
            stored[name] = [first]
    return msgpack.encode(stored)


def _float_bytes(values: list[float]) -> bytes:
    data = struct.pack(f"<{len(values)}d", *values)
    # The bytes are compared, as 0.0 and -0.0 are equal.
    return data[:8] if data == data[:8] * len(values) else data


def _floats(data: bytes) -> "array[float]":
    values = array("d", data)
    if sys.byteorder == "big":
        values.byteswap()
    return values


def tags(workloads: Iterable[str]) -> bytes:
    """A four-byte hash of each name, by which a query can skip the batches that lack a workload."""
    hashes = list(map(crc32, map(str.encode, workloads)))
    return struct.pack(f">{len(hashes)}I", *hashes)
