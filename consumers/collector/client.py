"""A gateway's connection to the collector."""

import io
import math
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from time import monotonic

import aiohttp
from msgspec import json

from tidebook.consumers.collector.protocol import PATH, Batch, authorization
from tidebook.domain.observations import Sample, printable
from tidebook.infra.runtime.outage import Unavailable, within_running_time

# A collector that has lost its node does not close the connection. After this long, another is tried.
TIMEOUT_S = 3
# After this long with nothing to report, an empty batch keeps the connection, and shows that reports get through.
CHECK_S = 2


class BatchRefused(Unavailable):
    """Sending the same batch again would not help."""


class CollectorClient:
    def __init__(self, address: str, secret_file: Path) -> None:
        """Raises BadInput if the secret is unusable."""
        authorization(secret_file)
        self._secret_file = secret_file
        self._url = f"http://{address}{PATH}"
        self._name = f"The collector at {address}"
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1, use_dns_cache=False))
        self._delivered_at = -math.inf

    async def aclose(self) -> None:
        await self._session.close()

    async def connect(self) -> None:
        if monotonic() - self._delivered_at > CHECK_S:
            await self.send([], [])

    async def send(self, samples: Sequence[object], urgent: Sequence[Sample]) -> None:
        """Returns once they are on the bus. After Unavailable, they may be there or not."""
        self._delivered_at = -math.inf
        batch = Batch([sample for sample in samples if isinstance(sample, Sample)], list(urgent))
        try:
            status, text = await within_running_time(TIMEOUT_S, self._post(json.encode(batch)))
        except TimeoutError:
            raise Unavailable(self._name, f"it gave no answer in {TIMEOUT_S} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(self._name, error) from None
        if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE):
            raise BatchRefused(self._name, text)
        if status != HTTPStatus.NO_CONTENT:
            raise Unavailable(self._name, f"it answered {status}. {text}")
        self._delivered_at = monotonic()

    async def _post(self, body: bytes) -> tuple[int, str]:
        headers = {"Authorization": authorization(self._secret_file), "Content-Type": "application/json"}
        payload = io.BytesIO(body)
        async with self._session.post(self._url, data=payload, headers=headers, allow_redirects=False) as answer:
            text = await answer.content.read(1000)
            return answer.status, printable(text.decode(errors="replace"))
