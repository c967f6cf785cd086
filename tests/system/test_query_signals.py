"""Real processes that scale on CPU, on a query to real Prometheus and on their pods' own series."""

import json
import socket
import sys
import time

import pytest
import yaml

from tests.services.prometheus import PASSWORD, USER, Prometheus
from tests.support.live import NAME, POD, QUICK, get, until
from tidebook.domain.autoscaler.events import Order, SignalChanged
from tidebook.domain.observations import Sample
from tidebook.infra.store.reader import reading

pytestmark = pytest.mark.slow

# While the file `busy` is there, one pod uses a tenth of a core. It counts CPU time, so a busy machine changes little.
WORKER = """
import fcntl, os, time
fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
while True:
    began, used = time.monotonic(), time.process_time()
    while os.path.exists("busy") and time.process_time() < used + 0.01:
        pass
    time.sleep(max(0, began + 0.1 - time.monotonic()))
"""


@pytest.fixture
def secured():
    server = Prometheus(secured=True)
    try:
        yield server.ensure_running()
    finally:
        server.destroy()


def configure(cluster, sources, workloads):
    config = {"listen": cluster.port, "sources": sources, "workloads": workloads}
    (cluster.folder / "tidebook.yaml").write_text(yaml.safe_dump(config))


def worker(most, **signals):
    settings = {"window": "6s", "max-scale": most, "allow-zero-initial-scale": "true", "initial-scale": "0"}
    command = [sys.executable, "-S", "-c", WORKER]
    return {"command": command, "protocol": "none", "settings": settings, "signals": signals}


def query(source, text):
    return {"source": source, "query": text, "target": "10", "period": "1s"}


def samples(cluster, signal, name=NAME):
    return [each for each in cluster.inputs(name) if isinstance(each, Sample) and each.signal == signal]


def first_order_above(cluster, count):
    with reading(cluster.database) as reader:
        orders = [entry for entry in reader.entries(NAME) if isinstance(entry.event(), Order)]
    return next((entry.at for entry in orders if entry.event().replicas > count), None)


def test_the_higher_of_cpu_and_a_query_wins_and_a_stopped_prometheus_lowers_nothing(cluster, secured):
    (cluster.folder / "password").write_text(PASSWORD)
    source = {"prometheus": secured.url, "ca-file": str(secured.ca_file), "username": USER, "password-file": "password"}
    cpu = {"resource": "cpu", "target": "20m", "period": "1s"}
    configure(cluster, {"metrics": source}, {NAME: worker(10, cpu=cpu, signups=query("metrics", "sum(signups)"))})
    secured.set("signups", 0)
    process = cluster.start()
    until(lambda: samples(cluster, "signups"))
    shown = []

    def show(*arguments):
        done = cluster.cli(*arguments)
        shown.append(done.stdout + done.stderr)
        return done.stdout

    def explained(*options):
        return json.loads(show("explain", NAME, "--json", *options))

    secured.set("signups", 20)
    cluster.settles_at(2)
    assert explained()["deciding_signal"] == "signups"

    secured.stop()
    until(
        lambda: (
            cluster.events(SignalChanged)[-1] == SignalChanged("signups", "silent", "Prometheus cannot be connected to")
        )
    )
    (cluster.folder / "busy").touch()
    # CPU is noisy, and under the hold the count stays at its peak. So the question is about the moment of the raise.
    raised = explained("--at", str(until(lambda: first_order_above(cluster, 2))))
    assert (raised["desired"] > 2, raised["deciding_signal"]) == (True, "cpu")

    (cluster.folder / "busy").unlink()
    idle_from = time.time()
    # By then two windows hold nothing but idle pods.
    until(lambda: samples(cluster, "cpu")[-1].at > idle_from + 14)
    assert samples(cluster, "cpu")[-1].value < 0.02
    assert cluster.ordered() == sorted(cluster.ordered())
    status = " ".join(show("status").split())
    assert "signups" in status
    assert "Prometheus cannot be connected to" in status
    assert f'load_in_doubt{{cause="silent_signal",workload="{NAME}"}} 1' in get(process.admin, "/metrics")[1]

    secured.start()
    cluster.settles_at(2)
    assert explained()["deciding_signal"] == "signups"

    show("history", NAME)
    cluster.stop(process)
    cluster.assert_replays()
    written = f"{shown} {process.log.read_text()} {cluster.inputs()} {cluster.events(object)}"
    assert not [secret for secret in (PASSWORD, secured.credentials, secured.url) if secret in written]


def test_the_roles_of_the_first_release_poll_and_a_source_that_hangs_delays_no_other(on_kafka, prometheus, prefix):
    with socket.create_server(("127.0.0.1", 0)) as hangs:
        sources = {
            "metrics": {"prometheus": prometheus.url},
            "hangs": {"prometheus": f"http://127.0.0.1:{hangs.getsockname()[1]}"},
        }
        signals = {"jobs": query("metrics", prefix), "queue": {"series": "in_flight", "target": "5", "period": "1s"}}
        settings = {key: value for key, value in QUICK.items() if not key.startswith("target")}
        workloads = {
            NAME: {"command": POD, "settings": settings | {"max-scale": "3"}, "signals": signals},
            "shop/stuck": worker(1, jobs=query("hangs", "up")),
        }
        configure(on_kafka, sources, workloads)
        (on_kafka.folder / "load").write_text("6")
        prometheus.set(prefix, 1)
        on_kafka.start("decider,relay,compactor", "gateway,watcher,scraper,prober,executor")

        # The query wakes it. Each pod then has more than its target, so the series takes it to its limit.
        on_kafka.settles_at(3)
        until(lambda: samples(on_kafka, "queue")[-1].value == 18)
        hung = until(lambda: samples(on_kafka, "jobs", "shop/stuck"))[0]

    assert (hung.value, hung.problem) == (None, "no answer within 12 s")
    assert any(hung.at + 2 < sample.at < hung.at + 11 for sample in samples(on_kafka, "jobs"))
