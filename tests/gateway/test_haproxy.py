"""What only HAProxy has: TLS, an access log, reloads, and a life apart from Tidebook's."""

import asyncio
import os
import signal
import ssl
import subprocess
from ipaddress import ip_address, ip_network
from socket import create_server

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.support.gateway import CHUNKED, CLOSE, END, OK, SWITCHING, WEBSOCKET, call, head, post
from tests.support.haproxy import LOOPBACK
from tests.support.live import eventually
from tests.support.roles import NAME
from tidebook.domain.errors import BadInput
from tidebook.infra.haproxy import config, process
from tidebook.infra.haproxy.config import Bind
from tidebook.infra.haproxy.tls import TlsFiles
from tidebook.infra.platform.callers import Callers
from tidebook.infra.platform.workloads import Pod

pytestmark = pytest.mark.slow


def make_certificate(folder, name):
    files = TlsFiles(folder / f"{name}.crt", folder / f"{name}.key")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=cart.example"
    names = ["-addext", "subjectAltName=DNS:cart.example", "-out", files.certificate, "-keyout", files.key]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    return files


async def over_tls(rig, trusted, request=None, protocol="http/1.1"):
    """The protocol that was agreed on, and the answer. None if the gateway's certificate is not the trusted one."""
    context = ssl.create_default_context(cadata=trusted)
    context.set_alpn_protocols([protocol])
    try:
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", rig.sidecar.tls_port, ssl=context, server_hostname="cart.example"
        )
    except ssl.SSLCertVerificationError:
        return None
    agreed = writer.get_extra_info("ssl_object").selected_alpn_protocol()
    writer.write(request or b"")
    answer = await reader.read() if request else b""
    writer.transport.abort()
    return agreed, answer


async def reload(rig, **changes):
    """Returns once the new worker has the routes."""
    await rig.haproxy.change(**changes)
    await rig.gateway.proxy.settle()


async def test_tls_is_served_and_a_renewed_certificate_is_taken_up_under_way(haproxy, tmp_path, monkeypatch):
    async def scheme(request):
        if request.path == "/hold":
            await haproxy.finish.wait()
        return web.Response(text=request.headers["X-Forwarded-Proto"])

    monkeypatch.setattr(process, "LOOK_S", 0.05)
    haproxy.tls, renewed = make_certificate(tmp_path, "first"), make_certificate(tmp_path, "second")
    old, new = haproxy.tls.certificate.read_text(), renewed.certificate.read_text()
    await haproxy.start(handler=scheme)
    assert (await over_tls(haproxy, old, protocol="h2"), await haproxy.get()) == (("h2", b""), (200, "http"))
    under_way = asyncio.create_task(over_tls(haproxy, old, head(CLOSE, line="GET /hold HTTP/1.1")))
    await eventually(lambda: haproxy.queue.in_flight)

    # While only one of the two files is new, they do not match.
    renewed.certificate.replace(haproxy.tls.certificate)
    await haproxy.next_sample()
    await haproxy.next_sample()
    assert await over_tls(haproxy, old)
    renewed.key.replace(haproxy.tls.key)
    while not await over_tls(haproxy, new):
        await asyncio.sleep(0.02)

    assert (await over_tls(haproxy, new, head(CLOSE)))[1].endswith(END + b"https")
    haproxy.finish.set()
    assert (await under_way)[1].endswith(END + b"https")


async def test_tls_files_that_cannot_be_used_are_refused_with_the_cause(haproxy, tmp_path):
    one, other = make_certificate(tmp_path, "one"), make_certificate(tmp_path, "other")
    cases = {
        TlsFiles(one.certificate, other.key): "the key is not the certificate's",
        TlsFiles(one.certificate, one.certificate): "they must be PEM, with no passphrase",
        TlsFiles(one.certificate, tmp_path / "none"): "none cannot be read: No such file",
    }
    for haproxy.tls, cause in cases.items():
        with pytest.raises(BadInput, match=cause):
            await haproxy.open_proxy()


