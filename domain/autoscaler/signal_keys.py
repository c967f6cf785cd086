"""Reads the `signals` of a manifest. `tidebook.yaml` and the resource PodAutoscaler write them alike."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from tidebook.domain.autoscaler.setting_syntax import BOOLEAN, Form, count, duration, one_of, quantity
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import MAX_SIGNALS, MAX_VALUE, NAME_PATTERN, Kind, Signal
from tidebook.domain.errors import BadInput, key_hint, within

# The settings that describe the signal `concurrency` or `rps`.
METRIC_KEYS = frozenset({"metric", "target", "target-utilization-percentage"})
_DEFAULT_TARGETS = (
    "container-concurrency-target-default",
    "container-concurrency-target-percentage",
    "requests-per-second-target-default",
)
# The other settings that only concern requests.
REQUEST_SETTINGS = (
    *_DEFAULT_TARGETS,
    *("container-concurrency", "target-burst-capacity", "activator-capacity", "trust-idle-gateway"),
    *("queue-timeout", "queue-depth", "response-start-timeout", "response-idle-timeout", "request-timeout"),
    "scale-to-zero-grace-period",
)
# Its target is more than any load, so any request asks for one pod.
_ANY_REQUEST = Signal(name="requests", kind="requests", target=MAX_VALUE)
# A bare number above this is more likely meant as millicores or as a percentage.
_MOST_BARE_CORES = 32
_LEAST_BYTES = 2**20
_MAX_TEXT, _MAX_ITEMS = 4000, 16


def _matching(pattern: str, allowed: str) -> Form:
    return Form(str, lambda text: bool(re.fullmatch(pattern, text)), allowed)


_NAME = r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?"
_FORMS = {
    "period": duration("from 1s to 1h", lambda seconds: 1 <= seconds <= 3600),
    "fallback": count(1),
    "unit": Form(str, lambda text: 0 < len(text) <= 40 and text.isprintable(), "a word or two, such as jobs"),
    "path": _matching(r"/[!-~]*", "a path that begins with /"),
    "port": count(1, 65535),
    "container": _matching(_NAME, "the name of a container"),
    "source": _matching(r"[\w.-]+", "the name of one of the operator's sources"),
    "empty-is-zero": BOOLEAN,
    "group": Form(str, lambda text: bool(text) and text.isprintable(), "the name of a consumer group"),
    "offset-reset": one_of("earliest", "latest"),
    "per-pod": BOOLEAN,
    "activation": Form(quantity, lambda amount: 0 <= amount <= MAX_VALUE, "a number of 0 or more"),
    "selector": _matching(r"[\w\-./=!,() ]+", "a label selector, such as queue=mail"),
}
_TOPIC = _matching(r"[A-Za-z0-9._-]{1,249}", "a topic's name, in letters, digits, . _ and -")
# These two become parts of a path on the API server, which they must not be able to leave.
_METRIC = _matching(r"\w[\w.:|@-]*", "the name of a metric, in letters, digits and _ . : | @ -")
_OF = _matching(rf"external|pods|{_NAME}/{_NAME}", "external, pods or RESOURCE/NAME, such as services/cart")

# By the key that gives a signal its kind: the keys that must come with it, and those that may.
_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "series": ((), ("path", "port", "unit")),
    "resource": ((), ("container",)),
    "query": (("source",), ("empty-is-zero", "unit", "per-pod", "activation")),
    "group": (("source", "topics"), ("offset-reset", "activation")),
    "metric": ((), ("of", "selector", "unit", "per-pod", "activation")),
    "sent": ((), ("unit", "activation")),
}
# A pod's page is cheap to read. The metrics APIs are refreshed only about every 15 s.
_SERIES_PERIOD_S, _PERIOD_S, _API_PERIOD_S = 2.0, 5.0, 15.0


def add(
    settings: Settings, raw: Any, *, serves: bool, by_metric: bool, in_cluster: bool, scheduled: bool = False
) -> Settings:
    """The settings with a manifest's signals, whose values may be text or, from JSON, numbers and booleans.

    `by_metric` says that the manifest itself has `metrics` or one of `METRIC_KEYS`, and so the signal of its settings.
    """
    entries = raw or {}
    if not isinstance(entries, Mapping):
        raise BadInput("signals must be a mapping of names to signals, such as `cpu: {resource: cpu, target: 500m}`.")
    if serves and not entries:
        return settings
    if len(entries) > MAX_SIGNALS:
        raise BadInput(f"it has {len(entries)} signals, but may have at most {MAX_SIGNALS}.")
    signals = []
    for name, entry in sorted(entries.items()):
        with within(f"signal {name}"):
            signals.append(_signal(name, entry, in_cluster))
    in_requests = [signal for signal in signals if signal.in_requests]
    if not serves:
        _check_worker(settings, signals, by_metric or bool(in_requests), scheduled)
    elif by_metric and (not in_requests or METRIC_KEYS & settings.given.keys()):
        signals.insert(0, settings.metric_signal)
    elif not in_requests:
        signals.insert(0, _ANY_REQUEST)
    return with_signals(settings, tuple(signals), serves)


def with_signals(settings: Settings, signals: tuple[Signal, ...], serves: bool) -> Settings:
    """Puts signals that have been read into settings that have just been resolved."""
    signals = tuple(settings.metric_signal if signal.from_settings else signal for signal in signals)
    names = [signal.name for signal in signals]
    if len(set(names)) < len(names):
        raise BadInput(f"{settings.metric} has a target both in its settings and in its signals. Give it in one place.")
    for signal in signals:
        if signal.activation and not settings.hpa:
            raise BadInput(f"the signal {signal.name} has an `activation` threshold, which only the policy hpa has.")
    in_requests = next((signal for signal in signals if signal.in_requests), None)
    settings = replace(settings, signals=signals, metric=in_requests.metric if in_requests else settings.metric)
    if serves:
        return replace(settings, protocol=UNSET)
    # With no gateway in front of it, there is none to probe or wait for on the way to zero.
    return replace(settings, protocol="none", target_burst_capacity=-1.0, grace_period=0.0)


def given_in_effect(settings: Settings) -> dict[str, str]:
    """The settings as they were written, without the defaults that reach a workload to which they mean nothing."""
    unused = set() if settings.serves else set(REQUEST_SETTINGS)
    if not any(signal.from_settings for signal in settings.all_signals):
        unused |= {*METRIC_KEYS, *_DEFAULT_TARGETS}
    return {key: text for key, text in settings.given.items() if key not in unused}


def retuned(signal: Signal, key: str, text: str) -> Signal:
    """The signal with another `target`, `period` or `fallback`."""
    keys = ("target",) if signal.in_requests else ("target", "period", "fallback")
    if key not in keys or signal.kind == "requests":
        raise BadInput(f"{key!r} of the signal {signal.name} cannot be changed here, only {', '.join(keys)}.")
    if key != "target":
        return replace(signal, **{key: _FORMS[key].read(key, text)})
    target, percent = _target(signal.kind, text, signal.percent)
    if percent != signal.percent:
        raise BadInput(f"target is {text!r}, but {signal.name} is recorded as a percentage. Write it like 70%.")
    return replace(signal, target=target, from_settings=False)


def written_target(signal: Signal) -> str:
    if signal.percent:
        return f"{signal.target:.15g}%"
    if signal.kind == "cpu":
        return f"{signal.target * 1000:.12g}m"
    if signal.kind == "memory" and signal.target % 2**20 == 0:
        return f"{signal.target / 2**20:.15g}Mi"
    return f"{signal.target:.16g}"


def written(signal: Signal) -> dict[str, Any]:
    """The manifest's entry for a signal of the metrics APIs, a query or a lag."""
    of_kind: dict[str, dict[str, Any]] = {
        "cpu": {"resource": "cpu"},
        "memory": {"resource": "memory"},
        "pod_metric": {"metric": signal.metric_name, "of": "pods"},
        "query": {"query": signal.query, "empty-is-zero": signal.empty_is_zero},
        "lag": {"group": signal.group, "topics": list(signal.topics), "offset-reset": signal.offset_reset},
    }
    entry = of_kind.get(signal.kind, {"metric": signal.metric_name, "of": signal.of}) | {
        "container": signal.container,
        "selector": signal.selector,
        "target": written_target(signal),
        "per-pod": signal.per_pod,
        "activation": signal.activation and f"{signal.activation:.16g}",
        "period": signal.kind in ("query", "lag") and f"{signal.period:g}s",
        "fallback": signal.fallback,
    }
    return {key: value for key, value in entry.items() if value}


