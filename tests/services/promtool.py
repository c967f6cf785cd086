"""Prometheus's own tool for checking rules and metrics. conda-forge's package of Prometheus leaves it out."""

import shutil
import subprocess
from pathlib import Path

from tests.services.install import _once


def promtool():
    """The one on PATH, or else Debian's. Its package is only unpacked, since installing it would start a server."""
    if found := shutil.which("promtool"):
        return Path(found)
    if not shutil.which("apt-get"):
        raise RuntimeError("The tests of the alert rules need promtool on PATH.")
    with _once("promtool") as (folder, missing):
        if missing:
            (folder / "lists/partial").mkdir(parents=True)
            # With lists of its own, apt needs no rights.
            options = ["-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}/lists"]
            subprocess.run(["apt-get", *options, "update"], check=True)
            # Later releases of Debian have it in a package of its own.
            is_apart = subprocess.run(["apt-cache", *options, "show", "promtool"], capture_output=True).stdout
            name = "promtool" if is_apart else "prometheus"
            subprocess.run(["apt-get", *options, "download", name], cwd=folder, check=True)
            (package,) = folder.glob("*.deb")
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
            shutil.rmtree(folder / "lists")
    return folder / "usr/bin/promtool"
