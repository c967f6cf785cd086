"""Inputs taken through the whole of storing: into batches, and from those into chunks."""

from tidebook.infra.store import packing
from tidebook.infra.store.repacking import Gathered


def repacked(*batches):
    """The chunks' rows."""
    gathered = Gathered(pause=lambda: None)
    for number, data in enumerate(batches):
        gathered.add(number, data)
    assert not gathered.damaged
    return gathered.chunks()


def chunk_of(inputs):
    """The one chunk of a workload's consecutive inputs."""
    (row,) = repacked(packing.pack(inputs))
    return row["data"]
