"""The dashboard of a log whose decider is behind."""

import time

import pytest
from playwright.sync_api import expect

from tests.audit.test_lag import overload
from tests.support import world as worlds
from tests.support.ports import free_port
from tests.web import logs

pytestmark = pytest.mark.slow


def test_the_page_says_that_the_decider_is_behind_and_not_that_samples_are_missing(world, page, tmp_path, monkeypatch):
    monkeypatch.setattr(worlds, "START", round(time.time()) - 131.0)
    w = world(url=(url := str(tmp_path / "log.db")))
    w.run(100, 25)
    overload(w, 31)

    def keep_writing():
        w.wait(time.time() - w.now)
        w.commit()

    with logs.ui(url, "--listen", str(free_port())) as address:
        page.on("request", lambda _: keep_writing())
        page.goto(address)

        expect(page.locator("#pulse")).to_have_text("Decider behind")
        expect(page.locator("#stale")).to_contain_text("The decider is 20.7 s behind its samples")
        expect(page.locator("td.usage")).to_have_text("samples not read yet")
        w.catch_up()
        expect(page.locator("#pulse")).to_contain_text("Current at")
        expect(page.get_by_text("The decider was up to 20.7 s behind")).to_be_visible()
        page.goto("about:blank")
