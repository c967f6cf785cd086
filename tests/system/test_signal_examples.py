"""The worker's demo and the model server's example, as real processes."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.live import until
from tests.system.test_one_machine import use_example
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import Sample

pytestmark = pytest.mark.slow
MODEL = "ml/model"


def test_the_worker_demo_goes_from_zero_and_back_and_finishes_every_job(cluster):
    done = cluster.cli("demo", "--worker", "--json")

    result = json.loads(done.stdout)
    assert (done.returncode, result["jobs"], result["unfinished"], result["final_replicas"]) == (0, 248, 0, 0)
    assert result["peak_replicas"] >= 3 and result["whatif_pod_seconds"] > 0
    assert result["phases"] == ["Inactive", "Activating", "Active", "Inactive"]
    assert any(getattr(item, "arrived", None) == 248 for item in cluster.inputs("demo/worker"))


def test_the_model_server_wakes_to_one_pod_for_eight_held_requests_and_its_queue_then_adds_more(cluster):
    use_example(cluster, "model-server/tidebook.yaml")

    def complete(tokens):
        connection = http.client.HTTPConnection("127.0.0.1", cluster.port, timeout=60)
        connection.request("POST", "/v1/completions", json.dumps({"max_tokens": tokens}))
        return sum(line.startswith(b"data:") for line in connection.getresponse())

    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(complete, [100] * 8)) == [101] * 8

    samples = [item for item in cluster.inputs(MODEL) if isinstance(item, Sample)]
    assert max(sample.queued or 0 for sample in samples) == 8
    assert max(sample.value or 0 for sample in samples if sample.signal == "cache") == 0.667
    assert [event.replicas for event in cluster.events(e.ScaleDecided, MODEL) if event.replicas] == [1]

    # Twelve fill the cache, which asks for two pods, and the other twelve ask for three.
    callers = [http.client.HTTPConnection("127.0.0.1", cluster.port) for _ in range(24)]
    for caller in callers:
        caller.request("POST", "/v1/completions", json.dumps({"max_tokens": 2000}))
    until(lambda: (3, "queue") in [(event.replicas, event.signal) for event in cluster.events(e.ScaleDecided, MODEL)])
    for caller in callers:
        caller.close()
    cluster.assert_replays()
