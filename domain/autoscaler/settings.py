"""A workload's settings once resolved: what the decisions read, and what the log records."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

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
    # Unset, it is true.
    trust_idle_gateway: bool | UnsetType = UNSET
    # Whether any route leads to the workload. If not, nothing keeps its pods.
    reachable: bool = True
    # The settings as the operator wrote them, so that a what-if can change one and resolve them again.
    given: dict[str, str] = {}

    @property
    def needs_evidence(self) -> bool:
        """Whether lowering the count takes fresh samples. The policy `knative` treats silence as Knative does."""
        return self.policy != "knative"

    @property
    def timeouts(self) -> tuple[float, float, float]:
        """The time that a pod has to begin its answer, to go on with it, and for all of it. 0 is no limit."""
        start = RESPONSE_START_TIMEOUT_S if self.response_start_timeout is UNSET else self.response_start_timeout
        return start, self.response_idle_timeout or 0.0, self.request_timeout or 0.0

    @property
    def scraped(self) -> bool:
        """Knative does not scrape when all traffic goes through its activator."""
        return self.needs_evidence or self.target_burst_capacity != -1
