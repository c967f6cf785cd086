"""`tidebook run` and `tidebook demo` as real processes, on SQLite."""

import http.client
import json
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.live import NAME, NO_FALLBACK, ROOT, Cluster, get, until
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import Sample
from tidebook.infra.store.reader import reading

pytestmark = pytest.mark.slow
SCRAPED = {"metrics": {"concurrency": "in_flight"}}
# The model server's example as 0.1.0 had it.
MODEL_ON_REQUESTS = """
listen: 127.0.0.1:8080
workloads:
  ml/model:
    command: python3 server.py --port $PORT --load-seconds 4
    ready-path: /health
    metrics:
      concurrency: [vllm:num_requests_running, vllm:num_requests_waiting]
    settings:
      target: 4
      target-utilization-percentage: 100
      max-scale: 3
      window: 10s
      queue-timeout: 10m
      drain-timeout: 10m
      initial-scale: 0
      allow-zero-initial-scale: true
"""


def send(port, path="/"):
    """The connection on which the answer will come."""
    (connection := http.client.HTTPConnection("127.0.0.1", port, timeout=60)).request("GET", path)
    return connection


def samples(cluster, name=NAME):
    """Each with the time at which the decider took it."""
    with reading(cluster.database) as reader:
        return [item for item in reader.inputs_between(reader.status(name)) if isinstance(item.observation, Sample)]


def test_the_demo_goes_from_zero_and_back_and_its_log_answers(cluster):
    result = json.loads((done := cluster.cli("demo", "--json")).stdout)

    assert (done.returncode, result["failed"], result["final_replicas"]) == (0, 0, 0)
    assert result["requests"] > 500 and result["peak_replicas"] >= 3
    assert result["phases"] == ["Inactive", "Activating", "Active", "Inactive"]
    assert json.loads(cluster.cli("replay", "--json").stdout)["mismatches"] == 0


def test_f5_after_kill_9_under_load_the_pods_are_adopted_and_the_count_neither_dips_nor_sticks(cluster):
    process = cluster.start()
    cluster.held.set(14)
    until(lambda: (status := cluster.status()).desired == status.ready == 7 and not status.panic)
    pids, version = {pod.pid for pod in cluster.pods()}, cluster.status().version

    process.kill()
    time.sleep(2)
    process = cluster.start()
    time.sleep(8)

    assert set(cluster.ordered(after=version)) <= {7}
    assert {pod.pid for pod in cluster.pods()} == pids and len(pids) == 7
    cluster.held.set(0)
    cluster.settles_at(0)
    until(lambda: not cluster.pods())
    cluster.stop(process)
    cluster.assert_replays()


def test_f1_and_f3_with_scrapes_as_the_only_source_of_load(cluster):
    (load := cluster.folder / "load").write_text("2")
    cluster.configure({"initial-scale": "5"}, **SCRAPED)
    # Each pod claims the same load, so they are not scraped until all five are there.
    (fail := cluster.folder / "scrapes-fail").touch()
    cluster.start()
    cluster.settles_at(5)
    fail.unlink()
    until(lambda: any(isinstance(seen, Sample) and seen.pods == 5 for seen in cluster.inputs()))

    # F1: every scrape fails, for longer than the window.
    fail.touch()
    until(lambda: cluster.status().hold == "no_data")
    time.sleep(5)
    explained = json.loads(cluster.cli("explain", NAME, "--json").stdout)
    assert (set(cluster.ordered()), explained["reason"]) == ({5}, "no_data")
    assert "Scrapes fail (pods exhausted)" in explained["notes"][0]

    # F3: one pod hangs, and the load on the others doubles.
    hung = cluster.pods()[0].environ()["POD_NAME"]
    (cluster.folder / f"{hung}.hangs").touch()
    load.write_text("4")
    fail.unlink()
    cluster.settles_at(10)
    until(lambda: cluster.events(e.ScrapesChanged)[-1].problems == {hung: "no answer in time"})
    cluster.assert_replays()


