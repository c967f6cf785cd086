"""Byte for byte: neither proxy loses or changes anything silently (RFC 9110, 9112 and 6455)."""

import asyncio
import re

import pytest

from tests.support.gateway import CLOSE, END, KEY, OK, SWITCHING, WEBSOCKET, head, post, undated
from tests.support.live import eventually


@pytest.fixture
async def rig(rig):
    await rig.start(pods=0)
    return rig


def lowered(message):
    """HAProxy writes the names of fields in lower case."""
    return re.sub(rb"\n[\w-]+:", lambda name: name[0].lower(), message)


async def test_fields_keep_their_order_number_and_bytes_both_ways(rig):
    fields = ["x-foo: A", "x-foo: 2", "x-empty: ", "x-latin: caf\xe9", *(f"set-cookie: c{n}=1" for n in range(300))]
    lines = "\r\n".join(fields).encode("latin-1")
    seen = await rig.add_answering_pod(b"HTTP/1.1 299 Quite Fine\r\n%b\r\nContent-Length: 0" % lines + END)

    answer = await rig.exchange(head(*fields, CLOSE, line="GET //a/../%2f? HTTP/1.1"))

    assert answer.startswith(b"HTTP/1.1 299 Quite Fine\r\n%b\r\n" % lines)
    assert lowered(seen[0]).startswith(b"GET //a/../%2f? HTTP/1.1\r\nhost: cart.example\r\n" + lines + b"\r\n")


async def test_trailers_and_interim_answers_are_passed_on(rig):
    hints, body = b"HTTP/1.1 103 Early Hints\r\nLink: </a>" + END, b"2\r\nhi\r\n0\r\nx-sum: 7" + END
    final = b"HTTP/1.1 200 OK\r\nTrailer: X-Sum\r\nTransfer-Encoding: chunked"
    seen = await rig.add_answering_pod(hints + final + END + body, until=b"x-sum: 7" + END)

    answer = await rig.exchange(post("TE: trailers", "Trailer: X-Sum", "Transfer-Encoding: chunked", CLOSE) + body)

    assert lowered(undated(answer)) == lowered(hints + final + b"\r\nConnection: close" + END + body)
    asked = lowered(seen[0])
    assert (asked.endswith(END + body), b"te: trailers\r\n" in asked, b"trailer: X-Sum" in asked) == (True,) * 3


async def test_a_websocket_keeps_its_handshake_and_its_bytes(rig):
    accepted = b"set-cookie: a=1\r\nsec-websocket-extensions: permessage-deflate\r\n"

    async def echo(reader, writer):
        assert lowered(f"\n{KEY}\r\n".encode()) in lowered(await reader.readuntil(END))
        writer.write(SWITCHING.replace(b"Upgrade: w", accepted + b"Upgrade: w") + b"first ")
        writer.write(await reader.readexactly(8))

    await rig.add_raw_pod(echo)
    reader, writer = await rig.call(head(*WEBSOCKET) + b"early ")
    assert accepted in await reader.readuntil(END)
    writer.write(b"\xc1\x00")

    assert await reader.read() == b"first early \xc1\x00"


async def test_a_declined_handshake_keeps_all_of_its_body_and_the_connection(rig):
    await rig.add_answering_pod(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 300000" + END + b"#" * 300_000)

    answers = await rig.exchange(head(*WEBSOCKET) + head(CLOSE))

    assert (answers.count(b"HTTP/1.1 403"), answers.count(b"#")) == (2, 600_000)


async def test_an_offer_of_another_protocol_is_passed_over_and_the_body_is_not(rig):
    seen = await rig.add_answering_pod(OK, until=b"body")

    answer = await rig.exchange(post("Upgrade: h2c", "Connection: Upgrade, close", "Content-Length: 4") + b"body")

    assert (answer.endswith(b"ok"), b"h2c" in seen[0]) == (True, False)


@pytest.mark.parametrize(
    "answer",
    [
        b"SSH-2.0\r\n",
        b"HTTP/1.1 200 OK\r\nA: " + b"a" * 300_000 + END,
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2" + END,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked" + END,
        SWITCHING,
    ],
    ids=["no HTTP", "a huge head", "two lengths", "a coding", "an upgrade unasked"],
)
async def test_an_answer_that_cannot_be_passed_on_is_a_502_and_is_not_asked_for_again(rig, answer):
    seen = await rig.add_answering_pod(answer)

    refusal = await rig.exchange(head(CLOSE))

    assert (refusal[:12], b"cannot be passed on" in refusal, len(seen)) == (b"HTTP/1.1 502", True, 1)


async def test_a_pod_that_accepts_an_upload_early_gets_all_of_it(rig):
    got = []

    async def accepts(reader, writer):
        await reader.readuntil(END)
        writer.write(OK)
        got.append(len(await reader.readexactly(8_000_000)))

    await rig.add_raw_pod(accepts)
    reader, writer = await rig.call(post("Content-Length: 8000000") + b"#")
    await reader.readuntil(b"ok")
    writer.write(bytes(7_999_999))

    assert await eventually(lambda: got, timeout=25) == [8_000_000]


async def test_what_a_pod_says_out_of_turn_is_not_taken_for_the_next_answer(rig):
    async def twice(reader, writer):
        await reader.readuntil(END)
        writer.write(OK + OK.replace(b"ok", b"no"))
        await reader.read()

    await rig.add_raw_pod(twice)

    assert re.findall(END + b"(..)", await rig.exchange(head() + head(CLOSE))) == [b"ok", b"ok"]


async def test_a_kept_connection_does_not_keep_the_only_worker_from_another_caller(rig):
    worker, connections = asyncio.Lock(), []

    async def one_worker(reader, writer):
        connections.append(writer)
        async with worker:
            while await reader.readuntil(END):
                await eventually(lambda: len(connections) > 1)
                writer.write(OK)

    async def insistent():
        while await rig.get():
            pass

    await rig.add_raw_pod(one_worker)
    first = asyncio.create_task(insistent())
    await eventually(lambda: connections)

    assert await rig.get() == (200, "ok")
    first.cancel()
