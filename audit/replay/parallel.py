"""Replays a long stream on all cores: each stretch starts from one checkpoint, and must arrive at another's hash.

That hash covers every event, input and state on the way. Naming a difference is left to the replay proper.
"""

import gc
import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from msgspec import DecodeError

from tidebook.domain.chain import StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.domain.stream import Stream
from tidebook.infra.store.packing import Damaged
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Chunk

# Long enough that the chunk which two stretches share adds little.
STRETCH_INPUTS = 5000


class Segment(NamedTuple):
    state: bytes
    # Of the event before it.
    hash: str
    chunks: list[Chunk]
    end: StoredEvent


class Workers:
    """Its processes start with the first stream that is long enough."""

    def __init__(self) -> None:
        self._processes: ProcessPoolExecutor | None = None

    def close(self) -> None:
        if self._processes:
            self._processes.shutdown(cancel_futures=True)

    def agreeing(self, reader: Reader, stream: Stream, previous_hash: str) -> Iterator[Segment]:
        """The stretches from the stream on, up to the first whose inputs do not give its events."""
        cores = len(os.sched_getaffinity(0))
        # Only a fork starts quickly enough and has the policies loaded, and it is not safe beside other threads.
        if not self._processes and (cores == 1 or threading.active_count() > 1):
            return
        stretches: list[Segment] = []
        with suppress(Damaged):
            stretches.extend(_stretches(reader, stream, previous_hash))
        if not stretches or stretches[-1].end.seq - stream.seq < 3 * STRETCH_INPUTS:
            return
        if not self._processes:
            # Before the fork, so that NumPy is imported once.
            importlib.import_module("tidebook.infra.store.columns")
            self._processes = ProcessPoolExecutor(cores, multiprocessing.get_context("fork"), _prepare)
        for stretch, agrees in zip(stretches, self._processes.map(_agrees, stretches), strict=True):
            if not agrees:
                return
            yield stretch


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A collection would otherwise touch, and so copy, all the memory that is shared with the parent.
    gc.freeze()


def _stretches(reader: Reader, stream: Stream, previous_hash: str) -> Iterator[Segment]:
    name, state, seq = stream.name, stream.snapshot(), stream.seq
    chunks, taken = reader.chunks(name), list[Chunk]()
    ends = reader.latest_entries(name, None, since=stream.now, kind="Checkpointed")
    for end in ends:
        # The last may not be repacked yet. Going up to the one before it leaves little for one core alone.
        if end.seq - seq < STRETCH_INPUTS and (end not in ends[-2:] or end.seq == seq or seq == stream.seq):
            continue
        while not taken or taken[-1].last_seq < end.seq:
            if (chunk := next(chunks, None)) is None:
                return
            taken.append(chunk)
        if (checkpoint := reader.checkpoint(name, end.version)) is None:
            return
        yield Segment(state, previous_hash, taken, end)
        state, seq, previous_hash, taken = checkpoint.state, end.seq, end.hash, taken[-1:]


def _agrees(stretch: Segment) -> bool:
    end, found, facts = stretch.end, stretch.hash, []
    with suppress(Damaged, DecodeError, BadInput):
        stream = Stream.restore(stretch.state)
        inputs = [item for chunk in stretch.chunks for item in chunk.inputs()]
        seqs = range(inputs[0].seq, inputs[-1].seq + 1)
        if stream.seq + 1 not in seqs or [item.seq for item in inputs] != list(seqs):
            return False
        for item in inputs[stream.seq + 1 - seqs.start : end.seq + 1 - seqs.start]:
            facts += stream.step(item.observation, item.now)
        for fact in facts + stream.advance(end.at):
            if fact.version <= end.version:
                found = StoredEvent.after(found, stream.name, fact).hash
    return found == end.hash
