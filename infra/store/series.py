"""Packs series of integers with no loss, many of one length at a time.

Each value is guessed: as its series' first value, as the previous value, or as the value in a neighbouring series.
Only the errors of the best of these three guesses are stored. Sums may wrap around, and wrap back when unpacked.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_CONSTANT, _PREVIOUS, _NEIGHBOUR = range(3)
# The best guess is chosen from about this many of a series' values.
_TRIED = 100
_BITS = np.array([1 << bit for bit in range(8)], np.uint8)[:, None]


class Series(Struct, array_like=True, omit_defaults=True, gc=False):
    first: int = 0
    guess: int = _CONSTANT
    # A typical error, and what all errors are a multiple of.
    middle: int = 0
    step: int = 1
    # One plane for each bit of the errors, so that the high ones are runs of zeros.
    planes: bytes = b""


def pack(values: Integers, neighbours: Integers) -> list[Series]:
    """Each row is a series. `neighbours` has the row of each one's neighbour, or -1. A neighbour must not have one."""
    packed = list(map(Series, values[:, 0].tolist()))
    rows = np.flatnonzero((values != values[:, :1]).any(axis=1))
    if not len(rows):
        return packed
    neighbours = neighbours[rows]
    guesses, middles = _best_guesses(values, rows, neighbours)
    errors = values[rows, 1:] - middles[:, None]
    errors[guesses == _CONSTANT] -= values[rows[guesses == _CONSTANT], :1]
    errors[guesses == _PREVIOUS] -= values[rows[guesses == _PREVIOUS], :-1]
    errors[guesses == _NEIGHBOUR] -= values[neighbours[guesses == _NEIGHBOUR], 1:]
    steps = _divide(errors)
    found = zip(guesses.tolist(), middles.tolist(), steps.tolist(), _planes(errors), strict=True)
    for row, fields in zip(rows.tolist(), found, strict=True):
        packed[row] = Series(packed[row].first, *fields)
    return packed


def unpack(packed: Sequence[Series], neighbours: Integers, count: int) -> Integers:
    """Raises ValueError or OverflowError for series that `pack` cannot have made."""
    heads = np.array([(each.first, each.guess, each.middle, each.step) for each in packed], np.int64)
    firsts, guesses, middles, steps = heads.T
    values = np.empty((len(packed), count), np.int64)
    values[:, 0] = firsts
    values[:, 1:] = (middles + firsts * (guesses == _CONSTANT))[:, None]
    rows = [row for row, each in enumerate(packed) if each.planes]
    if rows:
        values[rows, 1:] += _errors([packed[row].planes for row in rows], count - 1) * steps[rows, None]
    values[guesses == _PREVIOUS] = values[guesses == _PREVIOUS].cumsum(axis=1)
    values[guesses == _NEIGHBOUR, 1:] += values[neighbours[guesses == _NEIGHBOUR], 1:]
    return values


def _best_guesses(values: Integers, rows: Integers, neighbours: Integers) -> tuple[Integers, Integers]:
    """For each of the rows, the guess whose errors take the fewest bits, and the median of those errors."""
    stride = values.shape[1] // _TRIED | 1
    tried = values[rows, 1::stride]
    # In the order of _CONSTANT, _PREVIOUS and _NEIGHBOUR.
    errors = np.stack(
        [tried - values[rows, :1], tried - values[rows, :-1:stride], tried - values[neighbours, 1::stride]]
    )
    half = tried.shape[1] // 2
    middles = np.partition(errors, half, axis=2)[:, :, half]
    bits = np.log2(np.abs((errors - middles[:, :, None]).astype(np.float32)) + 1).sum(axis=2)
    bits[_NEIGHBOUR, neighbours < 0] = np.inf
    guesses = bits.argmin(axis=0)
    return guesses, middles[guesses, np.arange(len(rows))]


def _divide(errors: Integers) -> Integers:
    """Divides each row by its greatest common divisor, and returns those."""
    # Division is slow, and for most rows the first few values show that there is nothing to gain.
    steps: Integers = np.gcd.reduce(errors[:, :16], axis=1)
    rows = steps != 1
    steps[rows] = np.maximum(1, np.gcd.reduce(errors[rows], axis=1))
    errors[rows] //= steps[rows, None]
    return steps


def _planes(errors: Integers) -> list[bytes]:
    # The sign goes into the lowest bit, so that small errors have no high bits.
    folded = ((errors << 1) ^ (errors >> 63)).astype("<u8", order="C")
    widths = [largest.bit_length() for largest in folded.max(axis=1).tolist()]
    used_bytes = folded.view(np.uint8).reshape(*errors.shape, 8)[:, :, : (max(widths) + 7) // 8]
    by_byte = np.ascontiguousarray(used_bytes.transpose(0, 2, 1))
    planes = np.packbits(by_byte[:, :, None, :] & _BITS, axis=3)
    return [row.tobytes()[: width * planes.shape[3]] for row, width in zip(planes, widths, strict=True)]


def _errors(planes: list[bytes], count: int) -> Integers:
    plane_bytes = (count + 7) // 8
    if not count or any(len(each) % plane_bytes for each in planes):
        raise ValueError("a series has the wrong length")
    used_bytes = (max(map(len, planes)) // plane_bytes + 7) // 8
    padded = b"".join([each.ljust(used_bytes * 8 * plane_bytes, b"\0") for each in planes])
    bits = np.unpackbits(np.frombuffer(padded, np.uint8).reshape(-1, used_bytes, 8, plane_bytes), axis=3, count=count)
    by_byte = np.bitwise_or.reduce(bits * _BITS, axis=2)
    folded = np.zeros((len(planes), count), np.uint64)
    for index in range(used_bytes):
        folded |= by_byte[:, index].astype(np.uint64) << np.uint64(8 * index)
    return (folded >> np.uint64(1)).view(np.int64) ^ -(folded.view(np.int64) & 1)
