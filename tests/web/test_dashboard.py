"""The dashboard in headless Chromium, over logs that have ended."""

import re
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from tests.support.world import START, World
from tests.web import logs
from tests.web.screen import PHONE, assert_readable
from tidebook.audit.units import moment
from tidebook.consumers.decider.early_messages import Origin
from tidebook.consumers.decider.partition import Partition
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.observations import Declaration, PodsReport, Reset
from tidebook.infra.runtime.tokens import token
from tidebook.infra.store.database import Database
from tidebook.infra.store.rows import Gap
from tidebook.infra.store.writer import Writer

pytestmark = pytest.mark.slow
CART = "#/workloads/shop/cart"


@pytest.fixture(scope="module")
def gapped_site(tmp_path_factory):
    url = str(tmp_path_factory.mktemp("gaps") / "log.db")
    logs.pool_day(url, Gap(0, START - 250, START - 190, "stopped"))
    logs.incident(url, Gap(0, START + 20, START + 80, "restored"))
    with logs.ui(url) as address:
        yield address


def place(page, second, row="pods", first=0, last=260):
    """Where that second is on the screen."""
    expect(page.locator("[aria-busy=false]")).to_be_visible()
    corner = "svg => { const at = svg.parentNode.getScreenCTM(); return [at.e, at.f, svg.width.baseVal.value] }"
    left, top, width = page.locator(f'[data-row="{row}"] > svg').evaluate(corner)
    return left + width * (second - first) / (last - first), top + 10


def test_a_click_explains_that_moment_and_the_link_shows_it_again(page, site):
    page.goto(site)
    page.get_by_role("link", name="shop/cart").click()

    page.mouse.click(*place(page, 130.5))

    expect(page.locator(".explanation h2")).to_have_text("2027-01-15 08:02:10 UTC")
    expect(page.locator(".explanation .summary")).to_contain_text("8 pods ordered and 8 ready")
    expect(page.locator(".tip")).to_contain_text(re.compile("Load80.*Ordered8 pods.*in panic"))
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator(".explanation .summary")).to_contain_text("8 pods ordered and 8 ready")
    page.locator(".chart").press("Shift+ArrowRight")
    expect(page.locator(".explanation h2")).to_contain_text("08:02:13")


def test_arrow_keys_go_from_decision_to_decision_and_one_back_undoes_them(page, site):
    decided = page.request.get(f"{site}api/v1/workloads/shop/cart/history?type=ScaleDecided&to={START + 240}").json()
    times = [moment(event["at"]).replace(".000", "") for event in decided["events"]]
    page.goto(start := f"{site}{CART}?from={START}&to={START + 240}")
    expect(page.locator("[aria-busy=false]")).to_be_visible()

    for key, index in ("ArrowLeft", 0), ("ArrowLeft", 1), ("ArrowLeft", 2), ("ArrowRight", 1), ("ArrowRight", 0):
        page.locator(".chart").press(key)
        expect(page.locator(".explanation h2")).to_have_text(times[index].replace("T", " ").replace("Z", " UTC"))
    page.locator(".chart").press("ArrowRight")

    expect(page.locator(".hint")).to_have_text("This range has no later decision.")
    page.go_back()
    expect(page).to_have_url(start)


def test_a_drag_zooms_and_back_undoes_it(page, site):
    page.goto(site + CART)

    page.mouse.move(*place(page, 100.5))
    page.mouse.down()
    page.mouse.move(*place(page, 149.5))
    page.mouse.up()

    expect(page.get_by_label("From")).to_have_value("2027-01-15 08:01:40")
    assert parse_qs(page.url.partition("?")[2])["to"] == ["2027-01-15T08:02:30Z"]
    page.go_back()
    expect(page.get_by_label("From")).to_have_value("2027-01-15 08:00:00")
    page.get_by_label("From").fill("teatime")
    page.keyboard.press("Enter")
    expect(page.locator(".callout.trouble")).to_contain_text("must be a time such as")
    expect(page.get_by_label("From")).to_be_focused()


