"""Requests to pods by way of the API server, for when they cannot be connected to directly."""

from tidebook.domain.errors import BadInput
from tidebook.infra.platform.base import Tunnel
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.scraping.polling import Answer, AwaitingClient, Request


class TunnelRefused(OSError):
    """The API server did not pass the request on. The message says why."""


class TunnelClient(AwaitingClient):
    def __init__(self, tunnel: Tunnel) -> None:
        self._tunnel = tunnel

    async def get(self, request: Request) -> Answer:
        body = bytearray()
        try:
            async with self._tunnel(request.address, request.path) as answer:
                while len(body) <= request.limit and (chunk := await answer.content.readany()):
                    body += chunk
                headers = answer.headers
                return Answer(answer.status, headers.get("Content-Type", ""), bytes(body), headers.get("Location", ""))
        except (BadInput, Unavailable) as error:
            raise TunnelRefused(str(error)) from None
