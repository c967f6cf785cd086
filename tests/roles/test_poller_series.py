"""Signals from the pods' own pages, on a virtual clock."""

import asyncio
import itertools
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tests.support.polled import EPOCH, Rig, now, pods, series
from tidebook.infra.platform.workloads import Pod

ON_VIRTUAL_TIME = True


@pytest.fixture
async def rig(stack):
    made = Rig()
    await made.start(stack)
    yield made
    assert made.task.cancelled() or not made.task.done()


async def test_series_are_summed_over_labels_and_pods_from_one_fetch_of_each_page(rig):
    rig.page = lambda pod: 'running{model="a"} 1\nrunning{model="b"} 2\nwaiting 4\ncache 0.25'
    rig.declare(ready=pods(20), x=series("running", "waiting"), y=series("cache"), z=series('running{model="b"}'))
    await asyncio.sleep(5)
    await rig.next()
    rig.fetched.clear()

    x = await rig.next()

    assert (x.value, x.partial, rig.of("y")[-1].value, rig.of("z")[-1].value) == (140, False, 5, 40)
    assert len(rig.fetched) == len(set(rig.fetched)) == 9
    await asyncio.sleep(60)
    assert len(set(rig.fetched)) == 20


async def test_a_signal_may_name_its_port_and_path_and_no_connection_is_kept_on_the_callers_port(rig):
    rig.declare(ready=pods(1), x=series("queue"), y=series("queue", port=80, path="/stats"))

    await rig.next()

    assert rig.fetched == [("pod-0:9090", "/metrics", True), ("pod-0:80", "/stats", False)]


@pytest.mark.parametrize(
    ("head", "name", "is_rate"),
    [
        ("", "jobs_total", True),
        ("# TYPE jobs counter", "jobs", True),
        ("# TYPE jobs counter", "jobs_total", True),
        ("# TYPE wait histogram", "wait_count", True),
        ("# TYPE jobs_total untyped", "jobs_total", True),
        ("# TYPE slots_total gauge", "slots_total", False),
        ("", "jobs", False),
    ],
)
async def test_a_counter_gives_its_rate_a_second(rig, head, name, is_rate):
    rig.page = lambda pod: f"{head}\n{name} {1000 + 3 * now()}"
    rig.declare(ready=pods(2), x=series(name))

    first, second = await rig.next(), await rig.next()

    if is_rate:
        assert (first.value, first.problem, second.value, second.partial) == (None, "", 6, False)
    else:
        assert 2000 <= first.value < second.value


async def test_the_rate_of_many_pods_is_whole_and_recent_although_each_poll_draws_others(rig):
    rig.page = lambda pod: f"jobs_total {3 * min(now(), 30)}"
    rig.declare(ready=pods(100), x=series("jobs_total"))

    await asyncio.sleep(60)

    assert {(sample.value, sample.partial) for sample in rig.of("x")[1:] if sample.at < EPOCH + 30} == {(300, False)}
    assert {sample.value for sample in rig.of("x") if sample.at > EPOCH + 32} == {0}


async def test_new_pods_and_counters_that_were_reset_add_no_load_and_do_not_pass_for_idle(rig):
    began = {}
    rig.page = lambda pod: f"jobs_total {10 * (now() - began.get(pod, -100))}"
    rig.declare(ready=pods(1), x=series("jobs_total"))
    await asyncio.sleep(5)
    await rig.next()

    rig.platform.change(ready=pods(3))
    grown, whole = await rig.next(), await rig.next()
    began["pod-1"] = now()
    reset, again = await rig.next(), await rig.next()

    found = [(sample.value, sample.partial, sample.problem) for sample in (grown, whole, reset, again)]
    assert found == [(10, True, ""), (30, False, ""), (20, True, ""), (30, False, "")]


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (None, "it cannot be connected to"),
        (1000, "no answer in time"),
        ("other 1", "the answer has no series queue"),
        ("queue NaN", "queue is negative or not a number"),
    ],
)
async def test_a_pod_that_fails_to_answer_is_not_idle(rig, page, cause):
    rig.page = lambda pod: page if pod == "pod-1" else "queue 5"
    rig.declare(ready=pods(3), x=series("queue"))
    await asyncio.sleep(20)

    assert {(each.value, each.partial, each.problem) for each in rig.of("x")} == {(10, True, f"pod pod-1: {cause}")}
    assert max(rig.gaps("x")[1:]) == 2

    rig.page = lambda pod: page
    sample = await rig.next()
    assert (sample.value, sample.problem) == (None, f"pod pod-0: {cause}")


async def test_one_failing_pod_of_many_keeps_the_signal_partial_until_it_answers(rig):
    rig.page = lambda pod: None if pod == "pod-7" else "queue 5"
    rig.declare(ready=pods(40), x=series("queue"))

    await asyncio.sleep(100)

    changes = [partial for partial, _ in itertools.groupby(sample.partial for sample in rig.of("x"))]
    assert changes in ([True], [False, True])
    rig.page = lambda pod: "queue 5"
    sample = await rig.next()
    assert (sample.value, sample.partial) == (200, False)


async def test_a_shadow_reads_pages_through_its_tunnel(stack):
    asked = []

    @asynccontextmanager
    async def tunnel(address, path):
        asked.append((address, path))
        content = SimpleNamespace(readany=AsyncMock(side_effect=[b"queue 4\n", b""]))
        yield SimpleNamespace(status=200, headers={}, content=content)

    rig = Rig()
    rig.platform.tunnel = tunnel
    await rig.start(stack)
    rig.declare(ready=(Pod("pod", "10.0.0.1:80", "shop/pod:80", 0.0),), x=series("queue", port=9100))

    assert ((await rig.next()).value, asked, rig.fetched) == (4, [("shop/pod:9100", "/metrics")], [])