def test_gaps_staleness_and_markup_are_shown_for_what_they_are(page, site):
    page.goto(site + CART)

    page.mouse.move(*place(page, 180))

    expect(page.locator(".tip")).to_contain_text(re.compile("no samples.*not fully measured.*no data"))
    assert page.locator('[data-row="load"] rect.gap').count() == 1
    assert page.locator('[data-row="load"] .line.load').get_attribute("d").count("M") == 2
    expect(page.locator("#stale")).to_be_visible()
    expect(page.get_by_role("button", name="Follow the log")).to_be_hidden()
    expect(page.locator(".events")).to_contain_text(logs.MARKUP)
    expect(page.locator(".explanation li").first).to_contain_text(logs.MARKUP)
    expect(page.locator(".explanation .state").first).to_have_text("Activeit has enough ready pods to serve")


def test_what_is_typed_while_the_page_loads_is_kept(page, site):
    held = []
    page.route(timeline := re.compile(r"/timeline\?"), lambda route: held.append(route))
    with page.expect_request(timeline):
        page.goto(f"{site}{CART}?from={START}&to={START + 150}&tab=whatif")

    page.get_by_label("Settings to try").fill("max-scale=3")
    held[0].continue_()

    expect(page.get_by_text("Its settings:")).to_be_visible()
    assert page.get_by_label("Settings to try").input_value() == "max-scale=3"


def test_a_what_if_draws_over_the_timeline_and_tune_shows_its_frontier(page, site):
    page.goto(f"{site}{CART}?from={START}&to={START + 150}&tab=whatif")

    page.get_by_label("Settings to try").fill("max-scal=3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert").filter(has_text="Did you mean 'max-scale'?")).to_be_visible()
    page.route(what_if := re.compile(r"/whatif\?"), lambda route: route.abort())
    page.get_by_label("Settings to try").fill("max-scale = 3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Try again")).to_be_visible()
    expect(page.get_by_role("alert").filter(has_text="cannot be reached")).to_be_visible()
    page.unroute(what_if)
    page.keyboard.press("Enter")

    expect(page.get_by_role("row", name="Most pods").get_by_role("cell")).to_contain_text(["Most pods", "8", "3", "−"])
    page.mouse.move(*place(page, 130, last=150))
    expect(page.locator(".tip")).to_contain_text("What if3 pods")
    expect(page.locator(".line.whatif")).to_be_visible()
    page.set_viewport_size(PHONE)
    assert_readable(page)
    expect(page.locator(".chart")).to_contain_text(re.compile("load.*ready pods × target.*ordered.*what if"))

    page.get_by_role("link", name="Tune").click()
    page.get_by_role("button", name="Search on this range").click()
    expect(page.locator(".plot circle.present")).to_have_count(2)
    assert page.locator(".plot circle").count() > 10
    assert_readable(page)


def test_tune_says_where_its_settings_go_and_offers_none_when_it_cannot_tell(page, tmp_path):
    world = World({"min-scale": "2"}, url := str(tmp_path / "log.db"))
    for _ in range(3):
        world.run(10, 50, rps=50)
        world.run(290, 0, rps=0)
    world.commit()
    world.database.close()

    with logs.ui(url) as address:
        page.goto(f"{address}{CART}?tab=tune&tune={START}~{START + 900}")
        expect(page.locator(".paste")).to_contain_text(re.compile("tidebook.yaml.*window"))
        page.goto(f"{address}{CART}?tab=tune&tune={START}~{START + 600}")
        expect(page.locator(".card", has=page.locator(".tabs"))).to_contain_text("cannot tell")
        expect(page.locator(".paste, .plot")).to_have_count(0)


def test_a_pool_shows_each_pods_life_and_explains_one(page, site):
    page.goto(f"{site}#/pools/shop/python?from={START - 300}&to={START - 60}")
    serving = page.locator("[data-row]", has_text="shop/hello").get_attribute("data-row")

    page.mouse.click(*place(page, -240, serving, -300, -60))

    expect(page.locator(".explanation")).to_contain_text(f"pod:{serving}")
    expect(page.locator(".explanation .summary")).to_contain_text("and goes at 2027-01-15T07:57:12")
    assert page.locator("[data-row] rect.quarantined").count() == 1
    page.set_viewport_size(PHONE)
    assert_readable(page)
    expect(page.locator(".chart .key")).to_have_count(9)
    page.get_by_role("link", name="Show the whole pool").click()
    page.get_by_role("link", name="shop/broken").click()
    expect(page.locator(".explanation")).to_contain_text("the fetcher answered 500")


