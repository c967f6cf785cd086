"""A named signal, as its workload declares it: what is read, how often, and how much of it one pod should carry."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_SIGNALS = 8
# An HPA that is only recorded may have more metrics than that.
MAX_METRICS = 32
# Enough for bytes of memory, and its thousandths still fit in 64 bits.
MAX_VALUE = 1e15
NAME_PATTERN = r"^[a-z]([-_a-z0-9]{0,61}[a-z0-9])?$"
# A signal is silent after this many periods with no value.
MISSED_PERIODS = 3

Kind = Literal[
    # From the samples of requests. `requests` is added where no other signal counts them, and asks for at most one pod.
    "concurrency",
    "rps",
    "requests",
    # From the pods, so at zero they say nothing.
    "series",
    "cpu",
    "memory",
    "pod_metric",
    # From elsewhere, so they can wake a workload.
    "query",
    "lag",
    "object_metric",
    "external_metric",
    "sent",
]
_IN_REQUESTS = "concurrency", "rps", "requests"
_FROM_PODS = "series", "cpu", "memory", "pod_metric"

_Text = Annotated[str, Meta(max_length=4000, pattern=r"^[^\x00]*$")]
_Texts = Annotated[tuple[_Text, ...], Meta(max_length=16)]


class Signal(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """It goes into the log, so it names its source and holds no address or credential. See `signal_keys.add`."""

    name: Annotated[str, Meta(pattern=NAME_PATTERN)]
    kind: Kind
    # CPU is in cores and memory in bytes. With `percent`, each pod counts as its use in percent of its request.
    target: Annotated[float, Meta(gt=0)]
    percent: bool = False
    # The user's word for what is counted.
    unit: _Text = ""
    period: Annotated[float, Meta(ge=1, le=3600)] = 1.0
    # The count that it asks for once it has been silent for a stable window.
    fallback: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    # It is described by the settings `metric` and `target`, and not under `signals`.
    from_settings: bool = False

    # `series`. With no port, that of the workload's metrics is used.
    series: _Texts = ()
    path: _Text = "/metrics"
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    # `cpu` and `memory`. With no container, the whole pod counts.
    container: _Text = ""
    # `query` and `lag`.
    source: _Text = ""
    query: _Text = ""
    empty_is_zero: bool = False
    group: _Text = ""
    topics: _Texts = ()
    # Where its consumers begin in a partition that has no committed offset.
    offset_reset: Literal["earliest", "latest"] = "earliest"
    # The metrics APIs. `of` is an `object_metric`'s RESOURCE/NAME.
    metric_name: _Text = ""
    selector: _Text = ""
    of: _Text = ""
    # What is read is for one pod, as a latency is. The poller multiplies it by the ready pods.
    per_pod: bool = False
    # Under the policy `hpa`, only a value above this wakes the workload or keeps it awake.
    activation: Annotated[float, Meta(ge=0, le=MAX_VALUE)] = 0.0

    @property
    def in_requests(self) -> bool:
        return self.kind in _IN_REQUESTS

    @property
    def from_pods(self) -> bool:
        return self.kind in _FROM_PODS

    @property
    def is_averaged(self) -> bool:
        """Whether its value is made from an average over the ready pods."""
        return self.from_pods or self.per_pod

    @property
    def polled(self) -> bool:
        """Whether the poller takes its samples."""
        return not self.in_requests and self.kind != "sent"

    @property
    def metric(self) -> Literal["concurrency", "rps"]:
        """The field of a sample in which its policy finds it."""
        return "rps" if self.kind == "rps" else "concurrency"

    @property
    def stale_after(self) -> float:
        return MISSED_PERIODS * self.period
