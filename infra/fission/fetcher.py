"""Specialising a pod: the call to its fetcher, and the call that the fetcher makes to the runtime."""

import asyncio
from collections.abc import Callable, Sequence

import aiohttp
from msgspec import json

from tidebook.infra.fission.signing import Signer
from tidebook.infra.fission.template import CODE
from tidebook.infra.kubernetes.api import Object
from tidebook.infra.platform.pools import LoadFailed
from tidebook.infra.runtime.backoff import Backoff

ATTEMPTS = 20
# After jitter the 19 pauses add up to about 29 s, which is how long Fission's own executor tries.
FIRST_PAUSE_S, MAX_PAUSE_S = 0.05, 2.3


def load_request(path: str, entry: str, metadata: Object, version: int = 2) -> Object:
    return {"filepath": path, "functionName": entry, "url": "", "envVersion": version, "FunctionMetadata": metadata}


def specialize_request(function: Object, environment: Object, shared: bool) -> bytes:
    spec = function["spec"]
    version = environment["spec"].get("version", 1)
    package = spec.get("package", {})
    reference = package.get("packageref", {})
    if version == 1:
        filename = "user"
    elif shared:
        filename = function["metadata"]["uid"]
    else:
        filename = "deployarchive"
    fetch = {
        "fetchType": 1,
        "package": {key: reference.get(key.lower(), "") for key in ("name", "namespace", "resourceVersion")},
        "url": "",
        "storagesvcurl": "",
        "filename": filename,
        "keeparchive": environment["spec"].get("keeparchive", False),
        "secretList": spec.get("secrets"),
        "configMapList": spec.get("configmaps"),
    }
    load = load_request(f"{CODE}/{filename}", package.get("functionName", ""), function["metadata"], version)
    return json.encode({"FetchReq": fetch, "LoadReq": load})


async def post(session: aiohttp.ClientSession, url: str, body: bytes, headers: dict[str, str]) -> tuple[int, str]:
    """Returns the status and the first 1,000 bytes of the answer, or 0 and the error if there was no answer."""
    try:
        headers = headers | {"Content-Type": "application/json"}
        async with session.post(url, data=body, headers=headers, allow_redirects=False) as answer:
            return answer.status, (await answer.content.read(1000)).decode(errors="replace")
    except aiohttp.ClientError as error:
        return 0, str(error)


async def specialize(
    session: aiohttp.ClientSession, address: str, body: bytes, signers: Sequence[Signer], clock: Callable[[], float]
) -> Signer:
    """Returns the first of the signers that the fetcher accepts.

    A 500 is tried again, since the fetcher also answers that while a package is still being built.
    """
    backoff = Backoff(FIRST_PAUSE_S, MAX_PAUSE_S)
    tries_left = ATTEMPTS
    signer, *others = signers
    while True:
        headers = signer.headers("/specialize", body, clock())
        status, answer_text = await post(session, f"http://{address}/specialize", body, headers)
        if status == 200:
            return signer
        if status == 401 and others:
            signer = others.pop(0)
            continue
        tries_left -= 1
        if not tries_left or (400 <= status < 500 and status != 429):
            raise LoadFailed(_failure(status), answer_text)
        await asyncio.sleep(backoff.next_delay())


def _failure(status: int) -> str:
    if status == 401:
        return "the fetcher answered 401: its key does not come from Tidebook's FISSION_INTERNAL_AUTH_SECRET"
    return f"the fetcher answered {status}" if status else "the fetcher did not answer"