async def test_across_a_reload_requests_are_counted_the_limit_holds_and_those_that_wait_are_served(haproxy):
    await haproxy.start({"container-concurrency": "2"})
    before = haproxy.send(4)
    await eventually(lambda: (len(haproxy.inside), haproxy.queue.waiting) == (2, 2))
    *_, old_worker = await haproxy.haproxy.workers()

    await reload(haproxy, access_log=True)
    after = haproxy.send(3)
    await eventually(lambda: haproxy.queue.waiting == 5)

    assert (await haproxy.haproxy.workers())[-2] is old_worker
    assert (round((await haproxy.next_sample()).concurrency), haproxy.inside) == (7, ["pod-0"] * 2)
    assert haproxy.platform.hooks.in_flight() == {"pod-0": 2}
    await haproxy.add_pod()
    await eventually(lambda: sorted(haproxy.inside) == ["pod-0", "pod-0", "pod-1", "pod-1"])
    haproxy.finish.set()
    assert [status for status, _ in await asyncio.gather(*before, *after)] == [200] * 7
    # The first pod's slots are the new worker's now.
    haproxy.finish.clear()
    again = haproxy.send(4)
    await eventually(lambda: len(haproxy.inside) == 4)
    haproxy.finish.set()
    await asyncio.gather(*again)


async def test_a_workload_with_the_longest_name_keeps_its_waiting_requests_across_a_reload(haproxy):
    await haproxy.start()
    name, inventory = f"{'n' * 63}/{'w' * 253}", haproxy.platform.inventory
    workload = replace(inventory.workloads[NAME], name=name, hosts=("long.example",))
    inventory.update(name, replace(workload, ready=()))
    await haproxy.gateway.proxy.settle()
    held = asyncio.create_task(haproxy.get(headers={"Host": "long.example"}))
    await eventually(lambda: haproxy.gateway.router.counts[name].waiting)

    await reload(haproxy, access_log=True)
    inventory.update(name, workload)

    assert await held == (200, "pod-0")


async def test_a_configuration_that_haproxy_refuses_leaves_the_last_good_one_serving(haproxy, monkeypatch):
    await haproxy.start()
    good = haproxy.sidecar.folder.config.resolve()

    # Only the reload itself finds that a port is taken.
    with create_server(("127.0.0.1", 0)) as taken:
        await reload(haproxy, peers=Bind(LOOPBACK, taken.getsockname()[1]))
    assert await haproxy.get() == (200, "pod-0")
    monkeypatch.setattr(config, "_ACCESS_LOG", "%[no_such_thing]")
    with pytest.raises(BadInput, match=r"refuses its configuration.*no_such_thing"):
        await reload(haproxy, access_log=True)

    assert (await haproxy.get(), haproxy.sidecar.folder.config.resolve()) == ((200, "pod-0"), good)


async def test_no_name_or_host_becomes_configuration_a_command_or_another_record(haproxy):
    await haproxy.start()
    (pod,), workload = haproxy.queue.workload.ready, haproxy.queue.workload
    before = haproxy.sidecar.folder.config.resolve()
    text = 'a b;shutdown frontend gateway\n\\"|host,cart.example|remove,shop/cart,%[src] <<'

    odd = replace(workload, name=f"a/{text}", hosts=(text, "odd.example"), ready=(pod._replace(name=text),))
    haproxy.platform.inventory.update(odd.name, odd)
    await haproxy.gateway.proxy.settle()

    assert [await haproxy.get(), await haproxy.get(headers={"Host": "odd.example"})] == [(200, "pod-0")] * 2
    assert haproxy.sidecar.folder.config.resolve() == before


async def test_a_thousand_workloads_come_and_go_with_no_reload_and_only_the_busy_are_read(haproxy):
    await haproxy.start()
    workload, workers = haproxy.queue.workload, await haproxy.haproxy.workers()

    for number in range(1000):
        name = f"shop/app-{number}"
        haproxy.platform.inventory.update(name, replace(workload, name=name, hosts=(f"app-{number}.shop",)))
    await haproxy.gateway.proxy.settle()
    held = asyncio.create_task(haproxy.get("/hold", headers={"Host": "app-999.shop"}))
    await eventually(lambda: haproxy.gateway.proxy._busy == {"shop/app-999"})
    for number in range(1000):
        haproxy.platform.inventory.update(f"shop/app-{number}", None)
    await haproxy.gateway.proxy.settle()
    haproxy.finish.set()

    assert (await held, (await haproxy.get(headers={"Host": "app-999.shop"}))[0]) == ((200, "pod-0"), 404)
    assert (await haproxy.haproxy.workers())[-1] is workers[-1]
    await eventually(lambda: list(haproxy.gateway.proxy._counts) == [NAME])


