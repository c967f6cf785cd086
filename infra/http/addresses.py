"""Addresses written as host:port, in which an IPv6 host has brackets."""

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def url_host(ip: str) -> str:
    return f"[{ip}]" if ":" in ip else ip


def host_port(ip: str, port: int) -> str:
    return f"{url_host(ip)}:{port}"


def reachable_at(ip: str, port: int) -> str:
    """The address by which this machine reaches what listens there."""
    return host_port(_LOOPBACK.get(ip, ip), port)


def split_address(address: str) -> tuple[str, int]:
    """The host and the port, as a socket takes them. Raises ValueError."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
