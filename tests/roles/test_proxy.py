"""What the built-in proxy does with the bytes of HTTP/1 (RFC 9110 and 9112), beyond the contract in tests/gateway."""

import asyncio
import re
import socket
import struct

import aiohttp
import pytest

from tests.support.gateway import CHUNKED, CLOSE, END, OK, Rig, head, post, undated
from tests.support.live import eventually

ON_UVLOOP = True
pytestmark = pytest.mark.usefixtures("time_limit")
HTTP_10 = "GET / HTTP/1.0"


@pytest.fixture
async def rig(stack, serve):
    rig = Rig(stack, serve)
    await rig.start(pods=0)
    return rig


async def test_fields_keep_their_case_order_number_and_bytes_both_ways(rig):
    fields = ["x-foo: 1", "X-Foo: 2", "X-Empty: ", "X-Latin: caf\xe9", *(f"Set-Cookie: c{n}=1" for n in range(300))]
    lines = "\r\n".join(fields).encode("latin-1")
    seen = await rig.add_answering_pod(b"HTTP/1.1 299 Quite Fine\r\n%b\r\nContent-Length: 0" % lines + END)

    answer = await rig.exchange(head(*fields, CLOSE, "Connection: X-Hop", "X-Hop: 1", line="GET //a/../%2f? HTTP/1.1"))

    assert undated(answer) == b"HTTP/1.1 299 Quite Fine\r\n%b\r\nContent-Length: 0\r\nConnection: close" % lines + END
    added = "K-Proxy-Request: activator", "X-Forwarded-For: 127.0.0.1", "X-Forwarded-Host: cart.example"
    assert seen == [head(*fields, *added, "X-Forwarded-Proto: http", line="GET //a/../%2f? HTTP/1.1")]


async def test_http_10_gets_no_interim_answer_no_chunks_and_a_close_where_there_is_no_length(rig):
    await rig.add_answering_pod(b"HTTP/1.1 103 Early Hints" + END + CHUNKED + b"2\r\nhi\r\n0" + END, until=b"body")
    fields = "Connection: keep-alive", "Expect: 100-continue", "Content-Length: 4"

    answer = await rig.exchange(head(*fields, line="POST / HTTP/1.0") + b"body")

    assert undated(answer) == b"HTTP/1.1 200 OK\r\nConnection: close" + END + b"hi"


async def test_http_10_keeps_its_connection_where_there_is_a_length(rig):
    await rig.add_answering_pod(OK)

    answers = await rig.exchange(head("Connection: keep-alive", line=HTTP_10) + head(line=HTTP_10))

    assert re.findall(rb"Connection: (\S+)\s+ok", answers) == [b"keep-alive", b"close"]


@pytest.mark.parametrize("line", ["GET / HTTP/1.1", HTTP_10])
async def test_a_caller_that_half_closes_is_answered_even_from_zero(rig, line):
    reader, writer = await rig.call(head(line=line))
    writer.write_eof()
    # The gateway asks whether it still listens. This pod would take a half-close for a hang-up.
    first = await reader.readexactly(2)
    await rig.add_pod()

    answer = first + await reader.read()
    assert (answer.startswith(b"HTTP/1.1 200 OK\r\n"), answer.endswith(b"pod-0")) == (True, True)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (b"HTTP/1.0 200 OK\nA: b\n\nhi", b"A: b\r\nTransfer-Encoding: chunked\r\n%b2\r\nhi\r\n0" + END),
        (b"HTTP/1.1 304 OK\r\nContent-Length: 9" + END, b"Content-Length: 9\r\n%b"),
        (b"HTTP/1.1 204 OK" + END, b"%b"),
    ],
    ids=["to the close, with bare line feeds", "not modified", "no content"],
)
async def test_each_way_to_end_an_answer_is_understood(rig, answer, expected):
    await rig.add_answering_pod(answer)

    passed = undated(await rig.exchange(head(CLOSE)))

    assert passed.partition(b"OK\r\n")[2] == expected % (b"Connection: close" + END)


