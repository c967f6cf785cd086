"""What the dashboard's Override dialog relies on in the API."""

import asyncio
import socket
import time

import aiohttp
import pytest

from tests.support.roles import NAME, MemoryPlatform
from tidebook.app.service.admin import Admin
from tidebook.app.service.health import Health


@pytest.fixture
def platform():
    return MemoryPlatform()


@pytest.fixture
async def post(stack, monkeypatch, platform):
    monkeypatch.setenv("TIDEBOOK_TOKEN", "secret")
    admin, listener = Admin(Health(), time.time, None), socket.create_server(("127.0.0.1", 0))
    admin.take_overrides(platform)
    await stack.enter_async_context(admin.serving(listener))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/v1/workloads/{NAME}/overrides"
    pause = {"action": "pause", "who": "ada", "why": "a sale", "until": time.time() + 3600}

    async def send(**fields):
        headers = {"Authorization": "Bearer secret"}
        async with aiohttp.request("POST", url, json=pause | fields, headers=headers) as answer:
            return answer.status, await answer.json()

    return send


@pytest.mark.parametrize("field", ["who", "why"])
async def test_a_blank_name_or_reason_is_refused(post, platform, field):
    status, answer = await post(**{field: " \t\u200b"})

    assert (status, platform.inventory.workloads[NAME].overrides) == (400, ())
    assert answer["error"].startswith(f"`{field}` is blank")


async def test_the_same_request_twice_is_one_override(post, platform):
    await post()
    stored = platform.inventory.workloads[NAME].overrides

    repeats = await asyncio.gather(post(), post())

    assert ([status for status, _ in repeats], platform.inventory.workloads[NAME].overrides) == ([200, 200], stored)
    await post(why="another sale")
    assert [each.why for each in platform.inventory.workloads[NAME].overrides] == ["another sale"]
