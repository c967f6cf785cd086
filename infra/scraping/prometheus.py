"""Reads chosen series out of Prometheus text."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

# The labels in which HTTP instrumentation gives a request's path.
_PATH_LABELS = ("path", "handler", "route", "uri", "url", "endpoint", "http_route")
# What a family of each type adds to its name, in the series that count something. Prometheus' format declares
# a counter with its `_total`, and OpenMetrics without.
_SUFFIXES = {
    b"counter": ("", "_total"),
    b"gauge": ("",),
    b"untyped": ("",),
    b"unknown": ("",),
    b"histogram": ("_count", "_sum", "_bucket"),
    b"summary": ("_count", "_sum"),
}
# What follows the name in a sample's line: its labels, whose values may hold braces, and then its numbers.
_AFTER_NAME = re.compile(rb'(?![^{ \t\n])([ \t]*+\{(?:[^"}\n]++|"(?:[^"\\\n]++|\\.)*+")*+\})?+([^\n]*)')
_MALFORMED = "malformed Prometheus text"
# A pod's labels are the same in each answer, so what they mean is remembered, unless they are longer than this.
_MOST_REMEMBERED_BYTES = 512


class Selector(NamedTuple):
    """The name of a series and the labels that its samples must have."""

    name: str
    labels: dict[str, str]


@lru_cache(maxsize=1024)
def selector(text: str) -> Selector:
    """`name`, or `name{label="value"}`. Raises ValueError for anything else."""
    if not re.fullmatch(r'[a-zA-Z_:][\w:]*(\{\s*(\w+\s*=\s*"[^"]*"\s*(,\s*)?)*\})?', text, re.ASCII):
        raise ValueError(f'{text!r} is not a series. Write name, or name{{label="value"}}')
    return _parse(text)


def _parse(series: str) -> Selector:
    try:
        ((sample,),) = [family.samples for family in text_string_to_metric_families(f"{series} 0\n")]
    except (ValueError, IndexError, KeyError):
        raise ValueError(_MALFORMED) from None
    return Selector(sample.name, sample.labels)


def total(body: bytes, series: Sequence[str], scraped_path: str = "") -> float:
    """The sum of the series, less those that count requests for `scraped_path`.

    A labelled series has no line until its first use, and is zero until then. Raises ValueError if a name or
    a label is not known at all, or a value is negative or not a number.
    """
    result = 0.0
    for text in series:
        name = selector(text).name
        lines = _lines_of(body, name)
        is_known = not lines and _is_unused(body, name)
        for labels, numbers in lines:
            judge = _judge if len(labels) <= _MOST_REMEMBERED_BYTES else _judge.__wrapped__
            has_labels, is_chosen, is_own = judge(text, labels, scraped_path)
            is_known |= has_labels
            value = _value(numbers)
            if is_chosen and not 0 <= value < 1e300:
                raise ValueError(f"{text} is negative or not a number")
            if is_chosen and not is_own:
                result += value
        if not is_known:
            raise ValueError(f"the answer has no series {text}")
    return result


def _lines_of(body: bytes, name: str) -> list[tuple[bytes, ...]]:
    """The labels and the numbers of each sample with that name. Parsing a model server's whole page takes 10 ms."""
    wanted = name.encode()
    lines = []
    end = 0
    while end >= 0 and (found := body.find(wanted, end)) >= 0:
        begins_line = not body[body.rfind(b"\n", 0, found) + 1 : found].strip(b" \t")
        rest = begins_line and _AFTER_NAME.match(body, found + len(wanted))
        if rest:
            lines.append(rest.groups(b""))
        end = body.find(b"\n", found)
    return lines


def _value(numbers: bytes) -> float:
    """A value may have a timestamp after it."""
    words = numbers.split()
    try:
        # Python alone reads 1_000 as a number.
        if b"_" in words[0]:
            raise ValueError
        float(words[-1])
        return float(words[0])
    except (ValueError, IndexError):
        raise ValueError(_MALFORMED) from None


@lru_cache(maxsize=16384)
def _judge(series: str, labels: bytes, scraped_path: str) -> tuple[bool, bool, bool]:
    """Whether a sample has the labels that the series names, has their values too, and counts the scrapes."""
    name, wanted = selector(series)
    found = _parse(name + labels.decode(errors="replace")).labels
    return wanted.keys() <= found.keys(), wanted.items() <= found.items(), _is_for(found, scraped_path)


def is_counter(body: bytes, series: str) -> bool:
    """Whether the series only ever rises. Its `# TYPE` line says so, or with none, a name that ends in `_total`."""
    name = selector(series).name
    for kind in _declared_kinds(body, name):
        if kind not in (b"untyped", b"unknown"):
            return kind != b"gauge"
    return name.endswith("_total")


def _declared_kinds(body: bytes, name: str) -> Iterator[bytes]:
    """The type in each `# TYPE` line that promises a series of this name."""
    for family, kind in _type_lines(name).findall(body):
        if name.removeprefix(family.decode()) in _SUFFIXES.get(kind, ()):
            yield kind


@lru_cache(maxsize=1024)
def _type_lines(name: str) -> re.Pattern[bytes]:
    """Finds the `# TYPE` lines of the families to which the name could belong."""
    families = sorted({name.removesuffix(suffix) for suffixes in _SUFFIXES.values() for suffix in suffixes})
    return re.compile(rb"#[ \t]*TYPE[ \t]+(%b)[ \t]+(\w+)" % "|".join(families).encode())


def _is_unused(body: bytes, name: str) -> bool:
    """Whether a `# TYPE` line promises a series of this name, which has no sample."""
    for kind in _declared_kinds(body, name):
        # If `requests_total` has the samples, `requests` is a mistake that would read zero under any load.
        return kind != b"counter" or not _lines_of(body, f"{name}_total")
    return False


def _is_for(labels: dict[str, str], path: str) -> bool:
    # Requests for / are never left out: a server that gives its metrics there serves callers there too.
    path = path.partition("?")[0].rstrip("/")
    return bool(path) and any(labels.get(label, "").rstrip("/") == path for label in _PATH_LABELS)
