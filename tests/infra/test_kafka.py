"""What only Kafka has: several members, changed topics, and security."""

import asyncio
import ssl
import time
from contextlib import AsyncExitStack, aclosing

import pytest
from aiokafka.producer import message_accumulator, producer
from aiokafka.record import default_records

from tests.infra.test_bus import read, send, started, values
from tests.services import servers
from tests.support import broker
from tidebook.app.config.kafka_settings import kafka_settings
from tidebook.domain.errors import BadInput
from tidebook.infra.bus.base import EVENTS, INPUT_TOPICS, SCRAPES, Outgoing
from tidebook.infra.bus.kafka import KafkaBus, KafkaSettings
from tidebook.infra.bus.kafka_consumer import TIMEOUT_S
from tidebook.infra.runtime.outage import Unavailable

pytestmark = pytest.mark.slow


@pytest.fixture
async def connect(kafka, prefix):
    async with AsyncExitStack() as stack:

        def make(instance="test"):
            bus = KafkaBus(KafkaSettings(kafka.hosts, prefix, 4), instance, time.time)
            stack.push_async_callback(bus.aclose)
            return bus

        yield make


async def test_members_share_the_partitions_and_one_that_restarts_gets_its_own_back_with_no_rebalance(connect):
    async with started(connect("one")) as one:
        async with connect("two").join("readers", INPUT_TOPICS) as two:
            while len(one.partitions) != 2:
                await one.poll(0.1)
            assert one.partitions | two.partitions == {0, 1, 2, 3}
            for partition in one.unstarted():
                await one.start(partition, {})

        async with connect("two").join("readers", INPUT_TOPICS) as again:
            await one.poll(1.5)
            assert (again.partitions, one.unstarted()) == (two.partitions, [])


async def test_a_rebalance_ends_a_wait_so_that_new_partitions_are_started_at_once(connect):
    async with started(connect("one")) as one:
        await one.poll(0)
        polling = asyncio.create_task(one.poll(600))
        async with connect("two").join("readers", INPUT_TOPICS):
            await asyncio.wait_for(polling, 20)

        assert len(one.unstarted()) == 2


async def test_a_process_that_was_too_busy_to_read_an_answer_does_not_blame_kafka(connect, monkeypatch):
    async with started(bus := connect()) as member:
        ask, stalled = member._consumer.end_offsets, asyncio.Event()

        async def ask_and_stall(places):
            if not stalled.is_set():
                asyncio.get_running_loop().call_soon(time.sleep, TIMEOUT_S + 0.1)
                stalled.set()
            return await ask(places)

        monkeypatch.setattr(member._consumer, "end_offsets", ask_and_stall)
        await stalled.wait()
        await send(bus, b"a")

        assert await values(member, 1) == [b"a"]


async def test_input_topics_with_different_partition_counts_are_refused(connect, kafka, prefix):
    broker.create_topic(kafka, f"{prefix}.scrapes", 3)
    broker.create_topic(kafka, f"{prefix}.probes", 2)

    with pytest.raises(BadInput, match=f"{prefix}.probes has 2, {prefix}.scrapes has 3"):
        await connect().connect()


async def test_missing_topics_are_created_to_match_those_that_exist(connect, kafka, prefix):
    broker.create_topic(kafka, f"{prefix}.probes", 3)

    assert await connect().connect() == 3


@pytest.mark.parametrize("refilled", [[b"x"], [b"x", b"y", b"z"]], ids=["shorter", "longer"])
async def test_a_recreated_topic_is_noticed_and_read_from_its_start(connect, kafka, prefix, refilled):
    bus = connect()
    await send(bus, b"a", b"b")
    async with started(bus) as member:
        await read(member, 2)
        offsets = member.offsets(0)
    broker.recreate_topic(kafka, f"{prefix}.scrapes", 4)
    broker.produce(kafka, f"{prefix}.scrapes", refilled)

    async with started(connect(), offsets=offsets) as member:
        assert await values(member, len(refilled)) == refilled
        assert [gap.kind for gap in member.lost_messages()] == ["topic_recreated"]


