"""Asks other gateways for their reports, at their peer ports."""

import errno
from http import HTTPStatus

import aiohttp
from msgspec import DecodeError, json

from tidebook.consumers.gateway.agreement import NoReport, PeerReport
from tidebook.infra.http.proxy import REPORT_HEADER

TIMEOUT_S = 1.0
MAX_REPORT_BYTES = 8 * 2**20


class PeerClient:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def ask(self, address: str) -> PeerReport | NoReport:
        self._session = self._session or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_S))
        try:
            async with self._session.get(
                f"http://{address}/", headers={REPORT_HEADER: "1"}, allow_redirects=False, auto_decompress=False
            ) as answer:
                if answer.status == HTTPStatus.FORBIDDEN:
                    return NoReport.UNKNOWN_CALLER
                if answer.status in (
                    HTTPStatus.BAD_GATEWAY,
                    HTTPStatus.SERVICE_UNAVAILABLE,
                    HTTPStatus.GATEWAY_TIMEOUT,
                ):
                    return NoReport.ONLY_PROXY
                if answer.content_length is None or answer.content_length > MAX_REPORT_BYTES:
                    return NoReport.SILENT
                return json.decode(await answer.read(), type=PeerReport)
        except aiohttp.ClientConnectorError as error:
            return NoReport.REFUSED if error.errno == errno.ECONNREFUSED else NoReport.SILENT
        except (aiohttp.ClientError, TimeoutError, DecodeError):
            return NoReport.SILENT

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None
