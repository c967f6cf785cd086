"""Decides again from the recorded inputs, and compares the result with the recorded events."""

from collections.abc import Callable
from contextlib import closing, suppress
from itertools import islice

from msgspec import DecodeError, Struct, json
from msgspec.structs import asdict

from tidebook.audit import units
from tidebook.audit.replay.parallel import Workers
from tidebook.domain.autoscaler.events import Configured
from tidebook.domain.autoscaler.registry import MissingPolicy
from tidebook.domain.chain import NewerRelease, StoredEvent
from tidebook.domain.events import LOGIC_VERSION, Checkpointed, Event
from tidebook.domain.pool.events import PoolConfigured
from tidebook.domain.stream import Input, NewEvent, Stream, digest
from tidebook.infra.store.packing import Damaged
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import RetentionCut, Status


class Finding(Struct):
    workload: str
    # The event at which it was found.
    version: int
    kind: str
    detail: str


class Cut(Struct):
    workload: str
    samples_from: float
    # None while it has all its events.
    events_from: float | None


class ReplayReport(Struct):
    streams: int = 0
    events: int = 0
    # Those of the events that have outlived their samples: their chain was checked, but they were not replayed.
    verified_only: int = 0
    inputs: int = 0
    mismatches: int = 0
    # The first in each stream: what follows a difference would differ too.
    differences: list[Finding] = []
    # Streams whose chain was checked, but which this installation cannot decide again.
    not_replayable: list[Finding] = []
    # From when the samples and the events are kept, for each stream that retention has cut.
    cuts: list[Cut] = []


class _Differs(Exception):
    def __init__(self, version: int, kind: str, detail: str) -> None:
        self.version, self.kind, self.detail = version, kind, detail


def replay(reader: Reader, workload: str | None = None) -> ReplayReport:
    with closing(Workers()) as workers:
        return _replay(reader, workload, workers)


def _replay(reader: Reader, workload: str | None, workers: Workers) -> ReplayReport:
    selected = [reader.status(workload)] if workload else reader.statuses()
    statuses = {status.workload: status for status in selected}
    homes = (
        {name: status.partition for name, status in statuses.items()} if workload else reader.partitions_by_workload()
    )
    only = next(iter(homes)) if workload else None
    report = ReplayReport()
    for partition, head in sorted(reader.heads().items()):
        names = sorted(name for name, home in homes.items() if home == partition)
        if only and not names:
            continue
        checks = {name: _Check(reader, name, statuses.get(name), workers) for name in names}
        try:
            for name, inputs in reader.inputs(partition, workload=only):
                if name not in checks:
                    checks[name] = _Check(reader, name, None, workers)
                checks[name].attempt(_Check.feed, inputs)
        except Damaged as error:
            for check in checks.values():
                check.give_up(error)
        for check in checks.values():
            check.attempt(_Check.finish, head.clock)
            check.add_to(report)
    report.mismatches = len(report.differences)
    return report


