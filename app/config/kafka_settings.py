"""Kafka's settings come from the environment, so that no password is on a command line."""

from collections.abc import Mapping
from re import fullmatch
from typing import Any

from tidebook.domain.autoscaler.setting_syntax import BOOLEAN, Form, count, one_of
from tidebook.domain.errors import BadInput
from tidebook.infra.bus.kafka import KafkaSettings

_PREFIX = "TIDEBOOK_KAFKA_"
_FORMS: dict[str, Form | None] = {
    "PREFIX": Form(str, lambda text: bool(fullmatch(r"[A-Za-z0-9._-]{1,200}", text)), "letters, digits, . _ and -"),
    "PARTITIONS": count(1, 1000),
    "TLS": BOOLEAN,
    "SASL": one_of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"),
    **dict.fromkeys(("CA_FILE", "CERT_FILE", "KEY_FILE", "USERNAME", "PASSWORD")),
}


def kafka_settings(hosts: str, environment: Mapping[str, str]) -> KafkaSettings:
    if not all(fullmatch(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}", host.strip()) for host in hosts.split(",")):
        raise BadInput(f"--kafka is {hosts!r}, but must be HOST:PORT, or several of those with commas.")
    values: dict[str, Any] = {}
    for name, form in _FORMS.items():
        if text := environment.get(_PREFIX + name):
            values[name.lower()] = form.read(_PREFIX + name, text) if form else text
    has_sasl_part = [name in values for name in ("sasl", "username", "password")]
    if any(has_sasl_part) and not all(has_sasl_part):
        raise BadInput(f"SASL needs all three of {_PREFIX}SASL, {_PREFIX}USERNAME and {_PREFIX}PASSWORD.")
    return KafkaSettings(hosts, **values)
