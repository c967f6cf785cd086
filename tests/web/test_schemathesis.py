"""Generated requests, good and bad, against a real `tidebook run` over a real log."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.live import Cluster, get
from tests.support.world import START
from tests.web import logs
from tidebook.infra.runtime.tokens import token
from tidebook.infra.store.database import Database

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Left to itself it would find no name and no time that the log has, and so never get past the first check.
CONFIG = f"""
[dictionaries.earlier]
values = ["{START - 200}", "{START + 50}", "3w ago", "1970-01-01"]
[dictionaries.later]
values = ["{START - 100}", "{START + 170}", "{START + 255}", "9999-12-31"]
[dictionaries.settings]
values = ["window=6s", "metric=rps", "min-scale=2", "policy=knative", "policy=adaptive", "target=NaN"]
[dictionaries.ends]
values = [0, 99999999999]
[parameters]
"body.until" = {{ dictionary = "ends", probability = 0.9 }}
"path.namespace" = "shop"
"query.from" = {{ dictionary = "earlier", probability = 0.9 }}
"query.to" = {{ dictionary = "later", probability = 0.9 }}
"query.at" = {{ dictionary = "later", probability = 0.9 }}
"query.set[*]" = {{ dictionary = "settings", probability = 0.9 }}
[[operations]]
include-path-regex = "/workloads/"
parameters = {{ "path.name" = "cart" }}
[[operations]]
include-path-regex = "/pools/"
parameters = {{ "path.name" = "python" }}
"""


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_no_request_causes_a_server_error(blank_url, tmp_path):
    Database(blank_url).upgrade()
    logs.pool_day(blank_url), logs.incident(blank_url)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with Cluster(tmp_path, blank_url) as cluster:
        # With an outside executor, a pin at any count starts no process.
        config = {"listen": cluster.port, "workloads": {"shop/cart": {"executor": "external"}}}
        (tmp_path / "tidebook.yaml").write_text(yaml.safe_dump(config))
        port = cluster.start().admin
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"http://127.0.0.1:{port}/api/v1/openapi.json"),
            *("--header", f"Authorization: Bearer {token()}", "--checks", CHECKS, "--request-timeout", "60"),
            *("--seed", "1", "--phases", "fuzzing", "--max-examples", "10", "--generation-database", "none"),
            # A stream that is accepted never ends.
            *("--exclude-operation-id", "feed", "--suppress-health-check", "all"),
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        with_nul = "workloads/shop/%00", "pools/shop/python/history?pod=%00", "events?workload=a/%00"

        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
        assert [get(port, f"/api/v1/{path}")[0] for path in with_nul] == [404, 400, 400]
