"""Every time that a command prints can be pasted back, and gives the same answer."""

import json
import re
from functools import partial

import pytest

from tests.support.logs import command
from tests.support.world import NAME, START
from tidebook.app.times import parse_range, parse_time

ANY_TIME = r"\S*\d\d:\d\d:\d\d\S*"


@pytest.fixture
def tidebook(world, capfd, monkeypatch):
    """On a log whose times fall between seconds, under a load that changes with each sample."""
    w = world()
    w.wait(0.377)
    for load in range(80):
        w.run(1, load, rps=load)
    w.wait(0.251)
    w.commit()
    monkeypatch.setenv("TIDEBOOK_DB", w.database.name)
    monkeypatch.setattr("time.time", lambda: w.now + 0.0004)
    return lambda *words: partial(command, capfd, monkeypatch)(*words)[1]


def test_every_printed_time_has_its_date_and_its_milliseconds(tidebook):
    commands = [
        ["status"],
        ["history", NAME],
        ["explain", NAME],
        ["explain", NAME, "--from", "1m ago"],
        ["whatif", NAME, "--set", "target=5"],
    ]
    for words in commands:
        printed = re.findall(ANY_TIME, tidebook(*words))

        assert printed and all(re.fullmatch(r"2027-01-15T08:\d\d:\d\d\.\d{3}Z[.,:]?", each) for each in printed), words


@pytest.mark.parametrize("asked", ["now", "20.5s ago", "2027-01-15T08:00:30.3769Z"])
def test_the_heading_of_an_explanation_gives_that_explanation(tidebook, asked):
    heading = re.search(ANY_TIME, tidebook("explain", NAME, "--at", asked))[0]
    found = tidebook("explain", NAME, "--at", asked, "--json")

    assert tidebook("explain", NAME, "--at", heading, "--json") == found
    assert tidebook("explain", NAME, "--at", json.loads(found)["at"], "--json") == found


def test_the_range_of_a_whatif_gives_that_whatif(tidebook):
    question = "whatif", NAME, "--set", "target=5"
    since, until = re.findall(ANY_TIME, tidebook(*question, "--from", "50.3s ago"))[:2]

    pasted = tidebook(*question, "--from", since, "--to", until, "--json")

    assert pasted == tidebook(*question, "--from", "50.3s ago", "--json")


@pytest.mark.parametrize(
    "text", ["2027-01-15T08:02:10.250Z.", "2027-01-15T08:02:10.250Z:", "2027-01-15 08:02:10.250 UTC", "1800000130.25"]
)
def test_a_time_is_read_with_what_stood_beside_it(text):
    assert parse_time("--at", text, START) == START + 130.25


def test_a_range_may_end_later_today():
    assert parse_range("07:00", "23:00", START) == (START - 3600, START + 15 * 3600)
