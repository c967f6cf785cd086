"""Prints each scaling decision from now on: python consumer.py"""

import json
import os

from confluent_kafka import Consumer

prefix = os.environ.get("TIDEBOOK_KAFKA_PREFIX", "tidebook")
consumer = Consumer({"bootstrap.servers": os.environ["TIDEBOOK_KAFKA"], "group.id": f"{prefix}-example-consumer"})
consumer.subscribe([f"{prefix}.events"], on_assign=lambda *_: print("Listening.", flush=True))
printed_ids = set()

while True:
    message = consumer.poll(1)
    if message is None or message.error():
        continue
    event = json.loads(message.value())
    # An event can be delivered twice. Its id is the same each time.
    if event["type"] == "dev.tidebook.ScaleDecided.v1" and event["id"] not in printed_ids:
        printed_ids.add(event["id"])
        data = event["data"]
        print(f"{event['time']} {event['subject']}: {data['previous']} -> {data['replicas']}", flush=True)
