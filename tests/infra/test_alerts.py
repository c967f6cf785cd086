"""The alert rules as the chart renders them, run by the real promtool, and the ServiceMonitor that feeds them."""

import json
import re
import subprocess

import pytest
import yaml
from prometheus_client.metrics import MetricWrapperBase

from tests.infra.test_chart import SEVERAL, render
from tests.services.kubernetes import CHART
from tests.services.promtool import promtool
from tests.support.live import ROOT
from tidebook.consumers.decider.workload_metrics import FAMILIES
from tidebook.infra.runtime import telemetry

pytestmark = pytest.mark.slow
ON = {"monitoring": {"enabled": True, "labels": {"release": "prometheus"}}}
JOB = 'job="default/tb"'
CART, POOL = 'workload="shop/cart"', 'workload="pool:shop/python"'
DECIDING = 'tidebook_role_working{role="decider"}'
SERVING = 'tidebook_role_working{role="gateway"}'
ORDERED, READY = (f'tidebook_replicas{{state="{state}",{CART}}}' for state in ("ordered", "ready"))
STARTS, START_SECONDS = (f"tidebook_cold_{name}_total{{{POOL}}}" for name in ("starts", "start_seconds"))
# For each alert, half an hour of series with a value each minute: first some that fire it, and then some that do not.
CASES = {
    "NotDeciding": [{DECIDING: "1x20 stale"}, {DECIDING: "1x28 0 0"}],
    "NoGateway": [{SERVING: "1x20 stale"}, {SERVING: "1x29 0"}],
    "TargetDown": [{'up{instance="a"}': "0x30"}, {'up{instance="a"}': "1x27 0x2"}],
    "RoleNotWorking": [{'tidebook_role_working{role="relay"}': values} for values in ("0x30", "1x27 0x2")],
    "DeciderBehind": [{'tidebook_lag_seconds{partition="1"}': values} for values in ("20x30", "1x27 90x2")],
    "CommandsFailing": [{'tidebook_commands_total{outcome="failed"}': values} for values in ("0+1x30", "0x20 3x9")],
    "DeadLetters": [{"tidebook_dead_letters_total{}": values} for values in ("0x25 1x4", "7x30")],
    # The second is a restart, which sets a counter back.
    "RequestsRefused": [{f"tidebook_requests_refused_total{{{CART}}}": values} for values in ("0x29 1", "9x27 0x2")],
    "RequestsWaiting": [{f"tidebook_requests_waiting{{{POOL}}}": values} for values in ("3x30", "3x26 0 3x2")],
    "NoReadyPod": [{ORDERED: "2x30", READY: "0x30"}, {ORDERED: "0x27 1x2", READY: "0x30"}],
    "PodsMissing": [{ORDERED: "5x30", READY: "3x30"}, {ORDERED: "5x30", READY: "3x20 5x9"}],
    "AtMaxScale": [{f"tidebook_capped_seconds_total{{{CART}}}": values} for values in ("0+60x30", "0+20x30")],
    "FrequentColdStarts": [
        {STARTS: "0+1x30", START_SECONDS: "0+20x30"},
        {STARTS: "0x15 1x14", START_SECONDS: "0x15 600x14"},
    ],
    "SignalSilent": [{f'tidebook_signal_silent{{signal="jobs",{CART}}}': values} for values in ("1x30", "1x28 stale")],
    "LoadUnknown": [
        {f'tidebook_load_in_doubt{{cause="{cause}",{CART}}}': "1x30"} for cause in ("no_data", "silent_signal")
    ],
}


@pytest.fixture(scope="module")
def chart():
    return render(**SEVERAL, **ON)


def rules_of(chart):
    return [rule for group in chart["PrometheusRule", "tb"]["spec"]["groups"] for rule in group["rules"]]


def scenario(name, series, firing, job=JOB):
    """Exactly the alerts in `firing` fire at the end. One about a workload has its namespace."""
    inputs = [{"series": key.replace("{", f"{{{job},"), "values": values} for key, values in series.items()]
    for role in DECIDING, SERVING:
        if role not in series or job != JOB:
            inputs.append({"series": role.replace("{", f"{{{JOB},"), "values": "1x30"})
    namespace = ',namespace="shop"' if "workload=" in "".join(series) else ""
    expected = [{"labels": f'{{alertname="Tidebook{alert}"{namespace}}}', "value": 1} for alert in firing]
    query = 'count by (alertname, namespace) (ALERTS{alertstate="firing"})'
    check = {"expr": query, "eval_time": "30m", "exp_samples": expected}
    return {"name": name, "interval": "1m", "input_series": inputs, "promql_expr_test": [check]}


