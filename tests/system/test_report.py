"""`tidebook report` after a live run, beside the operating system's own count of the pods."""

import json
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.live import Cluster, processes_in

pytestmark = pytest.mark.slow


def worker(pods, team):
    signals = {"jobs": {"sent": True, "target": 1}}
    settings = {"min-scale": pods, "max-scale": pods}
    return {
        "command": ["sleep", "600"],
        "protocol": "none",
        "signals": signals,
        "settings": settings,
        "labels": {"team": team},
    }


def count_pods(folder, seconds, stop):
    last = time.time()
    while not stop.wait(0.1):
        names = []
        for process in processes_in(folder):
            with suppress(psutil.Error):
                names.append(process.environ()["POD_NAME"].partition("-")[0])
        elapsed_s, last = time.time() - last, time.time()
        for name in names:
            seconds[name] += elapsed_s


def test_the_report_agrees_with_the_pods_that_ran(tmp_path, database, blank_url):
    with Cluster(tmp_path, blank_url) as cluster:
        others = {"shop/mailer": worker(2, "blue"), "lab/trainer": worker(1, "red")}
        cluster.configure(others=others, labels={"team": "red"}, requests={"cpu": "500m", "memory": "2Gi"})
        process = cluster.start()
        cluster.settles_at(2, "shop/mailer")
        cluster.settles_at(1, "lab/trainer")
        seconds, stop = Counter(), threading.Event()
        counter = threading.Thread(target=count_pods, args=(tmp_path, seconds, stop))
        began = time.time()
        counter.start()
        try:
            cluster.held.set(5)
            cluster.settles_at(3)
            cluster.held.set(0)
            cluster.settles_at(0)
        finally:
            stop.set()
            counter.join()
        span = f"--from={began}", f"--to={time.time()}", "--json"
        cluster.stop(process)
        answers = [cluster.cli("report", "--by", by, *span) for by in ("namespace", "label=team")]

    assert [answer.stderr for answer in answers] == ["", ""]
    by_namespace, by_team = ({each["name"]: each for each in json.loads(answer.stdout)["groups"]} for answer in answers)

    def pod_seconds(groups):
        return {name: 3600 * group["usage"]["pod_hours"] for name, group in groups.items()}

    # Each of the cart's pods is on record a moment before its process starts, and no longer while that ends.
    near = {"rel": 0.03, "abs": 2}
    cart, mailer, trainer = seconds["cart"], seconds["mailer"], seconds["trainer"]
    assert pod_seconds(by_namespace) == pytest.approx({"shop": cart + mailer, "lab": trainer}, **near)
    assert pod_seconds(by_team) == pytest.approx({"red": cart + trainer, "blue": mailer}, **near)
    assert 3600 * by_team["red"]["usage"]["memory_gib_hours"] == pytest.approx(2 * cart, rel=0.03, abs=4)
    assert (by_team["red"]["cold_starts"] >= 1, by_team["blue"]["at_maximum_s"]) == (
        True,
        pytest.approx(mailer / 2, abs=1),
    )
    assert cart > 12
