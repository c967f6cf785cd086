"""How far apart the decider's turns are while samples trickle in. Each turn costs a fetch, and about 2 ms in all."""

import asyncio

# With no backlog, turns that read samples are this far apart on average: further, the more inputs come.
SHORTEST_S = 0.02
LONGEST_S = 0.1
# The inputs a second at which they are furthest apart.
_BUSY_RATE = 10_000
# The average is over half a second, so that a short burst is not slowed.
_AVERAGED_OVER_S = 0.5
_COUNTED_OVER_S = 2
# A sample may wait for two turns and then for a commit. It should be stored about this long after it was sent.
_STORED_WITHIN_S = 0.55


def _loop_time() -> float:
    return asyncio.get_running_loop().time()


class Pace:
    def __init__(self, commit_s: float) -> None:
        self._commit_s = commit_s
        self._next_turn_at = 0.0
        self._apart_s = SHORTEST_S
        self._inputs = 0
        self._counted_from = 0.0

    @property
    def early_s(self) -> float:
        """How long the next turn is to wait."""
        return self._next_turn_at - _loop_time()

    @property
    def commit_s(self) -> float:
        """The time between regular commits."""
        return min(self._commit_s, _STORED_WITHIN_S - 2 * self._apart_s)

    def count(self, inputs: int) -> None:
        now = _loop_time()
        self._inputs += inputs
        if now - self._counted_from >= _COUNTED_OVER_S:
            rate = self._inputs / (now - self._counted_from)
            self._apart_s = max(SHORTEST_S, LONGEST_S * min(1.0, rate / _BUSY_RATE))
            self._inputs = 0
            self._counted_from = now

    def note_turn(self) -> None:
        """Call it after a turn that has read samples, and left none waiting."""
        self._next_turn_at = max(self._next_turn_at, _loop_time() - _AVERAGED_OVER_S) + self._apart_s
