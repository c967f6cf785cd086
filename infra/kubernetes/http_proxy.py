"""Chooses the HTTP proxy for the API server by kubectl's rules. Python's own rules ignore ranges in NO_PROXY."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    server = urlsplit(url)
    host = server.hostname or ""
    port = server.port or (443 if server.scheme == "https" else 80)
    proxy = variable(f"{server.scheme}_proxy")
    exceptions = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(entry.strip(), host, port) for entry in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a range, or an address or a domain with an optional port."""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name, colon, only_port = entry.rpartition(":")
    if not colon:
        name = entry
    elif only_port != str(port):
        return False
    with suppress(ValueError):
        address = ip_address(host)
        return str(address) == name.strip("[]")
    # With a leading dot it covers only the names under that domain.
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return bool(name) and (host == name or host.endswith(f".{name}"))
