"""What one poll of one signal gives."""

from typing import NamedTuple


class Reading(NamedTuple):
    """The fields mean what those of the same name do in a `Sample`."""

    # For the whole workload. None if there is nothing to read yet, as while all of its pods are starting.
    value: float | None
    # A part is missing, so the value may raise the count, and not lower it. With no problem, that part is only young.
    partial: bool = False
    problem: str = ""
    most_pods: int | None = None
    arrived: float | None = None


class NoData(Exception):
    """The signal could not be read. The message goes into the log, so it must hold no credential.

    Each change of the message is an event, so it should not hold a time, a count or a port that varies.
    """
