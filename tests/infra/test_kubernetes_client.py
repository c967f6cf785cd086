"""Answers that a real API server cannot be made to give on demand, from a scripted one."""

import asyncio
import json
import ssl
import time

import pytest
from aiohttp import web

from tests.infra.test_lost_peers import vanish
from tests.support.live import eventually
from tidebook.consumers.role import cancel
from tidebook.infra.http import keepalive
from tidebook.infra.kubernetes import cache, selectors
from tidebook.infra.kubernetes.api import ORDERS, STATUSES, URGENT, Api, Kind, RateLimit
from tidebook.infra.kubernetes.cache import Informer, Source
from tidebook.infra.kubernetes.http_proxy import proxy_for

THINGS = Kind("v1", "things")


def thing(name, version):
    return {"metadata": {"namespace": "n", "name": name, "resourceVersion": version}}


def page(version, *names, more=None):
    metadata = {"resourceVersion": version, "continue": more}
    return web.json_response({"metadata": metadata, "items": [thing(name, version) for name in names]})


def stream(*events):
    return web.Response(text="".join(json.dumps({"type": kind, "object": item}) + "\n" for kind, item in events))


def hang(_):
    return asyncio.Future()


async def silent(request):
    """A watch that lasts its time, and says nothing."""
    answer = web.StreamResponse()
    await answer.prepare(request)
    await asyncio.sleep(float(request.query["timeoutSeconds"]))
    return answer


async def endless(request):
    await web.StreamResponse().prepare(request)
    await asyncio.Future()


@pytest.fixture
def connect(stack, tmp_path):
    async def connected(url):
        clusters = [{"name": "c", "cluster": {"server": url}}]
        config = {"clusters": clusters, "contexts": [{"name": "c", "context": {"cluster": "c"}}], "users": []}
        (tmp_path / "config").write_text(json.dumps(config | {"current-context": "c"}))
        api = Api(1000, time.time, read_only=True)
        stack.push_async_callback(api.aclose)
        await api.open(str(tmp_path / "config"))
        return api

    return connected


@pytest.fixture
def follow(serve, stack, connect):
    """An informer on a server that gives these answers in turn. Its `asked` has the time and query of each request."""

    async def following(*script):
        answers, asked = iter(script), []

        async def handle(request):
            asked.append((time.monotonic(), request.query))
            answer = next(answers, hang)
            return await answer(request) if callable(answer) else answer

        api = await connect(f"http://{await serve(handle)}")
        informer = Informer(api, Source(THINGS), None, lambda _: None)
        informer.asked = asked
        stack.push_async_callback(cancel, asyncio.create_task(informer.run()))
        return informer

    return following


async def test_the_informer_pages_follows_bookmarks_waits_on_429_and_lists_again_after_410(follow):
    informer = await follow(
        page("1", "a", more="next"),
        page("1", "b"),
        stream(("ADDED", thing("c", "2")), ("BOOKMARK", {"metadata": {"resourceVersion": "7"}})),
        page("8"),
        web.json_response({"message": "slow down"}, status=429, headers={"Retry-After": "1"}),
        stream(("ERROR", {"code": 410, "message": "too old"})),
        page("9", "c", "d"),
    )
    await eventually(lambda: len(informer.asked) == 8)

    times, queries = zip(*informer.asked, strict=True)
    positions = [query.get("continue") or query.get("resourceVersion") or f"list {query['limit']}" for query in queries]
    assert positions == ["list 500", "next", "1", "list 1", "7", "7", "list 500", "9"]
    assert times[5] - times[4] >= 1
    assert (sorted(informer.objects), informer.error) == ([("n", "c"), ("n", "d")], None)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (lambda: [silent, page("3")], "is ahead of the server, as after a restore of etcd"),
        (lambda: [silent, page("9"), silent, page("9")], "has missed changes"),
        (lambda: [endless], "has hung"),
        (lambda: [web.Response(text="[]\n")], "is unreadable"),
    ],
    ids=["restored", "silent", "endless", "garbled"],
)
async def test_a_watch_that_shows_nothing_is_noticed_and_the_kind_is_listed_again(follow, monkeypatch, script, cause):
    monkeypatch.setattr(cache, "WATCH_S", 0.05)
    monkeypatch.setattr(cache, "LATE_S", 0.3 if cause == "has hung" else 30)

    informer = await follow(page("5", "old"), *script(), page("9", "new"))

    await eventually(lambda: list(informer.objects) == [("n", "new")] and cause in str(informer.error))


async def test_a_cluster_without_bookmarks_is_listed_ever_less_often_and_counts_as_well(follow, monkeypatch):
    monkeypatch.setattr(cache, "WATCH_S", 0.01)
    script = [page("1")]
    for watches in 2, 4:
        script += [answer for _ in range(watches) for answer in (silent, page("9"))] + [page("1")]

    informer = await follow(*script)

    await eventually(lambda: len(informer.asked) > len(script))
    assert [index for index, (_, query) in enumerate(informer.asked) if query.get("limit") == "500"] == [0, 5, 14]
    assert informer.error is None


async def test_a_watch_whose_server_is_lost_begins_again_long_before_its_time_is_up(follow, monkeypatch):
    monkeypatch.setattr(keepalive, "PROBES", 1)
    monkeypatch.setattr(cache, "PROBE_S", 1)

    async def lost(request):
        await web.StreamResponse().prepare(request)
        # Until its acknowledgement has come, the answer would be sent again, which is a sign of life.
        await asyncio.sleep(0.1)
        vanish(request.transport)
        await asyncio.Future()

    informer = await follow(page("1"), lost, page("2", "new"))

    await eventually(lambda: informer.objects)