async def test_a_pod_that_turns_unready_counts_as_busy_until_haproxy_knows(haproxy):
    await haproxy.start()

    haproxy.platform.change(ready=())

    assert "pod-0" in haproxy.platform.hooks.traffic()
    await haproxy.gateway.proxy.settle()
    assert haproxy.platform.hooks.traffic() == {}


async def test_an_haproxy_that_comes_back_is_given_its_routes_and_silence_is_not_reported_as_no_load(haproxy):
    await haproxy.start()
    (lost,) = haproxy.send(1)
    await eventually(lambda: haproxy.queue.in_flight)
    *_, worker = await haproxy.haproxy.workers()

    os.kill(worker.pid, signal.SIGSTOP)
    try:
        await eventually(haproxy.gateway.proxy.problem)
        reported = len(haproxy.reports)
        await asyncio.sleep(0.7)
        assert len(haproxy.reports) == reported
    finally:
        os.kill(worker.pid, signal.SIGKILL)
    await asyncio.gather(lost, return_exceptions=True)
    await haproxy.gateway.proxy.settle()

    assert (await haproxy.get(), haproxy.gateway.proxy.problem()) == ((200, "pod-0"), "")
    await eventually(lambda: not haproxy.queue.in_flight)


async def test_the_access_log_has_one_line_for_a_request_and_only_when_asked_for(haproxy):
    await haproxy.start(pods=0)
    await haproxy.add_pod(address=f"127.0.0.1:{haproxy.sidecar.tls_port}")
    await haproxy.add_pod()
    await haproxy.get("/unlogged")
    await reload(haproxy, access_log=True)

    await haproxy.exchange(head(CLOSE, line='GET /lo"gged?token=secret HTTP/1.1'))

    lines = await eventually(lambda: [line for line in haproxy.sidecar.log.read_text().split("\n") if "gged" in line])
    assert [line.split()[:1] + line.split()[2:7] for line in lines] == [
        ["127.0.0.1", '"cart.example"', '"GET"', '"/lo#22gged"', "HTTP/1.1", "200"]
    ]


@pytest.mark.parametrize(("setting", "parts"), [("response-idle-timeout", 20), ("request-timeout", 10_000)])
@pytest.mark.parametrize("fields", [("Accept: text/event-stream",), WEBSOCKET], ids=["events", "websocket"])
async def test_a_stream_is_cut_at_a_timeout_that_was_set(haproxy, setting, parts, fields):
    async def streams(reader, writer):
        await reader.readuntil(END)
        writer.write(SWITCHING if fields == WEBSOCKET else CHUNKED)
        for _ in range(parts):
            writer.write(b"1\r\n#\r\n")
            await asyncio.sleep(0.03)
        await reader.read()

    await haproxy.start({setting: "400ms"}, pods=0)
    exchange = asyncio.create_task(haproxy.exchange(head(*fields)))
    # One of the two has waited for long enough to have passed through HAProxy twice.
    await asyncio.sleep(0.2 if fields == WEBSOCKET else 0)
    await haproxy.add_raw_pod(streams)

    got = (await exchange).count(b"#")

    assert got == parts if setting == "response-idle-timeout" else 0 < got < parts
    await eventually(lambda: not haproxy.queue.in_flight)


async def test_an_answer_that_trickles_is_cut_at_the_request_timeout_and_frees_its_slot(haproxy):
    async def trickles(reader, writer):
        await reader.readuntil(END)
        writer.write(CHUNKED)
        for _ in range(300):
            writer.write(b"1\r\n#\r\n")
            await asyncio.sleep(0.03)

    await haproxy.start({"request-timeout": "400ms", "container-concurrency": "1"}, pods=0)
    await haproxy.add_raw_pod(trickles)

    assert 0 < (await haproxy.exchange(head())).count(b"#") < 300
    await eventually(lambda: not haproxy.queue.in_flight)


