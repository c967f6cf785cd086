"""The event stream, the workers and the guard, with a server in this process."""

import asyncio
import json
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
from aiohttp.test_utils import make_mocked_request
from sqlalchemy import delete

from tests.web import logs
from tidebook.app.web import answers, queries
from tidebook.app.web.access import Guard
from tidebook.app.web.callers import Denied
from tidebook.app.web.routes import Scope
from tidebook.app.web.scoped_reader import ScopedReader
from tidebook.app.web.visible import EVERYTHING
from tidebook.app.web.worker_pool import Question, WorkerPool
from tidebook.consumers.decider.early_messages import Origin
from tidebook.consumers.decider.partition import Partition
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.observations import Declaration
from tidebook.infra.runtime.tokens import token
from tidebook.infra.store import schema
from tidebook.infra.store.writer import Writer


@pytest.fixture
def declare(database):
    """Declares workloads in one of two partitions, each of which has its own clock."""
    (writer := Writer(database)).open_partitions(2)
    partitions = [Partition(writer.claim(number, "test"), {}, set(), "test") for number in range(2)]

    def make(number, at, *names):
        (partition := partitions[number]).advance(at)
        for name in names:
            partition.take(Declaration(workload=name, at=at, settings=setting_keys.parse({})), Origin("test", 0))
        partition.head = writer.commit([partition.prepare_commit()])[number]

    return make


async def messages(response, count):
    """Each as (id, data). A block with only an id has the data None."""
    received = []
    while len(received) < count:
        block = (await asyncio.wait_for(response.content.readuntil(b"\n\n"), 60)).decode()
        fields = dict(line.split(": ", 1) for line in block.strip().splitlines())
        received.append((fields.get("id"), json.loads(fields.get("data", "null"))))
    return received


async def test_a_stream_resumes_without_losing_an_event_that_commits_late(blank_url, declare, client):
    session, url = await client(blank_url), "/api/v1/events?type=Configured"
    declare(0, 1000, "a/before")
    async with session.get(url) as live:
        ((start, nothing),) = await messages(live, 1)
        declare(0, 2000, "a/one", "a/two")
        (first, one), (_, two) = await messages(live, 2)
    # Earlier than both by its time, and lower by its position.
    declare(1, 1500, "b/late")

    async def resumed(last, count):
        async with session.get(url, headers={"Last-Event-ID": last}) as again:
            return [data["workload"] for _, data in await messages(again, count)]

    assert [nothing, one["workload"], two["text"]] == [None, "a/one", "Settings: all defaults"]
    assert await resumed(first, 2) == ["b/late", "a/two"]
    assert await resumed(start, 3) == ["b/late", "a/one", "a/two"]


def test_a_long_backlog_comes_whole_and_dropped_events_are_reported(database, declare):
    declare(0, 1000, *(f"a/w{number}" for number in range(300)))
    declare(1, 1000, "b/only")
    with database.write() as connection:
        connection.execute(delete(schema.events).filter_by(workload="a/w7"))

    feeds = [answers.Feed("", "start", True)]
    with database.read() as connection:
        reader = ScopedReader(connection, EVERYTHING)
        while feeds[-1].more:
            feeds.append(answers.feed(answers.Context(reader, "", 0), queries.FeedQuery(feeds[-1].after)))
        written = sum(head.position for head in reader.heads().values())

    data = [json.loads(line[6:]) for feed in feeds for line in feed.text.splitlines() if line.startswith("data: ")]
    events, dropped = [(each["workload"], each["version"]) for each in data if "text" in each], written // 301
    assert len(feeds) > 2
    assert len(events) == len(set(events)) == written - dropped
    assert [each for each in data if "text" not in each] == [{"partition": 0, "dropped": dropped}]


@pytest.mark.parametrize(("db", "message"), [(None, "This process has no log"), ("tidebook.db", "There is no log at")])
async def test_without_a_log_it_says_so_and_makes_none(client, tmp_path, db, message):
    session = await client(db and str(tmp_path / db))

    answer, page = await session.get("/api/v1/workloads"), await session.get("/")

    assert (answer.status, message in (await answer.json())["error"], list(tmp_path.iterdir())) == (503, True, [])
    assert (page.status, "default-src 'none'" in page.headers["Content-Security-Policy"]) == (200, True)


def workers():
    alive = [each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE]
    return [each for each in alive if "tidebook.app.web.worker" in each.cmdline()]


async def test_work_that_takes_too_long_is_ended_and_a_full_queue_refuses():
    queue, question = WorkerPool(1, most_waiting=1, limit_s=0.05), Question("openapi", "", "", [], EVERYTHING)

    answered = await asyncio.gather(*(queue.ask(question) for _ in range(3)))
    await queue.close()

    assert ([answer.status for answer in answered], workers()) == ([422, 422, 429], [])


async def test_a_worker_is_kept_between_questions_and_replaced_if_it_dies(tmp_path, stack):
    logs.incident(url := str(tmp_path / "log.db"))
    queue, question = WorkerPool(2, most_waiting=0, limit_s=60), Question("workloads", url, "", [], EVERYTHING)
    stack.push_async_callback(queue.close)
    assert [(await queue.ask(question)).status for _ in range(2)] == [200, 200]
    (worker,) = workers()

    worker.kill()
    while worker.is_running():
        await asyncio.sleep(0.05)
    await asyncio.sleep(0.05)

    assert (await queue.ask(question)).status == 200


@pytest.mark.parametrize(("bound", "open_to"), [("127.0.0.1", True), ("::1", True), ("0.0.0.0", False)])
@pytest.mark.parametrize("host", ["localhost:9091", "127.0.0.1", "[::1]:9091"])
async def test_beyond_loopback_even_a_local_caller_needs_the_token(bound, open_to, host):
    guard = Guard()
    guard.listens_on(SimpleNamespace(getsockname=lambda: (bound, 9091)))

    async def admits(**headers):
        with suppress(Denied):
            await guard.admit(make_mocked_request("GET", "/api/v1/workloads", {"Host": host} | headers), Scope.LIST)
            return True
        return False

    assert (await admits(), await admits(Authorization=f"Bearer {token()}")) == (open_to, True)
