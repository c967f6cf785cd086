"""The forms that a setting's value can take. They are Go's, since Knative's settings are."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from tidebook.domain.autoscaler.settings import MAX_COUNT
from tidebook.domain.errors import BadInput

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBER = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?")
_INTEGER = re.compile(r"[+-]?[0-9]+")
_DURATION_PART = r"([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|\u00b5s|\u03bcs|ms|s|m|h)"
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_DURATION_PART})+)")
_NANOSECONDS = {
    "ns": 1,
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs"), 10**3),
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?)([numkMGTPE]|[KMGTPE]i)?")
_MULTIPLES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", None, *"kMGTPE"), -3)},
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


class Form(NamedTuple):
    """How to read a value, and what to tell someone whose value does not fit."""

    # Returns None for text that is not of this form.
    convert: Callable[[str], Any]
    fits: Callable[[Any], bool]
    allowed: str

    def read(self, key: str, text: str) -> Any:
        value = self.convert(text) if len(text) <= 256 else None
        if value is None or not self.fits(value):
            raise BadInput(f"{key} is {text[:256]!r}, but must be {self.allowed}.")
        return value


def seconds(text: str) -> float | None:
    """Reads a duration such as 1m30s. None if Go would refuse it."""
    if not _DURATION.fullmatch(text):
        return None
    parts = re.findall(_DURATION_PART, text)
    total_ns = sum(int(Fraction(amount) * _NANOSECONDS[unit]) for amount, unit in parts)
    if total_ns >= 2**63:
        return None
    if text.startswith("-"):
        total_ns = -total_ns
    return total_ns / 10**9


def quantity(text: str) -> float | None:
    """Reads a quantity of Kubernetes, such as 500m or 1.5Gi. None if it is not one."""
    match = _QUANTITY.fullmatch(text) if len(text) <= 64 else None
    if not match:
        return None
    value = float(Decimal(match[1]) * _MULTIPLES[match[2]])
    return value if abs(value) < 1e300 else None


def _float(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def percentage(text: str) -> float | None:
    """Without its sign, 0.5 could be a half or half a percent."""
    return _float(text.removesuffix("%").strip()) if text.endswith("%") else None


def _int(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def number(allowed: str = "", fits: Callable[[float], bool] = lambda _: True) -> Form:
    return Form(_float, fits, f"a number {allowed}".strip())


def between(low: float, high: float) -> Form:
    return number(f"from {low} to {high}", lambda value: low <= value <= high)


def count(low: int = 0, high: int = MAX_COUNT) -> Form:
    limits = f"from {low} to {high}" if high < MAX_COUNT else f"of {low} or more"
    return Form(_int, lambda value: low <= value <= high, f"a whole number {limits}")


def duration(allowed: str, fits: Callable[[float], bool]) -> Form:
    return Form(seconds, fits, f"a duration with a unit, such as 90s or 2m, {allowed}")


def one_of(*choices: str) -> Form:
    return Form(str, choices.__contains__, "one of " + ", ".join(filter(None, choices)))


BOOLEAN = Form(_BOOLEANS.get, lambda _: True, "true or false")
