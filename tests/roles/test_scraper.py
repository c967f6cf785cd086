"""Every branch of a scrape, over real sockets."""

import asyncio
import itertools
import time
from contextlib import aclosing
from random import Random

import pytest
from aiohttp import web
from msgspec.structs import replace
from prometheus_client import REGISTRY

from tests.support.live import eventually
from tests.support.ports import free_port
from tests.support.roles import NAME, MemoryPlatform, start
from tests.support.scraping import Scraping
from tidebook.consumers.scraper.scraper import AT_ONCE, Scraper
from tidebook.domain.autoscaler.sampling import Stat
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.observations import Sample, ScrapeReport
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.knative.stats import CONTENT_TYPE, encode_stat
from tidebook.infra.platform.workloads import MetricSource, Pod, Workload
from tidebook.infra.scraping import endpoint
from tidebook.infra.scraping.scrape_client import ScrapeClient

VLLM = ("vllm:num_requests_running", "vllm:num_requests_waiting")


def stat(load, pod="pod", uptime=3600):
    return lambda: web.Response(body=encode_stat(Stat(pod, load, 1, 2 * load, 0, uptime)), content_type=CONTENT_TYPE)


def status(code):
    return lambda: web.Response(status=code)


def text(body):
    return lambda: web.Response(text=body)


class Rig:
    """One workload's scrape loop, and the servers that it asks."""

    def __init__(self, serve, client):
        self.serve, self.asked, self.pods = serve, [], []
        self.source = MetricSource(format="knative")
        # A pod's age must not depend on how long the test takes.
        self.clock = itertools.count(time.time(), 0.002).__next__
        self.scraping = Scraping(client, self.clock)
        self.reports = self.scraping.reports

    async def server(self, name, answers, delay=0):
        """`delay` is seconds, or a condition to wait for."""
        answers = itertools.cycle(answers)

        async def handle(request):
            self.asked.append((name, request))
            await (eventually(delay) if callable(delay) else asyncio.sleep(delay))
            return next(answers)()

        return await self.serve(handle)

    async def pod(self, *answers, age=3600, delay=0):
        name = f"pod-{len(self.pods)}"
        address = await self.server(name, answers, delay) if answers else f"127.0.0.1:{free_port()}"
        self.pods.append(Pod(name, f"{name}:80", address, self.clock() - age))

    async def service(self, *answers, **source):
        self.source = replace(self.source, service=await self.server("service", answers), **source)

    async def scrape(self, policy="knative", **settings):
        """The samples of one scrape."""
        self.asked.clear()
        settings = parse({"policy": policy} | settings)
        workload = Workload(name=NAME, settings=settings, ready=tuple(self.pods), metrics=self.source)
        return await self.scraping.samples(workload)

    @property
    def names(self):
        return sorted(name for name, _ in self.asked)

    @property
    def health(self):
        return self.reports.of(ScrapeReport)[-1]


@pytest.fixture
async def rig(serve, monkeypatch):
    monkeypatch.setattr(endpoint, "TIMEOUT_S", 3600)
    async with aclosing(ScrapeClient(time.time)) as client:
        yield Rig(serve, client)


async def test_a_sample_of_the_pods_stands_for_all_of_them(rig):
    for _ in range(20):
        await rig.pod(stat(3))

    (sample,) = await rig.scrape()

    assert (sample.pods, sample.sampled, len(set(rig.names))) == (20, 9, 9)
    assert (sample.concurrency, sample.proxied_concurrency, sample.rps, sample.proxied_rps) == (60, 20, 120, 0)
    assert rig.asked[0][1].headers["Accept"] == CONTENT_TYPE
    first = rig.names
    await rig.scrape()
    assert rig.names != first


@pytest.mark.parametrize(("old", "young_asked"), [(7, 0), (5, 2)])
async def test_old_pods_are_asked_before_young_ones(rig, old, young_asked):
    for index in range(10):
        await rig.pod(stat(1), age=61 if index < old else 59)

    await rig.scrape()

    assert (len(rig.names), sum(name >= f"pod-{old}" for name in rig.names)) == (7, young_asked)


