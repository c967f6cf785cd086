"""Does the jobs in a Kafka topic, one at a time. It has no port, and knows nothing of Tidebook."""

import asyncio
import json
import os
import signal

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener
from aiokafka.errors import CommitFailedError, IllegalStateError

HOSTS = os.environ.get("KAFKA_HOSTS", "127.0.0.1:9092")
TOPIC = os.environ.get("KAFKA_TOPIC", "jobs")
GROUP = os.environ.get("KAFKA_GROUP", "workers")


async def do(job):
    """Your work goes here. A job comes again if its pod is killed before the commit, so it must be safe to repeat."""
    await asyncio.sleep(job["seconds"])
    print(f"done {job['id']}", flush=True)


class FinishFirst(ConsumerRebalanceListener):
    """Each pod that comes or goes moves partitions. This keeps ours until the job in hand is committed."""

    def __init__(self, working):
        self.working = working

    async def on_partitions_revoked(self, revoked):
        async with self.working:
            pass

    async def on_partitions_assigned(self, assigned):
        pass


async def handle(consumer, partition, message):
    try:
        await do(json.loads(message.value))
    except (ValueError, KeyError, TypeError) as error:
        # A job that can never succeed would block its partition. Any other error ends the pod, and the job comes again.
        print(f"skipped offset {message.offset} of partition {partition.partition}: {error!r}", flush=True)
    try:
        # The commit comes after the work, so a job counts as lag until it is done.
        await consumer.commit({partition: message.offset + 1})
    except (CommitFailedError, IllegalStateError):
        print(f"lost partition {partition.partition}, so its new owner repeats offset {message.offset}", flush=True)


async def main():
    stopping, working = asyncio.Event(), asyncio.Lock()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    consumer = AIOKafkaConsumer(
        bootstrap_servers=HOSTS,
        group_id=GROUP,
        enable_auto_commit=False,
        # With "latest", a new group would skip the very jobs that woke it.
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        # The others learn of a new pod at their next heartbeat, and it has no work until then.
        heartbeat_interval_ms=1000,
        # How long the other pods wait for the job in hand. Keep it, and drain-timeout, above your longest job.
        rebalance_timeout_ms=60_000,
        request_timeout_ms=65_000,
    )
    consumer.subscribe([TOPIC], listener=FinishFirst(working))
    # On the way out it leaves the group, so that the others take over its partitions at once.
    async with consumer:
        while not stopping.is_set():
            fetched = await consumer.getmany(timeout_ms=500, max_records=1)
            for partition, (message,) in fetched.items():
                async with working:
                    await handle(consumer, partition, message)


asyncio.run(main())
