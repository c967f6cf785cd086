"""What docs/stability.md promises."""

import re

from tests.app.surface import on_record, surface
from tests.support.live import ROOT


def pairs(names_by_place):
    return {(place, name) for place, names in names_by_place.items() for name in ["", *names]}


def test_the_code_has_the_names_on_record_and_no_others(tmp_path):
    now = surface(tmp_path)
    record = on_record()

    assert sorted(pairs(record) - pairs(now)) == [], "users rely on these, so put them back"
    assert sorted(pairs(now) - pairs(record)) == [], "to keep these for good, run `python -m tests.app.surface`"
    ordered = [place for place in record if place.startswith(("SQL", "columns"))]
    assert [now[place] for place in ordered] == [record[place] for place in ordered], "new columns go at the end"


def test_the_page_names_what_is_on_record():
    record = on_record()
    page = (ROOT / "docs/stability.md").read_text()
    matches = [re.fullmatch(r"(?:tidebook|SQL|message) ((?:db )?[\w-]+)", place) for place in record]
    names = [match[1] for match in matches if match]
    names += record["topics"] + record["policies"] + record["tidebook.domain.autoscaler.policy"]

    assert [name for name in names if f"`{name}`" not in page] == []
