"""What other systems do to Kafka, through another client than ours."""

import json
import re
import subprocess
import time
import uuid

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewPartitions,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from tests.services.servers import Kafka, Server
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


def commit(kafka, group, topic, offsets):
    """By partition. The group must have no members."""
    places = [TopicPartition(topic, number, offset) for number, offset in offsets.items()]

    def is_accepted():
        (done,) = _administer(kafka, "alter_consumer_group_offsets", [ConsumerGroupTopicPartitions(group, places)])
        return not any(place.error for place in done.topic_partitions)

    # The first commit on a cluster has to wait for its offsets topic.
    until(is_accepted)


def groups(kafka):
    admin = AdminClient(settings(kafka))
    return {group.group_id for group in admin.list_consumer_groups().result(30).valid}


def topics(kafka):
    return set(AdminClient(settings(kafka)).list_topics(timeout=30).topics)


def leaders(kafka, topic):
    partitions = AdminClient(settings(kafka)).list_topics(topic, 30).topics[topic].partitions
    return [partitions[number].leader for number in sorted(partitions)]


def allow_to_describe(kafka, user, kind, name):
    resource = ResourceType[kind], name, ResourcePatternType.LITERAL
    binding = AclBinding(*resource, f"User:{user}", "*", AclOperation.DESCRIBE, AclPermissionType.ALLOW)
    _administer(kafka, "create_acls", [binding])


def place_topic(kafka, topic, nodes):
    """A topic with one partition on each of these brokers."""
    _administer(kafka, "create_topics", [NewTopic(topic, len(nodes), replica_assignment=[[node] for node in nodes])])


class Transactions:
    def __init__(self, kafka, topic):
        self._topic = topic
        self._producer = Producer(settings(kafka) | {"transactional.id": uuid.uuid4().hex})
        self._producer.init_transactions(30)

    def begin(self, count, partition=0, size=10):
        self._producer.begin_transaction()
        for _ in range(count):
            self._producer.produce(self._topic, b"x" * size, partition=partition)
        assert self._producer.flush(30) == 0
        return self

    def commit(self):
        self._producer.commit_transaction(30)

    def abort(self):
        self._producer.abort_transaction(30)


class GuardedKafka(Kafka):
    """Those who log in need ACLs. As by Kafka's default, asking for a topic may create it."""

    def __init__(self):
        super().__init__(secured=True)
        with (self.folder / "server.properties").open("a") as properties:
            properties.write(
                "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n"
                "super.users=User:ANONYMOUS\n"
                "auto.create.topics.enable=true\n"
            )


class SecondBroker(Kafka):
    """Node 2 of that Kafka's cluster. It has only the plain listener."""

    def __init__(self, first):
        Server.__init__(self, "kafka")
        self._java, self.hosts = first._java, f"127.0.0.1:{self.port}"
        listener = f"PLAINTEXT://{self.hosts}"
        (self.folder / "server.properties").write_text(
            (first.folder / "server.properties").read_text()
            + f"process.roles=broker\nnode.id=2\nlog.dirs={self.folder / 'data'}\n"
            + f"listeners={listener}\nadvertised.listeners={listener}\n"
        )
        cluster = re.search(r"cluster\.id=(.+)", (first.folder / "data/meta.properties").read_text())[1]
        tool = ["kafka.tools.StorageTool", "format", "-t", cluster, "-c", "server.properties"]
        subprocess.run([*self._java, *tool], cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
