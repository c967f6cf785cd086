"""HAProxy's configuration. It holds only ports, paths and limits, so it changes only when those do."""

import hashlib
import re
import resource
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from importlib import resources
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from string import Template
from typing import NamedTuple

from tidebook.domain.errors import BadInput
from tidebook.infra.platform.callers import WATCH_LAG_S

FILE = "haproxy.cfg"
_SCRIPTS = ("control.lua", "hosts.lua", "queues.lua", "requests.lua")
# A gRPC answer that is only a status must end with its head. An inner stream of HTTP/1 keeps that only by a length.
_ONLY_A_STATUS = "http-response set-header content-length 0 if { res.fhdr(grpc-status) -m found }"
# With the count of bytes in it, HAProxy makes the line when a request ends, and not when its answer begins.
_ACCESS_LOG = "%ci [%tr] %{+Q,+E}[var(txn.host)] %{+Q,+E}HM %{+Q,+E}HPO %HV %ST %B %Ta %ts"
_MAX_FILES = 2**17
# The path of a Unix socket may have 107 bytes, and HAProxy adds to it while it binds.
_MAX_FOLDER_LENGTH = 80


class Bind(NamedTuple):
    ip: IPv4Address | IPv6Address
    port: int


@dataclass(frozen=True)
class Config:
    gateway: Bind | None = None
    tls: Bind | None = None
    peers: Bind | None = None
    # The key and the certificates, for `tls`.
    pem: bytes = b""
    access_log: bool = False


class Folder:
    """Where HAProxy finds its configuration. Each version has a folder in it, and haproxy.cfg links to one."""

    def __init__(self, path: Path) -> None:
        if not re.fullmatch(rf"/[\w./-]{{1,{_MAX_FOLDER_LENGTH}}}", str(path), re.ASCII):
            raise BadInput(
                f"HAProxy's folder is {str(path)!r}, but must be an absolute path of at most {_MAX_FOLDER_LENGTH} "
                "letters, digits and `/._-`. Set --haproxy-folder, or TMPDIR."
            )
        self.path = path
        self.config = path / FILE
        self.master = path / "master.sock"
        self.bell = path / "bell.sock"

    @property
    def arguments(self) -> list[str]:
        """Those that HAProxy is started with. The chart's sidecar and the docs repeat them, which a test checks."""
        # Without -dMglobal, it gives its buffers back to the system and takes them anew for almost every request.
        return ["-W", "-db", "-dMglobal", "-S", f"{self.master},mode,600", "-f", str(self.config)]

    def write(self, config: Config) -> str:
        """Writes a version without putting it in force, and returns its name."""
        files = {name: _read(name).encode() for name in _SCRIPTS} | {"tls.pem": config.pem}
        text = _render(config, self.path, version="")
        version = "v" + hashlib.sha256(b"\0".join([text.encode(), *files.values()])).hexdigest()[:16]
        files[FILE] = _render(config, self.path, version).encode()
        if not all((self.path / version / name).exists() for name in files):
            shutil.rmtree(self.path / version, ignore_errors=True)
            draft = self.path / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(mode=0o700)
            for name, content in files.items():
                (draft / name).write_bytes(content)
            draft.rename(self.path / version)
        return version

    def file_of(self, version: str) -> Path:
        return self.path / version / FILE

    def choose(self, version: str) -> None:
        """HAProxy reads that version when it next starts or reloads."""
        link = self.path / "link"
        link.unlink(missing_ok=True)
        link.symlink_to(self.file_of(version))
        link.replace(self.config)

    def keep_only(self, versions: Collection[str]) -> None:
        for folder in self.path.glob("v" + "[0-9a-f]" * 16):
            if folder.name not in versions:
                shutil.rmtree(folder, ignore_errors=True)


def _read(name: str) -> str:
    return (resources.files(__package__) / "files" / name).read_text()


def _fill(name: str, **values: object) -> str:
    return Template(_read(name)).substitute(values).rstrip("\n")


def _render(config: Config, folder: Path, version: str) -> str:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = _MAX_FILES if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _MAX_FILES)
    tls = f"ssl crt {folder}/{version}/tls.pem alpn h2,http/1.1"
    http, h2c = _backend_parts(folder, "http", ""), _backend_parts(folder, "h2c", "proto h2")
    text = _fill(
        FILE,
        folder=folder,
        version=version,
        watch_lag_s=WATCH_LAG_S,
        max_files=files,
        # A caller may take two connections, if it passes through `again`, and each of those two files. There are two
        # frontends that have callers.
        max_connections=files * 15 // 32,
        max_callers=files // 8,
        log_level="info" if config.access_log else "emerg",
        log_fields=_ACCESS_LOG if config.access_log else "%B",
        gateway_binds=_binds((config.gateway, ""), (config.tls, tls)),
        peer_binds=_binds((config.peers, "")),
        take_turn=_fill("take_turn.cfg"),
        backends="\n\n".join(_fill("backends.cfg", **parts) for parts in (http, h2c)),
        to_pod=http["to_pod"],
    )
    return text + "\n"


def _binds(*binds: tuple[Bind | None, str]) -> str:
    # The kernel drops a caller that takes none of its answer for that long.
    lines = [f"bind ipv{bind.ip.version}@{bind.ip}:{bind.port} tcp-ut 75s {options}" for bind, options in binds if bind]
    return "\n    ".join(lines) or "disabled"


def _backend_parts(folder: Path, protocol: str, server_options: str) -> dict[str, str]:
    # The PROXY header carries the request's turn, so it need not be in a header that pods would see.
    again = f"unix@{folder}/again.sock send-proxy-v2 proxy-v2-options unique-id pool-max-conn 0 {server_options}"
    to_address = _fill("to_address.cfg", again=again, server_options=server_options)
    to_pod = _fill("to_pod.cfg", to_address=to_address)
    # A stream that is not read holds up its whole HTTP/2 connection. With `safe`, no two callers share one.
    reuse = "safe" if protocol == "h2c" else "always"
    return {
        "protocol": protocol,
        "reuse": reuse,
        "on_answer": _ONLY_A_STATUS if protocol == "h2c" else "",
        "again": again,
        "to_address": to_address,
        "to_pod": to_pod,
    }
