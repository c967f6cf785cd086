"""The docs and the packaging keep up with the code."""

import re
import runpy
import tomllib

import pytest

from tests.support.live import ROOT
from tidebook.domain.autoscaler.setting_keys import KEYS
from tidebook.domain.chain import EVENT_TYPES

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_generated_docs_are_current():
    generated = runpy.run_path(ROOT / "docs/generate.py")["generated"]()

    assert [path.name for path, text in generated.items() if path.read_text() != text] == [], "run `make docs`"


def test_every_setting_and_event_is_in_the_docs():
    for pages, names in (["settings.md", "policies.md"], KEYS), (["events.md"], EVENT_TYPES):
        text = "".join((ROOT / "docs/reference" / page).read_text() for page in pages)
        assert [name for name in names if f"`{name}`" not in text] == []


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {path.parent for top in listed["package-dir"].values() for path in (ROOT / top).rglob("*.py")}

    assert {".".join(("tidebook", *folder.relative_to(ROOT).parts)) for folder in folders} == set(listed["packages"])


def links(page):
    """The page's links to files of the project, as (path, anchor)."""
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        path = page.parent / file if file else page
        yield path.resolve(), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    assert [(path, anchor) for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    listed = {path for path, _ in links(readme)}

    assert [page for page in PAGES if page != readme and page.resolve() not in listed] == []


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_the_code_that_a_page_names_is_in_the_file_that_it_links_to(page):
    named = re.findall(r"\[`([\w.]+)(?<!\.py)`\]\((\S+\.py)\)", (ROOT / "docs" / page).read_text())
    missing = []
    for name, file in named:
        source = (ROOT / "docs" / file).read_text()
        defined = re.findall(r"(?:def |class |^)(\w+)", source, re.MULTILINE)
        if not set(name.split(".")) <= set(defined):
            missing.append((name, file))

    assert named
    assert missing == []
