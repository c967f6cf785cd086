"""The policy in docs/guides/own-policy.md, installed as its page says."""

import json
import os
import re
import subprocess
import tomllib

from tests.support.live import ROOT, TIDEBOOK


def test_the_policy_in_the_docs_decides_and_is_explained(tmp_path):
    page = (ROOT / "docs/guides/own-policy.md").read_text()
    (toml,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    ((group, entries),) = tomllib.loads(toml)["project"]["entry-points"].items()
    (tmp_path / "my_package.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    installed = tmp_path / "my_package-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nspare = {entries['spare']}\n")
    (tmp_path / "trace.csv").write_text("timestamp,duration\n0,30\n")

    def run(*words):
        command = [*TIDEBOOK, *words, "--db", "log.db", "--json"]
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(tmp_path), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
        }
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=env))

    assert run("simulate", "trace.csv", "--policy", "spare", "--jobs", "1")["pod_starts"] == 2
    answer = run("explain", "trace", "--at", "2024-01-01T00:00:20Z")
    assert (answer["desired"], answer["reason"]) == (2, "one_spare_pod")
    assert answer["why_this_count"][0].startswith("The policy spare advises 2 pods")
    assert (answer["departures"], len(answer["why_this_count"]), len(answer["why_no_change"])) == ({}, 1, 1)
