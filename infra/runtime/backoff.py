"""Delays between attempts that double up to a limit, with jitter so that many who failed together retry apart."""

from random import Random

# Each delay is shortened by up to this share of it.
JITTER = 0.25
# The fault simulation seeds it.
random = Random()


class Backoff:
    def __init__(self, first_s: float, most_s: float) -> None:
        self._first_s = first_s
        self._most_s = most_s
        self._next_s = first_s

    def next_delay(self) -> float:
        delay_s = self._next_s
        self._next_s = min(delay_s * 2, self._most_s)
        return delay_s * (1 - JITTER * random.random())

    def reset(self) -> None:
        self._next_s = self._first_s
