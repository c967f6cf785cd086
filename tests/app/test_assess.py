"""`tidebook assess` on a real Prometheus, which promtool has filled with a month."""

import json
import re
import subprocess

import numpy as np
import pytest
import yaml
from playwright.sync_api import sync_playwright

from tests.app.test_cli import tidebook  # noqa: F401
from tests.services import install
from tests.services.prometheus import PastPrometheus
from tests.support.live import TIDEBOOK
from tests.support.month import DAY, END, MINUTES, START, Workload, daily, fill
from tests.support.ports import free_port

CPU = "container_cpu_usage_seconds_total"
LATER = slice(20 * DAY, None)


def fleet():
    minutes = np.arange(MINUTES)
    bursts = np.where((minutes > 20 * DAY) & (minutes % 60 < 10), 2, 1)
    by_day = np.where(minutes % DAY > DAY / 2, 1, 0)
    first_pod = f'{CPU}{{namespace="shop",pod="patchy-4d8f7c6b5-00'
    lost = {"": range(5 * DAY, 6 * DAY), CPU: range(26 * DAY, 28 * DAY), first_pod: range(21 * DAY, 22 * DAY)}
    workloads = [
        Workload("shop/cart", daily("cart", 1.5), restarts=(3 * DAY + 700, 22 * DAY + 700)),
        # Its pods' names begin as those of the cart do.
        Workload("shop/cart-api", daily("api", 1.2), target=80, most=2),
        Workload("shop/patchy", daily("cart", 1.5), lost=lost),
        Workload("shop/blind", daily("blind", 0.4), lost={CPU: range(MINUTES), "kube_pod": range(MINUTES)}),
        Workload("shop/slow", daily("slow", 0.8, noise=0.3), window=180),
        Workload("shop/bursty", daily("bursty", 1.5, noise=0.02) * bursts),
        # Its pods are held at their limit.
        Workload("shop/throttled", np.minimum(daily("throttled", 1.5), 0.995), most=2),
        Workload("shop/retired", daily("retired", 0.8), lost={"kube_horizontal": range(10 * DAY, MINUTES)}),
        Workload("jobs/mailer", daily("mailer", 25) * by_day, "keda", target=10, least=0),
        Workload("web/hello-00001", daily("hello", 40) * by_day, "knative", target=7),
    ]
    return {workload.name: workload for workload in workloads}


def assess(url, *options):
    command = [*TIDEBOOK, "assess", "--prometheus", url, "--from", str(START), "--to", str(END), *options]
    return subprocess.run(command, capture_output=True, text=True)


# One test, so that only one test process fills a Prometheus.
@pytest.mark.slow
def test_a_month(tmp_path, subtests):
    truth = fleet()
    fill(tmp_path / "blocks", truth.values(), scrape_minutes=2)
    server = PastPrometheus(tmp_path / "blocks").ensure_running()
    try:
        done = assess(server.url, "--json", "--price=cpu=0.04", "--html", tmp_path / "page.html")
        early = assess(server.url, "--namespace=jobs", "--from", str(START - 9 * 86400), "--to", str(START + 3 * 86400))
        elsewhere = assess(server.url, "--selector", 'namespace="none"')
    finally:
        server.destroy()

    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    found = {each["workload"]: each for each in report["workloads"]}
    for check in _costs, _savings, _doubts, _other_kinds:
        with subtests.test(check.__name__):
            check(truth, found, report)
    with subtests.test("the page"), sync_playwright() as playwright:
        _page(playwright.chromium.launch(executable_path=install.chromium()), tmp_path / "page.html", found)
    assert "Prometheus has nothing for 9 d at the ends" in early.stdout and "shop/" not in early.stdout
    assert elsewhere.returncode == 2 and "has no HPA, ScaledObject or Knative revision" in elsewhere.stderr


def _costs(truth, found, report):
    assert (report["since"], report["split"], report["until"]) == (START, START + 20 * 86400, END)
    for name in truth.keys() - {"shop/patchy", "shop/retired"}:
        scraped = truth[name].replicas[1::2]
        assert found[name]["cost"]["pod_hours"] == pytest.approx(scraped.sum() / 30, rel=0.001)
    cost = found["shop/cart"]["cost"]
    figures = [cost[key] / cost["pod_hours"] for key in ("cpu_hours", "memory_gib_hours", "gpu_hours", "money")]
    assert figures == pytest.approx([0.5, 1, 0, 0.02])
    assert report["total"]["cost"]["pod_hours"] == pytest.approx(
        sum(each["cost"]["pod_hours"] for each in found.values())
    )
    api = truth["shop/cart-api"]
    assert found[api.name]["at_maximum_s"] == pytest.approx(60 * (api.replicas == 2).sum(), rel=0.01)
    assert found[api.name]["overloaded_s"] == pytest.approx(60 * (api.load > 0.95 * 0.5 * api.replicas).sum(), rel=0.03)
    retired = found["shop/retired"]
    assert retired["cost"]["pod_hours"] == pytest.approx(
        truth["shop/retired"].replicas[: 10 * DAY].sum() / 60, rel=0.01
    )
    assert (retired["saving"], retired["seconds_missing"]) == (None, 0) and "no longer" in retired["verdict"]
    assert found["shop/throttled"]["overloaded_s"] > 10 * 86400 and found["jobs/mailer"]["overloaded_s"] is None


