"""A shadow beside a live count that the test sets."""

import pytest
from msgspec.structs import replace

from tests.support.world import START
from tidebook.audit.history.compare import compare
from tidebook.domain.autoscaler import events as e
from tidebook.domain.errors import BadInput
from tidebook.infra.store.reader import reading


def live(w, replicas):
    w.target = replace(w.target, replicas=replicas)
    w.report_pods()


def compared(w, pods=0):
    w.commit()
    with reading(w.database) as reader:
        return compare(reader, None, 0, 1e12, pods, 5).workloads[0]


@pytest.fixture
def shadow(world):
    w = world(replicas=4, executor="shadow")
    w.run(100, 40)
    return w


def test_a_shadow_gives_no_command_and_is_not_disturbed_by_the_live_count(shadow):
    live(shadow, 6)
    shadow.run(100, 40)

    assert (shadow.state.replicas, shadow.replicas, shadow.target.fence) == (4, 6, (0, 0))
    assert shadow.of(e.Drifted) == shadow.of(e.ScaleDecided) == []


def test_a_difference_has_its_time_its_size_and_its_arithmetic(shadow):
    live(shadow, 8)
    shadow.run(20, 40)
    live(shadow, 4)
    shadow.run(80, 40)

    result = compared(shadow)

    (found,) = result.differences
    assert (found.start - START, found.end - START, found.live, found.shadow, found.cause) == (100, 120, 8, 4, "inputs")
    assert "Its count comes to 5 a pod, against the target of 10." in found.why[0]
    # The first sample comes after a second.
    assert (result.seconds, result.seconds_blind, result.seconds_equal, result.mostly_blind) == (200, 1, 179, None)
    assert (result.live_pod_seconds, result.shadow_pod_seconds) == (880, 800)
    assert compared(shadow, pods=4).differences == []


def test_a_difference_that_knatives_policy_would_not_have_is_put_down_to_the_policy(shadow):
    for _ in range(60):
        shadow.wait(1)
        shadow.run(1, 40)
    live(shadow, 2)
    for _ in range(10):
        shadow.wait(1)
        shadow.run(1, 40)

    assert [found.cause for found in compared(shadow).differences] == ["policy"]


def test_what_it_cannot_see_is_named(world):
    w = world(replicas=0, most_ready=0, executor="shadow")
    live(w, 3)
    w.run(20, 0, pods=0)

    assert [found.cause for found in compared(w).differences] == ["unseen_requests"]


def test_time_in_which_the_shadow_did_not_run_is_not_compared(shadow):
    shadow.partition.set_behind(True)
    shadow.wait(1000)
    shadow.partition.set_behind(False)
    shadow.run(10, 40)

    assert compared(shadow).seconds == 110


def test_a_log_without_a_shadow_is_refused(world):
    with pytest.raises(BadInput, match="Nothing in this log was shadowed"):
        compared(world())
