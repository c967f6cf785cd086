"""Runs the kubectl and helm commands of a guide, as they are written there."""

import os
import re
import shlex
import subprocess

from tests.support.live import ROOT


def commands(guide, section):
    text = (ROOT / "docs/guides" / guide).read_text().replace("\\\n", "")
    return re.findall(r"\b(?:kubectl|helm) [^`\n]+", text.partition(f"## {section}\n")[2].partition("\n## ")[0])


def follow(cluster, command, image):
    return run(cluster, *shlex.split(re.sub(r"REGISTRY/tidebook:[\d.]+", image, command)))


def run(cluster, program, *arguments):
    env = os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}
    done = subprocess.run([cluster.bin / program, *arguments], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
