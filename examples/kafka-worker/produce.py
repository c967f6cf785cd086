"""Adds jobs to the topic, which it first creates if need be: python3 produce.py 200"""

import argparse
import asyncio
import json
import os
import uuid

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

HOSTS = os.environ.get("KAFKA_HOSTS", "127.0.0.1:9092")
TOPIC = os.environ.get("KAFKA_TOPIC", "jobs")
PARTITIONS = 4


async def create_topic():
    admin = AIOKafkaAdminClient(bootstrap_servers=HOSTS)
    try:
        await admin.start()
        if TOPIC not in await admin.list_topics():
            await admin.create_topics([NewTopic(TOPIC, PARTITIONS, replication_factor=1)])
    finally:
        await admin.close()


async def main(count, seconds):
    await create_topic()
    async with AIOKafkaProducer(bootstrap_servers=HOSTS, enable_idempotence=True) as producer:
        partitions = sorted(await producer.partitions_for(TOPIC))
        sent = []
        for number in range(count):
            job = json.dumps({"id": uuid.uuid4().hex, "seconds": seconds}).encode()
            sent.append(await producer.send(TOPIC, job, partition=partitions[number % len(partitions)]))
        await asyncio.gather(*sent)
    print(f"Added {count} jobs to {TOPIC}, which has {len(partitions)} partitions.")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("count", type=int, help="how many jobs; 0 only creates the topic")
parser.add_argument("--seconds", type=float, default=0.5, help="how long each takes (default: 0.5)")
arguments = parser.parse_args()
asyncio.run(main(arguments.count, arguments.seconds))
