"""Finds the policies that other packages have installed."""

import warnings
from functools import cache
from importlib.metadata import entry_points

from tidebook.domain.autoscaler.registry import POLICIES


@cache
def load_policies() -> None:
    for entry in entry_points(group="tidebook.policies"):
        try:
            POLICIES.setdefault(entry.name, entry.load())
        except Exception as error:
            warnings.warn(f"The policy {entry.name!r} could not be loaded: {error!r}", stacklevel=1)
