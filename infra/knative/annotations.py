"""Repairs annotations that Knative's webhook admits but Tidebook cannot use, so that the revision is still scaled."""

import math
from collections.abc import Mapping
from contextlib import suppress

from tidebook.domain.autoscaler.setting_keys import ANNOTATIONS
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import MAX_LOAD

# The webhook checks these only for Knative's own class.
_CHOICES = ("metric", "metric-aggregation-algorithm")
# It reads these as Go does, which also takes hexadecimal, "Inf" and "NaN". NaN passes every comparison with a bound.
_NUMBERS = (
    "target",
    "target-burst-capacity",
    "target-utilization-percentage",
    "panic-window-percentage",
    "panic-threshold-percentage",
)


def usable(annotations: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Takes annotations by their short names. Returns the nearest usable values, and a warning for each one dropped."""
    kept = dict(annotations)
    remarks = []
    for key in filter(annotations.__contains__, _CHOICES):
        try:
            ANNOTATIONS[key].read(key, annotations[key])
        except BadInput as error:
            del kept[key]
            remarks.append(f"{error} The default applies.")
    for key in filter(annotations.__contains__, _NUMBERS):
        text = annotations[key]
        value = _number(text)
        if value is None:
            continue
        if math.isnan(value):
            del kept[key]
            remarks.append(f"{key} is {text!r}, which is not a number. The default applies.")
        elif value > MAX_LOAD or "x" in text.lower():
            kept[key] = repr(min(value, MAX_LOAD))
    return kept, remarks


def _number(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return float.fromhex(text.replace("_", "")) if "x" in text.lower() else float(text)
    return None
