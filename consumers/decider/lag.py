"""How far the decider is behind the inputs of one partition, and the record of that."""

from dataclasses import dataclass

from tidebook.domain.quick_stream import QuickStream
from tidebook.infra.store.rows import LagPeriod

# A partition is behind once it is this long since it was known to be current. The lower mark keeps it from flapping.
BEHIND_S = 4
CAUGHT_UP_S = 2
# The same two marks for samples that are known to be waiting. With the default `stale-after` of 5 s, the first leaves
# time to act before a source could be taken for silent.
BACKLOG_S = 2
NO_BACKLOG_S = 0.5
# With more lag than this, the decider reports itself unhealthy.
UNHEALTHY_S = 10
# A period of lag is put on record once it has lasted this long, and is then brought up to date as often.
_RECORD_S = 2


@dataclass
class InputLag:
    # When the decider last had read all that the bus held, by its own clock. Kafka is asked about once a second.
    current_as_of: float
    # When the oldest input that it has not read was sent. Health and the metrics show this.
    read_until: float
    # Whether the last turn left samples waiting.
    has_backlog: bool = False

    def update(self, now: float, current_as_of: float, waiting_since: float | None, last_sent_at: float) -> None:
        """`last_sent_at` is the time of the last record that this turn has taken from the backlog, or zero."""
        self.current_as_of = current_as_of
        self.has_backlog = waiting_since is not None
        if waiting_since is not None:
            read_until = waiting_since
        elif now - current_as_of < CAUGHT_UP_S:
            read_until = now
        else:
            # The bus may hold more than has been fetched.
            read_until = last_sent_at or self.read_until
        # A sender's clock may be wrong, so its times count only within what the decider's own clock allows.
        self.read_until = min(max(read_until, current_as_of), now)

    def has_fallen_behind(self, now: float) -> bool:
        return now - self.current_as_of > BEHIND_S or (self.has_backlog and self.seconds(now) > BACKLOG_S)

    def has_caught_up(self, now: float) -> bool:
        return now - self.current_as_of < CAUGHT_UP_S and self.seconds(now) < NO_BACKLOG_S

    def is_late(self, sent_at: float) -> bool:
        """Whether a record that is read only now claims a time at which the decider had long read everything."""
        return sent_at < self.current_as_of - BEHIND_S

    def seconds(self, now: float) -> float:
        return max(0.0, now - self.read_until)


class LagRecord:
    """Turns a partition's lag into the rows that the log keeps of it. Both methods return those that are due."""

    def __init__(self, partition: int, stored: LagPeriod | None) -> None:
        self._partition = partition
        # The row of the period that has not ended, if it has one.
        self.stored = stored
        self._started_at: float | None = None
        self._worst_s = 0.0

    def note(self, now: float, lag_s: float) -> list[LagPeriod]:
        if self._started_at is None:
            self._started_at = now
        lag_s = max(round(lag_s, 3), 0.001)
        self._worst_s = max(self._worst_s, lag_s)
        if now - (self.stored.ended_at if self.stored else self._started_at) < _RECORD_S:
            return []
        self.stored = LagPeriod(self._partition, self._started_at, now, self._worst_s, lag_s)
        return [self.stored]

    def end(self, now: float) -> list[LagPeriod]:
        stored = self.stored
        rows = [stored._replace(ended_at=now, worst_s=max(stored.worst_s, self._worst_s), lag_s=0.0)] if stored else []
        self.stored = self._started_at = None
        self._worst_s = 0.0
        return rows


def awaits_result(stream: QuickStream, now: float) -> bool:
    state = stream.autoscaler
    return state is not None and not state.removed and state.order.is_unconfirmed(by=now)


def has_to_know(stream: QuickStream, behind: bool) -> bool:
    if stream.state is None or stream.behind == behind:
        return False
    return stream.behind or bool(stream.state.replicas) or stream.deadline is not None
