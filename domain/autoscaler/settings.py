"""A workload's settings once resolved: what the decisions read, and what the log records."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from tidebook.domain.autoscaler.signal import MAX_METRICS, Signal

MAX_COUNT = 2**31 - 1
COLD_START_COST_S = 120.0
# Knative's default. Its limit on a whole request is not taken over, since that would cut a healthy stream.
RESPONSE_START_TIMEOUT_S = 300.0

_Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
_Window = Annotated[int, Meta(ge=1, le=3600)]
_Positive = Annotated[float, Meta(gt=0)]
_Seconds = Annotated[float, Meta(ge=0, le=1e10)]

CARRY_MISSING = "carry-missing-seconds"
PARTIAL_SCRAPES = "use-partial-scrapes"
RAISE_ON_SAMPLE = "raise-on-every-sample"
SIZE_JUMPS = "size-jumps-from-latest"
APPLY_AT_ONCE = "apply-settings-at-once"
WAKE_AT_ONCE = "wake-at-once"
# Where `standard` departs from Knative. Each is a setting of its own.
DEPARTURES = (CARRY_MISSING, PARTIAL_SCRAPES, RAISE_ON_SAMPLE, SIZE_JUMPS, APPLY_AT_ONCE, WAKE_AT_ONCE)


class RateLimit(Struct, frozen=True):
    """One of an HPA's scaling policies: the count changes by at most so many pods, or percent, in each period."""

    amount: _Count
    percent: bool
    period: _Seconds


class Direction(Struct, frozen=True):
    """How an HPA scales up, or down."""

    delay: _Seconds
    tolerance: float
    limits: Annotated[tuple[RateLimit, ...], Meta(min_length=1, max_length=16)]
    # Which limit applies: that which allows the most change, or the least.
    select: Literal["max", "min", "disabled"]


class HpaSettings(Struct, frozen=True):
    up: Direction
    down: Direction
    has_behavior: bool
    sync_period: Annotated[float, Meta(ge=1, le=3600)]
    cooldown: _Seconds


class Settings(Struct, kw_only=True, frozen=True):
    """Durations are seconds. Build one with `setting_keys.parse`."""

    # A new field must default to `UNSET`. Checkpoints seal the bytes of each declaration, so with any other default the
    # declarations in old logs would encode differently, and those logs would no longer replay.

    policy: str
    departures: tuple[str, ...]
    metric: Literal["concurrency", "rps"]
    algorithm: Literal["linear", "weighted-exponential"]
    # What one pod can take, and the share of that which is aimed for.
    total: _Positive
    target: _Positive
    target_burst_capacity: float
    panic_threshold: float
    max_scale_up_rate: _Positive
    max_scale_down_rate: _Positive
    stable_window: _Window
    panic_window: _Window
    scale_down_delay: _Seconds
    activation_scale: _Count
    activator_capacity: _Positive
    initial_scale: _Count
    min_scale: _Count
    max_scale: _Count
    enable_scale_to_zero: bool
    grace_period: _Seconds
    retention_period: _Seconds
    progress_deadline: _Seconds
    container_concurrency: _Count
    stale_after: _Seconds
    queue_timeout: _Seconds
    queue_depth: _Count
    drain_timeout: _Seconds
    cold_start_cost: _Seconds = COLD_START_COST_S
    allow_for_start_time: bool = False
    # Unset unless the operator set them. Read them from `timeouts`.
    response_start_timeout: _Seconds | UnsetType = UNSET
    response_idle_timeout: _Seconds | UnsetType = UNSET
    request_timeout: _Seconds | UnsetType = UNSET
    # Under `adaptive`, the share of the time in which the load may be above the ready pods' capacity.
    overload_budget: Annotated[float, Meta(gt=0, le=0.5)] | UnsetType = UNSET
    # Unset, it is true.
    trust_idle_gateway: bool | UnsetType = UNSET
    # Unset, its one signal is `metric`, with `target`. Read them from `all_signals`.
    signals: Annotated[tuple[Signal, ...], Meta(max_length=MAX_METRICS)] | UnsetType = UNSET
    # Unset, it serves HTTP.
    protocol: Literal["none"] | UnsetType = UNSET
    # Set only for the policy `hpa`.
    hpa: HpaSettings | UnsetType = UNSET
    # Whether any route leads to the workload. If not, nothing keeps its pods.
    reachable: bool = True
    # The settings as the operator wrote them, so that a what-if can change one and resolve them again.
    given: dict[str, str] = {}

    @property
    def serves(self) -> bool:
        """Whether it takes requests. If not, it has no port, Service or gateway."""
        return self.protocol is UNSET

    @property
    def names_signals(self) -> bool:
        return self.signals is not UNSET

    @property
    def all_signals(self) -> tuple[Signal, ...]:
        return (self.metric_signal,) if self.signals is UNSET else self.signals

    @property
    def metric_signal(self) -> Signal:
        """The signal that the settings `metric` and `target` describe."""
        return Signal(name=self.metric, kind=self.metric, target=self.target, from_settings=True)

    @property
    def request_metrics(self) -> tuple[str, ...]:
        """What a sample of its requests must have: concurrency, rps or both."""
        if self.signals is UNSET:
            return (self.metric,)
        return tuple(signal.metric for signal in self.signals if signal.in_requests)

    def for_signal(self, signal: Signal) -> "Settings":
        """The settings by which a policy turns that one signal into a count."""
        if self.signals is UNSET:
            return self
        # The limit on shrinking is applied to the highest count. Here it would make every signal ask for pods.
        shared = replace(self, metric=signal.metric, max_scale_down_rate=MAX_COUNT)
        if signal.kind in ("memory", "lag", "requests") or signal.per_pod:
            # These do not measure demand.
            shared = replace(shared, overload_budget=UNSET)
        if signal.from_settings:
            return shared
        # In floating point, 2.1 / 0.7 is just over 3, which would be rounded up to a fourth pod.
        own = replace(shared, total=signal.target, target=signal.target * (1 + 1e-9))
        if signal.kind in ("concurrency", "rps"):
            return own
        return replace(own, target_burst_capacity=-1.0, container_concurrency=0)

    @property
    def needs_evidence(self) -> bool:
        """Whether lowering the count takes fresh samples. The policy `knative` treats silence as Knative does."""
        return self.policy != "knative" or self.signals is not UNSET

    @property
    def timeouts(self) -> tuple[float, float, float]:
        """The time that a pod has to begin its answer, to go on with it, and for all of it. 0 is no limit."""
        start = RESPONSE_START_TIMEOUT_S if self.response_start_timeout is UNSET else self.response_start_timeout
        return start, self.response_idle_timeout or 0.0, self.request_timeout or 0.0

    @property
    def scraped(self) -> bool:
        """Knative does not scrape when all traffic goes through its activator."""
        return self.needs_evidence or self.target_burst_capacity != -1
