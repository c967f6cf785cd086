import gc
import os
import socket
import uuid
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from hypothesis import HealthCheck, settings

from tests.services.prometheus import Prometheus
from tests.services.servers import Kafka, Postgres
from tests.support.live import Cluster
from tests.support.world import World
from tidebook.infra.store.database import Database

# On a busy machine any one example may take seconds.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


def pytest_collection_finish():
    """Every full collection of garbage would otherwise walk through all the tests and all that they import."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_settings_from_the_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TIDEBOOK_") and name != "TIDEBOOK_SERVICES"]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def _servers():
    """Each test process has its own, started when first needed, so that a test may stop them."""
    servers = {}
    yield servers
    for server in servers.values():
        server.destroy()


@pytest.fixture
def postgres(_servers):
    return (_servers.get("postgres") or _servers.setdefault("postgres", Postgres())).ensure_running()


@pytest.fixture
def kafka(_servers):
    return (_servers.get("kafka") or _servers.setdefault("kafka", Kafka())).ensure_running()


@pytest.fixture
def prometheus(_servers):
    return (_servers.get("prometheus") or _servers.setdefault("prometheus", Prometheus())).ensure_running()


@pytest.fixture
def prefix():
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def blank_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/log.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def database(blank_url):
    (database := Database(blank_url)).upgrade()
    yield database
    database.close()


@pytest.fixture
def world(tmp_path):
    """Makes one workload on a virtual clock, with a real log."""
    worlds = []

    def make(settings=(), **options):
        options.setdefault("url", str(tmp_path / f"world-{len(worlds)}.db"))
        worlds.append(World(dict(settings), **options))
        return worlds[-1]

    yield make
    for made in worlds:
        made.database.close()


@pytest.fixture
def cluster(tmp_path):
    """Real Tidebook processes, on SQLite and the in-process bus."""
    with Cluster(tmp_path, str(tmp_path / "tidebook.db")) as made:
        yield made


@pytest.fixture
def on_kafka(tmp_path, postgres, kafka, prefix):
    Database(url := postgres.create_database()).upgrade()
    with Cluster(tmp_path, url, kafka.hosts, prefix) as made:
        yield made


@pytest.fixture
async def stack():
    async with AsyncExitStack() as made:
        yield made


@pytest.fixture
def serve(stack):
    """Starts a real HTTP server with that handler, and returns its host:port."""

    async def start(handler):
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        server = web.Server(handler, handler_cancellation=True, auto_decompress=False)
        await (runner := web.ServerRunner(server, shutdown_timeout=0.01)).setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    return start