@pytest.mark.parametrize(
    ("address", "first", "gap", "label"),
    [(CART, 0, (20, 80), "Lost in a restore"), ("#/pools/shop/python", -300, (-250, -190), "Stopped")],
)
def test_no_line_runs_through_a_period_that_has_no_record(page, gapped_site, address, first, gap, label):
    page.goto(f"{gapped_site}{address}?from={START + first}&to={START + first + 200}")
    middle = place(page, sum(gap) / 2, first=first, last=first + 200)

    page.mouse.move(*middle)

    expect(page.locator('[data-row="pods"] text.unrecorded')).to_have_text(label)
    expect(page.locator(".tip")).to_have_text(re.compile(r"UTCNothing is known: [^.]+\.$"))
    expect(page.locator(".callout.unrecorded")).to_contain_text("(60\u00a0s)")
    crossing = """(x) => [...document.querySelectorAll("[data-row] > svg :is(path, rect):not(.unrecorded)")]
        .filter((shape) => Array.from({ length: shape.getTotalLength() }, (_, step) => shape.getPointAtLength(step))
            .some((point) => Math.abs(point.x + shape.getScreenCTM().e - x) < 2))
        .map((shape) => shape.getAttribute("class"))"""
    assert page.evaluate(crossing, middle[0]) == []
    assert "line desired" in page.evaluate(crossing, place(page, gap[1] + 10, first=first, last=first + 200)[0])


def test_the_token_can_be_given_after_its_prompt_was_cancelled(page, site):
    page.set_extra_http_headers({"X-Forwarded-For": "192.0.2.1"})
    page.goto(site)

    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Enter the token").click()
    page.get_by_label("Token", exact=True).fill(token())
    page.keyboard.press("Enter")

    expect(page.get_by_role("link", name="shop/cart")).to_be_visible()
    expect(page.locator("#failure")).to_be_hidden()


def test_the_fleet_shows_load_against_capacity_and_counts_its_pools(page, site):
    page.goto(site)

    expect(page.get_by_role("row", name="shop/cart")).to_contain_text("15 of 40 requests at once")
    expect(page.get_by_role("row", name="shop/python")).to_contain_text("0 of 3 pods in use")
    expect(page.locator(".tile")).to_contain_text(["2Workloads and pools", "2Running", "3 / 3Pool pods warm"])
    page.set_viewport_size(PHONE)
    assert_readable(page)


def test_a_mistyped_link_gets_the_nearest_names(page, site):
    page.goto(f"{site}#/workloads/shop/crat")

    expect(page.locator("main")).to_contain_text("The nearest names: shop/cart.")


def test_among_thousands_the_one_in_trouble_comes_first(page, tmp_path):
    (database := Database(url := str(tmp_path / "log.db"))).upgrade()
    (writer := Writer(database)).open_partitions(1)
    partition, settings = Partition(writer.claim(0, "test"), {}, set(), "test"), setting_keys.parse({})
    partition.advance(START)
    for name in [f"team/app-{number:04}" for number in range(2000)]:
        partition.take(Declaration(workload=name, at=START, settings=settings), Origin("test", 0))
        partition.take(PodsReport(workload=name, at=START, replicas=1, ready=1), Origin("test", 0))
    partition.take(Reset(workload="team/app-1234", at=START, cause="a broken plug-in"), Origin("test", 0))
    writer.commit([partition.prepare_commit()])
    database.close()
    names = page.locator(".fleet .name")

    with logs.ui(url) as address:
        page.goto(address)
        expect(names.first).to_have_text("team/app-1234")
        expect(page.get_by_role("link", name="Need attention")).to_have_text("1Need attention")
        page.get_by_role("link", name="Next").click()
        expect(names.first).to_have_text("team/app-0049")
        page.keyboard.press("/")
        page.keyboard.type("1999")
        expect(names).to_have_text(["team/app-1999"])
    expect(page.locator("#failure")).to_contain_text("Tidebook cannot be reached. What is shown is as of")
