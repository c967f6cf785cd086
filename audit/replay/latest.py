"""Each stream's present state, from the decider's snapshots."""

from tidebook.audit.replay.rewind import inputs_after
from tidebook.domain.stream import Stream
from tidebook.infra.store.packing import decompress
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status


class LatestStates:
    """A snapshot is about a minute of inputs back, whereas a checkpoint can be hundreds of them back.

    Its methods raise BadInput, Damaged or DecodeError for a record that cannot be read.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._snapshots: dict[int, dict[str, bytes]] = {}

    def saved(self, status: Status) -> Stream:
        """As of its snapshot, or with no state if it has none yet. It takes one query for a whole partition."""
        if status.partition not in self._snapshots:
            snapshots = self._reader.snapshots(status.partition)
            self._snapshots[status.partition] = {snapshot.workload: snapshot.state for snapshot in snapshots}
        state = self._snapshots[status.partition].get(status.workload)
        return Stream.restore(decompress(state)) if state else Stream(status.workload)

    def of(self, status: Status) -> Stream:
        stream = self.saved(status)
        for item in inputs_after(self._reader, status, stream):
            stream.step(item.observation, item.now)
        # Timers have fired up to its latest event, and any that came later changed nothing.
        stream.advance(status.updated_at)
        return stream
