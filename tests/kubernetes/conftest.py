import pytest

from tests.kubernetes.fission_rig import FissionRig
from tests.kubernetes.rig import Rig
from tests.services.kubernetes import ControlPlane, MetricsApis
from tests.services.namespace import Namespace
from tidebook.infra.store.database import Database


@pytest.fixture(scope="package")
def _namespace():
    return Namespace()


@pytest.fixture(scope="package")
def _inside(_namespace):
    """The servers of the namespace. Those outside cannot be reached from it."""
    with _namespace.entered():
        servers = {"kubernetes": ControlPlane("10.1")}
        servers["kubernetes"].start()
    yield servers
    for server in servers.values():
        server.destroy()


@pytest.fixture
def _servers(_namespace, _inside):
    with _namespace.entered():
        yield _inside


@pytest.fixture
def rig(_servers, tmp_path, prefix):
    """Tidebook in one process, on SQLite."""
    with Rig(_servers["kubernetes"], prefix, tmp_path, str(tmp_path / "tidebook.db")) as made:
        yield made


@pytest.fixture
def metrics(_servers):
    """The metrics APIs, which the cluster has only during a test that asks for them."""
    if "metrics" not in _servers:
        _servers["metrics"] = MetricsApis(_servers["kubernetes"])
    _servers["kubernetes"].start_if_stopped()
    stand_in = _servers["metrics"].ensure_running().register()
    yield stand_in
    stand_in.feed()
    stand_in.unregister()


@pytest.fixture
def full_rig(_servers, tmp_path, prefix, postgres, kafka):
    url = postgres.create_database()
    Database(url).upgrade()
    with Rig(_servers["kubernetes"], prefix, tmp_path, url, kafka.hosts, prefix) as made:
        yield made


@pytest.fixture
def fission(_servers, tmp_path, prefix):
    with FissionRig(_servers["kubernetes"], prefix, tmp_path, str(tmp_path / "tidebook.db")) as made:
        yield made


@pytest.fixture
def full_fission(_servers, tmp_path, prefix, postgres, kafka):
    url = postgres.create_database()
    Database(url).upgrade()
    with FissionRig(_servers["kubernetes"], prefix, tmp_path, url, kafka.hosts, prefix) as made:
        yield made
