"""Schedules on the days when clocks change."""

from datetime import datetime

import pytest

from tidebook.domain.overrides import Override, Weekly
from tidebook.infra.platform.schedules import minimum_at


def minute(text):
    return int(text[:2]) * 60 + int(text[3:])


@pytest.mark.parametrize(
    ("zone", "hours", "begins", "minutes"),
    [
        # 02:00 becomes 03:00.
        ("Europe/Berlin", "02:30-03:15", "2027-03-28T03:00+02:00", 15),
        ("Europe/Berlin", "01:30-02:30", "2027-03-28T01:30+01:00", 30),
        ("Europe/Berlin", "02:10-02:50", "2027-03-28T03:00+02:00", 0),
        # 02:00 becomes 02:30.
        ("Australia/Lord_Howe", "02:15-02:40", "2027-10-03T02:30+11:00", 10),
        # The day begins at 01:00.
        ("America/Santiago", "00:30-01:20", "2027-09-05T01:00-03:00", 20),
        # 03:00 becomes 02:00.
        ("Europe/Berlin", "02:30-03:15", "2027-10-31T02:30+02:00", 105),
    ],
)
def test_a_schedule_runs_for_the_part_of_its_hours_that_exists(zone, hours, begins, minutes):
    schedule = Override("schedule", "a", "b", 0, 2e9, 3, Weekly((6,), minute(hours[:5]), minute(hours[6:]), zone))
    start = datetime.fromisoformat(begins).timestamp()

    in_force = [offset for offset in range(-180, 180) if minimum_at([schedule], start + 60 * offset)[0]]

    assert in_force == list(range(minutes))