async def test_a_failed_pod_is_passed_over_and_named(rig):
    await rig.pod(status(500))
    for age in 100, 100, 100, 1:
        await rig.pod(stat(2), age=age)

    (sample,) = await rig.scrape()

    assert (sample.concurrency, sample.partial) == (10, False)
    assert (rig.health.error, rig.health.problems) == ("", {"pod-0": "it answers 500"})


async def test_too_few_answers_give_no_sample_under_knative_and_a_partial_one_under_standard(rig):
    await rig.pod(stat(4))
    await rig.pod()

    assert await rig.scrape("knative") == []
    assert (rig.health.error, rig.health.problems) == ("pods_exhausted", {"pod-1": "it cannot be connected to"})
    assert [(s.concurrency, s.sampled, s.partial) for s in await rig.scrape("standard")] == [(8, 1, True)]


async def test_no_ready_pod_is_no_error_and_under_standard_it_is_evidence(rig):
    assert await rig.scrape("knative") == []
    assert [(sample.concurrency, sample.pods) for sample in await rig.scrape("standard")] == [(0, 0)]
    assert rig.reports.of(ScrapeReport) == []


async def test_a_slow_pod_delays_no_sample_and_still_counts_when_it_answers(rig):
    await rig.pod(stat(4))
    await rig.pod(stat(10), delay=lambda: rig.reports.of(Sample))

    samples = await rig.scrape("standard")

    assert [(sample.concurrency, sample.partial) for sample in samples] == [(8, True), (14, False)]
    assert samples[0].at < samples[1].at


async def test_a_hung_pod_is_named_and_another_is_asked_in_its_place(rig):
    await rig.pod(stat(0), delay=3600)
    for age in 100, 100, 100, 1:
        await rig.pod(stat(2), age=age)

    samples = await rig.scrape("standard")

    assert (samples[-1].concurrency, samples[-1].partial) == (10, False)
    assert rig.health.problems == {"pod-0": "no answer in time"}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (stat(float("nan")), "negative, too large or not a number"),
        (stat(float("inf")), "negative, too large or not a number"),
        (stat(-1), "negative, too large or not a number"),
        (stat(1, pod="x" * 400), "longer than 336 bytes"),
        (lambda: web.Response(body=b"\x11\x01", content_type=CONTENT_TYPE), "malformed protobuf"),
        (lambda: web.Response(body=b"\x10\x01", content_type=CONTENT_TYPE), "wrong wire type"),
        (text("3"), "Content-Type is not application/protobuf"),
        (lambda: web.Response(status=302, headers={"Location": "/metrics"}), "answers 302"),
    ],
)
async def test_a_bad_protobuf_answer_is_that_pods_failure_and_never_load(rig, answer, cause):
    await rig.pod(answer)

    assert await rig.scrape("standard") == []
    assert cause in rig.health.problems["pod-0"]


async def test_prometheus_series_are_chosen_and_added_up(rig):
    rig.source = MetricSource(format="prometheus", concurrency=(VLLM[0] + '{model="a"}', VLLM[1]))
    lines = [
        f"# TYPE {VLLM[0]} gauge",
        f'{VLLM[0]}{{engine="0",model="a"}} 3.0',
        f'{VLLM[0]}{{engine="1",model="a"}} 4e0 1700000000000',
        f'{VLLM[0]}{{engine="0",model="b"}} 100',
        f"{VLLM[1]} 5",
        f"{VLLM[1]}_by_reason NaN",
    ]
    await rig.pod(text("\r\n".join(lines)))

    (sample,) = await rig.scrape()

    assert (sample.concurrency, sample.proxied_concurrency, sample.rps) == (12, None, None)


async def test_a_counter_becomes_a_rate_but_not_on_its_first_reading_or_after_a_reset(serve):
    now = 0.0
    async with aclosing(ScrapeClient(lambda: now)) as client:
        rig = Rig(serve, client)
        rig.source = MetricSource(format="prometheus", requests=("http_requests_total",))
        await rig.pod(*(text(f"http_requests_total {count}\n") for count in (100, 160, 4, 10)))
        rates = []
        for now in 1.0, 3.0, 4.0, 5.0:  # noqa: B007
            rates.append([sample.rps for sample in await rig.scrape(metric="rps")])

    assert rates == [[], [30], [], [6]]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("load NaN\n", "negative or not a number"),
        ('load{a="1"} 5\nload{a="2"} -1\n', "negative or not a number"),
        ("load +Inf\n", "negative or not a number"),
        ("load many\n", "malformed Prometheus text"),
        ("<html>It works</html>", "no series load"),
        ("# TYPE loads gauge\n# HELP load is not declared\n", "no series load"),
        ("# TYPE load histogram\n", "no series load"),
        ("# TYPE load counter\nload_total 7\n", "no series load"),
        pytest.param("load 1\n" + "#" * 5_000_000, "longer than 4194304 bytes", id="oversized"),
    ],
)
async def test_bad_prometheus_text_is_that_pods_failure_and_never_load(rig, body, cause):
    rig.source = MetricSource(format="prometheus", concurrency=("load",))
    await rig.pod(text(body))

    assert await rig.scrape("standard") == []
    assert cause in rig.health.problems["pod-0"]


