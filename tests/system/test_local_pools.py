"""Warm pools of real processes, behind the gateway."""

import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support.live import ROOT, get, until
from tests.support.ports import free_port
from tidebook.domain.pool import events as e

pytestmark = pytest.mark.slow
CODE = """import os, time
def main(path, body):
    time.sleep(float(path.partition("ms=")[2] or 0) / 1000)
    return "{} " + os.environ["POD_NAME"]
"""


def edit(cluster, code):
    """In one step, so that no pod loads half of it."""
    (draft := cluster.folder / "draft").write_text(code)
    draft.replace(cluster.folder / "hello.py")


def configure(cluster, **function):
    pool = {"command": [sys.executable, str(ROOT / "examples/pool/runtime.py")], "min-size": 2}
    function = {"pool": "python", "code": "hello.py"} | function
    config = {"listen": cluster.port, "pools": {"python": pool}, "functions": {"hello": function}}
    (cluster.folder / "tidebook.yaml").write_text(yaml.safe_dump(config))
    cluster.name = "pool:default/python"


def test_the_pool_demo_compares_the_two_starts(cluster):
    done = cluster.cli("demo", "--pool", "--json")

    result = json.loads(done.stdout)
    assert (done.returncode, result["requests"], result["failed"]) == (0, 15, 0)
    assert result["pool_start_ms"] > 0 < result["plain_start_ms"]
    status = json.loads(cluster.cli("status", "--json").stdout)
    assert [pod["phase"] for pod in status["pools"][0]["pods"]].count("Specialized") == 5
    pod = status["pools"][0]["pods"][0]["pod"]
    assert "started demo/pool-1 in" in cluster.cli("history", pod).stdout
    assert cluster.cli("replay", "demo/pool-1").returncode == 0
    assert "Did you mean 'demo/pool-1'?" in cluster.cli("explain", "demo/pool1").stderr


def test_a_function_outlives_an_edit_a_dead_pod_and_a_kill_and_is_then_reaped(cluster):
    edit(cluster, CODE.format("first"))
    configure(cluster, **{"max-pods": 2, "timeout": "3s"})
    tidebook = cluster.start()
    cluster.load.path = "/?ms=100"
    cluster.load.set(4)
    until(lambda: cluster.load.served > 10 and len(cluster.events(e.ClaimEnded)) >= 2)
    assert len({event.pod for event in cluster.events(e.PodClaimed)}) == 2

    edit(cluster, CODE.format("second"))
    until(lambda: get(cluster.port)[1].startswith("second"))
    victim = get(cluster.port)[1].split()[1]
    next(pod for pod in cluster.pods() if pod.environ()["POD_NAME"] == victim).kill()
    until(lambda: {"FunctionChanged", "Vanished"} <= {event.reason for event in cluster.events(e.PodMoved)})
    cluster.load.set(0)
    assert cluster.load.failures == []

    served_by = get(cluster.port)[1]
    tidebook.kill()
    tidebook.wait()
    tidebook = cluster.start()
    assert get(cluster.port)[1].startswith("second") and served_by.split()[1] in cluster.cli("status").stdout
    assert get(cluster.port, "//v2/./specialize")[0] == 404

    tidebook.kill()
    tidebook.wait()
    configure(cluster, **{"max-pods": 2, "idle-timeout": "1s", "timeout": "1s"})
    tidebook = cluster.start()
    until(lambda: len(cluster.pods()) == cluster.status().ready == 2)

    edit(cluster, "def main(:")
    status, text = until(lambda: (answer := get(cluster.port))[0] != 200 and answer)
    assert (status, "the runtime answered 500: SyntaxError" in text) == (500, True)
    (failed,) = until(lambda: [event for event in cluster.events(e.LoadChanged) if event.failure])
    assert "SyntaxError" in Path(failed.failure.partition("its output is in ")[2]).read_text()

    stopping = time.time()
    cluster.stop(tidebook)
    stopped = time.time()
    assert cluster.pods() == []
    cluster.start()
    ends = until(lambda: [event.stopped_at for event in cluster.events(e.PodMoved) if event.reason == "Stopped"])
    assert all(stopping < at < stopped for at in ends)
    cluster.assert_replays()


def test_two_gateways_share_one_set_of_slots_and_one_serves_alone_when_the_keeper_hangs_and_kafka_is_away(
    on_kafka, kafka
):
    edit(
        on_kafka,
        "import pathlib, time\ndef main(path, body):\n    file = pathlib.Path('in')\n"
        "    if file.exists(): return 'both'\n    file.touch(); time.sleep(2); file.unlink(); return 'one'\n",
    )
    configure(on_kafka, **{"max-pods": 1})
    config = on_kafka.folder / "tidebook.yaml"
    ports = {on_kafka.port: on_kafka.start("decider,relay,executor,watcher", "gateway")[1]}
    config.write_text(config.read_text().replace(str(on_kafka.port), str(second := free_port())))
    ports[second] = on_kafka.start("gateway")
    marks = on_kafka.folder / ".tidebook/tidebook/pools.json"

    def overlap():
        """Whether two long requests, one through each gateway, were in the pod at once."""
        (on_kafka.folder / "in").unlink(missing_ok=True)
        with ThreadPoolExecutor() as callers:
            return "both" in {text for _, text in callers.map(get, ports)}

    until(lambda: get(second) == (200, "one") and json.loads(marks.read_text())["pool:default/python"]["keeper"])
    until(lambda: not overlap())

    kafka.stop()
    leader = int(json.loads(marks.read_text())["pool:default/python"]["keeper"].rpartition(":")[2])
    for port, process in ports.items():
        if leader in [each.laddr.port for each in psutil.Process(process.pid).net_connections()]:
            process.send_signal(signal.SIGSTOP)
        else:
            survivor = port
    assert get(survivor)[0] == 200

    # New code has no pod, and no order can come.
    edit(on_kafka, CODE.format("new"))
    until(lambda: get(survivor)[1].startswith("new"))
