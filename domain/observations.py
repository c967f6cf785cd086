"""The decider's inputs. These are also the JSON messages of the input topics.

Inputs are hashed as they are encoded, so the order and the defaults of their fields must not change.
"""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from tidebook.domain.autoscaler.settings import MAX_COUNT, Settings
from tidebook.domain.autoscaler.signal import MAX_VALUE
from tidebook.domain.overrides import MAX_SCHEDULES, Override

MAX_LOAD = 1e9
MAX_LABELS = 64
MAX_PROBLEMS = 16
NAME_PATTERN = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$"

# Every number has both bounds: decoders let infinity and huge integers through otherwise.
Load = Annotated[float, Meta(ge=0, le=MAX_LOAD)]
Value = Annotated[float, Meta(ge=0, le=MAX_VALUE)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Version = Annotated[int, Meta(ge=0, le=2**53)]
Seconds = Annotated[float, Meta(ge=0, le=1e15, description="Unix time, in seconds")]
# Postgres cannot hold a NUL in text.
Text = Annotated[str, Meta(max_length=1000, pattern=r"^[^\x00]*$")]
Problems = Annotated[dict[Text, Text], Meta(max_length=MAX_PROBLEMS, description="The cause, by pod name")]

# A time that is further ahead of the decider's clock comes from a clock that is wrong.
MAX_SKEW_S = 10
# The source of the samples that Tidebook reads from the pods.
SCRAPER = "scraper"
# The source of the samples that Tidebook takes of a named signal.
POLLER = "poller"
# The source of the samples that say that a gateway's load is missing. They have none themselves.
COLLECTOR = "collector"

# Where the samples of its requests come from. `external` is a producer on the topic.
LoadSource = Literal["gateway", "pods", "external", "none"]
# Who carries out the decisions: Tidebook on this machine or in a cluster, another system, or nobody.
Executor = Literal["local", "cluster", "external", "shadow", "hpa", "keda"]
# These two make the decisions too, and Tidebook only records them.
RECORDED = "hpa", "keda"
RouteState = Literal["missing", "pending", "ready"]


class Fence(NamedTuple):
    """Orders the commands for one workload: the greater fence wins."""

    epoch: Version
    version: Version


NO_FENCE = Fence(0, 0)


class Observed(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="type"):
    workload: Annotated[str, Meta(max_length=317, description="namespace/name")]
    at: Seconds
    v: Literal[1] = 1


class Sample(Observed, kw_only=True, gc=False, tag="sample"):
    """Load, as one source measured it. Sources add up, and each (signal, source, at) counts once.

    It is a sample either of requests, or of one named `signal`. Of requests, the proxied part is what another source
    counts too; it is subtracted.
    """

    source: Annotated[str, Meta(min_length=1, max_length=253)]
    concurrency: Load | None = None
    proxied_concurrency: Load | None = None
    rps: Load | None = None
    proxied_rps: Load | None = None
    # Measured in front of the pods, so it may say nothing of what they are doing.
    gateway: bool = False
    # A gateway's requests that wait for a pod, and those that it has refused since it last reported any.
    queued: Load | None = None
    timed_out: Count = 0
    overflowed: Count = 0
    # How many pods there were to scrape, and how many of them the sample is made from.
    pods: Count | None = None
    sampled: Count | None = None
    partial: bool = False
    # Requests since the last sample that found no ready pod. None from a source that does not count them.
    cold_starts: Count | None = None

    signal: Annotated[str, Meta(max_length=63)] = ""
    # For the whole workload, in the signal's unit. With neither a value nor a problem, there is nothing to read yet.
    value: Value | None = None
    # Why there is no value, or only a `partial` one, or what is wrong although there is one.
    problem: Text = ""
    # The most pods that can share this load, such as a topic's partitions.
    most_pods: Count | None = None
    # For a backlog: how much has ever been added to it. A what-if works out the arrivals from this counter.
    arrived: Value | None = None

    def load(self, metric: str) -> float | None:
        if metric == "rps":
            return None if self.rps is None else self.rps - (self.proxied_rps or 0.0)
        return None if self.concurrency is None else self.concurrency - (self.proxied_concurrency or 0.0)


class PodTemplate(Struct, frozen=True, forbid_unknown_fields=True):
    """What each pod requests, in cores, bytes and GPUs, and its labels. Only reports of cost use it."""

    cpu: Value | None = None
    memory: Value | None = None
    gpu: Value | None = None
    labels: Annotated[dict[Text, Text], Meta(max_length=MAX_LABELS)] = {}


class PodsReport(Observed, kw_only=True, tag="pods"):
    """The workload as it is now, sent whenever that changes."""

    replicas: Count
    ready: Count
    problems: Problems = {}
    uid: Text = ""
    fence: Fence = NO_FENCE
    # Left by a gateway that woke the workload itself.
    mark: Text = ""
    route: RouteState = "ready"
    # Whether traffic goes through the gateway.
    proxying: bool = False
    # It has served before, so its initial scale does not apply.
    established: bool = False
    template: PodTemplate | None = None


class ScrapeReport(Observed, kw_only=True, tag="scrapes"):
    """How scraping goes, sent whenever that changes."""

    error: Text = ""
    problems: Problems = {}
    route: Literal["direct", "service"] = "direct"


class ProbeReport(Observed, kw_only=True, tag="probe"):
    """The answer to the probe command of that version."""

    version: Version
    ok: bool
    detail: Text = ""


class CommandResult(Observed, kw_only=True, tag="result"):
    """What an executor made of the scale command with that fence."""

    fence: Fence
    outcome: Literal["applied", "stale", "failed"]
    detail: Text = ""
    # With `stale`: the fence and the count that the target holds.
    found: Fence = NO_FENCE
    replicas: Count = 0


class Declaration(Observed, kw_only=True, tag="declare"):
    """The workload exists, with these settings."""

    workload: Annotated[str, Meta(pattern=NAME_PATTERN)]
    settings: Settings
    load_from: LoadSource = "pods"
    executor: Executor = "local"
    # The logic version that decides from here on. The decider fills it in, so a log replays by the rules that made it.
    logic: Count = 1


class Removal(Observed, tag="remove"):
    """The workload is no longer Tidebook's to scale."""


class OverridesReport(Observed, kw_only=True, tag="overrides"):
    """The workload's overrides. Schedules come worked out, as a later time zone table must not change a replay."""

    overrides: Annotated[tuple[Override, ...], Meta(max_length=2 * MAX_SCHEDULES)] = ()
    minimum: Count = 0
    minimum_until: Seconds = 0.0


class Resync(Observed, kw_only=True, tag="roll_call"):
    """Every workload that the cluster has in one partition. Any others were deleted while nobody watched."""

    workload: str = ""
    partition: Count
    out_of: Count
    present: tuple[str, ...]


class Lag(Observed, kw_only=True, tag="lag"):
    """The decider fell behind its inputs, or caught up. If it was behind already, results of commands now wait too."""

    behind: bool


class Reset(Observed, kw_only=True, tag="reset"):
    """The decider could not rebuild the workload's state, and starts it afresh."""

    cause: str
    # The count that was last ordered.
    replicas: Count | None = None


class Skip(Observed, kw_only=True, tag="skip"):
    """The log's time went from `at` to the time of this input, with nothing decided in between."""

    # The clock had been wrong, so no time that the state holds can be used.
    afresh: bool = False


Message = Sample | PodsReport | ScrapeReport | ProbeReport | CommandResult | Declaration | Removal | OverridesReport
# The others come from the decider itself, never from a topic.
Observation = Message | Lag | Reset | Skip


def rounded(load: float, most: float = MAX_LOAD) -> float:
    """Three decimals keep the log small. A load above zero never becomes zero."""
    if not load > 0:
        return 0.0
    load = round(load, 3) or 0.001
    return load if load < most else most


def printable(text: object, limit: int | None = 500) -> str:
    """Any text, made fit for a message and for a terminal."""
    return "".join(char if char.isprintable() else " " for char in str(text)[:limit])
