"""The poller's schedule and limits, on a virtual clock and with sources that the test plays."""

import asyncio
import gc
import math
from collections import Counter

import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from tests.support.polled import CPU, EPOCH, Rig, now, pods, query, series
from tests.support.roles import NAME
from tidebook.consumers.poller import poller, readers
from tidebook.consumers.poller.readers import AT_ONCE, TIMEOUT_S
from tidebook.consumers.role import cancel
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.autoscaler.signal import MAX_VALUE
from tidebook.domain.observations import POLLER, Sample
from tidebook.domain.target import Target
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.signals.reading import NoData, Reading
from tidebook.infra.signals.series import PodPages, SeriesReader
from tidebook.infra.signals.sources import KafkaSource, PrometheusSource

ON_VIRTUAL_TIME = True


@pytest.fixture
async def rig(stack):
    made = Rig()
    await made.start(stack)
    yield made
    assert made.task.cancelled() or not made.task.done()


async def test_each_signal_is_polled_at_once_and_then_at_its_own_period(rig):
    rig.clients["metrics"].answer = Reading(2.00049, most_pods=6, arrived=70.0)
    rig.clients["metrics"].delay_s = 0.7
    began = EPOCH + now()

    rig.declare(fast=query("a", period="1500ms"), slow=query("b", period="1m"), sent={"sent": True, "target": 1})
    await asyncio.sleep(300)

    first = Sample(workload=NAME, at=began, source=POLLER, signal="slow", value=2.0, most_pods=6, arrived=70.0)
    assert rig.of("slow")[0] == first
    assert (set(rig.gaps("fast")[1:]), set(rig.gaps("slow")[1:])) == ({1.5}, {60})
    assert {sample.signal for sample in rig.samples} == {"fast", "slow"}


async def test_it_joins_its_group_only_once_there_is_a_signal_to_poll(rig, monkeypatch):
    joined, join = [], MemoryBus.join
    monkeypatch.setattr(
        MemoryBus, "join", lambda bus, group, *a, **k: joined.append(group) or join(bus, group, *a, **k)
    )
    rig.declare(sent={"sent": True, "target": 1})
    await asyncio.sleep(60)
    assert joined == []

    rig.declare(x=query())
    await rig.next()

    assert joined == ["poller"]


async def test_polls_are_spread_over_the_period_on_one_client(rig):
    for number in range(1000):
        rig.declare(f"shop/w{number}", x=query(f"load{number}"))
    await asyncio.sleep(10)
    rig.clients["metrics"].asked.clear()

    await asyncio.sleep(5)

    by_tick = Counter(round(at, 1) for at in rig.clients["metrics"].asked)
    assert (by_tick.total(), len(by_tick), rig.connected) == (1000, 50, ["metrics"])
    assert max(by_tick.values()) < 40


async def test_equal_queries_are_made_once(rig):
    for number in range(20):
        rig.declare(f"shop/w{number}", x=query())
        await asyncio.sleep(0.3)
    rig.declare(x=query(**{"empty-is-zero": True}))
    await asyncio.sleep(10)
    rig.clients["metrics"].asked.clear()
    rig.samples.clear()

    await asyncio.sleep(50)

    assert (len(rig.clients["metrics"].asked), len(rig.samples)) == (2 * 10, 21 * 10)


async def test_a_source_that_hangs_delays_no_other_and_is_owed_nothing_afterwards(rig):
    slow = rig.clients["metrics"]
    slow.delay_s = 1000
    for number in range(200):
        rig.declare(f"shop/w{number}", x=query(f"load{number}"))
    rig.declare(ready=pods(1), x=query(source="other"), cpu=CPU)

    await asyncio.sleep(100)

    assert set(rig.gaps("x")[1:]) == set(rig.gaps("cpu")[1:]) == {5}
    assert slow.most_busy == AT_ONCE
    assert {rig.of("x", f"shop/w{number}")[0].problem for number in range(200)} == {f"no answer within {TIMEOUT_S} s"}

    slow.delay_s = 0.01
    slow.asked.clear()
    await asyncio.sleep(TIMEOUT_S + 5)
    assert len(slow.asked) <= 200 * 5
    assert {rig.of("x", f"shop/w{number}")[-1].value for number in range(200)} == {1}


async def test_an_overloaded_source_still_finishes_its_polls_and_their_lateness_is_measured(rig):
    def late():
        return REGISTRY.get_sample_value("tidebook_poll_lateness_seconds_sum", {"kind": "query"}) or 0

    rig.clients["metrics"].delay_s, before = 4, late()
    for number in range(5 * AT_ONCE):
        rig.declare(f"shop/w{number}", x=query(f"load{number}"))

    await asyncio.sleep(100)

    assert {sample.value for sample in rig.samples} == {1}
    assert set(rig.gaps("x", "shop/w0")) == {20}
    assert (late() - before) / len(rig.samples) > 10


async def test_polls_of_one_signal_never_overlap(rig):
    rig.clients["metrics"].delay_s = 7
    rig.declare(x=query())

    await asyncio.sleep(60)

    assert (rig.clients["metrics"].most_busy, set(rig.gaps("x"))) == (1, {7})


