"""Workloads that start together do not have their checkpoints together."""

from collections import Counter

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.observations import Declaration, ScrapeReport
from tidebook.domain.stream import Stream


def checkpoints(name, logic):
    stream, times = Stream(name), []
    stream.step(Declaration(workload=name, at=0.0, settings=setting_keys.parse({}), logic=logic), 0.0)
    for at in map(float, range(2, 1300, 2)):
        times += [new.at for new in stream.step(ScrapeReport(workload=name, at=at), at) if new.snapshot]
    return times


def test_the_checkpoints_of_a_fleet_are_spread_over_a_minute_and_stay_ten_minutes_apart():
    fleet = [checkpoints(f"shop/cart-{number}", logic=2) for number in range(40)]

    assert all(540 <= first <= 600 and second == first + 600 for first, second in fleet)
    assert max(Counter(first for first, _ in fleet).values()) <= 5


def test_under_the_first_logic_they_stay_where_they_were():
    assert checkpoints("shop/cart", logic=1) == [600, 1200]
