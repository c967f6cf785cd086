"""Builds what the node runs: its root file system, and its images. No registry or container engine is needed."""

import json
import os
import shutil
import ssl
import subprocess
import tarfile
import tomllib
from pathlib import Path

from tests.services import install
from tests.services.kubernetes import ROOT

HERE = Path(__file__).parent
IMAGE = "tidebook:" + tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
PYTHON = "python:3.13-slim"
# Debian's name for the release that has that Python, and on which the real image is built.
SUITE = "trixie"
GUEST_PACKAGES = """
    linux-image-cloud-amd64 tiny-initramfs kmod busybox-static mount iproute2 nftables iptables conntrack
    containerd runc containernetworking-plugins tini
"""
_BOOTSTRAP = [
    *("unshare", "--mount", "mmdebstrap", "--quiet", "--mode=root", "--variant=essential"),
    # A mirror may be a snapshot, whose index has expired.
    *('--aptopt=Acquire::Check-Valid-Until "false"', '--aptopt=Acquire::Check-Date "false"'),
    *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "man", "locale")),
    "--dpkgopt=force-unsafe-io",
]


def _bootstrap(folder, packages):
    subprocess.run([*_BOOTSTRAP, f"--include={packages}", SUITE, folder], check=True)


def guest_root():
    with install._once("node-root") as (folder, missing):
        if missing:
            _bootstrap(folder, ",".join(GUEST_PACKAGES.split()))
    return folder


def _buildah(*arguments):
    store = install.HOME.resolve() / "node-images"
    command = [
        "unshare",
        "--mount",
        "buildah",
        f"--root={store}/root",
        f"--runroot={store}/run",
        "--storage-driver=overlay",
    ]
    env = os.environ | {"BUILDAH_ISOLATION": "chroot"}
    return subprocess.run([*command, *arguments], env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def _build(tag, file, context):
    """Returns the image's id."""
    options = "--quiet", "--layers", "--pull-never", "--network=host"
    return _buildah("build", *options, f"--file={file}", f"--tag={tag}", context).split()[-1]


def _python():
    """A stand-in for the official image: the same Debian, with its own Python, and trusting what this machine does."""
    with install._once("node-python") as (folder, missing):
        if missing:
            folder.mkdir()
            root = folder / "root"
            _bootstrap(root, "apt,python3,python3-venv,python-is-python3,ca-certificates,netbase,tzdata")
            shutil.rmtree(root / "dev")
            shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/pip-ca.crt")
            (root / "etc/pip.conf").write_text("[global]\ncert = /etc/pip-ca.crt\n")
            _build(PYTHON, HERE / "python.Dockerfile", folder)
            shutil.rmtree(root)


def build():
    """Returns each image's id by its tag. A layer whose input has not changed is not built again."""
    _python()
    return {
        PYTHON: _buildah("images", "--quiet", "--no-trunc", PYTHON).strip(),
        IMAGE: _build(IMAGE, ROOT / "deploy/Dockerfile", ROOT),
        "pause:1": _build("pause:1", HERE / "pause.Dockerfile", guest_root() / "usr/bin"),
        "grpc:1": _build("grpc:1", HERE / "grpc.Dockerfile", HERE),
        "worker:1.0.0": _build("worker:1.0.0", HERE / "worker.Dockerfile", ROOT / "examples/kafka-worker"),
    }


def save(tags, archive):
    """Writes one archive in which each layer is only once, as the guest is slow to read."""
    manifests, part = [], archive.with_suffix(".part")
    with tarfile.open(archive, "w") as whole:
        for tag in tags:
            part.unlink(missing_ok=True)
            _buildah("push", "--quiet", tag, f"docker-archive:{part}:{tag}")
            with tarfile.open(part) as image:
                (manifest,) = json.load(image.extractfile("manifest.json"))
                manifests.append(manifest)
                for name in {manifest["Config"], *manifest["Layers"]} - set(whole.getnames()):
                    whole.addfile(image.getmember(name), image.extractfile(name))
        part.write_text(json.dumps(manifests))
        whole.add(part, "manifest.json")
    part.unlink()
