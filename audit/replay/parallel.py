"""Replays a long stream on all cores: each segment starts from one checkpoint, and must arrive at another's hash.

That hash covers every event, input and state on the way. Where it differs, `verify` finds the place on one core.
"""

import importlib
import signal
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from msgspec import DecodeError

from tidebook.audit.workers import usable_cores, worker_pool
from tidebook.domain.chain import StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.domain.stream import Stream
from tidebook.infra.store.packing import Damaged
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Chunk

# The fewest inputs in a segment. Two neighbours both read the chunk between them, which at this length adds little.
SEGMENT_INPUTS = 5000
# With fewer, starting the processes takes longer than they save.
_FEWEST_SEGMENTS = 3


class Segment(NamedTuple):
    """The inputs from one checkpoint to a later one."""

    state: bytes
    # The hash of the event before the segment.
    hash: str
    chunks: list[Chunk]
    end: StoredEvent


class Workers:
    """Checks segments in worker processes, which start with the first stream that is long enough."""

    def __init__(self) -> None:
        self._processes: ProcessPoolExecutor | None = None

    def close(self) -> None:
        if self._processes:
            self._processes.shutdown(cancel_futures=True)

    def agreeing(self, reader: Reader, stream: Stream, previous_hash: str) -> Iterator[Segment]:
        """The segments from the stream on, up to the first whose inputs do not give its events."""
        cores = usable_cores()
        # It is not safe to fork while other threads run.
        if not self._processes and (cores == 1 or threading.active_count() > 1):
            return
        segments = _readable(_segments(reader, stream, previous_hash))
        first = list(islice(segments, _FEWEST_SEGMENTS))
        if not first or first[-1].end.seq - stream.seq < _FEWEST_SEGMENTS * SEGMENT_INPUTS:
            return
        if not self._processes:
            # Before the fork, so that NumPy is imported once.
            importlib.import_module("tidebook.infra.store.columns")
            self._processes = worker_pool(cores, on_interrupt=signal.SIG_IGN)
        submit = self._processes.submit
        submitted = ((segment, submit(_agrees, segment)) for segment in chain(first, segments))
        # One waits for each process that works, so that none is idle and the history is never all in memory.
        under_way = deque(islice(submitted, 2 * cores))
        while under_way:
            segment, agrees = under_way.popleft()
            if not agrees.result():
                return
            under_way.extend(islice(submitted, 1))
            yield segment


def _readable(segments: Iterator[Segment]) -> Iterator[Segment]:
    with suppress(Damaged):
        yield from segments


def _segments(reader: Reader, stream: Stream, previous_hash: str) -> Iterator[Segment]:
    name = stream.name
    state = stream.snapshot()
    seq = stream.seq
    chunks = reader.chunks(name)
    taken: list[Chunk] = []
    last_two = reader.latest_entries(name, 2, kind="Checkpointed")
    for end in reader.entries(name, stream.version, dated=True, kind="Checkpointed"):
        # Short segments may end at the last two checkpoints, so that little is left for one core alone.
        # It takes two because the inputs before the very last may not be in a chunk yet.
        may_be_short = end in last_two and seq not in (end.seq, stream.seq)
        if end.seq - seq < SEGMENT_INPUTS and not may_be_short:
            continue
        while not taken or taken[-1].last_seq < end.seq:
            if (chunk := next(chunks, None)) is None:
                return
            taken.append(chunk)
        if (checkpoint := reader.checkpoint(name, end.version)) is None:
            return
        yield Segment(state, previous_hash, taken, end)
        state = checkpoint.state
        seq = end.seq
        previous_hash = end.hash
        taken = taken[-1:]


def _agrees(segment: Segment) -> bool:
    end = segment.end
    chain_hash = segment.hash
    events = []
    with suppress(Damaged, DecodeError, BadInput):
        stream = Stream.restore(segment.state)
        inputs = [item for chunk in segment.chunks for item in chunk.inputs()]
        seqs = range(inputs[0].seq, inputs[-1].seq + 1)
        if stream.seq + 1 not in seqs or [item.seq for item in inputs] != list(seqs):
            return False
        for item in inputs[stream.seq + 1 - seqs.start : end.seq + 1 - seqs.start]:
            events += stream.step(item.observation, item.now)
        for event in events + stream.advance(end.at):
            if event.version <= end.version:
                chain_hash = StoredEvent.after(chain_hash, stream.name, event).hash
    return chain_hash == end.hash
