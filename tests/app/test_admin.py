"""What the API makes of an override's body."""

import asyncio
import json
import socket
import time

import aiohttp
import pytest

from tests.support.live import eventually
from tests.support.roles import NAME, MemoryPlatform
from tidebook.app.service.admin import Admin
from tidebook.app.service.health import Health

WEEKLY = {"days": [0], "start_minute": 0, "end_minute": 60, "zone": "UTC"}


@pytest.mark.parametrize(
    ("body", "status", "expected"),
    [
        ({"action": "pin", "replicas": 0}, 200, '"pin"'),
        ({"action": "pause", "replicas": 0}, 200, '"pause"'),
        ({"action": "pin"}, 400, "needs `replicas`"),
        ({"action": "pin", "replica": 20}, 400, "Did you mean 'replicas'?"),
        ({"action": "pause", "replicas": 20}, 400, "take none"),
        ({"action": "schedule", "replicas": 0, "weekly": WEEKLY}, 400, "1 or more"),
    ],
)
async def test_a_count_is_neither_assumed_nor_ignored(stack, monkeypatch, body, status, expected):
    monkeypatch.setenv("TIDEBOOK_TOKEN", "secret")
    admin, platform = Admin(Health(), time.time, None), MemoryPlatform()
    admin.take_overrides(platform)
    await stack.enter_async_context(admin.serving(listener := socket.create_server(("127.0.0.1", 0))))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/v1/workloads/{NAME}/overrides"
    data = json.dumps({"who": "ada", "why": "a sale", "until": time.time() + 3600} | body)

    async with aiohttp.request("POST", url, data=data, headers={"Authorization": "Bearer secret"}) as answer:
        assert (answer.status, expected in await answer.text()) == (status, True)
    assert len(platform.inventory.workloads[NAME].overrides) == (status == 200)


async def test_a_role_whose_wait_was_cancelled_by_something_else_starts_again():
    attempts = []

    async def role(beat):
        attempts.append(waited := asyncio.Future())
        await waited

    task = asyncio.create_task(Health().keep_running("relay", role))
    (await eventually(lambda: attempts))[0].cancel()
    await eventually(lambda: len(attempts) == 2 or task.done())
    task.cancel()
    await asyncio.wait([task])

    assert (len(attempts), task.cancelled()) == (2, True)