async def test_the_pods_signals_are_polled_only_while_some_are_ready(rig):
    rig.declare(x=CPU, queue=series("queue"))
    await asyncio.sleep(31.23)
    assert rig.samples == []

    rig.platform.change(ready=pods(1))
    await asyncio.sleep(0.1)
    assert [sample.value for sample in rig.samples] == [1, 1]

    rig.platform.change(ready=())
    await asyncio.sleep(30)
    assert len(rig.samples) == 2


async def test_only_what_wakes_a_workload_or_outgrows_its_pods_is_urgent(rig):
    rig.clients["metrics"].answer = Reading(0.0)
    rig.declare(x=query())
    await rig.next()
    rig.clients["metrics"].answer = Reading(0.00001)
    assert (await rig.next()).value == 0.001
    rig.platform.change(target=Target("", 1))
    await rig.next()
    rig.clients["metrics"].answer = Reading(1e6)
    await rig.next()

    assert rig.urgent == [False, True, False, True]


@pytest.mark.parametrize(
    ("answer", "value", "problem"),
    [
        (Reading(-1.0), None, "negative, infinite or not a number"),
        (Reading(math.nan), None, "negative, infinite or not a number"),
        (Reading(math.inf), None, "negative, infinite or not a number"),
        (NoData("it is\0\x1b down" + "!" * 5000), None, "it is   down!"),
        (Reading(1e30, arrived=1e30), MAX_VALUE, ""),
        (Reading(None), None, ""),
    ],
)
async def test_a_sample_holds_only_what_the_log_can(rig, answer, value, problem):
    def errors():
        return REGISTRY.get_sample_value("tidebook_poll_errors_total", {"kind": "query", "source": "metrics"}) or 0

    rig.clients["metrics"].answer, before = answer, errors()
    rig.declare(x=query())

    sample = await rig.next()

    assert (sample.value, bool(sample.problem), errors() - before) == (value, bool(problem), bool(problem))
    assert problem in sample.problem


@pytest.mark.parametrize("error", [KeyError, asyncio.CancelledError])
async def test_a_fault_in_one_reader_stops_no_signal_and_is_logged_once_without_its_message(rig, error):
    secret = "hunter2"
    rig.clients["metrics"].answer = error(secret)
    with capture_logs() as logged:
        rig.declare(x=query(), y=query(source="other"))
        await asyncio.sleep(30)

    assert {sample.problem for sample in rig.of("x")} == {f"Tidebook failed to read it ({error.__name__})"}
    assert [line["error"] for line in logged] == [error.__name__]
    assert secret not in str(logged)
    assert len(rig.of("y")) >= 6
    rig.clients["metrics"].answer = Reading(3.0)
    assert (await rig.next()).value == 3


async def test_the_last_good_signals_are_polled_after_a_bad_edit(rig):
    rig.declare(x=CPU, y=query())
    await rig.next("y")

    rig.platform.change(settings=parse({}), settings_valid=False, ready=pods(1))

    assert (await rig.next("x")).value == (await rig.next("y")).value == 1


async def test_an_edited_source_gets_a_new_client_and_a_removed_one_is_no_data(rig):
    rig.clients["metrics"].delay_s = 1000
    rig.clients["moved"].answer = Reading(7.0)
    rig.declare(x=query(period="1h"), y=query(source="other"))
    await asyncio.sleep(2)

    rig.inventory.sources = rig.inventory.sources | {"metrics": PrometheusSource("http://moved")}
    await asyncio.sleep(1.5)

    assert [sample.value for sample in rig.of("x")] == [7]
    assert [name for name, client in rig.clients.items() if client.closed] == ["metrics"]
    assert (rig.clients["metrics"].busy, rig.connected) == (0, ["metrics", "other", "moved"])

    rig.inventory.sources = {"other": KafkaSource("other:9092")}
    await asyncio.sleep(1.5)

    assert rig.of("x")[-1].problem == "the operator has no source metrics of that kind"
    assert rig.of("y")[-1].problem == "the operator has no source other of that kind"
    assert all(rig.clients[name].closed for name in rig.connected)


async def test_nothing_is_left_of_workloads_that_go_or_of_a_poller_that_stops(rig):
    def kept():
        gc.collect()
        kinds = poller._Followed, PodPages, SeriesReader, readers.Taken
        return len(asyncio.all_tasks()), sum(isinstance(each, kinds) for each in gc.get_objects())

    # The first signal has the poller join its group, for good.
    rig.declare(x=query())
    rig.declare()
    await asyncio.sleep(1)
    before = kept()
    for number in range(50):
        rig.declare(f"shop/w{number}", pods(2), x=query(f"load{number}"), y=series("queue"), z=CPU)
    await asyncio.sleep(10)
    assert kept() > before

    for number in range(50):
        name = f"shop/w{number}"
        rig.inventory.update(name, replace(rig.inventory.workloads[name], scaled=False) if number % 2 else None)
    rig.samples.clear()
    await asyncio.sleep(10)
    assert (kept(), rig.samples) == (before, [])

    await cancel(rig.task)
    assert rig.clients["metrics"].closed


async def test_only_its_share_of_the_workloads_is_polled(rig, monkeypatch):
    monkeypatch.setattr(poller.Share, "has", lambda share, name: name == NAME)
    rig.declare(x=query())
    rig.declare("shop/theirs", x=query())

    await asyncio.sleep(10)

    assert {sample.workload for sample in rig.samples} == {NAME}
