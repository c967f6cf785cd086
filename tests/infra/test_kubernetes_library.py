"""Opening the Kubernetes API leaves the library's generated classes unloaded, and still usable."""

import json
import subprocess
import sys

SCRIPT = """
import asyncio, sys, time
from tidebook.infra.kubernetes.api import Api

async def open_and_close():
    api = Api(1, time.time, read_only=True)
    await api.open(sys.argv[1])
    await api.aclose()

asyncio.run(open_and_close())
print([name for name in sys.modules if ".client.models." in name or ".client.api." in name][:3])
from kubernetes_asyncio import client, watch
print(client.V1Pod.__name__, client.CoreV1Api.__name__, client.models.V1Node.__name__, watch.Watch.__name__)
"""


def test_the_models_are_loaded_only_for_whoever_asks_for_one(tmp_path):
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": "http://127.0.0.1:1"}}],
        "users": [{"name": "test", "user": {"token": "none"}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))

    run = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "config"], capture_output=True, text=True)

    assert run.stdout.splitlines() == ["[]", "V1Pod CoreV1Api V1Node Watch"], run.stderr
