"""The operator's sources. A workload can only name one, so their addresses and credentials never reach the log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput, did_you_mean, within


@dataclass(frozen=True)
class PrometheusSource:
    url: str
    # Files are read at each use, as a mounted Secret is renewed in place.
    token_file: Path | None = None
    username: str = ""
    password_file: Path | None = None
    ca_file: Path | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)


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


def check_signals(settings: Settings, sources: Mapping[str, Source]) -> None:
    """Refuses what can be known to be wrong before anything is polled."""
    for signal in settings.all_signals:
        with within(f"signal {signal.name}"):
            if signal.kind in _NEEDED:
                kind, key = _NEEDED[signal.kind]
                fitting = [name for name, source in sources.items() if isinstance(source, kind)]
                if signal.source not in fitting:
                    hint = did_you_mean(signal.source, fitting) or " The operator lists them under `sources`."
                    raise BadInput(f"source is {signal.source!r}, but no {key} source has that name.{hint}")
