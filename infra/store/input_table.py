"""Inputs as a table of numbers, in which a partition's batches are sorted into each workload's runs.

No object is built for a sample. Whatever is not a number is its *label*, of which a partition has only a few.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack
from msgspec.structs import replace

from tidebook.domain.observations import Sample
from tidebook.domain.stream import AnyObservation
from tidebook.infra.store import columns
from tidebook.infra.store.columns import NUMBERS, TIMES, Floats, Group, Run
from tidebook.infra.store.packing import Batch
from tidebook.infra.store.series import Integers

_LABELS = tuple(name for name in Sample.__struct_fields__ if name not in (*NUMBERS, "workload"))
_label_of = attrgetter(*_LABELS)
_other = msgpack.Decoder(AnyObservation)
# It stands for None, as no input has a number below zero.
_NONE = -1.0
_NONE_BITS = np.float64(_NONE).view(np.uint64)
# A batch leaves these out where they are zero, and not None.
_ALWAYS = ("timed_out", "overflowed")
# About what a name or a label takes in memory, besides its text.
_ENTRY_BYTES = 250


class Table(NamedTuple):
    """A row for each input. A workload and a label are given by their `Codes`."""

    workload: Integers
    seq: Integers
    # It is below zero for an input that is not a sample, of whose numbers only the times mean anything.
    label: Integers
    # A column that is None in all rows may be left out.
    numbers: dict[str, Floats]

    def checksum(self) -> Counter[str]:
        """A sum for each column, which does not depend on the order of the rows.

        Each value is multiplied by an odd hash of its row's workload, number and label. So one changed value always
        changes its sum, and any other change does but for a chance of about 1 in 2**64.
        """
        keys = np.zeros(len(self.seq), np.uint64)
        for column in self.workload, self.seq, self.label:
            keys = _mixed(keys + column.view(np.uint64))
        keys |= np.uint64(1)
        of_samples = keys * (self.label >= 0)
        sums = Counter(rows=int(keys.sum()))
        for name, values in self.numbers.items():
            sums[name] = int(_mixed(values.view(np.uint64) ^ _NONE_BITS) @ (keys if name in TIMES else of_samples))
        return sums


def _mixed(bits: Any) -> Any:
    """Spreads each bit over the others. No two values give the same, and zero gives zero."""
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))


def agree(one: Counter[str], other: Counter[str]) -> bool:
    """Whether two totals of checksums are of the same rows."""
    return all((one[name] - other[name]) % 2**64 == 0 for name in one | other)


class _Numbering(dict[Hashable, int]):
    """Gives each new value the next number."""

    def __init__(self) -> None:
        self.known: list[Any] = []
        self.size_bytes = 0

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self.known)
        self.known.append(value)
        self.size_bytes += _ENTRY_BYTES + len(msgpack.encode(value))
        return self[value]


class Codes:
    """Numbers the workloads and the labels. The label of an input that is not a sample is its encoding."""

    def __init__(self) -> None:
        self._names = _Numbering()
        self._labels = _Numbering()

    @property
    def size_bytes(self) -> int:
        return self._names.size_bytes + self._labels.size_bytes

    def of_batches(self, batches: Sequence[Batch]) -> Table:
        names: list[Any] = []
        seqs: list[int] = []
        labels: list[int] = []
        for batch in batches:
            names += batch.column("workload")
            seqs += batch.seq
            labels += self._labels_of(batch)
        stored = set(_ALWAYS).union(*(batch.columns for batch in batches))
        numbers = {name: _floats(batches, name) for name in NUMBERS if name in stored}
        workloads = map(self._names.__getitem__, names)
        workload, seq, label = (np.fromiter(column, np.int64, len(seqs)) for column in (workloads, seqs, labels))
        return Table(workload, seq, label, numbers)

    def _labels_of(self, batch: Batch) -> list[int]:
        stored = [batch.stored(name) for name in _LABELS]
        if max(map(len, stored)) > 1:
            labels = list(map(self._labels.__getitem__, zip(*map(batch.column, _LABELS), strict=True)))
        else:
            labels = [self._labels[next(zip(*stored, strict=True))]] * len(batch.seq)
        for row, other in batch.others.items():
            labels[row] = ~self._labels[msgpack.encode(replace(other, at=0.0))]
        return labels

    def of_runs(self, runs: Sequence[Run]) -> Table:
        """The table of what reading those runs would give. Its rows are in the order of the groups."""
        size = sum(len(run.order) for run in runs)
        workloads, seqs, labels = np.empty((3, size), np.int64)
        numbers: dict[str, Floats] = defaultdict(lambda: np.full(size, _NONE))
        start = 0
        for run in runs:
            seqs[start : start + len(run.order)] = run.first_seq + np.argsort(run.order, kind="stable")
            for blanks, values in run.groups:
                rows = slice(start, start + values.shape[1])
                start = rows.stop
                workloads[rows] = [self._names[blank.workload] for blank in blanks]
                if type(blanks[0]) is Sample:
                    labels[rows] = self._labels[_label_of(blanks[0])]
                else:
                    labels[rows] = [~self._labels[msgpack.encode(blank)] for blank in blanks]
                for name, column in zip(columns.numbers_of(blanks[0]), values, strict=True):
                    numbers[name][rows] = column
        return Table(workloads, seqs, labels, numbers)

    def runs(self, table: Table, longest: int) -> Iterator[Run]:
        """The runs of a table that is sorted by workload. One ends where a number is missing, or the time goes back."""
        names = [name for name in NUMBERS if name in table.numbers]
        values = np.stack([table.numbers[name] for name in names])
        # The samples of a group have the same label, and the same numbers are None. The other inputs are of kind -1.
        kinds = table.label << len(NUMBERS)
        for index, column in enumerate(values):
            kinds |= (column != _NONE).astype(np.int64) << index
        kinds[table.label < 0] = -1
        ends = (np.diff(table.workload) != 0) | (np.diff(table.seq) != 1) | (np.diff(table.numbers["now"]) < 0)
        for first, last in pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(kinds)]):
            for start in range(first, last, longest):
                rows = slice(start, min(start + longest, last))
                yield self._run(table, rows, kinds[rows], names, values[:, rows])

    def _run(self, table: Table, rows: slice, kinds: Integers, names: list[str], values: Floats) -> Run:
        distinct = np.unique(kinds)
        groups = []
        for kind in distinct.tolist():
            members = np.flatnonzero(kinds == kind)
            if kind < 0:
                blanks = [_other.decode(self._labels.known[~label]) for label in table.label[rows][members].tolist()]
                kept = list(range(len(TIMES)))
            else:
                kept = [index for index in range(len(names)) if kind >> index & 1]
                fields = dict(zip(_LABELS, self._labels.known[kind >> len(NUMBERS)], strict=True))
                fields |= {names[index]: 0 for index in kept[1:]}
                blanks = [Sample(workload=self._names.known[table.workload[rows.start]], **fields)]
            groups.append(Group(blanks, values[kept].take(members, axis=1)))
        return Run(int(table.seq[rows.start]), np.searchsorted(distinct, kinds).tolist(), groups)


def _floats(batches: Sequence[Batch], name: str) -> Floats:
    floats = array("d")
    for batch in batches:
        values = batch.stored(name)
        if not isinstance(values, array):
            values = array("d", [_NONE if value is None else value for value in values])
        floats += values if len(values) > 1 else values * len(batch.seq)
    return np.frombuffer(floats)


class _Narrow:
    """Integers, kept as their distance from the least of them in the smallest type that holds it."""

    def __init__(self, values: Integers) -> None:
        self._least = values.min()
        distances = (values - self._least).view(np.uint64)
        largest = distances.max()
        self._distances = distances.astype(np.min_scalar_type(largest)) if largest else None
        self.size_bytes = 0 if self._distances is None else self._distances.nbytes

    def __getitem__(self, rows: slice) -> Integers:
        if self._distances is None:
            return np.full(rows.stop - rows.start, self._least)
        values: Integers = self._distances[rows].astype(np.int64) + self._least
        return values


class Block:
    """A table that is sorted by workload, and kept in about a third of its room."""

    def __init__(self, table: Table) -> None:
        workloads = table.workload.astype(np.min_scalar_type(table.workload.max()))
        order = np.argsort(workloads, kind="stable")
        self.workload = workloads[order]
        self._seq = _Narrow(table.seq[order])
        self._label = _Narrow(table.label[order])
        self._numbers = {name: tuple(map(_Narrow, columns.split(each[order]))) for name, each in table.numbers.items()}
        parts = [self._seq, self._label, *(part for pair in self._numbers.values() for part in pair)]
        self.size_bytes = self.workload.nbytes + sum(part.size_bytes for part in parts)

    def between(self, first: int, end: int) -> Table:
        """The rows of the workloads whose codes are from `first` to just before `end`."""
        rows = slice(*np.searchsorted(self.workload, [first, end]).tolist())
        numbers = {name: columns.join(whole[rows], rests[rows]) for name, (whole, rests) in self._numbers.items()}
        return Table(self.workload[rows].astype(np.int64), self._seq[rows], self._label[rows], numbers)


def merged(tables: Sequence[Table]) -> Table:
    """One table, sorted by workload. The rows of each workload keep their order."""
    workloads = np.concatenate([table.workload for table in tables])
    order = np.argsort(workloads, kind="stable")
    numbers = {}
    for name in set[str]().union(*(table.numbers for table in tables)):
        parts = [table.numbers[name] if name in table.numbers else np.full(len(table.seq), _NONE) for table in tables]
        numbers[name] = np.concatenate(parts)[order]
    seqs = np.concatenate([table.seq for table in tables])
    labels = np.concatenate([table.label for table in tables])
    return Table(workloads[order], seqs[order], labels[order], numbers)