def test_f4_and_f7_a_burst_ends_at_zero_and_a_request_right_after_is_served(cluster):
    cluster.program = NO_FALLBACK
    cluster.start()
    until(lambda: cluster.status().phase == "Inactive")

    cluster.held.set(6)
    leaving = [send(cluster.port, cluster.held.path) for _ in range(6)]
    until(lambda: cluster.status().panic and cluster.status().desired > 3)
    for connection in leaving:
        connection.close()
    cluster.held.set(0)
    assert cluster.held.served >= 6 and cluster.held.failures == []

    for pause in 0, 1:
        until(lambda: cluster.status().desired == 0)
        assert not cluster.status().panic
        time.sleep(pause)
        assert get(cluster.port)[0] == 200

    # Each wake was ordered on the gateway's very first word of the request.
    with reading(cluster.database) as reader:
        orders = [(entry.at, entry.event()) for entry in reader.entries(NAME) if entry.type == "ScaleDecided"]
    words = [item.now for item in samples(cluster) if item.observation.concurrency]
    for asleep_since, (at, order) in zip([0, *(at for at, _ in orders)], orders, strict=False):
        assert order.previous or at == min(word for word in words if word >= asleep_since)
    assert [event.reason for event in cluster.events(e.Adopted)] == ["first_seen"]
    cluster.assert_replays()


def test_f8_the_idle_pods_go_and_the_busy_one_finishes_its_request(cluster):
    cluster.env["TIDEBOOK_URL"] = f"127.0.0.1:{cluster.start().admin}"
    assert cluster.cli("pin", NAME, "6", "--for", "1h", "--reason", "a sale").returncode == 0
    cluster.settles_at(6)
    # Not the first request, or it would be on the oldest pod, which is kept anyway.
    for _ in range(3):
        get(cluster.port)

    with cluster.long_request() as long_request:
        assert cluster.cli("resume", NAME).returncode == 0
        (survivor,) = until(lambda: len(pods := cluster.pods()) == 1 and pods)
        assert not long_request.done()

    assert long_request.result() == (200, survivor.environ()["POD_NAME"])


def test_f10_the_pod_never_comes(cluster):
    cluster.configure({"queue-timeout": "1s"}, command=["sleep", "600"])
    cluster.start()

    assert get(cluster.port) == (504, "No pod of shop/cart became ready within 1 s.\n")
    until(lambda: cluster.events(e.RequestsRefused) and cluster.events(e.PodsChanged)[-1].problems)
    assert get(cluster.port)[0] == 504

    refused = until(lambda: len(found := cluster.events(e.RequestsRefused)) == 2 and found)
    assert [each.timed_out for each in refused] == [1, 1]
    assert [cause.partition(";")[0] for cause in refused[1].problems.values()] == [
        "not ready: nothing listens on its $PORT"
    ]
    until(lambda: cluster.events(e.LoadAssessed)[-1].desired == 0)
    assert "nothing listens on its $PORT" in cluster.cli("explain", NAME).stdout


def test_overrides_go_through_the_service_need_its_token_and_outlast_a_restart(cluster):
    process = cluster.start()
    url, why = ("--url", f"127.0.0.1:{process.admin}"), ("--reason", "a sale")
    always = ("--hours", "00:00-24:00", "--zone", "Asia/Tokyo", "--for", "7d")

    assert "by ops: a sale" in cluster.cli("pin", NAME, "3", "--for", "2h", "--by", "ops", *why, *url).stdout
    cluster.settles_at(3)
    assert cluster.cli("schedule", NAME, "2", *always, *why, *url).returncode == 0
    assert "Did you mean 'shop/cart'?" in cluster.cli("pause", "shop/crat", *why, *url).stderr
    assert "time zone 'Tokyo'" in cluster.cli("schedule", NAME, "2", *always, "--zone", "Tokyo", *why, *url).stderr
    cluster.env["TIDEBOOK_TOKEN"] = "another"
    assert "token is missing or wrong" in cluster.cli("resume", NAME, *url).stderr

    process.send_signal(signal.SIGINT)
    assert (process.wait(30), cluster.pods()) == (0, [])
    assert "Nothing is writing to this log" in cluster.cli("status").stdout
    url = ("--url", f"127.0.0.1:{cluster.start().admin}")
    until(lambda: len(cluster.pods()) == 3)
    assert cluster.cli("resume", NAME, *url).returncode == 0
    cluster.settles_at(2)
    assert cluster.cli("unschedule", NAME, *url).returncode == 0
    cluster.settles_at(0)
    assert [each.override.action for each in cluster.events(e.Overridden)] == [
        "pin",
        "schedule",
        "resume",
        "unschedule",
    ]
    cluster.assert_replays()


