"""The API's routes. This is all that the serving process knows of them: workers compute the answers."""

from msgspec import Struct

PREFIX = "/api/v1"
WORKLOAD = "/workloads/{namespace}/{name}"
POOL = "/pools/{namespace}/{name}"

# Each path's function in `answers`.
READS = {
    "/workloads": "workloads",
    WORKLOAD: "workload",
    f"{WORKLOAD}/history": "workload_history",
    f"{WORKLOAD}/explain": "workload_explain",
    f"{WORKLOAD}/timeline": "workload_timeline",
    f"{WORKLOAD}/whatif": "whatif",
    f"{WORKLOAD}/tune": "tune",
    "/pools": "pools",
    POOL: "pool",
    f"{POOL}/history": "pool_history",
    f"{POOL}/explain": "pool_explain",
    f"{POOL}/timeline": "pool_timeline",
}
# These have a worker of their own, so that the others never wait for them.
HEAVY = ("whatif", "tune")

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
