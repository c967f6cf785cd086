"""Local pods that are alive and do not work, and those that only look so. A real gateway is in front of them."""

import asyncio
import signal
import socket
import time
from contextlib import aclosing

import pytest

from tests.support.live import eventually, processes_in
from tests.support.local import hanging_pod, local_fixture, problems, ready, scale  # noqa: F401
from tests.support.roles import NAME, Reports, start
from tests.support.scraping import Scraping
from tidebook.consumers.gateway.builtin import BuiltinProxy
from tidebook.consumers.gateway.gateway import Gateway
from tidebook.infra.local import monitor, replica_set
from tidebook.infra.platform.workloads import MetricSource
from tidebook.infra.scraping.scrape_client import ScrapeClient

pytestmark = pytest.mark.slow


class Rig:
    def __init__(self, platform, port, folder):
        self.platform, self.port, self.folder, self.reported = platform, port, folder, set()

    def note_problems(self, _):
        self.reported |= {(pod, cause.partition(";")[0]) for pod, cause in problems(self.platform).items()}

    def process(self, name):
        """The server itself, not a shell around it."""
        return next((pod for pod in reversed(processes_in(self.folder)) if pod.environ()["POD_NAME"] == name), None)

    async def send(self, path):
        """Returns once the request is in a pod."""
        before = sum(self.platform.hooks.in_flight().values())
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(f"GET {path} HTTP/1.0\r\nHost: cart\r\n\r\n".encode())
        await eventually(lambda: sum(self.platform.hooks.in_flight().values()) > before)
        return reader, writer

    async def answer(self, caller):
        """The name of the pod that answers."""
        async with asyncio.timeout(20):
            head, _, body = (await caller[0].read()).decode().partition("\r\n\r\n")
        caller[1].close()
        assert " 200 " in head
        return body

    async def another_is_ready(self, *names):
        (name,) = await eventually(lambda: ready(self.platform).keys() - set(names))
        return name


@pytest.fixture
def rig(local, stack, tmp_path, monkeypatch):
    """Ten times as fast as the defaults, and with no time to drain."""
    monkeypatch.setattr(monitor, "TICK_S", 0.1)
    monkeypatch.setattr(replica_set, "REPLACE_AFTER_S", 0.2)

    async def begin(command, count=1, **program):
        platform = await local({"drain-timeout": "0s"}, command, **program)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        await start(stack, Gateway(platform, Reports(), time.time, "gateway", BuiltinProxy(listener)).run)
        made = Rig(platform, listener.getsockname()[1], tmp_path)
        stack.enter_context(platform.inventory.watch(made.note_problems))
        await scale(platform, count)
        return made, *ready(platform)

    return begin


async def test_a_stopped_server_behind_a_shell_is_killed_and_its_caller_is_served_by_the_next(rig):
    rig, first = await rig(["sh", "-c", '"$@"; true', "sh", *hanging_pod("many")])
    rig.process(first).suspend()

    served_by = await rig.answer(await rig.send("/"))

    assert served_by != first and not rig.process(first)
    assert (first, "not ready: its process is stopped, as by SIGSTOP") in rig.reported


async def test_a_server_whose_parent_alone_is_stopped_serves_on(rig):
    rig, first = await rig(["sh", "-c", '"$@"; true', "sh", *hanging_pod("many")])
    rig.process(first).parent().suspend()

    await asyncio.sleep((monitor.STOPPED_TICKS + 3) * monitor.TICK_S)

    assert (list(ready(rig.platform)), rig.reported) == ([first], set())


@pytest.mark.parametrize(
    ("workers", "path", "cause"),
    [
        ("one", "/ready", "it does not answer the readiness check"),
        ("one", None, "it answers no request"),
        ("many", "/ready", "it passes its checks, but answers no caller"),
    ],
)
async def test_a_deadlocked_pod_is_replaced_and_ended_once_its_last_caller_has_left(rig, workers, path, cause):
    rig, first = await rig(hanging_pod(workers), ready_path=path)
    *impatient, patient = [await rig.send("/deadlock") for _ in range(3)]
    for _, writer in impatient:
        writer.close()

    await rig.another_is_ready(first)
    await asyncio.sleep(0.2)
    assert rig.process(first) and (first, f"being replaced: {cause}") in rig.reported

    patient[1].close()
    await eventually(lambda: not rig.process(first) and not problems(rig.platform))


async def test_busy_pods_with_one_worker_finish_their_requests_and_at_most_double(rig):
    rig, first = await rig(hanging_pod("one"), ready_path="/ready")
    callers = [await rig.send("/hold")]
    second = await rig.another_is_ready(first)
    callers.append(await rig.send("/hold"))

    await eventually(lambda: problems(rig.platform).get(second, "").startswith("being replaced"))
    await asyncio.sleep(0.2)
    assert len(processes_in(rig.folder)) == 2
    (rig.folder / "let-go").touch()

    assert [await rig.answer(caller) for caller in callers] == [first, second]
    await eventually(lambda: len(ready(rig.platform)) == len(processes_in(rig.folder)) == 1)


async def test_a_pod_that_is_only_slow_is_left_alone(rig):
    rig, first = await rig(hanging_pod("many"))
    caller = await rig.send("/hold")

    await asyncio.sleep((monitor.STALLED_TICKS + 5) * monitor.TICK_S)
    (rig.folder / "let-go").touch()

    assert (await rig.answer(caller), list(ready(rig.platform)), rig.reported) == (first, [first], set())


async def test_a_frozen_pod_with_a_request_in_it_goes_before_a_healthy_idle_one(rig):
    rig, *names = await rig(hanging_pod("many"), count=2)
    caller = await rig.send("/hold")
    healthy, frozen = sorted(names, key=rig.platform.hooks.in_flight().get)
    rig.process(frozen).send_signal(signal.SIGSTOP)
    await eventually(lambda: rig.process(frozen).status() == "stopped")

    await scale(rig.platform, 1)

    assert list(ready(rig.platform)) == [healthy]
    (rig.folder / "let-go").touch()
    assert await rig.answer(caller) == healthy


async def test_a_gauge_that_counts_the_scrape_gives_only_the_callers_load(rig):
    async def load():
        workload = rig.platform.inventory.workloads[NAME]
        return (await scraping.samples(workload))[0].concurrency

    rig, _ = await rig(hanging_pod("many"), metrics=MetricSource(format="prometheus", concurrency=("in_flight",)))
    async with aclosing(ScrapeClient(time.monotonic)) as client:
        scraping = Scraping(client)
        assert await load() == 0
        caller = await rig.send("/hold")
        async with asyncio.timeout(20):
            while (busy := await load()) == 0:
                await asyncio.sleep(0.01)

    assert busy == 1
    caller[1].close()
