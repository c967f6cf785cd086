"""The dashboard's page of usage, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.world import START
from tests.web.screen import assert_readable

pytestmark = pytest.mark.slow


def test_usage_is_grouped_and_priced_and_a_mistake_is_named(page, site):
    page.goto(f"{site}#/report?from={START:.0f}&to={START + 100:.0f}")
    expect(page.get_by_role("row", name="shop")).to_contain_text("unknown")

    page.get_by_label("By").fill("workload")
    page.get_by_label("Prices").fill("pod=3600")
    page.get_by_role("button", name="Show").click()

    # One pod became two after a second.
    expect(page.get_by_role("row", name="shop/cart").get_by_role("cell").nth(5)).to_have_text("199")
    assert_readable(page)
    page.get_by_label("By").fill("team")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status").filter(has_text="label=KEY")).to_be_visible()
