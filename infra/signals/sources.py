"""The operator's sources. A workload can only name one, so their addresses and credentials never reach the log."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yarl import URL

from tidebook.domain.autoscaler.setting_syntax import BOOLEAN, one_of
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.errors import BadInput, did_you_mean, within
from tidebook.infra.scraping import prometheus
from tidebook.infra.signals import promql


@dataclass(frozen=True)
class PrometheusSource:
    url: str
    # Files are read at each use, as a mounted Secret is renewed in place.
    token_file: Path | None = None
    username: str = ""
    password_file: Path | None = None
    ca_file: Path | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    # Headers whose values are secret, and the file that holds each.
    header_files: tuple[tuple[str, Path], ...] = ()
    # False for a server whose language goes beyond PromQL.
    check_queries: bool = True


@dataclass(frozen=True)
class KafkaSource:
    hosts: str
    tls: bool = False
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    sasl: str = ""
    username: str = ""
    password_file: Path | None = None


Source = PrometheusSource | KafkaSource
_NEEDED: dict[str, tuple[type[Source], str]] = {
    "query": (PrometheusSource, "prometheus"),
    "lag": (KafkaSource, "kafka"),
}
_KEYS = {
    "prometheus": ("token-file", "username", "password-file", "ca-file", "headers", "header-files", "check-queries"),
    "kafka": ("tls", "ca-file", "cert-file", "key-file", "sasl", "username", "password-file"),
}
_SASL = one_of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
MAX_SOURCES = 100


def read(raw: Any, folder: Path) -> dict[str, Source]:
    """Reads the mapping `sources`, whose files are relative to `folder`. No error repeats what could be a secret."""
    entries = _mapping("sources", raw)
    if len(entries) > MAX_SOURCES:
        raise BadInput(f"it has {len(entries)} sources, but may have at most {MAX_SOURCES}.")
    sources = {}
    for name, entry in entries.items():
        if not re.fullmatch(r"[\w.-]{1,63}", name):
            raise BadInput("the name of a source must be letters, digits, . _ and -, at most 63 of them.")
        with within(f"source {name}"):
            sources[name] = _source(_mapping("it", entry), folder)
    return sources


def read_prometheus(entry: dict[str, Any], folder: Path) -> PrometheusSource:
    """One that is given on the command line, by the same keys."""
    with within("--prometheus"):
        return _prometheus(entry, _files_and_user(entry, folder), folder)


def _source(entry: dict[str, Any], folder: Path) -> Source:
    kinds = [kind for kind in _KEYS if kind in entry]
    if len(kinds) != 1:
        raise BadInput("it must have either `prometheus: URL` or `kafka: HOST:PORT`.")
    keys = (*kinds, *_KEYS[kinds[0]])
    for key in entry:
        if key not in keys:
            # In braces, YAML takes what follows a comma for the next key.
            slip = " A value with a comma needs quotes, and a colon needs a space after it."
            hint = slip if ":" in key else did_you_mean(key, keys)
            # Without that space, `password:VALUE` is all one key.
            shown = repr(key) if re.fullmatch(r"[\w.-]+", key) else "one of its keys"
            raise BadInput(f"{shown} is not a key here.{hint} The keys are {', '.join(keys)}.")
    fields = _files_and_user(entry, folder)
    return _prometheus(entry, fields, folder) if "prometheus" in entry else _kafka(entry, fields)


def _files_and_user(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in entry.items():
        if key.endswith("-file"):
            fields[key.replace("-", "_")] = _path(key, value, folder)
        elif key == "username":
            fields[key] = _text(key, value)
    return fields


def _prometheus(entry: dict[str, Any], fields: dict[str, Any], folder: Path) -> PrometheusSource:
    if ("username" in entry) != ("password-file" in entry):
        raise BadInput("basic auth needs both username and password-file.")
    if ":" in fields.get("username", ""):
        raise BadInput("its username has a colon, which basic auth does not allow. The password goes in password-file.")
    url = _url(_text("prometheus", entry["prometheus"]))
    if "ca-file" in entry and not url.startswith("https:"):
        raise BadInput("it has a ca-file, so its URL must begin with https://.")
    texts = _mapping("headers", entry.get("headers"))
    files = _mapping("header-files", entry.get("header-files"))
    names = [name.lower() for name in (*texts, *files)]
    if not all(re.fullmatch(r"[a-z0-9_-]+", name) for name in names):
        raise BadInput("the name of a header must be letters, digits, _ and -.")
    names += ["authorization" for key in ("token-file", "username") if key in entry]
    for name in names:
        if names.count(name) > 1:
            hint = " token-file and username each set it." if name == "authorization" else ""
            raise BadInput(f"it gives the header {name} twice.{hint} Keep one.")
    headers = tuple((name, _text(f"the header {name}", value)) for name, value in texts.items())
    header_files = tuple((name, _path(f"the file of {name}", value, folder)) for name, value in files.items())
    fields["check_queries"] = BOOLEAN.read("check-queries", _text("check-queries", entry.get("check-queries", True)))
    return PrometheusSource(url, headers=headers, header_files=header_files, **fields)


def _url(text: str) -> str:
    if "@" in text:
        raise BadInput("its URL has a user or a password in it. Give those as username and password-file.")
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or " " in text or url.query_string or url.fragment:
        raise BadInput("prometheus must be a URL with no ? or #, such as http://prometheus:9090.")
    if url.path.rstrip("/").endswith(("/api/v1", "/api/v1/query")):
        raise BadInput("its URL must end before /api/v1, which Tidebook adds.")
    return str(url).rstrip("/")


def _kafka(entry: dict[str, Any], fields: dict[str, Any]) -> KafkaSource:
    hosts = [host.strip() for host in _text("kafka", entry["kafka"]).split(",")]
    for host in hosts:
        match = re.fullmatch(r"(?:\[[0-9a-fA-F:]+\]|[\w.-]+):(\d{1,5})", host)
        if not match or not 0 < int(match[1]) < 2**16:
            raise BadInput("kafka must be HOST:PORT, or several of those with commas, and no scheme, user or password.")
    has_sasl_part = [key in entry for key in ("sasl", "username", "password-file")]
    if any(has_sasl_part) and not all(has_sasl_part):
        raise BadInput("SASL needs all three of sasl, username and password-file.")
    if "sasl" in entry:
        fields["sasl"] = _SASL.read("sasl", _text("sasl", entry["sasl"]))
    if "key-file" in entry and "cert-file" not in entry:
        raise BadInput("it has a key-file, and so needs a cert-file.")
    has_certificate = "ca-file" in entry or "cert-file" in entry
    tls = BOOLEAN.read("tls", _text("tls", entry.get("tls", has_certificate)))
    if has_certificate and not tls:
        raise BadInput("tls is false, but it has a ca-file or a cert-file. Remove one or the other.")
    return KafkaSource(",".join(hosts), tls=tls, **fields)


def _mapping(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value or {}, Mapping):
        raise BadInput(f"{name} must be a mapping of `key: value` lines.")
    return {str(key): item for key, item in (value or {}).items()}


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | int) or value == "" or not str(value).isprintable():
        raise BadInput(f"{name} must be a single value, on one line.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _path(name: str, value: Any, folder: Path) -> Path:
    try:
        return folder / Path(_text(name, value)).expanduser()
    except RuntimeError:
        raise BadInput(f"{name} begins with a home folder that is not known.") from None


def check_files(sources: Mapping[str, Source]) -> None:
    """The path is not shown, as it may be the secret itself, written in the wrong place."""
    for name, source in sources.items():
        paths = {key.replace("_", "-"): value for key, value in vars(source).items() if isinstance(value, Path)}
        if isinstance(source, PrometheusSource):
            paths |= {f"file for the header {header}": path for header, path in source.header_files}
        for key, path in paths.items():
            if not os.access(path, os.R_OK):
                raise BadInput(f"source {name}: its {key} is missing or cannot be read.")


def fits(source: Source, signal: Signal) -> bool:
    return isinstance(source, _NEEDED[signal.kind][0])


def check_signals(settings: Settings, sources: Mapping[str, Source]) -> None:
    """Refuses what can be known to be wrong before anything is polled."""
    for signal in settings.all_signals:
        with within(f"signal {signal.name}"):
            if signal.kind in _NEEDED:
                _check_source(signal, sources)
            for series in signal.series:
                try:
                    prometheus.selector(series)
                except ValueError as error:
                    raise BadInput(f"{error}.") from None


def _check_source(signal: Signal, sources: Mapping[str, Source]) -> None:
    fitting = [name for name, source in sources.items() if fits(source, signal)]
    if signal.source not in fitting:
        hint = did_you_mean(signal.source, fitting) or " The operator lists them under `sources`."
        raise BadInput(f"source is {signal.source!r}, but no {_NEEDED[signal.kind][1]} source has that name.{hint}")
    source = sources[signal.source]
    mistake = promql.mistake(signal.query) if isinstance(source, PrometheusSource) and source.check_queries else ""
    if mistake:
        raise BadInput(f"query is {signal.query[:200]!r}, but {mistake}.")
