"""The answer of `explain` for a workload."""

from typing import Literal

from msgspec import Struct

# What an answer rests on: the samples and the events, only the events, or nothing, as the log has a gap there.
Basis = Literal["samples", "events", "nothing"]


class Blocker(Struct):
    """One thing that keeps the workload from zero."""

    code: str
    text: str
    # When it ends if no more load comes; None if no time can be put on it.
    until: float | None = None


class Explanation(Struct, kw_only=True):
    """A figure that the log does not know is null."""

    workload: str
    at: float
    basis: Basis
    policy: str | None = None
    phase: str
    # The count that is ordered.
    desired: int | None = None
    ready: int | None = None
    mode: str | None = None
    panic: bool | None = None
    # The rule that settles the count, as a code and in words.
    reason: str
    summary: str
    observed_stable: float | None = None
    observed_panic: float | None = None
    target: float | None = None
    # The deciding cause comes first.
    why_this_count: list[str] = []
    why_no_change: list[str] = []
    keeps_from_zero: list[Blocker] = []
    # The earliest that it can reach zero, if no more load comes.
    zero_at: float | None = None
    # When a pod will next be started ahead of a request, if no load comes first.
    wakes_at: float | None = None
    last_change: str | None = None
    notes: list[str] = []
    departures: dict[str, str] = {}
