"""`tidebook report` and the view under it, on logs that the production code wrote."""

import csv
import io
import json
import subprocess

import pytest

from tests.app.test_cli import tidebook  # noqa: F401
from tests.support.live import TIDEBOOK
from tests.support.logs import cut
from tests.support.pool_world import PoolWorld
from tests.support.world import START
from tidebook.audit.cost.report import report
from tidebook.audit.cost.usage import Usage
from tidebook.domain import stream
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import PodTemplate
from tidebook.infra.kubernetes.templates import template_of
from tidebook.infra.store.reader import reading

RED = PodTemplate(0.5, 2**30, 0, {"team": "red", "cpu": "7"})
BLUE = PodTemplate(2, 2**32, 1, {"team": '=blue","gpu":9'})


def ask(w, by="workload", since=None, until=None, **prices):
    w.commit()
    with reading(w.database) as reader:
        return report(reader, since and START + since, until and START + until, by, prices)


def relabel(w, template):
    w.template = template
    w.report_pods()


@pytest.fixture
def three_pods(world, blank_url, monkeypatch):
    """For 360 s with no template, as long as RED and at its maximum, and as long as BLUE."""
    monkeypatch.setattr(stream, "CHECKPOINT_S", 60)
    w = world({"min-scale": "3"}, url=blank_url, replicas=3)
    for template, most in (RED, "3"), (BLUE, "9"), (BLUE, "9"):
        w.run(360, 25)
        relabel(w, template)
        w.configure({"min-scale": "3", "max-scale": most})
    return w


def test_a_period_counts_with_the_requests_labels_and_maximum_that_held_then(three_pods):
    found = ask(three_pods, "label=team", cpu=10, gpu=100)

    assert [(group.name, group.usage, group.at_maximum_s) for group in found.groups] == [
        (BLUE.labels["team"], Usage(0.3, 0.6, 1.2, 0.3, 36), 0),
        ("red", Usage(0.3, 0.15, 0.3, 0, 1.5), 360),
        ("(none)", Usage(0.3), 0),
    ]
    assert (found.total.workloads, found.total.usage) == (1, Usage(0.9, 0.75, 1.5, 0.3, 37.5))
    assert "For 0.3 pod-hours, the log does not have what the pods requested" in found.notes[0]
    assert three_pods.replay().differences == []


def test_a_range_cuts_periods_and_leaves_out_gaps_and_what_retention_dropped(three_pods):
    w = three_pods
    w.jump(720)
    w.catch_up()
    w.run(120, 25)

    across = ask(w, "namespace", since=600, until=1860)

    assert [(group.name, group.usage.pod_hours, group.at_maximum_s) for group in across.groups] == [("shop", 0.45, 120)]
    assert "no record of 12 min" in across.notes[0]
    assert ask(w, since=1000, until=1500).total.usage.pod_hours == pytest.approx(3 * 80 / 3600, abs=1e-5)
    # Retention does not count the gap's 720 s.
    cut(w, samples=1720, events=1620)
    after = ask(w, "label=team")
    assert [group.usage.cpu_hours / group.usage.pod_hours for group in after.groups] == [pytest.approx(2, abs=1e-4)]
    assert "dropped by retention: 1" in after.notes[-1]


def test_labels_alone_say_nothing_of_what_the_pods_request(world, blank_url):
    w = world(url=blank_url)
    relabel(w, PodTemplate(labels={"team": "red", "cpu": "7"}))
    w.run(36, 5)

    assert [(group.name, group.usage) for group in ask(w, "label=team", cpu=1).groups] == [("red", Usage(0.01))]


def test_a_pool_counts_in_its_namespace_with_its_claims(blank_url):
    w = PoolWorld({"min_size": 1, "max_size": 1}, blank_url)
    w.wait(10)
    w.start()
    w.wait(50)

    (group,) = ask(w, "namespace").groups

    assert (group.name, group.cold_starts, group.usage.cpu_hours) == ("shop", 1, None)
    assert 100 < 3600 * group.usage.pod_hours < 125
    w.database.close()


def test_the_command_prints_a_table_json_and_csv_in_which_a_label_stays_text(tidebook, world, tmp_path):  # noqa: F811
    w = world(url=str(tmp_path / "tidebook.db"), replicas=2)
    relabel(w, BLUE)
    w.run(90, 15)
    w.commit()
    command = "report", "--by", "label=team", "--price", "pod=100"

    (row,) = csv.DictReader(
        io.StringIO(subprocess.run([*TIDEBOOK, *command, "--csv"], capture_output=True, text=True).stdout)
    )

    assert (row["name"], row["money"], row["cold_starts"]) == ("'" + BLUE.labels["team"], "5.0", "0")
    assert json.loads(tidebook(*command, "--json")[1])["total"]["usage"]["gpu_hours"] == 0.05
    assert "Did you mean 'team'?" in tidebook("report", "--by", "label=taem")[1]
    for arguments in {"by": "label"}, {"since": 500}:
        with pytest.raises(BadInput, match=r"label=KEY|nothing in that range"):
            ask(w, **arguments)


def test_a_pods_requests_are_added_up_as_kubernetes_does():
    def container(**resources):
        return {"resources": resources}

    spec = {
        "containers": [container(requests={"cpu": "250m"}, limits={"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": 1})],
        "initContainers": [
            container(requests={"cpu": "9"}),
            container(requests={"cpu": "0.1"}) | {"restartPolicy": "Always"},
        ],
    }

    found = template_of({"labels": {"team": "a", "app": "x"}}, {"metadata": {"labels": {"app": "y"}}, "spec": spec})

    assert found == PodTemplate(0.35, 2**30, 1, {"app": "y", "team": "a"})
