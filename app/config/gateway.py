"""The keys of tidebook.yaml that choose the gateway's proxy, and what only HAProxy can do."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tidebook.app.config.address import Address
from tidebook.app.config.fields import mapping_of, path_of, text_of, value_of
from tidebook.domain.autoscaler.setting_syntax import BOOLEAN, one_of
from tidebook.domain.errors import BadInput
from tidebook.infra.haproxy.tls import TlsFiles

KEYS = ("proxy", "tls", "access-log")
_TLS_KEYS = ("listen", "certificate", "key")

ProxyName = Literal["builtin", "haproxy"]


@dataclass(frozen=True)
class Tls:
    address: Address
    files: TlsFiles


@dataclass(frozen=True)
class ProxySettings:
    name: ProxyName = "builtin"
    tls: Tls | None = None
    access_log: bool = False


def needs_haproxy(what: str) -> BadInput:
    return BadInput(
        f"{what}, which the built-in proxy does not have. "
        "Run with --proxy haproxy, or write `proxy: haproxy` in tidebook.yaml."
    )


def read(top: Mapping[str, Any], folder: Path) -> ProxySettings:
    return ProxySettings(
        value_of("proxy", top.get("proxy", "builtin"), one_of("builtin", "haproxy")),
        _tls(top["tls"], folder) if "tls" in top else None,
        value_of("access-log", top.get("access-log", "false"), BOOLEAN),
    )


def _tls(raw: Any, folder: Path) -> Tls:
    entry = mapping_of("tls", raw, _TLS_KEYS)
    if "listen" not in entry or "certificate" not in entry:
        raise BadInput("tls needs `listen` and `certificate`, and `key` unless the certificate's file has it.")
    certificate = path_of("tls.certificate", entry["certificate"], folder)
    key = path_of("tls.key", entry["key"], folder) if "key" in entry else certificate
    return Tls(Address.parse("tls.listen", text_of("tls.listen", entry["listen"])), TlsFiles(certificate, key))
