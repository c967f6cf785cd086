"""The dashboard of a running service. The browser's clock is a day off, and is moved on in place of waiting."""

import re
import signal
import socket
import time
from contextlib import contextmanager
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from tests.support.live import POD, QUICK, Cluster, get, until
from tests.web import logs
from tests.web.screen import PHONE, assert_readable
from tidebook.domain.autoscaler.events import Overridden
from tidebook.infra.runtime.tokens import token

pytestmark = pytest.mark.slow
CART = "#/workloads/shop/cart"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """shop/search sleeps until the test of overrides, and the other tests share shop/cart."""
    folder = tmp_path_factory.mktemp("live")
    with Cluster(folder, str(folder / "tidebook.db")) as cluster:
        # A module's fixture is made before the shell's settings are cleared.
        cluster.env.pop("TIDEBOOK_TOKEN", None)
        search = {"command": POD, "hosts": ["search"], "settings": QUICK}
        cluster.configure(others={"shop/search": search, f"shop/{'long' * 30}": search | {"hosts": ["long"]}})
        cluster.process = cluster.start()
        cluster.address = f"http://127.0.0.1:{cluster.process.admin}/"
        yield cluster


@pytest.fixture
def page(page):
    page.clock.install(time=time.time() - 86400)
    return page


@contextmanager
def frozen(service):
    service.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        service.process.send_signal(signal.SIGCONT)


def fill_override(page, action, **fields):
    page.get_by_role("button", name="Override").click()
    page.get_by_label("Action").select_option(action)
    for label, text in ({"Reason": "a sale", "Your name": "ada"} | fields).items():
        page.get_by_label(label, exact=True).fill(text)


def test_it_is_followed_live_and_pinned_with_the_token(page, service):
    # The news begins where the log stood when the stream was answered.
    with page.expect_response(re.compile(r"/api/v1/events\?")):
        page.goto(service.address)
    expect(page.get_by_role("row", name="shop/cart")).to_contain_text("Inactive")
    expect(page.locator("#pulse")).to_contain_text("Current at")

    assert get(service.port, "/")[0] == 200
    expect(page.locator(".news")).to_contain_text("Scale 0 → 1")
    page.locator(".fleet").get_by_role("link", name="shop/cart").click()
    fill_override(page, "pin", Pods="2")
    page.keyboard.press("Enter")
    for offered, message in ("wrong", "prints it"), (token(), "That token was refused"):
        expect(page.get_by_role("dialog", name="This needs the token")).to_contain_text(message)
        page.get_by_label("Token", exact=True).fill(offered)
        page.keyboard.press("Enter")

    expect(page.locator(".receipt")).to_contain_text("a pin at 2 pods until")
    expect(page.locator(".explanation .summary")).to_contain_text(re.compile("2 pods ordered and 2 ready.*pin"))
    expect(page.locator('[data-row="Operator"] rect.note')).to_be_visible()
    expect(page.locator("#stale")).to_be_hidden()
    page.locator(".explanation summary").click()
    expect(page.get_by_label("To", exact=True)).not_to_have_value(page.get_by_label("To", exact=True).input_value())
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy link").click()
    copied = until(lambda: page.evaluate("navigator.clipboard.readText()"))
    assert parse_qs(copied.partition("?")[2]).keys() == {"from", "to"}
    page.get_by_role("button", name="Follow the log", pressed=True).click()
    page.get_by_role("button", name="Follow the log", pressed=False).click()
    expect(page).to_have_url(re.compile(r"\?last=\d+$"))
    expect(page.locator("[aria-busy=false] .explanation details")).to_have_attribute("open", "")


def test_a_refresh_keeps_the_focus(page, service):
    page.goto(service.address + CART)
    (event := page.locator(".events a").last).focus()

    # Its link holds the range, which moves on with each refresh.
    expect(event).not_to_have_attribute("href", event.get_attribute("href"))

    expect(event).to_be_focused()


@pytest.mark.parametrize(("address", "present"), [("", " ago"), (CART, "now:.*Live.*Now")])
def test_nothing_is_called_current_while_the_service_hangs(page, service, address, present):
    page.goto(service.address + address)
    expect(page.locator("main")).to_contain_text(re.compile(present))

    with frozen(service):
        page.clock.run_for(10_000)

        expect(page.locator("#failure")).to_contain_text("does not answer. What is shown is as of")
        expect(page.locator("#pulse")).to_contain_text("Not current")
        assert re.findall(r"\bago\b|now:|^NOW$|^Live$", page.locator("main").inner_text(), re.MULTILINE) == []

    expect(page.locator("#pulse")).to_contain_text("Current at")
    expect(page.locator("main")).to_contain_text(re.compile(present))


def test_a_phone_that_has_slept_does_not_wake_to_a_current_page(page, service):
    page.goto(service.address)
    expect(page.locator("#pulse")).to_contain_text("Current at")
    page.route("**/api/v1/workloads?*", lambda _: None)

    # Asleep, its steady clock stands still and only its wall clock goes on.
    page.clock.set_system_time(time.time())
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    assert "Not current" in page.locator("#pulse").inner_text()


def test_one_slow_answer_does_not_put_off_the_next(page, service):
    held = []
    page.route(listing := re.compile(r"/api/v1/workloads\?"), lambda route: held.append(route))
    page.clock.pause_at(time.time())
    with page.expect_request(listing):
        page.goto(service.address)
    page.clock.run_for(5000)
    held[0].continue_()
    expect(page.locator("#pulse")).to_contain_text("Current at")

    with page.expect_request(listing):
        page.clock.run_for(1000)


def test_an_override_is_checked_warned_of_and_recorded_once(page, service):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.post_data))
    page.add_init_script(f"sessionStorage.token = {token()!r}")
    page.route("**/api/v1/service*", lambda route: route.abort(), times=1)
    page.goto(f"{service.address}#/workloads/shop/search")
    dialog, apply = page.get_by_role("dialog"), page.get_by_role("button", name="Apply")

    fill_override(page, "pause", Reason="  ")
    page.get_by_label("For").select_option("5 minutes")
    expect(dialog).to_contain_text("It is at zero, and a pause keeps it there. Requests will wait")
    apply.click()
    expect(dialog).to_contain_text("The reason is blank")
    page.get_by_label("Reason").fill(logs.MARKUP)
    # The server stores it, and its answer is lost.
    page.route("**/overrides", lambda route: (route.fetch(), route.abort()), times=1)
    apply.click()
    expect(dialog).to_contain_text("It is safe to apply it again")
    apply.dblclick()

    expect(page.locator(".receipt")).to_contain_text(f"by ada: {logs.MARKUP}")
    expect(page.locator(".subject")).to_contain_text("Paused by an operator")
    assert posts == [posts[0]] * 2

    with socket.create_connection(("127.0.0.1", service.port)) as caller:
        caller.sendall(b"GET / HTTP/1.1\r\nHost: search\r\n\r\n")
        page.get_by_role("link", name="Fleet").click()
        expect(page.locator(".fleet tbody tr").first).to_contain_text("1 caller waits, and no pod will start")
        expect(page.locator(".tiles")).to_contain_text("1Callers waiting")
        assert_readable(page)
        page.set_viewport_size(PHONE)
        assert_readable(page)
    [stored] = service.events(Overridden, "shop/search")
    assert 240 < stored.override.until - stored.override.at <= 300
