"""gRPC through HAProxy, between a real client and a real server."""

import asyncio

import grpc
import pytest

from tests.support.live import eventually

pytestmark = pytest.mark.slow


class Words:
    """A service of each form of call. Its messages are plain bytes."""

    def __init__(self):
        self.running = self.most_running = self.flooded = 0

    async def unary(self, word, context):
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(0.02)
        self.running -= 1
        context.set_trailing_metadata([("x-length", str(len(word)))])
        if word == b"missing":
            await context.abort(grpc.StatusCode.NOT_FOUND, "no such word")
        return word.upper()

    async def spell(self, word, _):
        for letter in word:
            yield bytes([letter])

    async def flood(self, word, _):
        while True:
            self.flooded += 1
            yield word

    async def join(self, words, _):
        return b"".join([word async for word in words])

    async def echo(self, words, _):
        async for word in words:
            yield word

    async def serve(self, stack):
        server = grpc.aio.server()
        methods = {
            "Unary": grpc.unary_unary_rpc_method_handler(self.unary),
            "Spell": grpc.unary_stream_rpc_method_handler(self.spell),
            "Flood": grpc.unary_stream_rpc_method_handler(self.flood),
            "Join": grpc.stream_unary_rpc_method_handler(self.join),
            "Echo": grpc.stream_stream_rpc_method_handler(self.echo),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Words", methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        stack.push_async_callback(server.stop, None)
        return f"127.0.0.1:{port}"


async def channel_to(rig):
    options = [("grpc.default_authority", "cart.example"), ("grpc.enable_http_proxy", 0)]
    # Each channel is a client with a connection of its own.
    options.append(("grpc.use_local_subchannel_pool", 1))
    return await rig.stack.enter_async_context(grpc.aio.insecure_channel(f"127.0.0.1:{rig.port}", options))


async def test_all_four_forms_of_call_are_held_at_zero_and_then_served(haproxy):
    await haproxy.start(pods=0, protocol="h2c")
    channel = await channel_to(haproxy)

    unary = channel.unary_unary("/Words/Unary")(b"one")
    spelt = channel.unary_stream("/Words/Spell")(b"two")
    joined = channel.stream_unary("/Words/Join")(iter([b"th", b"ree"]))
    dialogue = channel.stream_stream("/Words/Echo")()
    await dialogue.write(b"first")
    await eventually(lambda: haproxy.queue.waiting == 4)
    assert haproxy.reports[0].concurrency == 1
    await haproxy.add_pod(address=await Words().serve(haproxy.stack))

    assert (await unary, [letter async for letter in spelt], await joined) == (b"ONE", [b"t", b"w", b"o"], b"three")
    assert await dialogue.read() == b"first"
    # The open stream is one request.
    await eventually(lambda: haproxy.reports[-1].concurrency == 1)
    await dialogue.write(b"#" * 1_000_000)
    assert len(await dialogue.read()) == 1_000_000
    await dialogue.done_writing()
    assert await dialogue.code() == grpc.StatusCode.OK
    await eventually(lambda: haproxy.reports[-1].concurrency == 0)


async def test_calls_on_one_connection_keep_the_limit_their_trailers_and_their_status(haproxy):
    await haproxy.start({"container-concurrency": "2"}, pods=0, protocol="h2c")
    words, unary = Words(), (await channel_to(haproxy)).unary_unary("/Words/Unary")
    calls = [unary(b"#" * length) for length in range(8)]
    await eventually(lambda: haproxy.queue.waiting == 8)
    await haproxy.add_pod(address=await words.serve(haproxy.stack))

    assert [(await call.trailing_metadata())["x-length"] for call in calls] == list("01234567")
    assert words.most_running == 2
    missing = unary(b"missing")
    assert (await missing.code(), await missing.details()) == (grpc.StatusCode.NOT_FOUND, "no such word")


async def test_a_call_that_is_cancelled_or_has_waited_too_long_leaves_the_queue(haproxy):
    await haproxy.start({"queue-timeout": "1s"}, pods=0, protocol="h2c")
    unary = (await channel_to(haproxy)).unary_unary("/Words/Unary")
    patient, impatient = unary(b"one"), unary(b"two")
    await eventually(lambda: haproxy.queue.waiting == 2)

    impatient.cancel()

    assert await patient.code() == grpc.StatusCode.UNAVAILABLE
    await eventually(lambda: not haproxy.queue.waiting and sum(sample.timed_out for sample in haproxy.reports))
    assert sum(sample.timed_out for sample in haproxy.reports) == 1


async def test_a_stream_goes_to_another_pod_if_one_refuses_and_may_be_quiet(haproxy):
    await haproxy.start({"response-start-timeout": "200ms"}, pods=0, protocol="h2c")
    await haproxy.add_pod(address=f"127.0.0.1:{haproxy.sidecar.tls_port}")
    await haproxy.add_pod(address=await Words().serve(haproxy.stack))
    dialogue = (await channel_to(haproxy)).stream_stream("/Words/Echo")()

    for word in b"one", b"two":
        await dialogue.write(word)
        assert await dialogue.read() == word
        await asyncio.sleep(0.3)

    assert haproxy.platform.hooks.in_flight() == {"pod-0": 0, "pod-1": 1}


async def test_a_large_message_is_held_at_zero(haproxy):
    await haproxy.start(pods=0, protocol="h2c")
    call = (await channel_to(haproxy)).unary_unary("/Words/Unary")(b"a" * 1_000_000)
    await eventually(lambda: haproxy.queue.waiting == 1 or call.done())
    await asyncio.sleep(0.1)
    await haproxy.add_pod(address=await Words().serve(haproxy.stack))

    assert await call == b"A" * 1_000_000


async def test_a_client_that_stops_reading_holds_up_no_other(haproxy):
    await haproxy.start(pods=0, protocol="h2c")
    words = Words()
    await haproxy.add_pod(address=await words.serve(haproxy.stack))
    other = (await channel_to(haproxy)).unary_unary("/Words/Unary")
    assert await other(b"before") == b"BEFORE"

    unread = (await channel_to(haproxy)).unary_stream("/Words/Flood")(b"#" * 100_000)
    await unread.initial_metadata()
    flooded = None
    while flooded != (flooded := words.flooded):
        await asyncio.sleep(0.2)

    assert await other(b"after", timeout=10) == b"AFTER"


async def test_more_than_a_hundred_streams_on_one_connection_are_served_and_are_load(haproxy):
    await haproxy.start(pods=0, protocol="h2c")
    await haproxy.add_pod(address=await Words().serve(haproxy.stack))
    channel = await channel_to(haproxy)
    assert await channel.unary_unary("/Words/Unary")(b"one") == b"ONE"

    async with asyncio.timeout(10):
        for dialogue in [channel.stream_stream("/Words/Echo")() for _ in range(110)]:
            await dialogue.write(b"word")
            assert await dialogue.read() == b"word"

    await eventually(lambda: haproxy.reports and haproxy.reports[-1].concurrency == 110)


async def test_an_answer_that_is_only_a_status_keeps_it(haproxy):
    await haproxy.start(pods=0, protocol="h2c")
    await haproxy.add_pod(address=await Words().serve(haproxy.stack))

    call = (await channel_to(haproxy)).unary_unary("/Words/Unknown")(b"one")

    assert await call.code() == grpc.StatusCode.UNIMPLEMENTED
