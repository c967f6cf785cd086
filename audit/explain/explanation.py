"""The answer of `explain` for a workload."""

from typing import Literal

from msgspec import Struct

from tidebook.domain.autoscaler.events import SignalHealth
from tidebook.domain.autoscaler.signal import Kind
from tidebook.domain.hpa.events import Agreement

# What an answer rests on: the samples and the events, only the events, or nothing, as the log has a gap there.
Basis = Literal["samples", "events", "nothing"]


class Blocker(Struct):
    """One thing that keeps the workload from zero."""

    code: str
    text: str
    # When it ends if no more load comes; None if no time can be put on it.
    until: float | None = None
    # The named signal that it is about.
    signal: str | None = None


class SignalExplanation(Struct, kw_only=True):
    """One signal. Its figures are in its `unit`, and null if they are not known."""

    name: str
    kind: Kind
    # Where its values come from.
    reads: str
    unit: str
    # The average that its count was worked out from.
    value: float | None
    # What one pod should carry. The signal `requests` has none.
    target: float | None
    # The pods that it asks for, and the code of the rule behind that.
    count: int | None
    reason: str
    latest: float | None
    latest_at: float | None
    health: SignalHealth
    problem: str | None
    silent_since: float | None
    # The cells of its row in a table.
    value_text: str
    latest_text: str
    target_text: str
    remark: str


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
    # Null for a workload with no port.
    mode: str | None = None
    panic: bool | None = None
    # The rule that settles the count, as a code and in words.
    reason: str
    summary: str
    # These three are of the signal that asks for the most pods.
    observed_stable: float | None = None
    observed_panic: float | None = None
    target: float | None = None
    signals: list[SignalExplanation] = []
    # The signal whose count is ordered. Null at zero, and where a bound, a hold, a pin or a schedule decides.
    deciding_signal: str | None = None
    # For an HPA, and under the policy `hpa`, that is the one that asks for the most, even while the count is held.
    # These two say what keeps the count from it, and when that ends if the values stay as they are.
    held_by: str | None = None
    held_until: float | None = None
    # For a recorded HPA: whether the arithmetic gives what its status says. Null if that has no values to work from.
    agreement: Agreement | None = None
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