class _Check:
    """Walks one stream's stored events, in step with the events that its inputs give."""

    def __init__(self, reader: Reader, name: str, status: Status | None, workers: Workers) -> None:
        self._reader = reader
        self._status = status
        self._entries = reader.entries(name)
        self._kept = reader.cut(name)
        self.stream = Stream(name)
        # The version and the hash of the last stored event that was checked.
        self.version = 0
        self._hash = ""
        self._last: StoredEvent | None = None
        self._events = self._verified = self._inputs = 0
        self.difference: Finding | None = None
        self.not_replayable: Finding | None = None
        self.attempt(_Check._begin, workers)

    def attempt(self, step: Callable[..., None], *arguments: object) -> None:
        try:
            if not self.difference:
                step(self, *arguments)
        except _Differs as differs:
            self.difference = Finding(self.stream.name, differs.version, differs.kind, differs.detail)
        except (Damaged, MissingPolicy, NewerRelease) as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        if isinstance(error, Damaged):
            self.difference = self.difference or Finding(self.stream.name, self.version + 1, "damaged", str(error))
        elif not self.not_replayable:
            kind = "missing_policy" if isinstance(error, MissingPolicy) else "newer_release"
            self.not_replayable = Finding(self.stream.name, self.version, kind, str(error))

    def add_to(self, report: ReplayReport) -> None:
        report.streams += 1
        report.events += self._events
        report.verified_only += self._verified
        report.inputs += self._inputs
        report.differences += filter(None, [self.difference])
        report.not_replayable += filter(None, [self.not_replayable])
        kept = self._kept
        if kept.samples_version:
            report.cuts.append(Cut(kept.workload, kept.samples_from, kept.events_from or None))

    def _begin(self, workers: Workers) -> None:
        """Checks the inputs that are packed in chunks. The later ones, which are still in batches, go to `feed`."""
        name = self.stream.name
        if self._kept != RetentionCut(name):
            self._resume(self._verify_to_cut())
            if any(chunk.last_seq <= self.stream.seq for chunk in islice(self._reader.chunks(name), 1)):
                raise _Differs(self.version, "cut_changed", "it has samples from before the cut that is on record")
        for segment in workers.agreeing(self._reader, self.stream, self._hash):
            while self.version < segment.end.version and (entry := self._next_in_chain()):
                if entry.type == "Checkpointed":
                    self._sealed_state(entry, _read(entry))
            self._inputs += segment.end.seq - self.stream.seq
            self._resume(segment.end)
        done = self.stream.seq
        for number, chunk in enumerate(self._reader.chunks(name, after=done)):
            self.feed([item for item in chunk.inputs() if number or item.seq > done])

    def _verify_to_cut(self) -> StoredEvent:
        """Checks the chain of the events that have outlived their samples. Returns the checkpoint after them."""
        kept = self._kept
        first = []
        if kept.events_version:
            entry = next(self._entries, None)
            if entry is None or entry.version > kept.events_version:
                detail = f"event {kept.events_version} is missing, which is the first that retention kept"
                raise _Differs(kept.events_version, "event_missing", detail)
            self._accept(entry)
            first = [entry]
        if kept.seal != kept.seal_over([*self._reader.baseline(kept.workload), *first]):
            raise _Differs(self.version, "cut_changed", "the record of what retention dropped does not match its seal")
        while self.version < kept.samples_version and self._next_in_chain():
            pass
        self._verified = self._events
        last = self._last
        if not last or (last.version, last.at) != (kept.samples_version, kept.samples_from):
            detail = f"its samples were cut at event {kept.samples_version}, which is not on record"
            raise _Differs(self.version, "cut_changed", detail)
        if (self._reader.first_checkpoint(kept.workload) or last.version) < last.version:
            raise _Differs(self.version, "cut_changed", "it has a checkpoint from before the cut that is on record")
        return last

    def _resume(self, entry: StoredEvent) -> None:
        state = self._sealed_state(entry, _read(entry))
        try:
            self.stream = Stream.restore(state)
        except DecodeError as error:
            raise NewerRelease(f"the state saved with {_name(entry)} is a newer release's: {error}") from None
        if self.stream.state:
            _check_logic(self.stream.state.config)

    def feed(self, inputs: list[Input]) -> None:
        stream = self.stream
        if self.not_replayable:
            return
        for item in inputs:
            if item.seq != stream.seq + 1:
                detail = f"input {stream.seq} is followed by input {item.seq}, at {units.moment(item.now)}"
                raise _Differs(self.version + 1, "inputs_missing", detail)
            self._inputs += 1
            for replayed in stream.step(item.observation, item.now):
                self._compare(replayed)

    def finish(self, clock: float) -> None:
        try:
            for replayed in () if self.not_replayable else self.stream.advance(clock):
                self._compare(replayed)
        except NewerRelease as error:
            self.give_up(error)
        while entry := self._next_in_chain():
            if not self.not_replayable:
                raise _Differs(entry.version, "event_differs", f"{_name(entry)} is on record, but no input leads to it")
        if self._status is None or (self._status.version, self._status.hash) != (self.version, self._hash):
            shown = f"event {self._status.version}" if self._status else "nothing"
            detail = f"the chain ends at event {self.version}, which does not match the workload's record of {shown}"
            raise _Differs(self.version, "chain_broken", detail)
        if (
            self._last
            and not self.not_replayable
            and self._status != Status.of(self.stream, self._status.partition, self._last)
        ):
            raise _Differs(self.version, "status_differs", "what `status` shows of it is not what its events give")

    def _next_in_chain(self) -> StoredEvent | None:
        if (entry := next(self._entries, None)) is None:
            return None
        if entry.version != self.version + 1:
            raise _Differs(self.version + 1, "event_missing", f"event {self.version + 1} is missing from the chain")
        if entry.hash_after(self._hash) != entry.hash:
            raise _Differs(entry.version, "chain_broken", f"{_name(entry)} does not match its hash: it was changed")
        self._accept(entry)
        return entry

    def _accept(self, entry: StoredEvent) -> None:
        self.version = entry.version
        self._hash = entry.hash
        self._last = entry
        self._events += 1

    def _compare(self, replayed: NewEvent) -> None:
        if (entry := self._next_in_chain()) is None:
            detail = f"event {replayed.version} is missing; the inputs give {_name_replayed(replayed)}"
            raise _Differs(replayed.version, "event_missing", detail)
        stored = _read(entry)
        if isinstance(stored, Configured | PoolConfigured):
            _check_logic(stored)
        if (type(stored), entry.at, entry.seq) != (type(replayed.event), replayed.at, replayed.seq):
            detail = f"{_name(entry)} is on record, but the inputs give {_name_replayed(replayed)}"
            raise _Differs(entry.version, "event_differs", detail)
        if isinstance(stored, Checkpointed):
            self._compare_checkpoint(entry, stored, replayed)
        elif stored != replayed.event:
            raise _Differs(entry.version, "event_differs", f"{_name(entry)} {_changed_fields(stored, replayed.event)}")

    def _compare_checkpoint(self, entry: StoredEvent, stored: Checkpointed, replayed: NewEvent) -> None:
        if stored.inputs_digest != self.stream.inputs_digest.hex():
            raise _Differs(entry.version, "inputs_changed", f"the inputs before {_name(entry)} are not those it sealed")
        state = self._sealed_state(entry, stored)
        with suppress(DecodeError):
            # A later release may lay the same state out in other bytes.
            if state == replayed.snapshot or Stream.restore(state) == Stream.restore(replayed.snapshot or b""):
                return
        raise _checkpoint_changed(entry)

    def _sealed_state(self, entry: StoredEvent, stored: Event) -> bytes:
        with suppress(Damaged):
            checkpoint = self._reader.checkpoint(entry.workload, entry.version)
            if checkpoint and isinstance(stored, Checkpointed) and digest(checkpoint.state) == stored.state_digest:
                return checkpoint.state
        raise _checkpoint_changed(entry)


