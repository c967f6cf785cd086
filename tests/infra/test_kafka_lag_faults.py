"""Reading lag from a cluster that asks for a login, has two brokers, and fails."""

import asyncio
import signal
from dataclasses import replace

import pytest

from tests.services.servers import PLAIN_PASSWORD, PLAIN_USER, SCRAM_PASSWORD, SCRAM_USER
from tests.support import broker
from tests.support.lag import Lag, connections_to
from tests.support.live import until
from tests.support.ports import free_port
from tidebook.infra.signals.reading import Reading
from tidebook.infra.signals.sources import KafkaSource

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def guarded():
    server = broker.GuardedKafka()
    try:
        server.start()
        # The offsets topic is made now, so that node 1 coordinates every group.
        broker.create_topic(server, "first", 1)
        broker.commit(server, "first", "first", {0: 0})
        yield server
    finally:
        server.destroy()


@pytest.fixture
def lag_from(stack, prefix):
    def make(source):
        made = Lag(source, prefix)
        stack.push_async_callback(made.reader.aclose)
        return made

    return make


@pytest.fixture
def login(guarded, tmp_path):
    password_file = tmp_path / "password"
    password_file.write_text(f"{SCRAM_PASSWORD}\n")
    return KafkaSource(
        guarded.secured_hosts,
        ca_file=guarded.ca_file,
        sasl="SCRAM-SHA-512",
        username=SCRAM_USER,
        password_file=password_file,
    )


async def test_an_unknown_topic_is_named_and_never_created(guarded, lag_from, prefix):
    lag = lag_from(KafkaSource(guarded.hosts))
    for _ in range(2):
        assert await lag.outcome() == f"Kafka has no topic {prefix}. Create it, or correct the signal's `topics`"

    # Kafka creates topics in the order of the requests, so this one shows that it has dealt with ours.
    broker.create_topic(guarded, f"{prefix}-later", 1)
    assert prefix not in broker.topics(guarded)

    broker.create_topic(guarded, prefix, 2)
    assert await lag.until() == Reading(0, most_pods=2, arrived=0)


async def test_a_login_that_fails_says_why_and_takes_up_a_new_password(guarded, login, lag_from, prefix, tmp_path):
    refused = "Kafka refused the login. Check the source's username and password"
    wrong = tmp_path / "wrong"
    wrong.write_text("not-the-secret")
    plain = replace(login, sasl="PLAIN", username=PLAIN_USER, password_file=wrong)
    for source, why in [
        (replace(login, password_file=wrong), refused),
        (plain, refused),
        (replace(login, password_file=tmp_path / "none"), "the source's password file cannot be read: No such file"),
        (replace(login, ca_file=None, tls=True), "Kafka's certificate is not trusted"),
        (replace(login, ca_file=tmp_path / "none"), "Cannot load Kafka's TLS files"),
        (replace(login, ca_file=None), "Kafka hangs up"),
        (replace(login, sasl=""), "Kafka hangs up"),
        (replace(login, hosts=guarded.hosts, ca_file=None), "Kafka refused the login, as it expects none there"),
        (KafkaSource(f"127.0.0.1:{free_port()}"), "Kafka does not answer"),
    ]:
        outcome = await lag_from(source).outcome()
        assert outcome.startswith(why), source
        assert "secret" not in outcome and "127.0.0.1" not in outcome

    broker.create_topic(guarded, prefix, 1)
    for kind in ("TOPIC", "GROUP"):
        broker.allow_to_describe(guarded, PLAIN_USER, kind, prefix)
    lag = lag_from(plain)
    assert await lag.outcome() == refused
    wrong.write_text(PLAIN_PASSWORD)
    assert (await lag.until()).value == 0


async def test_a_group_that_is_denied_fails_alone_and_describe_is_enough(guarded, login, lag_from, prefix):
    broker.create_topic(guarded, prefix, 1)
    broker.produce(guarded, prefix, [b"job"] * 30)
    for kind in ("TOPIC", "GROUP"):
        broker.allow_to_describe(guarded, SCRAM_USER, kind, prefix)
    lag = lag_from(login)
    await lag.until()

    assert await asyncio.gather(lag.outcome(group="other"), lag.outcome(topics=("first",)), lag.outcome()) == [
        "Kafka denies access to group other. Allow the source's user to Describe it",
        "Kafka denies access to topic first. Allow the source's user to Describe it",
        Reading(30, most_pods=1, arrived=30),
    ]
    lag.pods = 1
    await lag.read()
    assert "takes the right to Read the topic" in (await lag.read(after_s=300)).problem


async def test_a_hung_broker_gives_no_data_and_is_found_again(guarded, lag_from, prefix):
    broker.create_topic(guarded, prefix, 1)
    lag = lag_from(KafkaSource(guarded.hosts))
    before = connections_to(guarded.port)
    await lag.until()
    first = connections_to(guarded.port) - before

    guarded.process.send_signal(signal.SIGSTOP)
    try:
        # A caller that gives up early must not keep the hung connection in use.
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(lag.read(), 0.2)
        outcomes = await asyncio.gather(*(lag.outcome(group=f"{prefix}-{number}") for number in range(50)))
        assert set(outcomes) == {"Kafka does not answer"}
        assert not first & connections_to(guarded.port)
    finally:
        guarded.process.send_signal(signal.SIGCONT)

    assert (await lag.until()).value == 0


async def test_each_broker_has_one_connection_and_the_loss_of_one_is_partial(guarded, lag_from, prefix, stack):
    second = broker.SecondBroker(guarded)
    stack.callback(second.destroy)
    second.start()
    until(lambda: broker.place_topic(guarded, prefix, [1, 2]) or True)
    broker.place_topic(guarded, f"{prefix}-near", [1])
    broker.place_topic(guarded, f"{prefix}-far", [2])
    broker.produce(guarded, prefix, [b"job"] * 3, partition=0)
    broker.produce(guarded, prefix, [b"job"] * 40, partition=1)
    before = [connections_to(server.port) for server in (guarded, second)]
    # Its only seed is the broker that will be lost.
    lag = lag_from(KafkaSource(second.hosts))
    whole = Reading(43, most_pods=2, arrived=43)
    assert await lag.until() == whole
    assert [len(connections_to(each.port) - old) for each, old in zip((guarded, second), before, strict=True)] == [1, 1]

    await lag.until(topics=(f"{prefix}-near",))
    partial = Reading(3, partial=True, problem=f"no leader answers for partition {prefix}/1", most_pods=2)
    second.process.send_signal(signal.SIGSTOP)
    waiting = asyncio.create_task(lag.outcome())
    assert await lag.read(topics=(f"{prefix}-near",)) == Reading(0, most_pods=1, arrived=0)
    assert not waiting.done()
    assert await waiting == partial

    until(lambda: broker.leaders(guarded, prefix) == [1, -1])
    assert await lag.read(after_s=16) == partial
    assert await lag.outcome(topics=(f"{prefix}-far",)) == f"no leader answers for partition {prefix}-far/0"

    second.process.send_signal(signal.SIGCONT)
    assert await lag.until() == whole

    second.stop()
    assert await lag.read() == partial
