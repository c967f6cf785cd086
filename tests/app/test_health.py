"""Health means recent progress, and a role that makes none is started again."""

import asyncio
from contextlib import closing, suppress

import pytest

from tests.faults.machine import Loop
from tidebook.app.service.health import Health
from tidebook.consumers.role import cancel


def states_over_time(name, role, *moments):
    async def watch():
        health, seen = Health(), []
        running = asyncio.create_task(health.keep_running(name, role))
        for moment in moments:
            await asyncio.sleep(moment - loop.time())
            seen.append(health.states()[name])
        await cancel(running)
        return seen

    loop = Loop()
    try:
        return loop.run_until_complete(watch())
    finally:
        loop.close()


@pytest.mark.parametrize(("name", "last"), [("watcher", "ok"), ("gateway", "stalled")])
def test_a_role_that_hangs_is_started_again_unless_it_carries_requests(name, last):
    async def hangs(beat):
        beat()
        await asyncio.sleep(3600)

    assert states_over_time(name, hangs, 5, 15, 95) == ["ok", "stalled", last]


def test_a_role_that_runs_but_cannot_do_its_job_says_why_and_is_left_running():
    starts = []

    async def struggles(beat):
        starts.append(1)
        for second in range(1000):
            beat("it is behind" if second < 200 else "")
            await asyncio.sleep(1)

    assert (states_over_time("decider", struggles, 150, 250), starts) == (["it is behind", "ok"], [1])


@pytest.mark.parametrize(("beside", "alive"), [("collector", 503), ("gateway", 200)])
def test_a_decider_that_is_stuck_fails_the_liveness_check_unless_the_process_carries_requests(beside, alive):
    async def works(beat):
        while True:
            beat()
            await asyncio.sleep(1)

    async def stuck(beat):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(3600)
        await asyncio.sleep(3600)

    async def ask():
        health = Health()
        tasks = [asyncio.create_task(health.keep_running(*role)) for role in ((beside, works), ("decider", stuck))]
        await asyncio.sleep(125)
        answer = await health.alive(None)
        await cancel(*tasks)
        return answer.status

    with closing(Loop()) as loop:
        assert loop.run_until_complete(ask()) == alive
