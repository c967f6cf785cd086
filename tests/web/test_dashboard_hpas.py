"""The dashboard in headless Chromium, for the HPA that `tidebook demo --hpa` has on record."""

import pytest
from playwright.sync_api import expect

from tests.support.ports import free_port
from tests.web import logs
from tests.web.screen import assert_readable
from tidebook.app.cli import terminal
from tidebook.app.demo.hpa import run_demo
from tidebook.audit.units import moment

pytestmark = pytest.mark.slow


def test_an_hpa_is_listed_and_has_a_timeline_an_explanation_and_a_what_if(page, tmp_path, monkeypatch):
    monkeypatch.setattr(terminal.console, "quiet", False)
    held_at = run_demo(url := str(tmp_path / "log.db"), quiet=True).explanation.at
    with logs.ui(url, "--listen", str(free_port())) as address:
        page.goto(address)
        expect(page.get_by_role("row", name="checkout")).to_contain_text("Scaled by its HPA")
        page.goto(f"{address}#/workloads/shop/checkout?from={held_at - 520}&to={held_at + 480}&at={moment(held_at)}")

        expect(page.locator('[data-row="signal:orders_waiting"] .silent')).to_be_visible()
        expect(page.locator("main")).to_contain_text("10 pods and 10 ready, because of the scale-down stabilization")
        assert_readable(page)

        page.get_by_role("link", name="What if").press("Enter")
        page.get_by_role("button", name="scale-down-delay=60s").press("Enter")
        expect(page.get_by_role("row", name="Pod-seconds").locator(".better")).to_be_visible()
