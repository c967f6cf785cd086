"""The format of a chunk: one workload's inputs, packed for long storage, column by column and with no loss.

Each number is split into whole thousandths, which is what the roles report, and a remainder in units of its last bit,
which is nearly always zero. Each of the two is a series. A call to NumPy costs as much as some thousand values do, so
the series of many chunks are packed together.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import zstandard
from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace
from numpy.typing import NDArray

from tidebook.domain.observations import Sample
from tidebook.domain.stream import AnyObservation, Input
from tidebook.infra.store import series
from tidebook.infra.store.packing import Damaged, decompress, samples_of
from tidebook.infra.store.series import Integers, Series

_FORMAT = b"\x02"
_LOADS = ("concurrency", "proxied_concurrency", "rps", "proxied_rps", "queued")
_COUNTS = ("timed_out", "overflowed", "pods", "sampled")
# The numbers that every input has.
TIMES = ("now", "at")
# A column that is None is not stored, so one can be added at the end with no change of format.
NUMBERS = (*TIMES, *_LOADS, *_COUNTS, "value", "arrived")
# The neighbour of each column that has one: another column whose values tend to be close to its own.
_NEIGHBOURS = {"now": "at", "proxied_concurrency": "concurrency", "queued": "concurrency", "proxied_rps": "rps"}

Floats = NDArray[np.float64]


class Group(NamedTuple):
    """Samples that differ only in their numbers, or else all the inputs that are not samples."""

    # The observations with their numbers set to zero: one for all of the samples, or one for each other input.
    blanks: list[AnyObservation]
    # A row for each of `numbers_of(blanks[0])`, and a column for each input.
    values: Floats


class Run(NamedTuple):
    """What a chunk holds: inputs with consecutive sequence numbers."""

    first_seq: int
    # Each input's group.
    order: list[int]
    groups: list[Group]


class _PackedGroup(Struct, array_like=True):
    blanks: list[AnyObservation]
    thousandths: list[Series]
    # Empty if all are zero.
    remainders: list[Series]


class _Chunk(Struct, array_like=True):
    first_seq: int
    order: list[int]
    groups: list[_PackedGroup]


_chunk = msgpack.Decoder(_Chunk)


def numbers_of(blank: AnyObservation) -> tuple[str, ...]:
    if type(blank) is not Sample:
        return TIMES
    return ("now", *[name for name in NUMBERS[1:] if getattr(blank, name) is not None])


def split(values: Floats) -> tuple[Integers, Integers]:
    """The thousandths and the remainders."""
    thousandths = np.rint(values * 1000).astype(np.int64)
    return thousandths, values.view(np.int64) - (thousandths / 1000).view(np.int64)


def join(thousandths: Integers, remainders: Integers) -> Floats:
    return ((thousandths / 1000).view(np.int64) + remainders).view(np.float64)


def pack(runs: Sequence[Run]) -> list[bytes]:
    chunks = []
    by_length: dict[int, list[tuple[_PackedGroup, Floats]]] = defaultdict(list)
    for run in runs:
        chunk = _Chunk(run.first_seq, run.order, [_PackedGroup(group.blanks, [], []) for group in run.groups])
        chunks.append(chunk)
        for packed, group in zip(chunk.groups, run.groups, strict=True):
            by_length[group.values.shape[1]].append((packed, group.values))
    for alike in by_length.values():
        _fill([packed for packed, _ in alike], np.concatenate([values for _, values in alike]))
    compress = zstandard.ZstdCompressor(level=3, write_checksum=True).compress
    return [_FORMAT + compress(msgpack.encode(chunk)) for chunk in chunks]


def read_runs(chunks: Sequence[bytes]) -> list[Run]:
    """Raises Damaged."""
    try:
        decoded = [_chunk.decode(decompress(data, _FORMAT)) for data in chunks]
        lengths = list(map(_lengths, decoded))
        by_length: dict[int, list[_PackedGroup]] = defaultdict(list)
        for chunk, of_groups in zip(decoded, lengths, strict=True):
            for packed, length in zip(chunk.groups, of_groups, strict=True):
                by_length[length].append(packed)
        groups = {length: _groups(alike, length) for length, alike in by_length.items()}
        return [
            Run(chunk.first_seq, chunk.order, [next(groups[length]) for length in of_groups])
            for chunk, of_groups in zip(decoded, lengths, strict=True)
        ]
    except (DecodeError, ValueError, LookupError, OverflowError) as error:
        raise Damaged(error) from None


def unpack(data: bytes) -> list[Input]:
    """Raises Damaged."""
    (run,) = read_runs([data])
    seqs = count(run.first_seq)
    if len(run.groups) == 1:
        return list(map(Input, seqs, run.groups[0].values[0].tolist(), _observations(run.groups[0])))
    times = [iter(group.values[0].tolist()) for group in run.groups]
    observations = [iter(_observations(group)) for group in run.groups]
    return [Input(next(seqs), next(times[group]), next(observations[group])) for group in run.order]


def _lengths(chunk: _Chunk) -> list[int]:
    """How many inputs each group has."""
    order = np.array(chunk.order, np.int64)
    if order.max() >= len(chunk.groups):
        raise ValueError("an input is in no group")
    lengths: list[int] = np.bincount(order, minlength=len(chunk.groups)).tolist()
    return lengths


def _observations(group: Group) -> Sequence[AnyObservation]:
    blank = group.blanks[0]
    if type(blank) is not Sample:
        return [replace(other, at=at) for other, at in zip(group.blanks, group.values[1].tolist(), strict=True)]
    columns: dict[str, list[Any]] = {}
    bits = group.values[1:].view(np.int64)
    varies = (bits != bits[:, :1]).any(axis=1)
    for name, row, in_full in zip(numbers_of(blank)[1:], group.values[1:], varies, strict=True):
        values = row if in_full else row[:1]
        columns[name] = (values.astype(np.int64) if name in _COUNTS else values).tolist()
    return samples_of(blank, columns, group.values.shape[1])


def _fill(groups: list[_PackedGroup], values: Floats) -> None:
    """Packs the numbers of groups of one length, which follow one another in `values`."""
    names = [numbers_of(group.blanks[0]) for group in groups]
    thousandths, remainders = split(values)
    whole = iter(series.pack(thousandths, _neighbours(names)))
    rests = iter(series.pack(remainders, np.full(len(values), -1)))
    zero = Series()
    for group, of_group in zip(groups, names, strict=True):
        group.thousandths = list(islice(whole, len(of_group)))
        group.remainders = list(islice(rests, len(of_group)))
        if group.remainders.count(zero) == len(of_group):
            group.remainders = []


def _groups(groups: list[_PackedGroup], length: int) -> Iterator[Group]:
    names = [numbers_of(group.blanks[0]) for group in groups]
    whole: list[Series] = []
    rests: list[Series] = []
    for group, of_group in zip(groups, names, strict=True):
        whole += group.thousandths
        rests += group.remainders or [Series()] * len(of_group)
        blanks = 1 if type(group.blanks[0]) is Sample else length
        if len(group.blanks) != blanks or len(group.thousandths) != len(of_group) or len(rests) != len(whole):
            raise ValueError("a group has the wrong size")
    thousandths = series.unpack(whole, _neighbours(names), length)
    if any(group.remainders for group in groups):
        values = join(thousandths, series.unpack(rests, np.full(len(rests), -1), length))
    else:
        values = thousandths / 1000
    start = 0
    for group, of_group in zip(groups, names, strict=True):
        yield Group(group.blanks, values[start : start + len(of_group)])
        start += len(of_group)


def _neighbours(names: list[tuple[str, ...]]) -> Integers:
    """For the columns of these groups, one group after another, the place of each one's neighbour, or -1."""
    places: list[int] = []
    for of_group in names:
        start = len(places)
        places += [-1 if place is None else start + place for place in _neighbours_within(of_group)]
    return np.array(places)


@cache
def _neighbours_within(names: tuple[str, ...]) -> list[int | None]:
    places: dict[str | None, int] = {name: place for place, name in enumerate(names)}
    return [places.get(_NEIGHBOURS.get(name)) for name in names]
