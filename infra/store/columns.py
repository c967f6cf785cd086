"""Packs one workload's inputs for long storage, column by column and with no loss.

Each number is split into whole thousandths, which is what the roles report, and a remainder in units of its last bit,
which is nearly always zero. Each value of a column is then guessed: as the column's first value, as the previous
value, or as the value in a neighbouring column. Only the errors of the best of these three guesses are stored.
"""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import zstandard
from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace
from numpy.typing import NDArray

from tidebook.domain.observations import Sample
from tidebook.domain.stream import AnyObservation, Input
from tidebook.infra.store.packing import Damaged

_FORMAT = b"\x02"
_LOADS = ("concurrency", "proxied_concurrency", "rps", "proxied_rps", "queued")
_COUNTS = ("timed_out", "overflowed", "pods", "sampled")
# A column that is None is not stored, so one can be added at the end with no change of format.
_NUMBERS = ("at", *_LOADS, *_COUNTS, "value", "arrived")
_COLUMNS = ("now", *_NUMBERS)
# The neighbour of each column that has one: another column whose values tend to be close to its own.
_NEIGHBOURS = {"now": "at", "proxied_concurrency": "concurrency", "queued": "concurrency", "proxied_rps": "rps"}
_CONSTANT, _PREVIOUS, _NEIGHBOUR = range(3)

_numbers = attrgetter(*_NUMBERS)
_labels = attrgetter(*(name for name in Sample.__struct_fields__ if name not in _NUMBERS))
_Integers = NDArray[np.int64]


class _Series(Struct, array_like=True, omit_defaults=True):
    """One packed column of integers."""

    first: int = 0
    guess: int = _CONSTANT
    # The median error, and what all errors are a multiple of.
    middle: int = 0
    step: int = 1
    # One plane for each bit of the errors, so that the high ones are runs of zeros.
    planes: bytes = b""


class _Group(Struct, array_like=True):
    """Samples that differ only in their numbers, or else all the inputs that are not samples."""

    # The observations with their numbers set to zero: one for all of the samples, or one for each other input.
    blanks: list[AnyObservation]
    thousandths: list[_Series]
    remainders: list[_Series]


class _Chunk(Struct, array_like=True):
    first_seq: int
    # Each input's group.
    order: list[int]
    groups: list[_Group]


_chunk = msgpack.Decoder(_Chunk)


def pack(inputs: Sequence[Input]) -> bytes:
    """The inputs' sequence numbers must be consecutive."""
    group_numbers: dict[object, int] = {}
    order = [group_numbers.setdefault(_group_key(item.observation), len(group_numbers)) for item in inputs]
    groups: list[list[Input]] = [[] for _ in group_numbers]
    for number, item in zip(order, inputs, strict=True):
        groups[number].append(item)
    chunk = _Chunk(inputs[0].seq, order, list(map(_pack_group, groups)))
    return _FORMAT + zstandard.ZstdCompressor(level=6, write_checksum=True).compress(msgpack.encode(chunk))


def unpack(data: bytes) -> list[Input]:
    if data[:1] != _FORMAT:
        raise Damaged("its format byte is wrong")
    try:
        chunk = _chunk.decode(zstandard.decompress(data[1:]))
        groups = [_unpack_group(group, chunk.order.count(number)) for number, group in enumerate(chunk.groups)]
        return [Input(seq, *next(groups[number])) for seq, number in enumerate(chunk.order, chunk.first_seq)]
    except (zstandard.ZstdError, DecodeError, ValueError, LookupError, OverflowError) as error:
        raise Damaged(error) from None


def _group_key(observation: AnyObservation) -> object:
    if type(observation) is not Sample:
        return None
    return _labels(observation), tuple(map(type, _numbers(observation)))


def _columns(blank: AnyObservation) -> list[str]:
    if type(blank) is not Sample:
        return ["now", "at"]
    return [name for name in _COLUMNS if name == "now" or getattr(blank, name) is not None]


