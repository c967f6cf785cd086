"""The observations of a pool. Its functions, pods and claims all share the pool's one stream."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from tidebook.domain.observations import NO_FENCE, Count, Fence, Observed, Problems, Seconds, Text

# A pool and a workload may have the same name, so a pool's stream is `pool:NAMESPACE/NAME`.
PREFIX = "pool:"
# A claim that is not repeated within this long has lost its pool leader.
CLAIM_LEASE_S = 10

_Duration = Annotated[float, Meta(ge=0, le=1e10)]
_Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]
LoadState = Literal["ordered", "loading", "serving", "failed"]
WithdrawalReason = Literal["left", "timed_out", "not_needed", "started_directly"]
# Why a pod was retired without an order from the decider.
RetireCause = Literal["", "request_timeout", "lease_expired", "over_cap", "stayed_unready"]


class PoolSettings(Struct, frozen=True, kw_only=True):
    # A digest of what its pods run. The spec itself can hold secrets.
    runtime: Text
    min_size: Count
    max_size: Count
    # How long a burst of claims keeps the pool large.
    size_window: _Duration = 300.0
    # Each pod takes many functions, and stays in the pool.
    shared: bool = False
    # A function is reached by one name, behind which there must be only one pod.
    exclusive: bool = False
    keep_failed: _Duration = 300.0
    drain_timeout: _Duration = 300.0


class Function(Struct, frozen=True, kw_only=True):
    name: Text
    # Changes whenever a pod would have to be loaded anew.
    version: Text
    requests_per_pod: _Positive = 1
    max_pods: _Positive = 500
    once_only: bool = False
    retain_pods: Count = 0
    idle_timeout: _Duration = 120.0
    # How long a request may take, and so how long its slot is leased for.
    timeout: _Duration = 60.0
    # The limit on the wait for a pod and the loading of the code together.
    start_timeout: _Duration = 130.0
    # Its answers are streams of any length, and `timeout` bounds only the wait for their first byte.
    streaming: bool | UnsetType = UNSET


class CodeLoad(Struct, frozen=True, omit_defaults=True):
    """One function's code in one pod. It is written on the pod before any code is sent."""

    function: Text
    version: Text
    claim: Text
    state: LoadState
    load_s: _Duration = 0.0
    failure: Text = ""
    # The pod's own words on a failure. They can hold secrets, so they go to the caller and not to the log.
    said: Text = ""
    # The mark of a direct start: when a pool leader took the pod itself, because no order came.
    direct_at: Seconds = 0.0


class PodView(Struct, frozen=True, omit_defaults=True):
    """A pool pod, as its platform has it."""

    runtime: Text
    ready: bool = False
    problem: Text = ""
    loads: tuple[CodeLoad, ...] = ()
    # It takes no more requests and no more code.
    retired: bool = False
    retired_for: RetireCause = ""

    def load_of(self, function: str) -> CodeLoad | None:
        return next((load for load in self.loads if load.function == function), None)


class Use(Struct, frozen=True, omit_defaults=True):
    """What one pool leader knows of the requests in one pod."""

    # How many of its slots are taken.
    held: Count = 0
    # When its last lease ends. A new pool leader cannot know of earlier leases, and assumes one.
    busy_until: Seconds = 0.0
    last_used: Seconds = 0.0
    # The pool leader has seen that the pod is retired.
    closed: bool = False


class _OfPool(Observed, kw_only=True):
    workload: Annotated[str, Meta(max_length=322, pattern=r"^pool:[a-z0-9-]+/[a-z0-9.-]+$")]


class PoolDeclaration(_OfPool, kw_only=True, tag="declare_pool"):
    settings: PoolSettings
    executor: Literal["local", "cluster"]
    # The logic version that decides from here on, as in a workload's declaration.
    logic: Count = 1


class FunctionReport(_OfPool, kw_only=True, tag="function"):
    name: Text
    # None once it has been deleted.
    function: Function | None = None


class PoolReport(_OfPool, kw_only=True, tag="pool"):
    """What keeps the pool filled: a Deployment, or the supervisor of local processes."""

    # Empty while there is none.
    uid: Text
    replicas: Count
    fence: Fence = NO_FENCE
    problems: Problems = {}
    # Left by a pool leader that raised the size from 0 to 1 itself.
    mark: Text | UnsetType = UNSET


class PoolPodReport(_OfPool, kw_only=True, tag="pool_pod"):
    pod: Text
    # None once it has gone.
    view: PodView | None = None
    # When Tidebook stopped it, as it shut down.
    stopped_at: Seconds | UnsetType = UNSET


class PoolResync(_OfPool, kw_only=True, tag="pool_roll_call"):
    """All of the pool's pods and functions. Any that are not listed went while nobody watched."""

    pods: tuple[Text, ...]
    functions: tuple[Text, ...]


class Claim(_OfPool, kw_only=True, tag="claim"):
    """A function needs one more pod. It is repeated for as long as that is so."""

    claim: Text
    function: Text
    version: Text
    asked_at: Seconds
    until: Seconds


class Withdrawal(_OfPool, kw_only=True, tag="withdraw"):
    claim: Text
    until: Seconds
    reason: WithdrawalReason


class Usage(_OfPool, kw_only=True, tag="usage"):
    source: Text
    pods: dict[Text, Use]


PoolControl = PoolDeclaration | FunctionReport | Claim | Withdrawal
PoolProbe = PoolReport | PoolPodReport | PoolResync | Usage
PoolMessage = PoolControl | PoolProbe