def _savings(truth, found, report):
    """The saving is that which the fixture's own controller gives with those settings, on the later days."""
    cart, saving = truth["shop/cart"], found["shop/cart"]["saving"]
    spec = yaml.safe_load(saving["manifest"])["spec"]
    window_s = spec.get("behavior", {}).get("scaleDown", {}).get("stabilizationWindowSeconds", 300)
    target = spec["metrics"][0]["resource"]["target"]["averageUtilization"]
    changed = Workload(cart.name, cart.load, target=target, window=window_s // 60)

    assert (found["shop/cart"]["trust"], target) == ("good", 80)
    assert saving["saved"]["pod_hours"] == pytest.approx((cart.replicas - changed.replicas)[LATER].sum() / 60, rel=0.05)
    claimed = [each["saving"]["saved"]["pod_hours"] for each in found.values() if each["saving"]]
    assert report["total"]["saved"]["pod_hours"] == pytest.approx(sum(claimed))
    assert (
        found["shop/bursty"]["saving"] is None and "would overload it on the later" in found["shop/bursty"]["verdict"]
    )
    notes = " ".join(found["shop/cart"]["notes"])
    assert "all 6 sets" in notes and "at a restart: 2." in notes and "starts in 12 s" in notes


def _doubts(truth, found, report):
    slow, blind, patchy = (found[f"shop/{name}"] for name in ("slow", "blind", "patchy"))
    assert (slow["trust"], slow["saving"]) == ("off", None) and slow["model_error"] < -0.1
    assert (blind["trust"], blind["saving"], blind["cost"]["money"]) == ("unchecked", None, None)
    assert f"has no {CPU}" in blind["verdict"]

    # It has the cart's load, but three of its ten later days lack all or a part of it.
    assert patchy["seconds_missing"] == pytest.approx(86400, abs=400)
    assert patchy["cost"]["pod_hours"] == pytest.approx(found["shop/cart"]["cost"]["pod_hours"] * 29 / 30, rel=0.005)
    assert patchy["trust"] == "good" and "is missing for 3 d" in " ".join(patchy["notes"])
    saved, of_cart = (each["saving"]["saved"]["pod_hours"] for each in (patchy, found["shop/cart"]))
    assert saved == pytest.approx(0.7 * of_cart, rel=0.03)
    assert patchy["saving"]["share"] == pytest.approx(saved / patchy["later_cost"]["pod_hours"], abs=1e-4)


def _other_kinds(truth, found, report):
    mailer, hello = found["jobs/mailer"], found["web/hello-00001"]
    assert (mailer["kind"], mailer["settings"]["min-scale"], mailer["trust"]) == ("ScaledObject", "0", "rough")
    assert abs(mailer["model_error"]) < 0.02
    assert (hello["kind"], hello["settings"]["target"], hello["trust"]) == ("Knative revision", "10", "rough")
    assert "only if its target utilization is" in hello["verdict"]
    template = yaml.safe_load(hello["saving"]["manifest"])["spec"]["template"]
    assert template["metadata"]["annotations"] == {"autoscaling.knative.dev/target-utilization-percentage": "80"}


def _page(browser, path, found):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    assert requests == [path.as_uri()]
    assert page.get_by_role("img").count() == 1 + len(found)
    assert page.locator("section", has_text="shop/patchy").locator("rect.gap").count() == 1
    assert "none claimed" in page.get_by_role("row", name="shop/slow").inner_text()


def test_the_demo_needs_nothing_and_says_that_its_fleet_is_made_up(tidebook, tmp_path):  # noqa: F811
    status, out, _ = tidebook("demo", "--assess", "--json")

    found = {each["workload"]: each for each in json.loads(out)["workloads"]}
    page = (tmp_path / "tidebook-assessment.html").read_text()
    assert (status, found["shop/storefront"]["trust"], found["media/transcoder"]["trust"]) == (0, "good", "off")
    assert "a made-up fleet" in page and not re.search(r"<script|<link|src=|url\(|nan\b", page)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "cannot be connected to"),
        (["--prometheus", "prometheus:9090"], "such as http://prometheus:9090"),
        (["--price", "cpu=$4"], "with no currency"),
        (["--selector", 'a="b"} or up{'], "must be label matchers"),
        (["--step", "1s"], "steps of 1 s"),
        (["--from", "5m ago"], "only 5 min long"),
        (["--html", "missing/page.html"], "Cannot write to missing/page.html"),
    ],
)
def test_a_mistake_is_named_before_any_work_is_done(tidebook, options, expected):  # noqa: F811
    status, out, error = tidebook("assess", "--prometheus", f"http://127.0.0.1:{free_port()}", *options)

    assert (status, out) == (2, "") and expected in error