def use_example(cluster, name, text=None):
    shutil.copytree(ROOT / "examples", cluster.folder, dirs_exist_ok=True)
    config = cluster.folder / name
    config.write_text((text or config.read_text()).replace(":8080", f":{cluster.port}"))
    process = cluster.launch(None, "--config", name)
    until(lambda: cluster.is_ready(process))
    return process


def test_a_model_server_is_woken_streams_and_scales_on_its_own_count_of_requests(cluster):
    process = use_example(cluster, "model-server/tidebook.yaml", MODEL_ON_REQUESTS)

    def complete(tokens):
        connection = http.client.HTTPConnection("127.0.0.1", cluster.port, timeout=60)
        connection.request("POST", "/v1/completions", json.dumps({"max_tokens": tokens}))
        return [time.monotonic() for line in connection.getresponse() if line.startswith(b"data:")]

    with ThreadPoolExecutor(7) as callers:
        answers = list(callers.map(complete, [80] * 7))

    assert [len(times) for times in answers] == [81] * 7
    assert all(times[-1] - times[0] > 1 for times in answers)  # streamed, not buffered
    scraped = [item for item in samples(cluster, "ml/model") if item.observation.source == "scraper"]
    assert max(item.observation.concurrency for item in scraped if not item.observation.partial) == 7
    # An idle pod that is slow to answer is rightly taken to be as busy as the other.
    guesses = [item.now for item in scraped if item.observation.concurrency > 7]
    with reading(cluster.database) as reader:
        before = [entry.event() for entry in reader.entries("ml/model") if all(entry.at < at for at in guesses)]
    # Seven requests at four a pod. Counted by the gateway as well, they would ask for the maximum of three.
    assert max(event.replicas for event in before if isinstance(event, e.ScaleDecided)) == 2
    cluster.settles_at(0, "ml/model")
    cluster.stop(process)
    cluster.assert_replays()


def test_the_first_example_serves_and_sigterm_finishes_requests_and_leaves_nothing_behind(cluster):
    process = use_example(cluster, "tidebook.yaml")
    assert get(cluster.port)[1].startswith("Hello from process")
    second = cluster.cli("run")
    assert (second.returncode, "already writing" in second.stderr) == (2, True)

    # The pod is held still, so that the request is under way when the signal comes.
    (pod,) = cluster.pods()
    pod.suspend()
    with closing(send(cluster.port)) as connection:
        until(lambda: "tidebook_gateway_in_flight{" in get(process.admin, "/metrics")[1])
        process.terminate()
        until(lambda: any(line.startswith("Waiting for requests to end") for line in cluster.said(process)))
        pod.resume()
        assert (connection.getresponse().status, process.wait(30)) == (200, 0)

    assert (cluster.pods(), cluster.said(process)[-1]) == ([], "Stopped")


def test_on_postgres_without_kafka_it_outlasts_a_restart_of_the_database(tmp_path, postgres):
    with Cluster(tmp_path, postgres.create_database()) as cluster:
        assert "Run `tidebook db upgrade`" in cluster.cli("run").stderr
        assert cluster.cli("db", "upgrade").returncode == 0
        process = cluster.start()
        postgres.stop()
        cluster.load.set(5)
        until(lambda: cluster.load.served > 10)

        postgres.start()
        cluster.settles_at(3)

        assert cluster.load.failures == []
        assert [line.split(":")[0] for line in cluster.said(process) if "Postgres" in line] == [
            "Postgres is unavailable",
            "Postgres is back; resuming",
        ]
        cluster.assert_replays()
