"""The gateway's certificate and key, which may be renewed at any time."""

import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tidebook.domain.errors import BadInput

_MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class TlsFiles:
    certificate: Path
    key: Path

    def read(self) -> bytes:
        """Both in one, as HAProxy takes them."""
        try:
            return b"\n".join(map(_content, dict.fromkeys((self.certificate, self.key))))
        except OSError as error:
            raise BadInput(f"The TLS file {error.filename} cannot be read: {error.strerror}.") from None

    def check(self, pem: bytes, folder: Path) -> None:
        """`folder` is one that may hold the key."""
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            file.write(pem)
            file.flush()
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file.name, password=b"")
            except ssl.SSLError as error:
                mismatch = error.reason == "KEY_VALUES_MISMATCH"
                cause = "the key is not the certificate's" if mismatch else "they must be PEM, with no passphrase"
                raise BadInput(f"{self.certificate} and {self.key} cannot be used for TLS: {cause}.") from None


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_FILE_BYTES)
