"""The commands in the README, the docs and the examples are those of the real command line."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest
import typer
from typer.main import get_command

from tests.support.live import ROOT, until
from tests.support.ports import free_port
from tidebook.app.cli import main
from tidebook.app.config.file import load

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/tidebook.yaml"))]


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """Each command's words, and whether it must be complete. One that a sentence mentions may lack its arguments."""
    typed = page.read_text().replace("# ", "") if page.suffix == ".yaml" else "".join(blocks(page, "sh"))
    for line in re.findall(r"(?:^ *|-- |; )tidebook (.*)", typed.replace("\\\n", ""), re.MULTILINE):
        yield list(takewhile(lambda word: word not in ("&", "|", ">", "2>"), shlex.split(line, comments=True))), True
    for line in re.findall(r"[`](?:[^`\n]* -- )?tidebook ([^`]*)`", page.read_text()):
        plain = re.sub(r"[\[\]]|\.\.\.|\\\|\w+", "", line)
        yield ["1" if word in ("N", "ID") else word for word in shlex.split(plain)], False


def mistake(words, whole, command):
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command = command.commands.get(words[0])
        if command is None:
            return "no such command"
        words = words[1:]
    try:
        command.make_context("tidebook", list(words))
    except typer.Exit:
        return None
    except Exception as error:
        return repr(error) if whole or type(error).__name__ != "MissingParameter" else None
    return None


def test_every_command_parses():
    root = get_command(main.app)
    results = [(page, words, mistake(words, whole, root)) for page in PAGES for words, whole in commands(page)]

    assert [(page, words, error) for page, words, error in results if error] == []
    assert len(results) > 60


@pytest.mark.parametrize("page", ["guides/one-machine.md", "guides/pools.md"])
def test_the_files_that_the_pages_show_load(tmp_path, page):
    (tmp_path / "hello.py").touch()
    path = tmp_path / "tidebook.yaml"
    path.write_text(blocks(ROOT / "docs" / page, "yaml")[0])

    assert load(path).hosts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("README.md", ["Hello from process", "default/hello at", "WHAT IF"]),
        ("docs/guides/pools.md", ["Hello! You asked for /", "function:default/hello at"]),
    ],
)
def test_the_first_steps_work_as_written(tmp_path, page, expected):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    port = str(free_port())
    for file in tmp_path.rglob("tidebook.yaml"):
        file.write_text(file.read_text().replace("8080", port))
    block = next(block for block in blocks(ROOT / page, "sh") if block.startswith("tidebook run"))
    start, *steps = (shlex.split(line, comments=True) for line in block.replace("8080", port).splitlines())
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    where = {"cwd": tmp_path, "env": os.environ | {"PATH": path, "no_proxy": "*"}, "text": True}

    with subprocess.Popen(start[:-1], **where) as service:
        try:
            for step, text in zip(steps, expected, strict=True):
                # A person takes some seconds between them.
                until(lambda: text in subprocess.check_output(step, **where))  # noqa: B023
        finally:
            service.terminate()

    assert service.returncode == 0