def _pack_group(members: list[Input]) -> _Group:
    observations = [item.observation for item in members]
    first = observations[0]
    names = _columns(first)
    if type(first) is Sample:
        blanks: list[AnyObservation] = [replace(first, **dict.fromkeys(names[1:], 0))]
    else:
        blanks = [replace(observation, at=0) for observation in observations]
    columns = [map(attrgetter(name), members if name == "now" else observations) for name in names]
    values = np.stack([np.fromiter(column, np.float64, len(members)) for column in columns])
    thousandths = np.rint(values * 1000).astype(np.int64)
    remainders = values.view(np.int64) - (thousandths / 1000).view(np.int64)
    whole = dict(zip(names, thousandths, strict=True))
    series = [_pack_series(column, whole.get(_NEIGHBOURS.get(name, ""))) for name, column in whole.items()]
    remainder_series = [_pack_series(column, None) for column in remainders] if remainders.any() else []
    return _Group(blanks, series, remainder_series)


def _unpack_group(group: _Group, count: int) -> Iterator[tuple[float, AnyObservation]]:
    blank = group.blanks[0]
    names = _columns(blank)
    whole: dict[str, _Integers] = {}
    # A column that has a neighbour is unpacked after it.
    for name, series in sorted(zip(names, group.thousandths, strict=True), key=lambda pair: pair[0] in _NEIGHBOURS):
        whole[name] = _unpack_series(series, count, whole.get(_NEIGHBOURS.get(name, "")))
    columns: dict[str, list[Any]] = {}
    for index, name in enumerate(names):
        values = whole[name] / 1000
        if group.remainders:
            values = (values.view(np.int64) + _unpack_series(group.remainders[index], count, None)).view(np.float64)
        columns[name] = (values.astype(np.int64) if name in _COUNTS else values).tolist()
    if type(blank) is not Sample:
        others = [replace(other, at=at) for other, at in zip(group.blanks, columns["at"], strict=True)]
        return zip(columns["now"], others, strict=True)
    rows = zip(*(columns.get(name) or [None] * count for name in _NUMBERS), strict=True)
    samples = [
        replace(
            blank,
            at=at,
            concurrency=concurrency,
            proxied_concurrency=proxied,
            rps=rps,
            proxied_rps=proxied_rps,
            queued=queued,
            timed_out=timed_out,
            overflowed=overflowed,
            pods=pods,
            sampled=asked,
            value=value,
            arrived=added,
        )
        for at, concurrency, proxied, rps, proxied_rps, queued, timed_out, overflowed, pods, asked, value, added in rows
    ]
    return zip(columns["now"], samples, strict=True)


def _pack_series(column: _Integers, neighbour: _Integers | None) -> _Series:
    """Sums may wrap around, and wrap back when they are unpacked."""
    first = int(column[0])
    if (column == first).all():
        return _Series(first)
    rest = column[1:]
    # In the order of _CONSTANT, _PREVIOUS and _NEIGHBOUR.
    errors_by_guess = [rest - first, rest - column[:-1]]
    if neighbour is not None:
        errors_by_guess.append(rest - neighbour[1:])
    errors = np.stack(errors_by_guess)
    middles = np.partition(errors, len(rest) // 2, axis=1)[:, len(rest) // 2]
    errors -= middles[:, None]
    # The best guess is the one whose errors take the fewest bits.
    guess = int(np.log2(np.abs(errors.astype(np.float32)) + 1).sum(axis=1).argmin())
    step = max(1, int(np.gcd.reduce(errors[guess])))
    steps = errors[guess] // step
    # The sign goes into the lowest bit, so that small errors have no high bits.
    folded = ((steps << 1) ^ (steps >> 63)).astype("<u8")
    bits = np.unpackbits(folded.view(np.uint8).reshape(-1, 8), axis=1, bitorder="little")
    planes = np.packbits(bits[:, : int(folded.max()).bit_length()].T, axis=1)
    return _Series(first, guess, int(middles[guess]), step, planes.tobytes())


def _unpack_series(series: _Series, count: int, neighbour: _Integers | None) -> _Integers:
    column = np.full(count, series.first, dtype=np.int64)
    errors = np.full(count - 1, series.middle, dtype=np.int64)
    if series.planes:
        planes = np.frombuffer(series.planes, np.uint8).reshape(-1, (count + 6) // 8)
        bits = np.unpackbits(planes, axis=1, count=count - 1).astype(np.int64)
        sizes = (bits[1:] << np.arange(len(bits) - 1)[:, None]).sum(axis=0)
        errors += (sizes ^ -bits[0]) * series.step
    if series.guess == _NEIGHBOUR and neighbour is not None:
        column[1:] = neighbour[1:] + errors
    else:
        column[1:] += errors.cumsum() if series.guess == _PREVIOUS else errors
    return column