def _check_worker(settings: Settings, signals: list[Signal], by_requests: bool, scheduled: bool) -> None:
    if by_requests:
        raise BadInput(
            "it has `protocol: none`, and so no requests to scale on. "
            "Remove `metrics`, the settings `metric` and `target`, and the signals concurrency and rps."
        )
    if not (signals or scheduled):
        raise BadInput("with `protocol: none` it needs `signals` or `schedules`, as it has no requests to scale on.")
    stays_awake = settings.min_scale or not settings.enable_scale_to_zero
    if all(signal.from_pods for signal in signals) and not (stays_awake or scheduled):
        names = ", ".join(signal.name for signal in signals)
        raise BadInput(
            f"its signals ({names}) are read from its pods, so nothing could wake it from zero. "
            "Set min-scale to 1 or more, or add a signal with `query`, `group`, `metric` or `sent`."
        )


def _signal(name: str, entry: Any, in_cluster: bool) -> Signal:
    if not re.fullmatch(NAME_PATTERN, name) or name == _ANY_REQUEST.name:
        raise BadInput("its name must be lower-case letters, digits, - and _, at most 63 of them, and not `requests`.")
    if not isinstance(entry, Mapping):
        raise BadInput("it must be a mapping of `key: value` lines, with a target.")
    if name in ("concurrency", "rps"):
        _check_keys(entry, ("target",), ())
        kind: Kind = "rps" if name == "rps" else "concurrency"
        return Signal(name=name, kind=kind, target=_target(kind, _text("target", entry["target"]), False)[0])
    given = [key for key in _KEYS if key in entry]
    if len(given) != 1:
        has = f", and has {' and '.join(given)}" if given else ""
        raise BadInput(f"it must have exactly one of the keys {', '.join(_KEYS)}{has}.")
    needed, optional = _KEYS[given[0]]
    _check_keys(entry, (*given, *needed, "target"), (*optional, "period", "fallback"))
    if re.search("[:@]", str(entry.get("source", ""))):
        # It is not repeated, as an address can hold a password.
        raise BadInput("source must be the name of one of the operator's `sources`, not an address.")
    kind, fields = _reads(given[0], entry)
    for key, form in _FORMS.items():
        if key in entry:
            fields[key.replace("-", "_")] = form.read(key, _text(key, entry[key]))
    for key in "metric", "container", "port":
        if key in entry and not in_cluster:
            raise BadInput(f"`{key}` is only for a workload on Kubernetes.")
    if kind == "pod_metric" and fields.get("per_pod"):
        raise BadInput("`per-pod` is for one value that stands for each pod. With `of: pods`, each has its own.")
    fields.setdefault("period", _usual_period(kind, in_cluster))
    target, percent = _target(kind, _text("target", entry["target"]), in_cluster)
    return Signal(name=name, kind=kind, target=target, percent=percent, **fields)