async def test_a_sender_outlives_a_topic_that_is_made_anew_with_fewer_partitions(connect, kafka, prefix):
    message = Outgoing(EVENTS, 3, None, b"event")
    bus = connect()
    await bus.connect()
    broker.recreate_topic(kafka, f"{prefix}.events", 1)
    client = bus._producer.client
    while client.cluster.partitions_for_topic(f"{prefix}.events") != {0}:
        await client.force_metadata_update()

    with pytest.raises(Unavailable):
        await bus.send([message])
    await bus.send([message])

    assert [each.value() for each in broker.read_all(kafka, f"{prefix}.events")] == [b"event"]


def test_certificates_are_judged_alike_on_every_python(monkeypatch):
    newer = ssl.create_default_context()
    newer.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr("tidebook.infra.bus.kafka.create_ssl_context", lambda **_: newer)

    context = KafkaSettings("broker:9093", tls=True).security()["ssl_context"]

    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


async def test_a_record_that_the_client_cannot_read_is_passed_over_by_name_and_takes_no_other_with_it(
    connect, monkeypatch
):
    class Latin1(str):
        def encode(self, *_):
            return b"caf\xe9"

    # The compiled builder takes only a true str.
    for module in message_accumulator, producer:
        monkeypatch.setattr(module, "DefaultRecordBatchBuilder", default_records._DefaultRecordBatchBuilderPy)
    bus = connect()
    await send(bus, b"before")
    await send(bus, b"elsewhere", partition=1)
    await bus.send([Outgoing(SCRAPES, 0, None, b"bad", ((Latin1(), b""),))])
    await send(bus, b"after")

    async with started(bus) as member:
        records = sorted(await read(member, 4), key=lambda record: record.partition)

    assert [record.value for record in records] == [b"before", b"", b"after", b"elsewhere"]
    assert "UnicodeDecodeError" in records[1].unreadable


async def test_tls_and_each_sasl_mechanism_work_and_a_mistake_in_them_is_named(prefix, tmp_path):
    kafka = await asyncio.to_thread(servers.Kafka, secured=True)

    async def round_trip(**changes):
        given = {"SASL": "SCRAM-SHA-512", "USERNAME": servers.SCRAM_USER, "PASSWORD": servers.SCRAM_PASSWORD}
        given |= {"TLS": "true", "CA_FILE": str(kafka.ca_file), "PREFIX": prefix, "PARTITIONS": "1"} | changes
        settings = kafka_settings(kafka.secured_hosts, {f"TIDEBOOK_KAFKA_{key}": text for key, text in given.items()})
        async with aclosing(KafkaBus(settings, "test", time.time)) as bus:
            await send(bus, given["SASL"].encode())
            async with started(bus, offsets={}) as member:
                return (await values(member, 1))[-1]

    try:
        kafka.start()
        await asyncio.to_thread(broker.create_topic, kafka, "broker-is-up", 1)
        assert await round_trip() == b"SCRAM-SHA-512"
        assert await round_trip(SASL="SCRAM-SHA-256") == b"SCRAM-SHA-256"
        assert await round_trip(SASL="PLAIN", USERNAME=servers.PLAIN_USER, PASSWORD=servers.PLAIN_PASSWORD) == b"PLAIN"
        with pytest.raises(BadInput, match=r"(?i)authentication failed") as refused:
            await round_trip(PASSWORD="not-the-password")
        assert "not-the-password" not in str(refused.value)
        with pytest.raises(BadInput, match="certificate verify failed"):
            await round_trip(CA_FILE="")

        # The files are read again for each new connection, as they are renewed in place.
        ca_file = tmp_path / "ca.pem"
        ca_file.write_text(kafka.ca_file.read_text())
        bus = KafkaBus(KafkaSettings(kafka.secured_hosts, prefix, ca_file=str(ca_file)), "test", time.time)
        ca_file.write_text("")
        with pytest.raises(BadInput, match="Cannot load Kafka's TLS files"):
            await bus.connect()
    finally:
        kafka.destroy()
