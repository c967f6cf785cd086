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
from tidebook.consumers.role import cancel
from tidebook.domain.errors import BadInput
from tidebook.infra.runtime.tokens import read_token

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


@pytest.mark.parametrize(
    ("setting", "in_pod", "is_open"),
    [("", False, True), ("", True, False), ("true", True, True), ("false", False, False)],
)
async def test_where_metrics_need_a_token_so_do_the_causes_of_trouble(stack, monkeypatch, setting, in_pod, is_open):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    if not in_pod:
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    monkeypatch.setenv("TIDEBOOK_OPEN_METRICS", setting)
    health = Health()

    async def role(beat):
        beat("cannot write shop/cart")
        await asyncio.Future()

    stack.push_async_callback(cancel, asyncio.create_task(health.keep_running("cluster", role)))
    listener = socket.create_server(("127.0.0.1", 0))
    await stack.enter_async_context(Admin(health, time.time, None).serving(listener))

    async def ask(path, token):
        # As a proxy marks it, so that it does not count as a caller on this machine.
        headers = {"Via": "proxy", "Authorization": f"Bearer {token}"}
        async with aiohttp.request(
            "GET", f"http://127.0.0.1:{listener.getsockname()[1]}{path}", headers=headers
        ) as answer:
            return answer.status, "shop/cart" in await answer.text()

    for token, sees in ("wrong", is_open), (read_token(), True):
        assert [await ask(path, token) for path in ("/readyz", "/healthz")] == [(503, sees), (200, sees)]
        assert (await ask("/metrics", token))[0] == (200 if sees else 401)


def test_the_read_only_token_follows_from_the_other_unless_it_is_set(monkeypatch):
    derived = set()
    for token in "one", "two", "one":
        monkeypatch.setenv("TIDEBOOK_TOKEN", token)
        derived.add(read_token())
    assert len(derived - {"one", "two"}) == 2

    monkeypatch.setenv("TIDEBOOK_READ_TOKEN", "one")
    with pytest.raises(BadInput, match="so it could write"):
        Admin(Health(), time.time, None)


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
