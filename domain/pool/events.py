"""The events of a pool, its functions, its claims and its pods."""

from typing import Literal

from tidebook.domain.events import Event
from tidebook.domain.pool.observations import Function, LoadState, PoolDeclaration, PoolSettings
from tidebook.domain.pool.stages import Stage

ClaimOutcome = Literal["served", "failed", "left", "timed_out", "not_needed", "expired", "started_directly"]
ResizeReason = Literal["claims", "min_size", "max_size", "new_runtime", "adopted", "woken", "drift", "unconfirmed"]


class PoolConfigured(Event, frozen=True):
    settings: PoolSettings
    executor: str
    logic: int

    @classmethod
    def of(cls, declaration: PoolDeclaration) -> "PoolConfigured":
        return cls(declaration.settings, declaration.executor, declaration.logic)


class PoolChanged(Event, frozen=True):
    """The pool's Deployment, or on one machine its supervisor, has a new count or new problems."""

    replicas: int
    problems: dict[str, str]


class PoolResized(Event, frozen=True, omit_defaults=True):
    """Becomes a scale command."""

    reason: ResizeReason
    replicas: int
    previous: int
    # The most claims that came within one refill time, in the size window.
    claims: int
    refill_s: float
    uid: str
    epoch: int
    # The mark of a pool leader that woke the pool itself. This order takes it off.
    mark: str = ""


class FunctionConfigured(Event, frozen=True):
    function: str
    settings: Function


class FunctionRemoved(Event, frozen=True):
    function: str


class ClaimMade(Event, frozen=True):
    claim: str
    function: str
    version: str
    asked_at: float
    until: float
    # How many warm pods were left for it, after the claims that were already waiting.
    warm: int


class ClaimEnded(Event, frozen=True):
    claim: str
    function: str
    outcome: ClaimOutcome
    # Empty if it never got one.
    pod: str
    asked_at: float
    warm: int
    # From the request to the choice of a pod, or to the end if there was none.
    queued_s: float
    load_s: float
    # If it ended without a pod: what was wrong with the pool.
    problems: dict[str, str]


class PodClaimed(Event, frozen=True):
    """Becomes a command to specialise. From here on, a pod that is not shared can serve no other function."""

    pod: str
    function: str
    version: str
    claim: str
    until: float
    # Whether this repeats a command that the pod does not yet show as done.
    again: bool


class StartedDirectly(Event, frozen=True):
    """No order came for a function with no pod, so the pool leader took a warm one. This is recorded afterwards."""

    pod: str
    function: str
    started_at: float


class LoadChanged(Event, frozen=True):
    pod: str
    function: str
    version: str
    claim: str
    state: LoadState
    load_s: float
    failure: str


class PodMoved(Event, frozen=True, omit_defaults=True):
    pod: str
    phase: str
    stage: Stage
    reason: str
    # Empty for a pod that is generic or shared.
    function: str
    # When Tidebook stopped it as it shut down. The log learns of that at the next start.
    stopped_at: float | None = None


class PodTroubled(Event, frozen=True):
    pod: str
    # Empty once the problem is over.
    problem: str


class PodDismissed(Event, frozen=True):
    """Becomes a command: `retire` stops new requests to the pod, and `delete` removes it."""

    pod: str
    function: str
    action: Literal["retire", "delete"]
    reason: str
    again: bool


ALL: tuple[type[Event], ...] = (
    PoolConfigured,
    PoolChanged,
    PoolResized,
    FunctionConfigured,
    FunctionRemoved,
    ClaimMade,
    ClaimEnded,
    PodClaimed,
    StartedDirectly,
    LoadChanged,
    PodMoved,
    PodTroubled,
    PodDismissed,
)
