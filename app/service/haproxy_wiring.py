"""Where a gateway's HAProxy lives, and on which addresses."""

import hashlib
import socket
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address
from pathlib import Path

from tidebook.app.config.address import Address
from tidebook.app.config.gateway import ProxySettings
from tidebook.app.web.server import listen
from tidebook.domain.errors import BadInput
from tidebook.infra.haproxy.config import Bind, Config, Folder
from tidebook.infra.haproxy.process import HAProxy, find_program, is_running
from tidebook.infra.runtime.locks import try_lock
from tidebook.infra.runtime.tokens import private_folder


def prepare(
    address: Address,
    peers: Address | None,
    settings: ProxySettings,
    shared_folder: Path | None,
    state_folder: Path | None,
    stack: AsyncExitStack,
) -> HAProxy:
    """Starts nothing, but raises BadInput for all that would keep it from starting."""
    find_program()
    tls = settings.tls
    gateway = bind_of("gateway", address)
    folder = Folder(shared_folder or private_folder() / _folder_name(gateway))
    try:
        folder.path.mkdir(mode=0o700, exist_ok=True)
        lock = try_lock(folder.path / "tidebook.lock")
    except OSError as error:
        raise BadInput(f"HAProxy's folder {folder.path} cannot be written: {error.strerror}.") from None
    if not lock:
        raise BadInput(f"The gateway server cannot listen on {address}: another Tidebook has its HAProxy there.")
    stack.enter_context(lock)
    running = is_running(folder)
    if peers and not peers.port:
        peers = peers._replace(port=_peer_port(folder, peers.host, running))
    if not shared_folder and not running:
        for what, wanted in ("gateway", address), ("TLS", tls and tls.address), ("peer", peers):
            if wanted:
                listen(what, *wanted).close()
    config = Config(
        gateway=gateway,
        tls=bind_of("TLS", tls.address) if tls else None,
        peers=bind_of("peer", peers) if peers else None,
        access_log=settings.access_log,
    )
    logs = None if shared_folder else state_folder or folder.path
    return HAProxy(folder, config, tls.files if tls else None, logs)


def bind_of(what: str, address: Address) -> Bind:
    """Only an IP address goes into the configuration, never the text that was given."""
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        ip = socket.getaddrinfo(address.host, None, family)[0][4][0]
    except (OSError, UnicodeError) as error:
        raise BadInput(f"The {what} server cannot listen on {address}: {error}.") from None
    return Bind(ip_address(ip), address.port)


def _peer_port(folder: Folder, host: str, running: bool) -> int:
    """Any free port. An HAProxy that is adopted keeps its own, which the other gateways know."""
    file = folder.path / "peer-port"
    if running:
        with suppress(OSError, ValueError):
            return int(file.read_text())
    with listen("peer", host, 0) as listener:
        port = Address.of(listener).port
    file.write_text(str(port))
    return port


def _folder_name(gateway: Bind) -> str:
    """The same for each Tidebook that has this address, so that one finds the HAProxy which another has left."""
    network = 0
    with suppress(OSError):
        network = Path("/proc/self/ns/net").stat().st_ino
    return f"haproxy-{gateway.port}-{hashlib.sha256(f'{gateway.ip} {network}'.encode()).hexdigest()[:8]}"
