"""How far the decider is behind the inputs of one partition."""

from dataclasses import dataclass

# A partition is behind once its inputs are this far from current. The lower mark keeps it from flapping.
BEHIND_S = 4
CAUGHT_UP_S = 2
# With more lag than this, the decider reports itself unhealthy.
UNHEALTHY_S = 10


@dataclass
class InputLag:
    # When the decider last had read all that the bus held. It decides whether the partition is behind.
    current_as_of: float
    # The same, except that during a backlog it follows the times of the records. Health and the metrics show it.
    read_until: float

    def has_fallen_behind(self, now: float) -> bool:
        return now - self.current_as_of > BEHIND_S

    def has_caught_up(self, now: float) -> bool:
        return now - self.current_as_of < CAUGHT_UP_S

    def is_late(self, sent_at: float) -> bool:
        """Whether a record that is read only now claims a time at which the decider had long read everything."""
        return sent_at < self.current_as_of - BEHIND_S

    def seconds(self, now: float) -> float:
        return max(0.0, now - self.read_until)
