"""A signal in its own words: lag is messages behind, CPU is cores, and only requests are requests."""

from tidebook.audit.units import number
from tidebook.domain.autoscaler import reasons
from tidebook.domain.autoscaler.signal import Signal

_BYTE_UNITS = ("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)
_UNITS = {
    "concurrency": "requests at once",
    "requests": "requests at once",
    "rps": "requests a second",
    "lag": "messages behind",
    "cpu": "cores",
    "memory": "bytes",
}
# `adaptive` expects any signal's load as it does requests, and an idle workload's CPU is never quite no load.
_REASONS = {
    "request_expected": "more load being likely soon",
    "none_expected": "no load being likely soon",
    "idle": "nothing asking for a pod",
}


def reason(code: str, names_signals: bool) -> str:
    """A reason in words that are true of any signal, for a workload that may have no requests."""
    return _REASONS[code] if names_signals and code in _REASONS else reasons.reason(code)


def unit(signal: Signal) -> str:
    """What its values count, as for an axis. Empty if only the user knows, and has not said."""
    if signal.percent:
        return "% of a pod's request"
    if signal.kind in _UNITS:
        return _UNITS[signal.kind]
    if _is_rate(signal) and "/" not in signal.unit and "second" not in signal.unit:
        return f"{signal.unit} a second".strip()
    return signal.unit


def _is_rate(signal: Signal) -> bool:
    """A counter is read as a rate. The log does not have the page's types, but a counter's name ends like this."""
    return signal.kind == "series" and all(series.split("{")[0].strip().endswith("_total") for series in signal.series)


def amount(signal: Signal, value: float) -> str:
    """A value with its unit, such as "3,500 messages behind" or "1.4 cores"."""
    if signal.kind == "memory" and not signal.percent:
        return figure(signal, value)
    shown, words = figure(signal, value), unit(signal)
    if signal.percent:
        return f"{shown} of a pod's request"
    if shown == "1" and signal.kind in _UNITS:
        noun, space, rest = words.partition(" ")
        words = f"{noun.removesuffix('s')}{space}{rest}"
    return f"{shown} {words}".strip()


def figure(signal: Signal, value: float) -> str:
    """A value in short, for arithmetic, or where its unit has just been given."""
    if signal.percent:
        return f"{_grouped(value)} %"
    if signal.kind != "memory":
        return _grouped(value)
    for name, size in _BYTE_UNITS:
        if value >= size:
            return f"{_grouped(value / size)} {name}"
    return f"{value:.0f} bytes"


def _grouped(value: float) -> str:
    return number(value) if abs(value) < 1000 else f"{value:,.1f}".removesuffix(".0")


def target(signal: Signal) -> float | None:
    """What one pod should carry. `requests` has no target: any number of them asks for one pod."""
    return None if signal.kind == "requests" else signal.target


def reads(signal: Signal) -> str:
    """Where its values come from."""
    selector = f" where {signal.selector}" if signal.selector else ""
    measured = f"the container {signal.container}" if signal.container else "its pods"
    return {
        "concurrency": "the requests in flight",
        "rps": "the rate of requests",
        "requests": "any request",
        "series": f"{' + '.join(signal.series)} on its pods",
        "cpu": f"the CPU of {measured}",
        "memory": f"the memory of {measured}",
        "pod_metric": f"the metric {signal.metric_name} of its pods{selector}",
        "query": f"a query of the source {signal.source}",
        "lag": f"the lag of the group {signal.group} on {', '.join(signal.topics)} in the source {signal.source}",
        "object_metric": f"the metric {signal.metric_name} of {signal.of}{selector}",
        "external_metric": f"the external metric {signal.metric_name}{selector}",
        "sent": "samples that are sent to Tidebook",
    }[signal.kind] + (", times the ready pods" if signal.per_pod else "")
