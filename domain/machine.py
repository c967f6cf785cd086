"""What an autoscaler, a pool and a recorded HPA have in common. `Stream` runs each through these calls alone."""

from typing import Any, Protocol

from msgspec.structs import replace

from tidebook.domain.events import Event
from tidebook.domain.observations import Observed

# A command with no result is sent again after 5 s, and the wait doubles up to 300 s. There is no jitter, because the
# times are replayed.
RESEND_S = 5
MAX_RESEND_S = 300
_STARTS_KEPT = 5


class State(Protocol):
    """`checkpoint.py` lists the fields that are saved."""

    removed: bool
    review_at: float | None

    @property
    def config(self) -> Any:
        """The event that its latest declaration gave."""

    @property
    def deadline(self) -> float | None:
        """When its next timer is due."""

    def is_news(self, observation: Any) -> bool:
        """False for a repeat, or for a report that a later one has overtaken. Raises BadInput for an unusable one."""

    def observe(self, observation: Any, now: float) -> bool:
        """Takes in an input, or with None a timer. Returns whether there may be something to decide."""

    def skip_to(self, now: float) -> None:
        """Nothing was decided for a time up to `now`, so no wait may count that time."""

    def evolve(self, event: Event, version: int, now: float) -> None:
        """Applies an event. It never refuses one."""


class Rules(Protocol):
    """A module. Nothing in it changes the state."""

    def configured(self, declaration: Any) -> Event: ...

    def decide(self, state: Any, observation: Any, now: float, /) -> list[Event]:
        """The next events. Once they are applied it is asked again, with no input, until it has none."""

    def next_review(self, state: Any, now: float, /) -> float | None:
        """When `decide` next has something to do, if no input comes."""


def whole_ms(seconds: float) -> float:
    """Four times as quick as `round(seconds, 3)`. They differ only halfway between two milliseconds."""
    return round(seconds * 1000) / 1000


def is_newer_report(report: Observed, last: Observed | None) -> bool:
    """Reports are repeated and can overtake each other, so one counts only if it is later and says something else."""
    return last is None or (report.at > last.at and replace(last, at=report.at) != report)


def next_resend(resends: int, again: bool, now: float) -> tuple[int, float]:
    """For a command that goes out now: how often it has been repeated, and when it is next due."""
    resends = min(resends + 1, 10) if again else 0
    return resends, whole_ms(now + min(RESEND_S << resends, MAX_RESEND_S))


def with_start(starts: list[float], seconds: float) -> list[float]:
    """How long the last few pods took to start, after one more has."""
    return [*starts, round(seconds, 3)][-_STARTS_KEPT:]


def typical_start(starts: list[float], unknown: float) -> float:
    """The median, or `unknown` if no start has been timed."""
    return sorted(starts)[len(starts) // 2] if starts else unknown
