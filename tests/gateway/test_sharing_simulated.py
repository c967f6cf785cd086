"""Several gateways keep one hard limit through seeded faults, and the simulation can fail."""

import pytest

from tests.faults.machine import Broken
from tests.gateway.sharing_simulation import run
from tidebook.consumers.gateway import agreement
from tidebook.consumers.gateway.agreement import Agreement
from tidebook.consumers.gateway.sharing import Sharing

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("fault", ["drain", "kill", "freeze", "kill_tidebook", "partition"])
def test_no_pod_is_overfilled_and_no_request_waits_for_nothing_fails_or_goes_in_a_circle(fault):
    happened = [run(seed, ["join", fault, fault]) for seed in range(4)]

    assert sum(each[fault] for each in happened) >= 2
    assert min(each["request"] for each in happened) > 300


@pytest.mark.parametrize(
    ("owner", "name", "without", "fault", "rule"),
    [
        (Agreement, "_agrees", lambda self, peer: True, "drain", "has more than|in a circle"),
        (Agreement, "leftovers", lambda self: {}, "drain", "has more than"),
        (agreement, "ENDED_S", 0, "kill", "has more than"),
        (Sharing, "_is_stalled", lambda self: False, "freeze", "has more than"),
        (agreement.Ownership, "lone_proxy_for", lambda self, name: None, "kill_tidebook", "has more than"),
        (Agreement, "_miss", lambda *_: None, "kill", "wait while"),
    ],
)
def test_it_finds_that_a_safeguard_is_missing(monkeypatch, owner, name, without, fault, rule):
    monkeypatch.setattr(owner, name, without)

    with pytest.raises(Broken, match=rule):
        for seed in range(30):
            run(seed, ["join", fault, fault])