async def test_a_watch_outlives_credentials_that_cannot_be_renewed_for_a_while(follow, tmp_path):
    refusals = (web.json_response({"message": "expired"}, status=401) for _ in range(2))
    informer = await follow(page("1"), *refusals, page("2", "new"))
    (tmp_path / "config").unlink()

    await eventually(lambda: informer.objects)


async def test_a_clusters_certificate_is_judged_as_kubectl_does_on_every_python(follow, monkeypatch):
    newer = ssl.create_default_context()
    newer.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda **_: newer)

    await follow()

    assert not newer.verify_flags & ssl.VERIFY_X509_STRICT
    assert (newer.verify_mode, newer.check_hostname) == (ssl.CERT_REQUIRED, True)


async def test_a_shadow_cannot_write(connect):
    with pytest.raises(RuntimeError, match="a shadow tried to patch"):
        await (await connect("http://127.0.0.1")).call("patch", THINGS, "n", "a", {})


async def test_a_slow_server_is_sent_few_requests_at_once_and_a_wake_still_gets_through(serve, connect):
    held, let_go = [], asyncio.Event()

    async def handle(request):
        if not request.path.endswith("wake"):
            held.append(request)
            await let_go.wait()
        return web.json_response({})

    api = await connect(f"http://{await serve(handle)}")
    statuses = asyncio.gather(*(api.call("get", THINGS, "n", "status", priority=STATUSES) for _ in range(100)))
    await eventually(lambda: len(held) >= 16)
    await api.call("get", THINGS, "n", "wake", priority=URGENT)

    assert len(held) == 16
    let_go.set()
    assert len(await statuses) == 100


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.96.0.1:443", "example.com, 10.96.0.0/12", True),
        ("10.128.0.1:443", "10.96.0.0/12", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("10.96.0.1", "10.96.0.1:80,96.0.1,fd00::/8", False),
        ("api.example.com", "EXAMPLE.com", True),
        ("api.example.com", "*.example.com", True),
        ("example.com", ".example.com", False),
        ("badexample.com", "example.com,10.0.0.0/8,", False),
        ("example.com", "other,*", True),
        ("127.0.0.1:6443", "", True),
        ("localhost", "", True),
    ],
)
def test_no_proxy_means_what_it_means_to_kubectl(server, no_proxy, direct):
    environment = {"https_proxy": "proxy:3128", "NO_PROXY": no_proxy, "no_proxy": "" if not no_proxy else "*"}

    assert proxy_for(f"https://{server}", environment) == (None if direct else "http://proxy:3128")


async def test_requests_take_the_proxy_unless_a_range_covers_the_server(serve, connect, monkeypatch):
    def answer_as(name):
        async def handle(request):
            return web.json_response({"by": name, "as": request.headers.get("Proxy-Authorization")})

        return serve(handle)

    server = await answer_as("server")
    monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@{await answer_as('proxy')}")
    monkeypatch.delenv("http_proxy", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.0/24")

    assert await (await connect(f"http://{server}")).call("get", THINGS) == {"by": "server", "as": None}
    assert await (await connect("http://api.invalid")).call("get", THINGS) == {
        "by": "proxy",
        "as": "Basic bWU6c2VjcmV0",
    }


async def test_past_the_rate_limit_wakes_go_first():
    now, order = 0.0, []
    limit = RateLimit(2, lambda: now)

    async def take(name, priority):
        await limit.turn(priority)
        order.append(name)

    names = [("first", STATUSES), ("second", STATUSES), ("status", STATUSES), ("order", ORDERS), ("wake", URGENT)]
    tasks = [asyncio.create_task(take(*each)) for each in names]
    await asyncio.sleep(0.01)
    assert order == ["first", "second"]

    now = 1.0
    await eventually(lambda: len(order) == 4)
    await cancel(*tasks)
    assert order[2:] == ["wake", "order"]


async def test_a_wake_finds_a_token_however_many_other_writes_wait():
    limit = RateLimit(10, lambda: 0.0)
    others = [asyncio.create_task(limit.turn(ORDERS)) for _ in range(20)]
    await eventually(lambda: any(task.done() for task in others))

    async with asyncio.timeout(5):
        await limit.turn(URGENT)
        await limit.turn(URGENT)

    assert sum(task.done() for task in others) == 8
    await cancel(*others)


async def test_a_connection_is_kept_open_for_the_next_write_even_if_its_request_is_refused(
    serve, connect, stack, monkeypatch
):
    async def handle(request):
        asked.append((request.path, request.transport.get_extra_info("peername")))
        return web.json_response({}, status=403)

    asked = []
    monkeypatch.setattr("tidebook.infra.kubernetes.api.KEEP_WARM_S", 0.01)
    api = await connect(f"http://{await serve(handle)}")
    stack.push_async_callback(cancel, asyncio.create_task(api.keep_warm()))
    await eventually(lambda: len(asked) >= 3)

    assert set(asked) == {("/api", asked[0][1])}


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("app=a", True),
        ("app==a,tier!=web", False),
        ("app in (a, b),!gone", True),
        ("app notin (a)", False),
        ("tier", True),
    ],
)
def test_selectors_as_text(selector, matches):
    assert selectors.matches({"app": "a", "tier": "web"}, selectors.parse_selector(selector)) == matches