async def test_the_peer_port_serves_only_known_gateways_and_keeps_the_first_caller(haproxy):
    async def callers(request):
        return web.Response(text=f"{request.headers['X-Forwarded-For']} {'Tidebook-Route' in request.headers}")

    async def passed_on():
        request = head(CLOSE, f"Tidebook-Route: {NAME}", "X-Forwarded-For: 203.0.113.7")
        reader, _ = await call(haproxy.stack, haproxy.sidecar.peer_port, request.replace(b"cart.example", b"short"))
        return await reader.read()

    await haproxy.start(handler=callers)
    await reload(haproxy, peers=Bind(LOOPBACK, haproxy.sidecar.peer_port))
    assert (await passed_on()).startswith(b"HTTP/1.1 403")

    haproxy.gateway.proxy.set_peers(frozenset(["127.0.0.1"]))
    await haproxy.gateway.proxy.settle()

    assert (await passed_on()).endswith(END + b"203.0.113.7 False")


async def test_a_caller_with_an_ipv6_address_is_judged_by_its_network(haproxy):
    await haproxy.start(callers=Callers("six", ip_network("::/0").address_exclude(ip_network("::2/128"))))
    await reload(haproxy, gateway=Bind(ip_address("::1"), haproxy.port))

    reader, writer = await asyncio.open_connection("::1", haproxy.port)
    writer.write(head(CLOSE))

    assert (await reader.read()).endswith(b"pod-0")
    writer.close()


async def test_a_pod_may_have_an_ipv6_address(haproxy):
    async def answer(reader, writer):
        if await reader.read(1):
            writer.write(OK)
        writer.close()

    await haproxy.start(pods=0)
    port = haproxy.sidecar.tls_port
    await haproxy.change(ready=(Pod("six", f"[::1]:{port}", "", 0),))
    (request,) = haproxy.send(1)
    await eventually(lambda: haproxy.queue.waiting)

    haproxy.stack.callback((await asyncio.start_server(answer, "::1", port)).close)

    assert await request == (200, "ok")


async def test_a_long_line_in_the_access_log_frees_its_slot(haproxy):
    haproxy.access_log = True
    await haproxy.start({"container-concurrency": "1", "queue-timeout": "1s"})

    assert [await haproxy.get("/" + "a" * length) for length in (8000, 1)] == [(200, "pod-0")] * 2


async def test_a_request_that_is_sent_again_after_a_reload_does_not_wait_for_its_own_slot(haproxy):
    seen = []

    async def fails_once(reader, writer):
        seen.append(await reader.readuntil(END))
        if len(seen) == 1:
            await haproxy.finish.wait()
        else:
            writer.write(OK)

    await haproxy.start({"container-concurrency": "1", "queue-timeout": "3s"}, pods=0)
    await haproxy.add_raw_pod(fails_once)
    request = asyncio.create_task(haproxy.get())
    await eventually(lambda: seen)
    await reload(haproxy, access_log=True)

    haproxy.finish.set()

    assert ((await request)[0], len(seen)) == (200, 2)


async def test_a_post_over_http2_whose_pod_fails_is_not_repeated_by_a_real_client(haproxy):
    runs = []

    async def fails(reader, _):
        runs.append(await reader.readuntil(b"pay"))

    await haproxy.start(pods=0)
    await haproxy.add_raw_pod(fails)
    options = "--silent --noproxy * --http2-prior-knowledge --header Host:cart.example --write-out %{http_code}"
    url = f"http://127.0.0.1:{haproxy.port}"
    curl = await asyncio.create_subprocess_exec("curl", *options.split(), "--data", "pay", url, stdout=subprocess.PIPE)

    assert ((await curl.communicate())[0][-3:], len(runs)) == (b"502", 1)


async def test_a_drain_waits_for_a_body_that_is_still_coming(haproxy):
    await haproxy.start()
    reader, writer = await haproxy.call(post("Content-Length: 4") + b"ab")
    await haproxy.get()
    draining = asyncio.create_task(haproxy.gateway.drain())

    assert not (await asyncio.wait([draining], timeout=1))[0]
    writer.write(b"cd")
    assert b" 200 " in await reader.readline()
    await draining
