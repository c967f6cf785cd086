"""The source of an earlier release, from this repository's history."""

import compileall
import os
import subprocess
import sys

from tests.support.live import ROOT

COMMITS = {"0.1.0": "24ed12c"}
PACKAGES = "app", "audit", "consumers", "domain", "infra", "migrations"


def export(release, folder):
    """Returns the variables with which `tidebook` is that release, on the same interpreter and libraries."""
    package = folder / "tidebook"
    package.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", COMMITS[release], *PACKAGES], cwd=ROOT)
    subprocess.run(["tar", "--extract"], input=archive, cwd=package, check=True)
    (package / "__init__.py").touch()
    compileall.compile_dir(package, quiet=1)
    variables = {"PYTHONPATH": str(folder)}
    where = [sys.executable, "-c", "import tidebook.audit.simulation.loop as loop; print(loop.__file__)"]
    found = subprocess.check_output(where, env=os.environ | variables, cwd=folder, text=True)
    assert found.startswith(str(package)), f"Release {release} would run {found}"
    return variables