@pytest.mark.parametrize(
    ("series", "body", "loads"),
    [
        ("calls_total", "# HELP calls_total Calls\n# TYPE calls_total counter\n", [0]),
        ("calls_total", "# TYPE calls counter\r\n# EOF\r\n", [0]),
        ("seconds_count", "# TYPE seconds histogram\n", [0]),
        ('load{model="a"}', "# TYPE load gauge\n", [0]),
        ('load{model="a"}', 'load{model="b"} 4\n', [0]),
        ('load{modle="a"}', '# TYPE load gauge\nload{model="a"} 4\n', []),
        ("load", 'load{handler="/metrics/"} 1\nload{handler="/cart"} 4\n', [4]),
    ],
)
async def test_an_unused_series_and_the_scrapes_own_are_no_load_but_an_unknown_label_fails(rig, series, body, loads):
    rig.source = MetricSource(format="prometheus", concurrency=(series,))
    await rig.pod(text(body))

    assert [sample.concurrency for sample in await rig.scrape()] == loads


def redirect(location):
    """`{}` stands for the pod's own address."""
    return lambda rig: lambda: web.Response(status=307, headers={"Location": location.format(rig.asked[-1][1].host)})


@pytest.mark.parametrize("location", ["/metrics/", "metrics/", "http://{}/metrics/"])
async def test_a_redirect_on_the_same_pod_is_followed_and_remembered(rig, location):
    await rig.pod(redirect(location)(rig), stat(3), stat(3))

    for paths in ["/metrics", "/metrics/"], ["/metrics/"]:
        assert ([s.concurrency for s in await rig.scrape()], [r.path for _, r in rig.asked]) == ([3], paths)


@pytest.mark.parametrize("location", ["http://OTHER/metrics", "//OTHER/", "http://{}@OTHER/", "https://{}/", "//["])
async def test_a_redirect_to_anywhere_else_is_not(rig, location):
    other = await rig.server("other", [stat(1)])
    await rig.pod(redirect(location.replace("OTHER", other))(rig), stat(3))

    assert (await rig.scrape(), rig.names) == ([], ["pod-0"])
    assert "only to the same pod" in rig.health.problems["pod-0"]


@pytest.fixture
async def meshed(rig):
    """Three pods that a mesh hides. Their refusals come at different moments, which defeats Knative's fallback."""
    for code, delay in (503, 0), (502, 0.03), (503, 0.06):
        await rig.pod(status(code), delay=delay)
    await rig.service(stat(1, "a"), stat(1, "a"), stat(2, "b"), stat(3, "c"))
    return rig


@pytest.mark.parametrize("policy", ["knative", "standard"])
async def test_mesh_auto_falls_back_in_the_same_scrape_and_stays_there(meshed, policy):
    assert [sample.concurrency for sample in await meshed.scrape(policy)] == [6]
    assert {"pod-0", "service"} <= set(meshed.names)

    assert [sample.concurrency for sample in await meshed.scrape(policy)] == [6]
    assert (set(meshed.names), meshed.health.route) == ({"service"}, "service")


async def test_mesh_auto_tries_the_pods_again_if_the_service_failed_too(meshed):
    await meshed.service(status(500))

    for _ in range(2):
        assert await meshed.scrape() == []
        assert "pod-0" in meshed.names
    assert meshed.health.error == "service_failed"


