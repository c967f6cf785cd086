"""HAProxy's command line, where it has to be written out."""

from pathlib import Path

import pytest

from tidebook.infra.haproxy.config import Folder

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("file", "folder"),
    [("deploy/helm/tidebook/templates/gateway.yaml", "/run/haproxy"), ("docs/reference/haproxy.md", "FOLDER")],
)
def test_a_sidecar_is_started_as_tidebook_starts_its_own_haproxy(file, folder):
    command = " ".join(["haproxy", *Folder(Path("/somewhere")).arguments])

    assert command.replace("/somewhere", folder) in (ROOT / file).read_text()
