"""The API's routes. This is all that the serving process knows of them: workers compute the answers."""

from enum import Enum, auto
from typing import Literal

from msgspec import Struct

PREFIX = "/api/v1"
WORKLOAD = "/workloads/{namespace}/{name}"
POOL = "/pools/{namespace}/{name}"

CallerKind = Literal["admin", "reader", "local", "kubernetes", "anonymous"]


class Scope(Enum):
    """Who may call a route, and what it may show them. Every route states one."""

    # Anyone. It holds no data.
    NO_DATA = auto()
    # Anyone, but the causes of trouble are only for those who may read the metrics.
    HEALTH = auto()
    # Those who may read every namespace. Where there are no teams, anyone.
    METRICS = auto()
    # Anyone with a token. It tells of no workload.
    ANY_CALLER = auto()
    # Anyone with a token. It shows only the namespaces that they may list.
    LIST = auto()
    # Those who may read, or write, what the path names.
    READ_WORKLOAD = auto()
    READ_POOL = auto()
    WRITE_WORKLOAD = auto()
    # Those who may write every workload that the body names. The handler checks each.
    WRITE_NAMED = auto()


# Each path's function in `answers`, and its scope.
READS = {
    "/workloads": ("workloads", Scope.LIST),
    WORKLOAD: ("workload", Scope.READ_WORKLOAD),
    f"{WORKLOAD}/history": ("workload_history", Scope.READ_WORKLOAD),
    f"{WORKLOAD}/explain": ("workload_explain", Scope.READ_WORKLOAD),
    f"{WORKLOAD}/timeline": ("workload_timeline", Scope.READ_WORKLOAD),
    f"{WORKLOAD}/whatif": ("whatif", Scope.READ_WORKLOAD),
    f"{WORKLOAD}/tune": ("tune", Scope.READ_WORKLOAD),
    "/report": ("report", Scope.LIST),
    "/pools": ("pools", Scope.LIST),
    POOL: ("pool", Scope.READ_POOL),
    f"{POOL}/history": ("pool_history", Scope.READ_POOL),
    f"{POOL}/explain": ("pool_explain", Scope.READ_POOL),
    f"{POOL}/timeline": ("pool_timeline", Scope.READ_POOL),
}
# These have a worker of their own, so that the others never wait for them.
HEAVY = ("whatif", "tune", "report")

EVENTS = "/events"
OVERRIDES = f"{WORKLOAD}/overrides"
SAMPLES = "/samples"
OPENAPI = "/openapi.json"
SERVICE = "/service"

MAX_SAMPLES = 1000
# The source of a sample that names none.
SENDER = "api"


class Accepted(Struct):
    # How many samples are on the bus: all that were sent.
    accepted: int


class Service(Struct):
    now: float
    reads_log: bool
    takes_overrides: bool
    # Which token the caller has, and for a Kubernetes token, whose it is.
    caller: CallerKind
    user: str | None
    # Whether the caller may override the workload that was asked about. Null if none was.
    may_override: bool | None
