"""The sources, signals, schedules and workers of tidebook.yaml, and the file of --sources."""

import asyncio
import time

import pytest
from structlog.testing import capture_logs

from tests.support.live import ROOT, eventually
from tidebook.app.config.file import load, load_sources
from tidebook.app.service import reload
from tidebook.consumers.role import cancel
from tidebook.domain.errors import BadInput
from tidebook.infra.kubernetes.plan import ClusterSettings
from tidebook.infra.kubernetes.platform import KubernetesPlatform
from tidebook.infra.signals.sources import KafkaSource, PrometheusSource

BOTH = """
sources:
  metrics: {prometheus: "http://127.0.0.1:9090"}
  orders: {kafka: "127.0.0.1:9092"}
defaults: {target: 5, queue-timeout: 1m}
workloads:
  shop/mailer:
    command: sh worker.sh
    protocol: none
    signals:
      backlog: {source: orders, group: mailers, topics: [mail], target: 1000}
      signups: {source: metrics, query: "sum(rate(signups_total[1m]))", target: 50}
      cpu: {resource: cpu, target: 500m}
    schedules:
      - {replicas: 2, days: Mon-Fri, hours: "08:00-18:00", zone: Europe/Berlin}
  llm/chat:
    command: sh serve ...
    signals:
      cache: {series: ["vllm:kv_cache_usage_perc"], target: 0.8}
"""
SENT = "signals: {jobs: {sent: true, target: 5}}"
WORKER = f"command: sh, protocol: none, {SENT}"


@pytest.fixture
def read(tmp_path):
    def write_and_load(text):
        (path := tmp_path / "my.yaml").write_text(text)
        return load(path)

    return write_and_load


def signals(workload):
    return {signal.name: signal.target for signal in workload.settings.all_signals if signal.kind != "requests"}


def test_a_worker_has_no_host_and_the_only_server_answers_for_all(read):
    config = read(BOTH)

    mailer, chat = config.workloads
    assert (mailer.hosts, mailer.load_from, mailer.service_address, "*" in chat.hosts) == ((), "none", None, True)
    assert signals(mailer) == {"backlog": 1000, "cpu": 0.5, "signups": 50}
    assert [(each.replicas, each.weekly.days) for each in mailer.schedules] == [(2, (0, 1, 2, 3, 4))]
    # The target under `defaults` does not make it scale on requests.
    assert signals(chat) == {"cache": 0.8}
    assert config.sources == {
        "metrics": PrometheusSource("http://127.0.0.1:9090"),
        "orders": KafkaSource("127.0.0.1:9092"),
    }
    assert config.needs_gateway and not read(f"workloads: {{w: {{{WORKER}}}}}").needs_gateway


@pytest.mark.parametrize(
    ("entry", "names"),
    [
        (f"command: sh, {SENT}, settings: {{target: 10}}", {"concurrency", "jobs"}),
        (f"command: sh, {SENT}, metrics: {{concurrency: busy}}", {"concurrency", "jobs"}),
        (f"executor: external, metrics: external, {SENT}", {"concurrency", "jobs"}),
        (f"executor: external, protocol: none, {SENT}", {"jobs"}),
    ],
)
def test_what_a_workload_scales_on(read, entry, names):
    assert signals(read(f"workloads: {{w: {{{entry}}}}}").workloads[0]).keys() == names


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (f"{WORKER}, hosts: [a]", "hosts has no use with `protocol: none`"),
        (f"{WORKER}, ready-path: /", "ready-path has no use"),
        (f"{WORKER}, metrics: external", "metrics has no use"),
        (f"{WORKER}, settings: {{queue-timeout: 1s}}", "queue-timeout has no use"),
        (f"{WORKER}, settings: {{target: 1}}", "no requests to scale on"),
        (f"protocol: none, {SENT}", "it needs a command: the program to run"),
        ("command: sh, protocol: grpc", "protocol is 'grpc'"),
        ("command: sh, signals: {q: {source: prom, query: up, target: 1}}", "no prometheus source has that name"),
        ("command: sh, schedules: [{replicas: 1}]", "schedule 1: it needs `hours`"),
        ("executor: external, signals: {c: {resource: cpu, target: 1}}", "the signal c has no use"),
        (f"executor: external, {SENT}", "add `protocol: none`"),
    ],
)
def test_a_mistake_is_refused_by_name(read, entry, message):
    with pytest.raises(BadInput, match=r"my\.yaml: workload w: ") as refusal:
        read(f"workloads: {{w: {{{entry}}}}}")
    assert message in str(refusal.value)


def test_a_file_that_was_pasted_with_its_markdown_fence_is_told_so(read):
    with pytest.raises(BadInput, match="Remove the lines of backticks"):
        read(f"```yaml{BOTH}```")


@pytest.mark.parametrize(("example", "names"), [("cpu-service", {"cpu"}), ("model-server", {"cache", "queue"})])
def test_the_examples_scale_on_their_signals_alone(example, names):
    assert signals(load(ROOT / "examples" / example / "tidebook.yaml").workloads[0]).keys() == names


async def test_a_clusters_sources_follow_their_mounted_file_and_outlast_a_bad_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(reload, "LOOK_S", 0.01)
    path = tmp_path / "sources.yaml"

    def mount(version, text):
        """As the kubelet does: it writes a new folder, and swaps a link."""
        (tmp_path / version).mkdir()
        (tmp_path / version / path.name).write_text(text)
        (tmp_path / "next").symlink_to(version)
        (tmp_path / "next").replace(tmp_path / "..data")

    mount("1", "sources: {a: {prometheus: 'http://a', token-file: token}}")
    path.symlink_to("..data/sources.yaml")
    file = reload.SourcesFile(path)
    platform = KubernetesPlatform(ClusterSettings(sources=load_sources(path)), time.time, None)
    assert platform.inventory.sources["a"].token_file == tmp_path / "token"
    asked = asyncio.Event()
    tasks = asyncio.create_task(file.watch(asked)), asyncio.create_task(reload.keep_reloading(asked, file, platform))

    with capture_logs() as logged:
        mount("2", "sources: {b: {kafka: 'b:9092'}}")
        await eventually(lambda: logged)
        mount("3", "")
        await eventually(lambda: len(logged) == 2)
    await cancel(*tasks)
    await platform.close()

    assert platform.inventory.sources == {"b": KafkaSource("b:9092")}
    assert (logged[0]["added"], logged[0]["removed"]) == ("b", "a")
    assert "it has no `sources`" in logged[1]["cause"]
