"""What other systems do to Kafka, through another client than ours."""

import json
import time
import uuid

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.support.live import until


def settings(kafka):
    return {"bootstrap.servers": kafka.hosts, "log_level": 0}


def _administer(kafka, verb, arguments):
    admin = AdminClient(settings(kafka))
    return [future.result(30) for future in getattr(admin, verb)(arguments).values()]


def create_topic(kafka, topic, partitions):
    _administer(kafka, "create_topics", [NewTopic(topic, partitions, 1)])
    until(lambda: AdminClient(settings(kafka)).list_topics(topic, 30).topics[topic].partitions)


def recreate_topic(kafka, topic, partitions):
    _administer(kafka, "delete_topics", [topic])
    try:
        create_topic(kafka, topic, partitions)
    except KafkaException as error:
        # A Tidebook that is running may have missed it, and made it first.
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise


def add_partitions(kafka, topics, total):
    _administer(kafka, "create_partitions", [NewPartitions(topic, total) for topic in topics])


def delete_records(kafka, topic, partition, before):
    _administer(kafka, "delete_records", [TopicPartition(topic, partition, before)])


def produce(kafka, topic, values, partition=0):
    producer = Producer(settings(kafka))
    for value in values:
        producer.produce(topic, value if isinstance(value, bytes) else json.dumps(value), partition=partition)
    assert producer.flush(30) == 0


def read_all(kafka, topic):
    """Every message that the topic holds now."""
    consumer = Consumer(settings(kafka) | {"group.id": uuid.uuid4().hex, "enable.partition.eof": True})
    try:
        partitions = set(consumer.list_topics(topic, 30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, 0) for number in partitions])
        messages, deadline = [], time.monotonic() + 30
        while partitions:
            assert time.monotonic() < deadline
            if (message := consumer.poll(0.5)) is not None:
                if message.error():
                    partitions.discard(message.partition())
                else:
                    messages.append(message)
        return messages
    finally:
        consumer.close()


def lag(kafka, group, topic):
    """As an ordinary lag tool sees it."""
    consumer = Consumer(settings(kafka) | {"group.id": group})
    try:
        places = [TopicPartition(topic, number) for number in consumer.list_topics(topic, 30).topics[topic].partitions]
        return sum(consumer.get_watermark_offsets(p, 30)[1] - max(p.offset, 0) for p in consumer.committed(places, 30))
    finally:
        consumer.close()


def delete_topic(kafka, topic):
    _administer(kafka, "delete_topics", [topic])
