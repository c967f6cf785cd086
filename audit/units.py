"""Counts, times and numbers in plain words."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime


def plural(count: int, noun: str, format_spec: str = "") -> str:
    return f"{count:{format_spec}} {noun}{'' if count == 1 else 's'}"


def pods(count: int) -> str:
    return plural(count, "pod")


def listed(items: Sequence[str], last_word: str = "and") -> str:
    return f"{', '.join(items[:-1])} {last_word} {items[-1]}" if len(items) > 1 else "".join(items)


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters alone."""
    return text[:1].upper() + text[1:]


def number(value: float) -> str:
    """Up to three decimals. A smaller value keeps one digit, so that it does not read as zero."""
    if 0 < abs(value) < 0.001:
        return f"{value:.1g}"
    return f"{value:.3f}".rstrip("0").rstrip(".")


def moment(at: float) -> str:
    """The one form of a printed time. It has the date and the log's precision, so it can be pasted back."""
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def span(seconds: float) -> str:
    for unit, size in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{number(round(seconds, 1))} s"


def time_range(since: float, until: float) -> str:
    return f"{moment(since)} to {moment(until)} ({span(until - since)})"


def problems(by_pod: Mapping[str, str]) -> str:
    return "; ".join(f"{pod}: {cause}" for pod, cause in by_pod.items())


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 2 else span(seconds)


def with_problems(text: str, by_pod: Mapping[str, str]) -> str:
    return f"{text} ({problems(by_pod)})" if by_pod else text
