"""The dashboard in headless Chromium, for workloads that name their signals."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.ports import free_port
from tests.support.world import START
from tests.web import logs, signal_logs
from tests.web.screen import PHONE, assert_readable
from tests.web.test_dashboard import place

pytestmark = pytest.mark.slow
NONE = "\N{EN DASH}"
OF_REQUESTS = re.compile(r"request|cold start|gateway|traffic|\bmode\b|\bserve|proxy|(?<!\.)\btarget=", re.IGNORECASE)
# The classes of the lines and bands in a row that reach this place on the screen.
SHAPES_AT = """(row, x) => [...row.querySelectorAll(":scope > svg :is(path.line, rect)")]
    .filter((shape) => Array.from({ length: shape.getTotalLength() / 8 }, (_, n) => shape.getPointAtLength(8 * n))
        .some((point) => Math.abs(point.x + shape.getScreenCTM().e - x) < 5))
    .map((shape) => shape.getAttribute("class"))"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    signal_logs.fleet(url := str(tmp_path_factory.mktemp("signals") / "log.db"))
    with logs.ui(url, "--listen", str(free_port())) as address:
        yield address


def show(page, fleet, name, query=""):
    page.goto(f"{fleet}#/workloads/{name}?from={START}&to={START + signal_logs.LENGTH_S}{query}")
    expect(page.locator("[aria-busy=false]")).to_be_visible()


def at(page, second):
    return place(page, second, last=signal_logs.LENGTH_S)


def shapes(page, signal, second):
    return set(page.locator(f'[data-row="signal:{signal}"]').evaluate(SHAPES_AT, at(page, second)[0]))


def assert_says_nothing_of_requests(page):
    # Unlike the visible text, this has what is folded away too.
    text = page.locator("main").text_content()
    assert [text[max(0, found.start() - 60) : found.end() + 30] for found in OF_REQUESTS.finditer(text)] == []


def test_a_silence_is_hatched_and_has_no_value_and_the_winner_is_marked(page, fleet):
    show(page, fleet, "shop/signup")

    assert shapes(page, "signups", 300) >= {"line load", "line meant", "won"}
    assert shapes(page, "signups", 590) == {"gap silent", "line meant"}
    assert ("won" in shapes(page, "cpu", 590), "won" in shapes(page, "cpu", 300)) == (True, False)
    page.mouse.click(*at(page, 590))

    tip = "cpu3.4 cores; its pods are meant for 3.5 cores.*memory480 MiB.*signupswas silent.*Set bycpu"
    expect(page.locator(".tip")).to_contain_text(re.compile(tip))
    table = page.get_by_role("table", name="Signals")
    expect(table.locator(".won :is(th, td)")).to_have_text(["cpu", "3.4", "0.5", "7", "cores · decides"])
    unit = signal_logs.CPU_AND_QUERY["signups"]["unit"]
    expect(table.locator(".watch :is(th, td)")).to_have_text(["signups", NONE, "50", NONE, f"{unit} · silent"])
    note = page.locator(".callout", has_text="was silent from 2027-01-15 08:06:45 to 2027-01-15 08:11:45")
    expect(note).to_contain_text(logs.MARKUP)
    expect(page.locator(".chart")).to_contain_text(f"signups: {unit}")
    expect(page.locator(".events")).to_contain_text(logs.MARKUP)
    expect(page.locator("main :is(img, i)")).to_have_count(0)
    page.set_viewport_size(PHONE)
    assert_readable(page)


def test_a_worker_is_explained_tried_and_tuned_by_keyboard_with_no_word_of_requests(page, fleet):
    show(page, fleet, "shop/mailer", "&all=1")
    expect(page.locator(".chart")).to_contain_text("backlog: messages behind")
    assert_says_nothing_of_requests(page)

    page.locator(".chart").press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("table", name="Signals").locator(".won")).to_contain_text("backlog")
    assert_says_nothing_of_requests(page)

    page.get_by_role("link", name="What if").press("Enter")
    page.get_by_role("button", name="signals.backlog.target=500").press("Enter")
    highest = page.get_by_role("row", name="backlog: highest")
    expect(highest.get_by_role("cell").nth(1)).to_have_text("2,900")
    expect(highest.locator(".better")).to_be_visible()
    expect(page.locator(".line.whatif")).to_be_visible()

    page.get_by_role("link", name="Tune").press("Enter")
    page.get_by_role("button", name="Search on this range").press("Enter")
    expect(page.get_by_role("img", name="Seconds in the backlog against pod-seconds")).to_be_visible()
    expect(page.locator(".paste pre")).to_contain_text(re.compile(r"signals:\s+backlog:\s+target:"))
    assert_says_nothing_of_requests(page)
    page.set_viewport_size(PHONE)
    assert_readable(page)


def test_a_model_servers_requests_have_no_target_and_a_partial_value_is_marked(page, fleet):
    show(page, fleet, "llm/chat", "&tab=whatif")

    assert shapes(page, "requests", 200) == {"line load", "won"}
    assert shapes(page, "cache", 50) == set()
    assert shapes(page, "cache", 930) >= {"ailing", "line load"}
    expect(page.locator(".callout").first).to_contain_text("1 of 3 pods did not answer")
    settings = page.locator("p", has_text="Its settings").locator("code")
    expect(settings).to_have_text(re.compile(r"initial-scale=0 signals.cache.target=0.8 signals.queue.target=2$"))


def test_a_workload_with_only_schedules_has_no_load_to_draw_or_tune(page, fleet):
    show(page, fleet, "shop/reports", "&tab=tune")

    rows = page.locator("[data-row]").evaluate_all("(rows) => rows.map((row) => row.dataset.row)")
    assert rows == ["pods", "Phase", "Schedule", "Events"]
    expect(page.get_by_text("there is nothing to tune")).to_be_visible()
    assert_says_nothing_of_requests(page)


def test_the_fleet_gives_each_load_in_its_own_unit_and_the_longest_names_fit_a_phone(page, fleet):
    page.set_viewport_size(PHONE)
    page.goto(fleet)

    rows = page.locator(".fleet tbody tr")
    expect(rows.first).to_contain_text(re.compile("shop/signup.*cpu: 0.347 of 1 cores.*signups has been silent"))
    for name, load in ("chat", "cache: 2.1 of 2.4"), ("mailer", "backlog: 0 messages behind"), ("reports", "only sch"):
        expect(rows.filter(has_text=name).locator(".usage")).to_contain_text(load)
    assert_readable(page)
    show(page, fleet, "shop/long", "&tab=whatif")
    expect(page.get_by_role("table", name="Signals")).to_contain_text(f"{signal_logs.LONG_NAME}2.5G1G3")
    assert_readable(page)
