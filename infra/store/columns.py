"""How one workload's inputs are packed for keeping: like with like, column by column, and with no loss.

Each number is split into whole thousandths, which is what the roles report, and a remainder in units of
its last bit, which is nearly always zero. A column is stored as its errors against the best of three guesses.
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
_NUMBERS = ("at", *_LOADS, *_COUNTS)
_COLUMNS = ("now", *_NUMBERS)
# A column that tends to be near another one, which comes out of the packing first.
_NEAR = {"now": "at", "proxied_concurrency": "concurrency", "queued": "concurrency", "proxied_rps": "rps"}
_CONSTANT, _PREVIOUS, _NEIGHBOUR = range(3)

_numbers = attrgetter(*_NUMBERS)
_labels = attrgetter(*(name for name in Sample.__struct_fields__ if name not in _NUMBERS))
_Integers = NDArray[np.int64]


class _Series(Struct, array_like=True, omit_defaults=True):
    first: int = 0
    guess: int = _CONSTANT
    # The median error, and what all errors are a multiple of.
    middle: int = 0
    step: int = 1
    # One plane for each bit of the errors, so that the high ones are runs of zeros.
    planes: bytes = b""


class _Group(Struct, array_like=True):
    """Samples that differ only in their numbers, or else all the inputs that are not samples."""

    # Less their numbers: one sample, or each of the other inputs.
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
    """Their sequence numbers must have no gap."""
    keys = [
        (_labels(seen), tuple(map(type, _numbers(seen)))) if type(seen := item.observation) is Sample else None
        for item in inputs
    ]
    numbers: dict[object, int] = {}
    order = [numbers.setdefault(key, len(numbers)) for key in keys]
    groups: list[list[Input]] = [[] for _ in numbers]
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


def _columns(blank: AnyObservation) -> list[str]:
    if type(blank) is not Sample:
        return ["now", "at"]
    return [name for name in _COLUMNS if name == "now" or getattr(blank, name) is not None]


def _pack_group(members: list[Input]) -> _Group:
    seen = [item.observation for item in members]
    names = _columns(first := seen[0])
    if type(first) is Sample:
        blanks: list[AnyObservation] = [replace(first, **dict.fromkeys(names[1:], 0))]
    else:
        blanks = [replace(each, at=0) for each in seen]
    read = [map(attrgetter(name), members if name == "now" else seen) for name in names]
    values = np.stack([np.fromiter(column, np.float64, len(members)) for column in read])
    thousandths = np.rint(values * 1000).astype(np.int64)
    remainders = values.view(np.int64) - (thousandths / 1000).view(np.int64)
    whole = dict(zip(names, thousandths, strict=True))
    series = [_pack_series(column, whole.get(_NEAR.get(name, ""))) for name, column in whole.items()]
    return _Group(blanks, series, [_pack_series(column, None) for column in remainders] if remainders.any() else [])


def _unpack_group(group: _Group, count: int) -> Iterator[tuple[float, AnyObservation]]:
    names = _columns(blank := group.blanks[0])
    whole: dict[str, _Integers] = {}
    for name, series in sorted(zip(names, group.thousandths, strict=True), key=lambda pair: pair[0] in _NEAR):
        whole[name] = _unpack_series(series, count, whole.get(_NEAR.get(name, "")))
    found: dict[str, list[Any]] = {}
    for index, name in enumerate(names):
        values = whole[name] / 1000
        if group.remainders:
            values = (values.view(np.int64) + _unpack_series(group.remainders[index], count, None)).view(np.float64)
        found[name] = (values.astype(np.int64) if name in _COUNTS else values).tolist()
    if type(blank) is not Sample:
        others = [replace(seen, at=at) for seen, at in zip(group.blanks, found["at"], strict=True)]
        return zip(found["now"], others, strict=True)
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
            sampled=sampled,
        )
        for at, concurrency, proxied, rps, proxied_rps, queued, timed_out, overflowed, pods, sampled in zip(
            *(found.get(name) or [None] * count for name in _NUMBERS), strict=True
        )
    ]
    return zip(found["now"], samples, strict=True)


def _pack_series(column: _Integers, neighbour: _Integers | None) -> _Series:
    """Sums may wrap around, and wrap back when they are unpacked."""
    if (column == (first := int(column[0]))).all():
        return _Series(first)
    rest = column[1:]
    errors = np.stack([rest - first, rest - column[:-1], *([] if neighbour is None else [rest - neighbour[1:]])])
    middles = np.partition(errors, len(rest) // 2, axis=1)[:, len(rest) // 2]
    errors -= middles[:, None]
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
