"""The settings of the policy `hpa`. They are an HPA's `behavior`, its controller's flags, and KEDA's cooldown."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tidebook.domain.autoscaler.setting_syntax import Form, duration, number, one_of, seconds
from tidebook.domain.autoscaler.settings import MAX_COUNT, Direction, HpaSettings, RateLimit

SCALE_DOWN_DELAY_S = 300.0
UP_POLICIES, DOWN_POLICIES = "100%/15s,4/15s", "100%/15s"
# Kubernetes' own limit on a policy's period.
_LONGEST_PERIOD_S = 1800
_MOST_LIMITS = 16
_LIMIT = re.compile(r"\s*([0-9]{1,10}) ?(%?) ?/ ?(\S+)\s*")


def _limits(text: str) -> tuple[RateLimit, ...] | None:
    limits = []
    for part in text.split(","):
        match = _LIMIT.fullmatch(part)
        period = seconds(match[3]) if match else None
        if not (match and period and 0 < int(match[1]) <= MAX_COUNT and 1 <= period <= _LONGEST_PERIOD_S):
            return None
        limits.append(RateLimit(int(match[1]), bool(match[2]), period))
    return tuple(limits)


def written(limits: Iterable[RateLimit]) -> str:
    return ",".join(f"{limit.amount}{'%' if limit.percent else ''}/{limit.period:g}s" for limit in limits)


_POLICIES = Form(
    _limits,
    lambda limits: len(limits) <= _MOST_LIMITS,
    f"a list of pods or percentages, each for a period from 1s to 30m, such as {UP_POLICIES}",
)
_SELECT = one_of("max", "min", "disabled")
_TOLERANCE = number("of 0 or more, such as 0.1 for 10 %", lambda value: value >= 0)

# An HPA without `behavior` has simpler rules than one with the default behavior. Any of these chooses the latter.
BEHAVIOR: dict[str, tuple[str, Form]] = {
    "scale-up-delay": ("0s", duration("up to 1h", lambda s: 0 <= s <= 3600)),
    "scale-up-policies": (UP_POLICIES, _POLICIES),
    "scale-down-policies": (DOWN_POLICIES, _POLICIES),
    "scale-up-select": ("max", _SELECT),
    "scale-down-select": ("max", _SELECT),
}
KEYS: dict[str, tuple[str, Form]] = BEHAVIOR | {
    "scale-up-tolerance": ("0.1", _TOLERANCE),
    "scale-down-tolerance": ("0.1", _TOLERANCE),
    "sync-period": ("15s", duration("from 1s to 1h", lambda s: 1 <= s <= 3600)),
    "cooldown-period": ("300s", duration("of 0 or more", lambda s: s >= 0)),
}


def resolve(values: Mapping[str, Any], given: Iterable[str]) -> HpaSettings:
    """`values` has every setting, read or by its default. `given` names those that were written."""

    def direction(way: str) -> Direction:
        return Direction(*(values[f"scale-{way}-{key}"] for key in ("delay", "tolerance", "policies", "select")))

    has_behavior = not BEHAVIOR.keys().isdisjoint(given)
    return HpaSettings(
        direction("up"), direction("down"), has_behavior, values["sync-period"], values["cooldown-period"]
    )