def _check_keys(entry: Mapping[str, Any], needed: tuple[str, ...], optional: tuple[str, ...]) -> None:
    keys = (*needed, *optional)
    for key, value in entry.items():
        if key not in keys:
            raise BadInput(f"{key!r} is not a key here.{key_hint(key, value, keys)} The keys are {', '.join(keys)}.")
    for key in needed:
        if entry.get(key) in (None, "", []):
            raise BadInput(f"it needs `{key}`.")


def _reads(key: str, entry: Mapping[str, Any]) -> tuple[Kind, dict[str, Any]]:
    """The signal's kind, and the fields that `_FORMS` does not cover."""
    if key == "series":
        return "series", {"series": _texts(key, entry[key])}
    if key == "group":
        return "lag", {"topics": tuple(_TOPIC.read("a topic", topic) for topic in _texts("topics", entry["topics"]))}
    text = _text(key, entry[key])
    if key == "query":
        return "query", {"query": text.strip()}
    if key == "resource":
        return one_of("cpu", "memory").read(key, text), {}
    if key == "sent":
        Form(BOOLEAN.convert, bool, "true").read(key, text)
        return "sent", {}
    fields = {"metric_name": _METRIC.read(key, text)}
    of = _OF.read("of", _text("of", entry.get("of", "external")))
    if "/" in of:
        return "object_metric", fields | {"of": of}
    return "pod_metric" if of == "pods" else "external_metric", fields


