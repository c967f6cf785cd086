"""The HTTP API of Prometheus, or of anything like it. No error repeats a secret."""

import base64
import re
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from tidebook.infra.signals.reading import NoData
from tidebook.infra.signals.sources import PrometheusSource

_MAX_SECRET_BYTES = 64 * 1024
# A proxy that grants only reading may refuse a POST, so that is kept for a query that is too long for a URL.
_MAX_URL_QUERY = 4000
PARTIAL = "Prometheus warns that some of the data is missing"

_Result = TypeVar("_Result")


class TooLarge(NoData):
    pass


class Series(msgspec.Struct):
    """One in a query's result. An instant query gives `value`, and a range `values`. A native histogram has neither."""

    metric: dict[str, str] = {}
    value: tuple[float, str] | None = None
    values: list[tuple[float, str]] = []


class _Answer(msgspec.Struct, rename="camel"):
    status: str
    data: msgspec.Raw = msgspec.Raw(b"null")
    error_type: str = ""
    error: str = ""
    warnings: list[str] | None = None
    # VictoriaMetrics says here what Thanos says with a warning.
    is_partial: bool = False


class PrometheusClient:
    def __init__(self, source: PrometheusSource, timeout_s: int, most_bytes: int) -> None:
        """It is the server that is told to give up after `timeout_s`. The caller limits its own wait."""
        self._source, self._timeout, self._most_bytes = source, f"{timeout_s}s", most_bytes
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        # The TLS context, and the state of the CA file that it was made from.
        self._trust: tuple[tuple[int, int], ssl.SSLContext] | None = None

    async def aclose(self) -> None:
        await self._session.close()

    async def get(
        self, path: str, parameters: Mapping[str, str], read: Callable[[msgspec.Raw, bool], _Result]
    ) -> _Result:
        """`read` is given the answer's data, and whether a part of that is missing."""
        headers, secrets = self._credentials()
        status, body = await self._request(path, urlencode({**parameters, "timeout": self._timeout}), headers)
        try:
            answer = msgspec.json.decode(body, type=_Answer)
            if status != 200 or answer.status != "success":
                raise NoData(_refusal(status, answer, self._timeout))
            # The query engine's own remarks begin like this. Any other warning is of a store that did not answer.
            is_partial = answer.is_partial or any(not text.startswith("PromQL ") for text in answer.warnings or ())
            return read(answer.data, is_partial)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise NoData(_refusal(status, None, self._timeout)) from None
        except NoData as error:
            raise NoData(_without(secrets, str(error))) from None

    def _credentials(self) -> tuple[dict[str, str], list[str]]:
        """The request's headers, and the secrets that are in them."""
        source = self._source
        headers = {name: _secret(f"file for the header {name}", path) for name, path in source.header_files}
        secrets = [*headers.values(), *(value for _, value in source.headers)]
        if source.token_file:
            token = _secret("token-file", source.token_file)
            headers["Authorization"] = f"Bearer {token}"
            secrets.append(token)
        elif source.password_file:
            password = _secret("password-file", source.password_file)
            encoded = base64.b64encode(f"{source.username}:{password}".encode()).decode()
            headers["Authorization"] = f"Basic {encoded}"
            secrets += [password, encoded]
        return dict(source.headers) | headers, secrets

    def _tls(self) -> ssl.SSLContext | bool:
        path = self._source.ca_file
        if path is None:
            return True
        try:
            stat = path.stat()
            version = stat.st_ino, stat.st_mtime_ns
            if self._trust is None or self._trust[0] != version:
                self._trust = version, ssl.create_default_context(cafile=path)
        except ssl.SSLError:
            raise NoData("its source's ca-file holds no certificate in PEM") from None
        except OSError as error:
            raise NoData(f"its source's ca-file cannot be read: {error.strerror}") from None
        return self._trust[1]

    async def _request(self, path: str, form: str, headers: dict[str, str]) -> tuple[int, bytes]:
        """The errors of aiohttp name the address and may hold the headers, so none of their words are passed on."""
        address = str(URL(f"{self._source.url}/api/v1/{path}"))
        method, url, data = "GET", f"{address}?{form}", None
        if len(form) > _MAX_URL_QUERY:
            method, url, data = "POST", address, form
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        body = bytearray()
        try:
            async with self._session.request(
                method, URL(url, encoded=True), data=data, headers=headers, ssl=self._tls(), allow_redirects=False
            ) as answer:
                async for chunk in answer.content.iter_any():
                    body += chunk
                    if len(body) > self._most_bytes:
                        raise TooLarge(f"the answer is over {self._most_bytes // 2**20} MiB of series")
                return answer.status, bytes(body)
        except aiohttp.ClientConnectorCertificateError:
            raise NoData("Prometheus' certificate is not trusted. Check the source's ca-file and host name") from None
        except aiohttp.ClientSSLError:
            raise NoData("TLS with Prometheus failed. Check whether its URL should begin with http://") from None
        except aiohttp.ClientConnectorDNSError:
            raise NoData("Prometheus' host name cannot be resolved") from None
        except aiohttp.ClientConnectorError:
            raise NoData("Prometheus cannot be connected to") from None
        except (aiohttp.ClientError, OSError):
            raise NoData("Prometheus' answer broke off or is not HTTP") from None


def _secret(name: str, path: Path) -> str:
    """The path is not shown, as it may be the secret itself, written in the wrong place."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_SECRET_BYTES + 1)
    except OSError as error:
        raise NoData(f"its source's {name} cannot be read: {error.strerror}") from None
    text = data.decode(errors="surrogateescape").strip()
    if not text or not text.isprintable() or len(data) > _MAX_SECRET_BYTES:
        raise NoData(f"its source's {name} must hold one line of text")
    return text


def _without(secrets: list[str], message: str) -> str:
    """A server may repeat what it was sent. A short value is hidden only where it stands alone."""
    for secret in sorted(secrets, key=len, reverse=True):
        pattern = re.escape(secret)
        message = re.sub(pattern if len(secret) >= 8 else rf"(?<!\w){pattern}(?!\w)", "***", message)
    return message


def _refusal(status: int, answer: _Answer | None, timeout: str) -> str:
    if status in (401, 403):
        return f"Prometheus answers {status}. Check the source's credentials"
    if answer and answer.error_type in ("bad_data", "execution"):
        # A store that fails is named with a port that differs each time, and each new message would be an event.
        cause = re.sub(r"(\d+\.\d+\.\d+\.\d+|\[[0-9a-f:]+\]):\d+", "ADDRESS", answer.error)
        return f"Prometheus cannot run the query: {cause}"
    if answer and answer.error_type == "timeout":
        return f"Prometheus did not finish the query within {timeout}"
    if 300 <= status < 400:
        return f"Prometheus answers {status}, and no redirect is followed. Give the source the URL that it leads to"
    if status in (200, 404):
        return f"Prometheus answers {status}, with no result of a query. Check the source's URL"
    return f"Prometheus answers {status}"