def test_each_alert_fires_alone_on_its_trouble_and_not_on_a_near_miss_or_another_release(chart, tmp_path):
    tests = []
    for alert, (trouble, near_miss) in CASES.items():
        tests.append(scenario(alert, trouble, [alert]))
        tests.append(scenario(f"{alert}, nearly", near_miss, []))
        tests.append(scenario(f"{alert}, in another release", trouble, [], job='job="default/other"'))
    from_the_first_scrape = {f"tidebook_requests_refused_total{{{CART}}}": "_x27 9x3"}
    tests.append(scenario("a new decider", from_the_first_scrape | {"up{}": "1x30"}, ["RequestsRefused"]))
    tests.append(scenario("a new Prometheus", from_the_first_scrape | {"up{}": "_x27 1x3"}, []))
    (tmp_path / "rules.yaml").write_text(json.dumps(chart["PrometheusRule", "tb"]["spec"]))
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": tests}))

    for arguments in ("check", "rules", CHART / "alerts.yaml"), ("test", "rules", "tests.yaml"):
        done = subprocess.run([promtool(), *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert [rule["alert"] for rule in rules_of(chart)] == [f"Tidebook{alert}" for alert in CASES]


def test_each_alert_reads_metrics_that_exist_says_what_to_do_and_is_in_the_guide(chart):
    own = [each.describe()[0] for each in vars(telemetry).values() if isinstance(each, MetricWrapperBase)]
    exported = {*FAMILIES, *(family.name + "_total" * (family.type == "counter") for family in own)}
    guide = (ROOT / "docs/guides/monitoring.md").read_text()

    for rule in rules_of(chart):
        assert set(re.findall(r"tidebook_\w+", rule["expr"])) <= exported, rule
        assert rule["annotations"].keys() == {"summary", "action"}
        assert f"`{rule['alert']}`" in guide


def test_the_monitor_reaches_every_pod_with_a_token_that_each_takes(chart):
    monitor, service = chart["ServiceMonitor", "tb"], chart["Service", "tb-metrics"]
    (endpoint,) = monitor["spec"]["endpoints"]
    (port,) = service["spec"]["ports"]
    selector = monitor["spec"]["selector"]["matchLabels"].items()

    selected = [key for key, each in chart.items() if selector <= (each["metadata"].get("labels") or {}).items()]
    assert (selected, endpoint["port"]) == ([("Service", "tb-metrics")], port["name"])
    assert f'job="{endpoint["relabelings"][0]["replacement"]}"' == JOB
    assert (
        monitor["metadata"]["labels"]
        == chart["PrometheusRule", "tb"]["metadata"]["labels"]
        == {"release": "prometheus"}
    )
    templates = [each["spec"]["template"] for (kind, _), each in chart.items() if kind in ("StatefulSet", "Deployment")]
    assert len(templates) >= 2
    for template in templates:
        container = next(each for each in template["spec"]["containers"] if each["name"] == "tidebook")
        env = {each["name"]: each for each in container["env"]}
        assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
        assert port["targetPort"] in [each.get("name") for each in container["ports"]]
        assert (
            endpoint["authorization"]["credentials"].items()
            <= env["TIDEBOOK_READ_TOKEN"]["valueFrom"]["secretKeyRef"].items()
        )
        assert env["TIDEBOOK_OPEN_METRICS"]["value"] == "false"


def test_nothing_needs_the_operator_by_default_and_a_shadow_watches_only_itself():
    own = yaml.safe_load((CHART / "alerts.yaml").read_text())["groups"][0]["rules"]

    assert not {kind for kind, _ in render()} & {"ServiceMonitor", "PrometheusRule"}
    shadows = {rule["alert"] for rule in rules_of(render(shadow=True, **ON))}
    assert shadows == {rule["alert"] for rule in own} - {"TidebookNoGateway"}
