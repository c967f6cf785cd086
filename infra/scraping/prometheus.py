"""Reads chosen series out of Prometheus text."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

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


def _samples(text: str) -> list[Sample]:
    try:
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    except (ValueError, IndexError, KeyError):
        raise ValueError("malformed Prometheus text") from None


class Selector(NamedTuple):
    """The name of a series and the labels that its samples must have."""

    name: str
    labels: dict[str, str]
    # The parser takes 10 ms for a model server's 50 KB, so the wanted lines are picked out first.
    lines: re.Pattern[bytes]


@lru_cache(maxsize=1024)
def selector(text: str) -> Selector:
    """`name`, or `name{label="value"}`. Raises ValueError for anything else."""
    if not re.fullmatch(r'[a-zA-Z_:][\w:]*(\{\s*(\w+\s*=\s*"[^"]*"\s*(,\s*)?)*\})?', text, re.ASCII):
        raise ValueError(f'{text!r} is not a series. Write name, or name{{label="value"}}')
    (sample,) = _samples(f"{text} 0\n")
    lines = re.compile(rb"^[ \t]*%b(?:[{ \t].*)?$" % sample.name.encode(), re.MULTILINE)
    return Selector(sample.name, sample.labels, lines)


def total(body: bytes, series: Sequence[str], scraped_path: str = "") -> float:
    """The sum of the series, less those that count requests for `scraped_path`.

    A labelled series has no line until its first use, and is zero until then. Raises ValueError if a name or
    a label is not known at all, or a value is negative or not a number.
    """
    result = 0.0
    for text in series:
        name, labels, lines = selector(text)
        samples = _samples(b"\n".join(lines.findall(body)).decode(errors="replace") + "\n")
        if samples:
            is_known = any(labels.keys() <= sample.labels.keys() for sample in samples)
        else:
            is_known = _is_unused(body, name)
        if not is_known:
            raise ValueError(f"the answer has no series {text}")
        chosen = [sample for sample in samples if labels.items() <= sample.labels.items()]
        if not all(0 <= sample.value < 1e300 for sample in chosen):
            raise ValueError(f"{text} is negative or not a number")
        result += sum(sample.value for sample in chosen if not _is_for(sample, scraped_path))
    return result


def is_counter(body: bytes, series: str) -> bool:
    """Whether the series only ever rises. Its `# TYPE` line says so, or with none, a name that ends in `_total`."""
    name = selector(series).name
    for kind in _declared_kinds(body, name):
        if kind not in (b"untyped", b"unknown"):
            return kind != b"gauge"
    return name.endswith("_total")


def _declared_kinds(body: bytes, name: str) -> Iterator[bytes]:
    """The type in each `# TYPE` line that promises a series of this name."""
    for family, kind in re.findall(rb"#[ \t]*TYPE[ \t]+([\w:]+)[ \t]+(\w+)", body):
        if any(family.decode() + suffix == name for suffix in _SUFFIXES.get(kind, ())):
            yield kind


def _is_unused(body: bytes, name: str) -> bool:
    """Whether a `# TYPE` line promises a series of this name, which has no sample."""
    for kind in _declared_kinds(body, name):
        # If `requests_total` has the samples, `requests` is a mistake that would read zero under any load.
        return kind != b"counter" or not selector(f"{name}_total").lines.search(body)
    return False


def _is_for(sample: Sample, path: str) -> bool:
    # Requests for / are never left out: a server that gives its metrics there serves callers there too.
    path = path.partition("?")[0].rstrip("/")
    return bool(path) and any(sample.labels.get(label, "").rstrip("/") == path for label in _PATH_LABELS)
