"""The docs and the packaging keep up with the code."""

import re
import runpy
import tomllib

import pytest

from tests.support.live import ROOT
from tidebook.domain.autoscaler.setting_keys import KEYS
from tidebook.domain.chain import EVENT_TYPES


def test_the_generated_docs_are_current():
    generated = runpy.run_path(ROOT / "docs/generate.py")["generated"]()

    assert [path.name for path, text in generated.items() if path.read_text() != text] == [], "run `make docs`"


def test_every_setting_and_event_is_in_the_docs():
    for pages, names in (["settings.md"], KEYS), (["log.md", "pools.md"], EVENT_TYPES):
        text = "".join((ROOT / "docs" / page).read_text() for page in pages)
        assert [name for name in names if f"`{name}`" not in text] == []


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {path.parent for top in listed["package-dir"].values() for path in (ROOT / top).rglob("*.py")}

    assert {".".join(("tidebook", *folder.relative_to(ROOT).parts)) for folder in folders} == set(listed["packages"])


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def is_there(link):
        file, _, anchor = link.partition("#")
        if not (path := page.parent / file if file else page).exists():
            return False
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        return not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]

    assert [link for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text()) if not is_there(link)] == []
