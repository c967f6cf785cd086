"""Asks the API server whose a token is and what that user may do, and remembers the answers for a short time."""

import asyncio
import hashlib
import random
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from tidebook.infra.kubernetes.api import ORDERS, SERVICE, URGENT, Api, Kind
from tidebook.infra.runtime.outage import Unavailable

TOKEN_REVIEWS = Kind("authentication.k8s.io/v1", "tokenreviews")
ACCESS_REVIEWS = Kind("authorization.k8s.io/v1", "subjectaccessreviews")
# A token that is made for this audience works here, and is of no use at the API server.
AUDIENCE = "tidebook"
# A token or a right that has been taken away counts for this long.
YES_S = 10
# A list asks about every namespace, and nearly all answers are no. Keeping those longer grants nothing.
NO_S = 60
# Anyone can offer a token, so tokens have limits of their own. A flood of them then delays no review of a right.
_TOKENS_PER_S, _MOST_TOKENS = 50, 2000
_RIGHTS_PER_S, _MOST_RIGHTS = 200, 50_000
_MOST_WAITING = 256

Answer = TypeVar("Answer")


class User(NamedTuple):
    name: str
    uid: str
    groups: tuple[str, ...]
    extra: tuple[tuple[str, tuple[str, ...]], ...]


class Right(NamedTuple):
    verb: str
    kind: Kind
    # Empty for all namespaces, and for all names.
    namespace: str = ""
    name: str = ""


class Answers(Generic[Answer]):
    """The latest `most` answers. Those who ask the same at the same time share one request. No failure is kept."""

    def __init__(self, most: int, clock: Callable[[], float]) -> None:
        self._most = most
        self._clock = clock
        self._kept: OrderedDict[Hashable, tuple[Answer, float]] = OrderedDict()
        self._asking: dict[Hashable, asyncio.Task[Answer]] = {}

    async def get(self, key: Hashable, ask: Callable[[], Coroutine[Any, Any, Answer]]) -> Answer:
        if key in self._kept:
            answer, expires_at = self._kept[key]
            if self._clock() < expires_at:
                return answer
            del self._kept[key]
        if key not in self._asking:
            if len(self._asking) >= _MOST_WAITING:
                raise Unavailable(SERVICE, f"{_MOST_WAITING} reviews of callers are waiting for it")
            self._asking[key] = asyncio.create_task(ask())
            self._asking[key].add_done_callback(partial(self._keep, key, self._clock()))
        return await asyncio.shield(self._asking[key])

    def _keep(self, key: Hashable, asked_at: float, asking: asyncio.Task[Answer]) -> None:
        del self._asking[key]
        if asking.cancelled() or asking.exception():
            return
        answer = asking.result()
        # If all of a list's answers ran out together, an open dashboard would stall for seconds in every minute.
        kept_s = YES_S if answer else random.uniform(NO_S / 2, NO_S)
        self._kept[key] = answer, asked_at + kept_s
        if len(self._kept) > self._most:
            self._kept.popitem(last=False)

    async def aclose(self) -> None:
        for asking in self._asking.values():
            asking.cancel()
        await asyncio.gather(*self._asking.values(), return_exceptions=True)


class Reviews:
    """It has its own clients, so that callers cannot use up the requests that scaling needs.

    A review stores nothing, so a shadow makes them too. With no answer, it raises Unavailable or Refused.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._token_api = Api(_TOKENS_PER_S, clock, read_only=False)
        self._access_api = Api(_RIGHTS_PER_S, clock, read_only=False)
        self._users = Answers[User | None](_MOST_TOKENS, clock)
        self._rights = Answers[bool](_MOST_RIGHTS, clock)

    async def open(self, kubeconfig: str | None) -> None:
        await self._token_api.open(kubeconfig)
        await self._access_api.open(kubeconfig)

    async def aclose(self) -> None:
        for part in self._users, self._rights, self._token_api, self._access_api:
            await part.aclose()

    async def user(self, token: str) -> User | None:
        """None if the cluster does not accept the token."""
        return await self._users.get(hashlib.sha256(token.encode()).digest(), partial(self._review_token, token))

    async def allows(self, user: User, right: Right, one_of_many: bool = False) -> bool:
        priority = ORDERS if one_of_many else URGENT
        return await self._rights.get((user, right), partial(self._review_access, user, right, priority))

    async def _review_token(self, token: str) -> User | None:
        # No audience stands for the API server's own.
        for audiences in [], [AUDIENCE]:
            body = {"spec": {"token": token, "audiences": audiences}}
            status = (await self._token_api.call("create", TOKEN_REVIEWS, body=body, priority=URGENT)).get("status", {})
            user = status.get("user", {})
            if status.get("authenticated") and user.get("username") not in (None, "", "system:anonymous"):
                extra = tuple((key, tuple(values)) for key, values in sorted(user.get("extra", {}).items()))
                return User(user["username"], user.get("uid", ""), tuple(user.get("groups", ())), extra)
        return None

    async def _review_access(self, user: User, right: Right, priority: int) -> bool:
        group, _, version = right.kind.api_version.rpartition("/")
        resource = {"group": group, "version": version, "resource": right.kind.plural}
        spec = {
            "user": user.name,
            "uid": user.uid,
            "groups": user.groups,
            "extra": dict(user.extra),
            "resourceAttributes": resource | {"verb": right.verb, "namespace": right.namespace, "name": right.name},
        }
        review = await self._access_api.call("create", ACCESS_REVIEWS, body={"spec": spec}, priority=priority)
        return review.get("status", {}).get("allowed") is True
