import socket

import aiohttp
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.services import install
from tests.support.ports import free_port
from tests.web import logs
from tidebook.app.web.server import Server

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The address of `tidebook ui`, over a log with one workload and one pool."""
    url = str(tmp_path_factory.mktemp("web") / "log.db")
    logs.pool_day(url), logs.incident(url)
    with logs.ui(url, "--listen", str(free_port())) as address:
        yield address


@pytest.fixture
def client(stack):
    """Makes a session for a server in this process."""

    async def start(db):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        await stack.enter_async_context(Server(db).serving(listener))
        return await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}"))

    return start


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=install.chromium(), args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """An error in its console, or a request to another host, fails the test."""
    made, wrong = browser.new_page(viewport={"width": 1280, "height": 900}), []
    made.set_default_timeout(60_000)
    made.on("pageerror", wrong.append)
    # The console also tells of each refusal by the API, which the pages handle.
    made.on("console", lambda line: line.type == "error" and "Failed to load" not in line.text and wrong.append(line))
    made.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or wrong.append(request))
    yield made
    made.close()
    assert wrong == []