def _usual_period(kind: Kind, in_cluster: bool) -> float:
    if kind == "series":
        return _SERIES_PERIOD_S
    return _API_PERIOD_S if in_cluster and kind not in ("query", "lag", "sent") else _PERIOD_S


def _target(kind: Kind, text: str, allows_percent: bool) -> tuple[float, bool]:
    """The target, and whether it is a percentage of the pod's request."""
    is_resource = kind in ("cpu", "memory")
    number = text.removesuffix("%").strip()
    percent = number != text.strip()
    amount = quantity(number)
    suffix = number.lstrip("0123456789.+-eE")
    if percent and is_resource and not allows_percent:
        like = "500m" if kind == "cpu" else "512Mi"
        raise BadInput(f"target is {text!r}, but there is no request to take a percentage of. Write it like {like}.")
    if percent and is_resource:
        fits, allowed = not suffix and 1 <= (amount or 0) <= 1000, "from 1% to 1000%"
    elif kind == "cpu":
        fits = suffix == "m" or (not suffix and (amount or 0) <= _MOST_BARE_CORES)
        allowed = f"CPU of 10m or more: millicores, such as 500m, or up to {_MOST_BARE_CORES} cores, such as 1.5"
    elif kind == "memory":
        fits, allowed = (amount or 0) >= _LEAST_BYTES, "memory of 1Mi or more, with its unit, such as 512Mi or 2Gi"
    else:
        # The metrics APIs speak of thousandths as `m`. Anywhere else, that could be meant as minutes or millions.
        fits = not percent and (suffix not in ("n", "u", "m") or kind.endswith("_metric"))
        allowed = "a number of 0.01 or more in the signal's own unit, such as 0.8 or 1000"
    if amount is None or not fits or not 0.01 <= amount <= MAX_VALUE:
        or_percent = ", or a percentage of the request, such as 70%" if is_resource and allows_percent else ""
        raise BadInput(f"target is {text[:64]!r}, but must be {allowed}{'' if percent else or_percent}.")
    return amount, percent


def _text(key: str, value: Any) -> str:
    if value is None or isinstance(value, Mapping | list) or "\0" in str(value):
        raise BadInput(f"{key} must be a single value. Text with braces or brackets needs quotes.")
    if len(str(value)) > _MAX_TEXT:
        raise BadInput(f"{key} has {len(str(value)):,} characters, but may have at most {_MAX_TEXT:,}.")
    return str(value)


def _texts(key: str, value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    if len(items) > _MAX_ITEMS:
        raise BadInput(f"{key} has {len(items)} entries, but may have at most {_MAX_ITEMS}.")
    # One that is listed twice must not count twice.
    return tuple(dict.fromkeys(_text(f"each of {key}", item) for item in items))
