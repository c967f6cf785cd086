"""One of two gateways is cut off, and the collector says so."""

import pytest

from tests.support.world import World


@pytest.mark.parametrize("load_from", ["gateway", "pods"])
def test_the_zeros_of_the_other_sources_lower_no_count_until_it_reports_again(tmp_path, load_from):
    world = World({}, str(tmp_path / "log.db"), load_from=load_from)

    def second(load=None):
        world.wait(1)
        if load is None:
            world.gateway(0, source="collector", rps=0, partial=True)
        else:
            world.gateway(load, source="busy")
        world.gateway(0, source="idle")
        if load_from == "pods":
            world.scrape(0)

    for _ in range(130):
        second(30)
    assert world.replicas == 3

    for _ in range(200):
        second()
    assert (world.replicas, world.state.evidence.hold) == (3, "partial_data")

    for _ in range(200):
        second(0)
    assert world.replicas == 0
    assert world.replay().differences == []


def test_a_partial_sample_of_any_other_gateway_holds_nothing(tmp_path):
    world = World({}, str(tmp_path / "log.db"), replicas=3)

    for _ in range(200):
        world.run(1, 0)
        world.gateway(0, source="theirs", partial=True)

    assert world.replicas == 0
