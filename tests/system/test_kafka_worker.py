"""examples/kafka-worker, as real processes on real Kafka."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import broker
from tests.support.live import ROOT, until
from tidebook.domain.autoscaler.events import LoadAssessed

pytestmark = pytest.mark.slow

PARTITIONS = 4


def test_a_consumer_wakes_on_lag_stays_within_its_partitions_drains_them_and_sleeps(cluster, kafka, prefix):
    shutil.copytree(ROOT / "examples/kafka-worker", cluster.folder, dirs_exist_ok=True)
    file = cluster.folder / "tidebook.yaml"
    config = yaml.safe_load(file.read_text().replace("127.0.0.1:9092", kafka.hosts))
    cluster.name = "shop/worker"
    worker = config["workloads"][cluster.name]
    worker["env"] |= {"KAFKA_TOPIC": prefix, "KAFKA_GROUP": prefix}
    worker["signals"]["backlog"] |= {"group": prefix, "topics": [prefix], "target": 5, "period": "1s"}
    worker["settings"]["window"] = "6s"
    file.write_text(yaml.safe_dump(config))
    cluster.env |= worker["env"] | {"PATH": f"{Path(sys.executable).parent}:{cluster.env['PATH']}"}

    def produce(*arguments):
        subprocess.run([sys.executable, "produce.py", *arguments], cwd=cluster.folder, env=cluster.env, check=True)

    def output():
        return {path: path.read_text().splitlines() for path in cluster.folder.rglob("logs/**/*.log")}

    produce("0")
    cluster.start()
    until(lambda: any(getattr(each, "value", None) == 0 for each in cluster.inputs()))
    assert not cluster.pods()

    broker.produce(kafka, prefix, [b"not a job"])
    # By its target alone, this asks for 24 pods.
    produce("120", "--seconds", "0.3")
    running = set()

    def is_asleep_again():
        running.add(len(cluster.pods()))
        return PARTITIONS in running and cluster.ordered()[-1] == 0 and not cluster.pods()

    until(is_asleep_again, timeout=120)

    assert max(running) == max(cluster.ordered()) == PARTITIONS
    assert any((each.signal, each.reason) == ("backlog", "most_pods") for each in cluster.events(LoadAssessed))
    assert broker.lag(kafka, prefix, prefix) == 0
    jobs = [json.loads(each.value())["id"] for each in broker.read_all(kafka, prefix) if each.value() != b"not a job"]
    lines = [line for each in output().values() for line in each]
    # Each was done once, through every rebalance and SIGTERM.
    assert sorted(line.removeprefix("done ") for line in lines if line.startswith("done ")) == sorted(jobs)
    assert len(jobs) == 120
    assert sum(line.startswith("skipped offset 0 of partition 0") for line in lines) == 1
    assert not any("Traceback" in line for line in lines)
    cluster.assert_replays()