def _read(entry: StoredEvent) -> Event:
    try:
        return entry.event()
    except (DecodeError, NewerRelease) as error:
        # A newer release would have recorded its logic version first.
        raise _Differs(entry.version, "event_differs", f"{_name(entry)} cannot be read: {error}") from None


def _check_logic(config: Configured | PoolConfigured) -> None:
    if config.logic > LOGIC_VERSION:
        raise NewerRelease(f"it was decided by logic version {config.logic}, and this release has {LOGIC_VERSION}")


def _checkpoint_changed(entry: StoredEvent) -> _Differs:
    return _Differs(entry.version, "checkpoint_changed", f"the state saved with {_name(entry)} is missing or changed")


def _name_replayed(replayed: NewEvent) -> str:
    return f"{type(replayed.event).__name__} at {units.moment(replayed.at)}"


def _name(entry: StoredEvent) -> str:
    try:
        return f"event {entry.version} ({entry.type} at {units.moment(entry.at)})"
    except (ValueError, OverflowError, TypeError):
        return f"event {entry.version} ({entry.type})"


def _changed_fields(stored: Event, replayed: Event) -> str:
    expected = asdict(replayed)
    return "; ".join(
        f"has {name} = {json.encode(value).decode()}, but the inputs give {json.encode(expected[name]).decode()}"
        for name, value in asdict(stored).items()
        if value != expected[name]
    )
