"""The scraper's HTTP client, against servers that answer with exactly the bytes that a test gives."""

import asyncio
from contextlib import closing

import pytest
import uvloop

from tests.support.live import eventually
from tidebook.infra.scraping import polling
from tidebook.infra.scraping.polling import KeepAliveClient, Request, TooLong, get

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
OTHER = OK.replace(b"\nok", b"\nno")
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"
LAST = OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n")
# In a server's script: it closes the connection.
CLOSE = None

on_both_loops = pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])


class Server:
    """Gives each request the next entry of the script: a tuple of things to do."""

    def __init__(self, script):
        self.script = list(script)
        self.connections = self.ended = 0

    async def handle(self, reader, writer):
        self.connections += 1
        with closing(writer):
            try:
                while await reader.readuntil(b"\r\n\r\n"):
                    for data in self.script.pop(0):
                        if data is CLOSE:
                            return
                        writer.write(data)
            except (asyncio.IncompleteReadError, ConnectionError):
                self.ended += 1


def play(new_loop, script, scene):
    async def run():
        server = Server(script)
        async with await asyncio.start_server(server.handle, "127.0.0.1", 0) as listener, asyncio.timeout(30):
            request = Request.of(f"127.0.0.1:{listener.sockets[0].getsockname()[1]}", "/", {}, 100, keep=True)
            with closing(KeepAliveClient()) as client:
                return await scene(client, request, server)

    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(run())


@on_both_loops
@pytest.mark.parametrize(
    ("script", "outcomes", "connections"),
    [
        pytest.param([[OK], [OK]], [b"ok", b"ok"], 1, id="kept"),
        pytest.param([[OK], [OTHER], [OK]], [b"ok", b"no", b"ok"], 1, id="a known head"),
        pytest.param([[OK], [OK + OTHER], [OK]], [b"ok"] * 3, 2, id="two answers after a known head"),
        pytest.param([[CHUNKED], [CHUNKED]], [b"ok", b"ok"], 1, id="chunks"),
        pytest.param([[LAST], [LAST], [LAST]], [b"ok"] * 3, 3, id="not to be kept"),
        pytest.param([[OK], [CLOSE], [OK]], [b"ok", b"ok"], 2, id="closed as it is used"),
        pytest.param([[OK], [CLOSE], [CLOSE]], [b"ok", ConnectionError], 2, id="tried again only once"),
        pytest.param([[OK], [OK[:-1], CLOSE]], [b"ok", ConnectionError], 1, id="broken off"),
        pytest.param([[OK + OTHER], [OK]], [b"ok", b"ok"], 2, id="two answers"),
        pytest.param([[b"HTTP/1.0 200 OK\r\n\r\nok", CLOSE], [OK]], [b"ok", b"ok"], 2, id="until it closes"),
        pytest.param([[b"SSH-2.0\r\n"], [OK]], [ConnectionError, b"ok"], 2, id="not HTTP"),
        pytest.param([[OK.replace(b": 2", b": 102") + b"x" * 100], [OK]], [TooLong, b"ok"], 2, id="too long"),
    ],
)
def test_each_request_gets_its_own_answer_or_an_error(new_loop, script, outcomes, connections):
    async def scene(client, request, server):
        found = []
        for _ in outcomes:
            try:
                found.append((await get(client, request)).body)
            except OSError as error:
                found.append(type(error))
        return found, server.connections

    assert play(new_loop, script, scene) == (outcomes, connections)


@on_both_loops
@pytest.mark.parametrize("turns", range(6))
def test_a_request_that_is_given_up_at_any_step_gets_no_answer_and_leaves_no_connection(new_loop, turns):
    async def scene(client, request, server):
        received = []
        sent = client.send(request, received.append)
        for _ in range(turns):
            await asyncio.sleep(0)
        sent.cancel()
        # The server takes connections in turn, so it has seen the first when it sees this one end.
        _, writer = await asyncio.open_connection(*request.address.split(":"))
        writer.close()
        await eventually(lambda: server.ended == server.connections > 0)
        return received

    assert play(new_loop, [[]], scene) == []


@on_both_loops
def test_a_connection_that_is_no_longer_used_is_closed(new_loop, monkeypatch):
    async def scene(client, request, server):
        await get(client, request)
        await eventually(lambda: server.ended)
        return (await get(client, request)).body, server.connections

    monkeypatch.setattr(polling, "IDLE_S", 0.05)

    assert play(new_loop, [[OK], [OK]], scene) == (b"ok", 2)
