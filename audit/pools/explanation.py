"""The answer of `explain` for a pool, a function or a pod."""

from msgspec import Struct

from tidebook.audit.explain.explanation import Basis


class PodStatus(Struct):
    pod: str
    phase: str
    stage: str
    since: float
    functions: list[str]
    # Why it is still there.
    why: str


class PoolExplanation(Struct, kw_only=True):
    # The pool's stream, and what was asked about.
    workload: str
    subject: str
    at: float
    basis: Basis
    phase: str
    # Of a pool: its size. Of a function: the pods that it has or has asked for. Null if the log does not know.
    desired: int | None
    reason: str
    # The deciding cause comes first.
    summary: str
    # Lines of text, by their heading.
    sections: dict[str, list[str]] = {}
    functions: list[str] = []
    pods: list[PodStatus] = []
    notes: list[str] = []
    # A pool averages no load.
    observed_stable: None = None
    observed_panic: None = None