@pytest.mark.parametrize("line", ["GET / HTTP/1.1", HTTP_10])
@pytest.mark.parametrize(
    "half", [CHUNKED + b"2\r\nhi\r\n", CHUNKED + b"2\r\nhigh\r\n0" + END, OK[:-1]], ids=["chunks", "garbled", "length"]
)
async def test_an_answer_that_breaks_off_ends_in_a_reset_and_is_not_asked_for_again(rig, line, half):
    seen = await rig.add_answering_pod(half)

    with pytest.raises(ConnectionResetError):
        await rig.exchange(head(line=line))
    assert len(seen) == 1


async def test_a_reset_is_not_taken_for_the_end_of_an_answer_that_has_no_length(rig):
    loop, listening = asyncio.get_running_loop(), rig.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    listening.setblocking(False)
    await rig.add_pod(address=f"127.0.0.1:{listening.getsockname()[1]}")
    calling = asyncio.create_task(rig.get(method="POST"))

    with (await loop.sock_accept(listening))[0] as pod:
        await loop.sock_recv(pod, 4096)
        # With no turn of the loop between them, the gateway finds the data and the reset together.
        pod.send(b"HTTP/1.0 200 OK" + END + b"half")
        pod.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with pytest.raises(aiohttp.ClientError):
        await calling


REFUSED = {
    "TLS": (b"\x16\x03\x01", 400),
    "no host": (b"GET / HTTP/1.1" + END, 400),
    "two hosts": (head("Host: other"), 400),
    "a folded field": (head("A: b", " c"), 400),
    "a bare line feed": (head("A: b\nC: d"), 400),
    "two lengths": (post("Content-Length: 1", "Content-Length: 2"), 400),
    "a length and chunks": (post("Content-Length: 1", "Transfer-Encoding: chunked"), 400),
    "chunks in 1.0": (head("Transfer-Encoding: chunked", line=HTTP_10), 400),
    "a bad chunk": (post("Transfer-Encoding: chunked") + b"-1\r\n", 400),
    "a bad trailer": (post("Transfer-Encoding: chunked") + b"0\r\nno colon\r\n\r\n", 400),
    "empty lines": (b"\r\n" * 1000, 400),
    "a huge head": (head("A: " + "a" * 300_000), 431),
    "a coding": (post("Transfer-Encoding: gzip, chunked"), 501),
    "CONNECT": (head(line="CONNECT cart.example:80 HTTP/1.1"), 501),
    "HTTP/2": (head(line="GET / HTTP/2.0"), 505),
}


async def test_a_request_that_could_be_read_in_two_ways_is_refused_with_the_cause(rig):
    await rig.add_raw_pod(lambda reader, _: reader.read())

    answers = {name: await rig.exchange(request) for name, (request, _) in REFUSED.items()}

    assert {name: int(answer[9:12]) for name, answer in answers.items()} == {n: s for n, (_, s) in REFUSED.items()}
    assert all(b"The request is refused: " in answer for answer in answers.values())
    await eventually(lambda: not rig.queue.in_flight)


async def test_a_url_names_the_host_and_connection_cannot_remove_the_length(rig):
    seen = await rig.add_answering_pod(OK, until=b"body")
    request = b"PUT http://cart.example?a HTTP/1.1\r\nHost: other\r\nConnection: close, Content-Length\r\n"

    await rig.exchange(request + b"Content-Length: 4" + END + b"body")

    assert seen[0].startswith(b"PUT /?a HTTP/1.1\r\nHost: cart.example\r\nContent-Length: 4\r\n")


async def test_a_pod_that_refuses_an_upload_and_closes_is_heard(rig):
    await rig.add_answering_pod(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2" + END + b"no")

    for _ in range(5):
        answer = await rig.exchange(post("Content-Length: 8000000") + bytes(8_000_000))
        assert (answer[:12], answer[-2:]) == (b"HTTP/1.1 413", b"no")
