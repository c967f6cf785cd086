"""The gateway's meter. What holds for the gateway as a whole is in tests/gateway."""

from tests.support.roles import NAME, MemoryPlatform
from tidebook.consumers.gateway.meter import Meter


def test_load_is_averaged_over_time_and_the_first_request_is_not_told_twice():
    now, workload = 100.0, MemoryPlatform().inventory.workloads[NAME]
    counted = Meter(lambda: now)

    counted.arrived = 4
    counted.set(queued=4, forwarded=0)
    counted.first_request(workload, "gateway")
    now = 100.5
    counted.set(queued=0, forwarded=2)
    now = 101.0
    sample = counted.sample(workload, "gateway")

    assert (sample.concurrency, sample.queued, sample.rps) == (4 * 0.5 + 2 * 0.5 - 1, 2, 3)
