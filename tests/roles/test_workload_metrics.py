"""Each workload's metrics, from the real partition on a virtual clock."""

import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.services.promtool import promtool
from tests.support.pool_world import PoolWorld
from tests.support.world import World
from tidebook.consumers.decider import gauges
from tidebook.consumers.decider.workload_metrics import WorkloadMetrics
from tidebook.domain.observations import Removal

AT_ZERO = {"allow-zero-initial-scale": "true", "initial-scale": "0", "window": "6s"}


class Shown:
    """Commits after each input and all that follows from it, and shows the commit as the decider does."""

    _depth = 0

    def settle(self):
        self._depth += 1
        super().settle()
        self._depth -= 1
        if not self._depth:
            self.commit()

    def commit(self):
        commit = self.partition.prepare_commit()
        self.partition.head = self.writer.commit([commit])[0]
        self._handled = 0
        gauges.show_commit(self.partition, commit.changes)


class ShownWorld(Shown, World):
    pass


class ShownPool(Shown, PoolWorld):
    pass


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.setattr(gauges, "WORKLOADS", WorkloadMetrics())
    made = []

    def start(settings, kind=ShownWorld, **options):
        made.append(kind(settings, str(tmp_path / f"{len(made)}.db"), **options))
        return made[-1]

    yield start
    for each in made:
        each.database.close()


def scrape():
    """By the series' name without `tidebook_`, followed by the value of any label beside the workload."""
    families = text_string_to_metric_families(b"".join(gauges.WORKLOADS.slices()).decode())
    samples = [sample for family in families for sample in family.samples]
    return {
        " ".join([each.name.removeprefix("tidebook_"), *list(each.labels.values())[:-1]]): each.value
        for each in samples
    }


def requests():
    return {name.removeprefix("requests_"): value for name, value in scrape().items() if name.startswith("requests_")}


def test_requests_are_the_latest_of_each_source_counted_once_and_unknown_when_silent(make):
    w = make({})
    for second in range(100):
        w.wait(1)
        w.scrape(15, rps=30 + second)
        w.gateway(6, rps=10, proxied_concurrency=4, proxied_rps=8, queued=2)
    # So these samples were only put aside.
    assert w.partition.streams["shop/cart"].stream.leap

    assert requests() == {"per_second": 131, "in_flight": 17, "waiting": 2, "refused_total": 0}

    w.wait(1)
    w.scrape(15)
    assert "per_second" not in requests()
    w.wait(30)
    assert (requests(), scrape()["load_in_doubt no_data"]) == ({"refused_total": 0}, 1)


def test_requests_are_unknown_while_a_gateway_is_silent(make):
    w = make({})
    w.gateway(6, rps=10)
    assert requests()["in_flight"] == 6

    w.wait(1)
    w.gateway(0, rps=0, source="collector", partial=True)

    assert requests() == {"refused_total": 0}


def test_a_cold_start_counts_once_a_pod_is_ready_and_refusals_add_up(make):
    w = make(AT_ZERO, replicas=0, load_from="gateway", most_ready=0)
    w.run(8, 3, w.gateway, queued=3, timed_out=1, overflowed=2)
    assert (scrape()["cold_starts_total"], scrape()["requests_refused_total"]) == (0, 24)

    w.most_ready = 5
    w.report_pods()
    w.run(20, 40, w.gateway)

    assert w.replicas > 1
    assert (scrape()["cold_starts_total"], scrape()["cold_start_seconds_total"]) == (1, 7)


def test_time_at_the_maximum_grows_only_while_the_load_wants_more(make):
    w = make({"max-scale": "2", "window": "6s"})
    w.run(30, 20)
    assert (w.replicas, scrape()["capped_seconds_total"]) == (2, 0)

    w.run(10, 100)
    before = scrape()["capped_seconds_total"]
    w.run(60, 100)
    assert scrape()["capped_seconds_total"] - before == 60

    w.run(30, 10)
    after = scrape()["capped_seconds_total"]
    w.run(30, 10)
    assert scrape()["capped_seconds_total"] == after >= before + 60


def test_a_silent_signal_is_named_until_it_has_data_and_nothing_outlasts_the_workload(make):
    signals = {name: {"sent": True, "target": 10} for name in ("jobs", "mail")}
    w = make({}, load_from="none", signals=signals)
    w.poll(60, jobs=5)
    assert [name for name in scrape() if "silent" in name] == ["load_in_doubt silent_signal", "signal_silent mail"]
    assert requests() == {}

    w.poll(10, jobs=5, mail=5)
    assert [name for name in scrape() if "silent" in name] == []

    w.tell(Removal)
    assert scrape() == {}


def test_each_start_of_a_pools_function_is_a_cold_start(make):
    w = make({}, ShownPool, load_s=0.5)
    w.claim()
    assert scrape()["requests_waiting"] == 1

    w.wait(1)

    assert [scrape()[name] for name in ("requests_waiting", "cold_starts_total", "cold_start_seconds_total")] == [
        0,
        1,
        0.5,
    ]


@pytest.mark.slow
def test_promtool_accepts_the_text(make):
    make({}).run(3, 5, rps=1, queued=0)
    make({}, ShownPool)
    make({}, load_from="none", signals={"jobs": {"sent": True, "target": 10}}).wait(60)

    done = subprocess.run(
        [promtool(), "check", "metrics"], input=b"".join(gauges.WORKLOADS.slices()), capture_output=True
    )

    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
