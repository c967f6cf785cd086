"""Fission's request signing: HMAC-SHA256, under a key that is derived from the shared secret for each service."""

import hmac
from collections.abc import Mapping, Sequence
from hashlib import sha256

TIMESTAMP, SIGNATURE = "X-Fission-Auth-Timestamp", "X-Fission-Auth-Signature"
MAX_SKEW_S = 60


class Signer:
    def __init__(self, secrets: Sequence[bytes], service: str) -> None:
        """It signs with the first secret and accepts any. Without a first, signing is off."""
        info = f"fission-internal-v1:{service}".encode()
        # HKDF with no salt. The key is one hash long, so its expansion is a single step.
        extracted = [hmac.digest(b"", secret, "sha256") for secret in secrets if secret and secrets[0]]
        self._keys = [hmac.digest(key, info + b"\x01", "sha256") for key in extracted]

    def headers(self, path: str, body: bytes, now: float, method: str = "POST") -> dict[str, str]:
        if not self._keys:
            return {}
        return {TIMESTAMP: str(int(now)), SIGNATURE: _sign(self._keys[0], method, path, body, int(now))}

    def fault(self, method: str, path: str, body: bytes | bytearray, headers: Mapping[str, str], now: float) -> str:
        """Why the request is not to be trusted; empty if it is."""
        if not self._keys:
            return ""
        stamp = headers.get(TIMESTAMP, "")
        signature = headers.get(SIGNATURE, "").encode(errors="replace")
        if not (signature and stamp.isascii() and stamp.isdigit() and len(stamp) < 20):
            return f"The request is not signed: it needs {TIMESTAMP} and {SIGNATURE}."
        if abs(int(stamp) - int(now)) > MAX_SKEW_S:
            return f"The signature's time is more than {MAX_SKEW_S} s from this clock's."
        if any(
            hmac.compare_digest(signature, _sign(key, method, path, body, int(stamp)).encode()) for key in self._keys
        ):
            return ""
        return "The signature is wrong. Do both sides have the same FISSION_INTERNAL_AUTH_SECRET?"


def _sign(key: bytes, method: str, path: str, body: bytes | bytearray, at: int) -> str:
    message = f"{method}\n{path}\n{sha256(body).hexdigest()}\n{at - at % 60}"
    return hmac.digest(key, message.encode(errors="surrogateescape"), "sha256").hex()
