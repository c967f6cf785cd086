"""Predicts a workload's next request from its past.

The past is a list of spells of load, with silences between them. Five guesses each spread a chance of 1 over the time
ahead, and are mixed by how well each has predicted this workload's requests. Only arithmetic that IEEE 754 defines
exactly is used, so every machine gets the same bits.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from math import fsum

from msgspec import Struct

# Load with no longer pause than this is one spell.
PAUSE_S = 3
_SPELLS_KEPT = 64
# This many silences must have ended before anything is predicted from them.
MIN_SILENCES = 3

GUESSES = ("anything", "silences", "interval", "minutes", "hour")
_FIRST_TRUST = (0.2, 0.3, 0.1, 0.3, 0.1)
# Each new spell redistributes at least this share of the trust.
_LEARNING_RATE = 0.06
# No guess falls below this, so that it can recover when the workload changes.
_LEAST_TRUST = 0.003
# The number of seconds that stands for "no request ever".
NEVER = 10**9
# From 3 s to 2 days, each factor of four is as likely as the next. No request ever is a fifth as likely as one of them.
_ANYTHING = {(PAUSE_S * 4**n, PAUSE_S * 4 ** (n + 1)): 1.0 for n in range(8)} | {(NEVER, 2 * NEVER): 0.2}

# The weight of each time range (start, end), in seconds after the last load.
Spread = dict[tuple[int, int], float]


class Spell(Struct, array_like=True, gc=False):
    """A run of load, in whole seconds of Unix time."""

    start: int
    end: int
    # How many spells began earlier in the same minute of the clock.
    rank: int = 0
    # How many minutes back lies the last earlier minute in which a spell began.
    stride: int = 0
    # How many requests came in its first moments, and so would all have waited for a pod to start.
    crowd: int = 0


class Chance(Struct, gc=False):
    """The chance, by one guess, that the next request comes in any one second of a time range."""

    start: int
    end: int
    per_second: float
    guess: str


class History(Struct, array_like=True):
    spells: list[Spell] = []
    # How many spells there have been, and the minute of the first.
    count: int = 0
    first_minute: int = 0
    # For each minute of the hour: in what percentage of the last few hours it had load.
    by_minute: list[int] = []
    # The weight of each of `GUESSES` in the mix.
    trust: list[float] = []

    @property
    def is_enough(self) -> bool:
        return self.count > MIN_SILENCES

    @property
    def crowd(self) -> float:
        """How many cold starts it takes to wake the workload. The spells after longer silences count for more."""
        requests = weights = 0
        for before, after in pairwise(self.spells):
            silence = after.start - before.end
            weight = silence if silence < 60 else 60
            requests += weight * (after.crowd or 1)
            weights += weight
        return requests / weights

    def note_requests(self, second: int, requests: int, start_time: float) -> None:
        last = self.spells[-1]
        if 0 <= second - last.start <= start_time:
            last.crowd += requests

    def note_load(self, second: int) -> None:
        if not self.spells:
            self._begin(second)
            return
        last = self.spells[-1]
        if second - last.end <= PAUSE_S:
            self.prolong(second)
            return
        self._score(second - last.end)
        self._count_minutes(last.end // 60, second // 60)
        stride = second // 60 - last.start // 60
        if stride:
            self.spells.append(Spell(second, second, rank=0, stride=stride))
        else:
            self.spells.append(Spell(second, second, rank=last.rank + 1, stride=last.stride))
        del self.spells[:-_SPELLS_KEPT]
        self.count += 1

    def _begin(self, second: int) -> None:
        self.spells = [Spell(second, second)]
        self.count = 1
        self.first_minute = second // 60
        self.by_minute = [0] * 60
        self.by_minute[self.first_minute % 60] = 100
        self.trust = list(_FIRST_TRUST)

    def prolong(self, second: int) -> None:
        last = self.spells[-1]
        if second > last.end:
            self._count_minutes(last.end // 60, second // 60)
            last.end = second

    def chances(self) -> Iterator[Chance]:
        spreads = self._spreads()
        trusted = fsum([trust for trust, spread in zip(self.trust, spreads, strict=True) if spread])
        for guess, trust, spread in zip(GUESSES, self.trust, spreads, strict=True):
            scale = trust / trusted / (fsum(spread.values()) or 1.0)
            for (start, end), weight in spread.items():
                yield Chance(start, end, weight * scale / (end - start), guess)

    def _score(self, silence: int) -> None:
        """Moves trust towards the guesses that made this silence likely."""
        if self.count < 2:
            return
        earned = []
        for trust, spread in zip(self.trust, self._spreads(), strict=True):
            hit = fsum([weight / (end - start) for (start, end), weight in spread.items() if start <= silence <= end])
            earned.append(trust * hit / fsum(spread.values()) if hit else 0.0)
        if total := fsum(earned):
            rate = max(_LEARNING_RATE, 1 / (self.count + 2))
            self.trust = [
                max(_LEAST_TRUST, trust + (share / total - trust) * rate)
                for trust, share in zip(self.trust, earned, strict=True)
            ]

    def _count_minutes(self, counted_minute: int, busy_minute: int) -> None:
        """Updates `by_minute` for a minute with load, and for the silent minutes since the last one counted."""
        # After a day of silence every percentage has fallen to 0, so earlier minutes can be left out.
        for minute in range(max(counted_minute, busy_minute - 1440) + 1, busy_minute + 1):
            hours = min(1 + (minute - self.first_minute) // 60, 5)
            percentage = 100 if minute == busy_minute else 0
            self.by_minute[minute % 60] += (percentage - self.by_minute[minute % 60]) // hours

    def _spreads(self) -> list[Spread]:
        """In the order of `GUESSES`. A guess that has nothing to go by is empty."""
        return [_ANYTHING, self._silences(), self._interval(), self._minutes(), self._hour()]

    def _silences(self) -> Spread:
        """Guesses that this silence will be 5/8 to 8/5 as long as one of the last 32. Later ones weigh more."""
        spread: Spread = {}
        weight = 1.0
        for before, after in pairwise(self.spells[-33:]):
            weight *= 1.04
            silence = after.start - before.end
            shortest = silence * 5 // 8 if silence > 4 else PAUSE_S
            time_range = (shortest, silence * 8 // 5)
            spread[time_range] = spread.get(time_range, 0.0) + weight
        return spread

    def _interval(self) -> Spread:
        """Guesses that a timer calls the workload, at one of the last 8 intervals to within 1 % and 2 s."""
        spread: Spread = defaultdict(float)
        last = self.spells[-1]
        for before, after in pairwise(self.spells[-9:]):
            interval = after.start - before.start
            due = last.start + interval - last.end
            slack = 2 + interval // 100
            if due + slack > PAUSE_S:
                spread[max(PAUSE_S, due - slack), due + slack] += 1
        return spread

    def _minutes(self) -> Spread:
        """Guesses that a schedule calls the workload, at any time within certain minutes of the clock.

        Each earlier spell votes for the number of minutes that passed until the spell after it. Its vote weighs more
        the more it resembles the last spell, and the more recent it is.
        """
        last = self.spells[-1]
        minute = last.start // 60
        recency = 1.0
        votes: dict[int, float] = defaultdict(float)
        for before, after in pairwise(self.spells):
            recency *= 1.01
            began = before.start // 60
            likeness = 1.0 if before.rank == last.rank else 0.03
            if before.stride != last.stride:
                likeness *= 0.05
            minutes_ago = minute - began
            if minutes_ago % 5 == 0:
                likeness *= _round_number_weight(minutes_ago)
            votes[minute + after.start // 60 - began] += recency * likeness
        return self._in_seconds(votes)

    def _hour(self) -> Spread:
        """Guesses that the workload is called in the same minutes of each hour."""
        minute = self.spells[-1].end // 60
        if minute - self.first_minute < 60:
            return {}
        weights = {}
        # Dividing by 110 and not 100 leaves some chance for later, even after a minute that has always had load.
        remaining = 1.0
        for ahead in range(minute + 1, minute + 61):
            if percentage := self.by_minute[ahead % 60]:
                weights[ahead] = remaining * percentage / 110
                remaining -= weights[ahead]
                if remaining < 0.01:
                    break
        return self._in_seconds(weights) | {(3600, 86400): remaining}

    def _in_seconds(self, by_minute: dict[int, float]) -> Spread:
        """Turns weights by minute of Unix time into a spread."""
        last_load = self.spells[-1].end
        spread: Spread = {}
        for minute, weight in by_minute.items():
            start = minute * 60 - last_load
            # A minute lasts 61 s here, as a request is reported up to a second late.
            end = start + 61
            if end > PAUSE_S:
                spread[max(PAUSE_S, start), end] = weight
        return spread


def _round_number_weight(minutes: int) -> int:
    """For a multiple of 5 minutes. Schedules mostly repeat in fives of minutes, in quarters and in hours."""
    if minutes and minutes % 60 == 0:
        return 19
    return 7 if minutes % 15 == 0 else 4
