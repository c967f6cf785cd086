"""A signal that others send, through real Kafka and over HTTP."""

import json
import time
from urllib.request import Request, urlopen

import jsonschema
import pytest
from confluent_kafka import Producer

from tests.support import broker
from tests.support.live import NAME, ROOT, until
from tidebook.domain.autoscaler.events import ScaleDecided
from tidebook.infra.runtime.tokens import token

pytestmark = pytest.mark.slow


def on_topic(cluster, kafka, topic):
    """Its messages, each of which must fit the published schema."""
    validator = jsonschema.Draft7Validator(json.loads((ROOT / f"docs/schemas/{topic}.json").read_text()))
    messages = [json.loads(message.value()) for message in broker.read_all(kafka, f"{cluster.prefix}.{topic}")]
    for message in messages:
        validator.validate(message)
    return messages


def test_a_plain_producer_wakes_a_worker_and_a_sender_over_http_adds_to_it(on_kafka, kafka):
    cluster = on_kafka
    settings = {"window": "6s", "allow-zero-initial-scale": "true", "initial-scale": "0"}
    jobs = {"sent": True, "target": 10, "period": "1m"}
    worker = {"command": ["sleep", "600"], "protocol": "none", "signals": {"jobs": jobs}, "settings": settings}
    (cluster.folder / "tidebook.yaml").write_text(json.dumps({"listen": cluster.port, "workloads": {NAME: worker}}))
    process = cluster.start()
    until(cluster.status)
    producer = Producer({"bootstrap.servers": kafka.hosts})

    def produce(**fields):
        sample = {"workload": NAME, "at": time.time(), "source": "my-exporter", "signal": "jobs"} | fields
        producer.produce(f"{cluster.prefix}.scrapes", json.dumps(sample), key=NAME)
        assert producer.flush(30) == 0

    def post(value):
        body = json.dumps({"workload": NAME, "signal": "jobs", "value": value}).encode()
        url = f"http://127.0.0.1:{process.admin}/api/v1/samples"
        with urlopen(Request(url, body, {"Authorization": f"Bearer {token()}"}), timeout=60) as answer:
            assert json.load(answer) == {"accepted": 1}

    produce(value=15, arrived=480)
    cluster.settles_at(2)
    post(12)
    cluster.settles_at(3)
    produce(signal="job", value=1)
    produce(problem="Redis is away")
    until(lambda: cluster.status().silent_signals == "jobs")
    produce(value=0)
    post(0)
    cluster.settles_at(0)

    [letter] = json.loads(cluster.cli("dead-letters", "--json").stdout)["dead_letters"]
    assert (letter["reason"], "Did you mean 'jobs'?" in letter["detail"]) == ("unusable", True)
    assert cluster.events(ScaleDecided)[0].signal == "jobs"
    assert len(on_topic(cluster, kafka, "scrapes")) >= 6
    assert {command["mode"] for command in on_topic(cluster, kafka, "commands")} == {"None"}
    assert "dev.tidebook.SignalChanged.v1" in {event["type"] for event in on_topic(cluster, kafka, "events")}
    cluster.stop(process)
    cluster.assert_replays()
