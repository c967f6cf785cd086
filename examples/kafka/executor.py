"""Acts as the executor for one workload: python executor.py WORKLOAD

Its target is only a variable. A real one keeps the fence with the count, and changes both in one write.
"""

import json
import os
import sys
import time

from confluent_kafka import Consumer, Producer

workload = sys.argv[1]
prefix = os.environ.get("TIDEBOOK_KAFKA_PREFIX", "tidebook")
brokers = {"bootstrap.servers": os.environ["TIDEBOOK_KAFKA"]}
consumer = Consumer(brokers | {"group.id": f"{prefix}-executor-{workload}"})
producer = Producer(brokers)
consumer.subscribe([f"{prefix}.commands"])
# Commands can come twice or late, so only one with a higher fence than the last is applied.
fence = [0, 0]
replicas = 0

while True:
    message = consumer.poll(1)
    if message is None or message.error():
        continue
    command = json.loads(message.value())
    if command["type"] != "scale" or command["workload"] != workload:
        continue
    if command["fence"] > fence:
        fence = command["fence"]
        replicas = max(replicas, command["replicas"]) if command["at_least"] else command["replicas"]
        print(f"{workload} now has {replicas}", flush=True)
    outcome = {"outcome": "applied"} if command["fence"] == fence else {"outcome": "stale", "found": fence}
    result = {"type": "result", "workload": workload, "at": time.time(), "fence": command["fence"]}
    producer.produce(f"{prefix}.control", json.dumps(result | outcome | {"replicas": replicas}), key=workload)
    producer.flush(10)