@pytest.mark.parametrize("other", [status(500), stat(1)])
async def test_mesh_auto_does_not_fall_back_on_any_other_outcome(rig, other):
    await rig.pod(status(503))
    await rig.pod(other)
    await rig.service(stat(1))

    assert await rig.scrape() == []
    assert (rig.names, rig.health.error) == (["pod-0", "pod-1"], "pods_exhausted")


async def test_mesh_enabled_asks_only_the_service_on_a_new_connection_each_time(meshed):
    meshed.source = replace(meshed.source, mesh="enabled")

    assert [sample.concurrency for sample in await meshed.scrape()] == [6]
    assert meshed.names == ["service"] * 4
    assert len({id(request.protocol) for _, request in meshed.asked}) == 4


async def test_mesh_disabled_never_asks_the_service(meshed):
    meshed.source = replace(meshed.source, mesh="disabled")

    assert await meshed.scrape() == []
    assert (meshed.names, meshed.health.error) == (["pod-0", "pod-1", "pod-2"], "mesh_suspected")


async def test_passthrough_names_the_service_to_the_mesh_and_never_falls_back(meshed):
    meshed.source = replace(meshed.source, passthrough=True, service_host="cart-private.shop")

    assert await meshed.scrape() == []
    assert [(r.host, r.headers["Knative-Direct-Lb"]) for _, r in meshed.asked] == [("cart-private.shop", "true")] * 3


async def test_through_a_service_old_pods_are_preferred_and_young_ones_fill_up(meshed):
    await meshed.service(stat(10, "young", 1), stat(1, "old"), stat(2, "old-too"), mesh="enabled")
    assert [sample.concurrency for sample in await meshed.scrape()] == [13]

    await meshed.service(stat(10, "young", 1), stat(1, "old"), stat(2, "old-too"), stat(3, "old-three"))
    assert [sample.concurrency for sample in await meshed.scrape()] == [6]


async def test_a_service_that_keeps_choosing_one_pod_gives_no_sample(meshed):
    await meshed.service(stat(1, "same"), mesh="enabled")

    assert await meshed.scrape() == []
    assert meshed.health.error == "no_new_pod"
    assert 11 <= len(meshed.asked) <= 21


async def test_mesh_enabled_without_a_service_has_no_endpoints(rig):
    await rig.pod(stat(1))
    rig.source = replace(rig.source, mesh="enabled")

    assert await rig.scrape() == []
    assert rig.health.error == "no_endpoints"


async def test_the_role_scrapes_while_there_are_pods_and_times_it(rig, stack):
    await rig.pod(stat(3))
    platform = MemoryPlatform(metrics=rig.source, ready=tuple(rig.pods))
    timed = REGISTRY.get_sample_value("tidebook_scrape_seconds_count")

    await start(stack, Scraper(platform, MemoryBus(time.time), rig.reports, time.time, Random(1)).run)
    await eventually(lambda: len(rig.reports.of(Sample)) == 2)
    platform.change(ready=(), target=replace(platform.inventory.workloads[NAME].target, replicas=0))
    await asyncio.sleep(1.2)

    assert len(rig.reports.of(Sample)) == REGISTRY.get_sample_value("tidebook_scrape_seconds_count") - timed == 2


async def test_many_workloads_are_scraped_a_few_at_a_time_so_that_other_roles_keep_their_turns(rig, stack):
    platform = MemoryPlatform(metrics=rig.source)
    for number in range(20 * AT_ONCE):
        name = f"shop/w{number}"
        platform.inventory.update(name, replace(platform.inventory.workloads[NAME], name=name))
    await start(stack, Scraper(platform, MemoryBus(time.time), rig.reports, time.time, Random(1)).run)

    most = 0
    while (before := len(rig.reports)) < len(platform.inventory.workloads):
        await asyncio.sleep(0)
        most = max(most, len(rig.reports) - before)

    assert most == AT_ONCE
    assert {sample.workload for sample in rig.reports} == platform.inventory.workloads.keys()


@pytest.mark.parametrize(("policy", "asked"), [("knative", 1), ("standard", 2)])
async def test_scrapes_of_a_slow_pod_overlap_only_if_partial_ones_count(rig, policy, asked):
    await rig.pod(stat(3))
    workload = Workload(name=NAME, settings=parse({"policy": policy}), ready=tuple(rig.pods), metrics=rig.source)

    await rig.scraping.samples(workload, scrapes=2)

    assert len(rig.asked) == asked
