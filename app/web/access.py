"""Access control: finds out who a request is from, and holds it to the scope of its route."""

import os
import re
import secrets
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple, assert_never

from aiohttp import web

from tidebook.app.web.callers import NO_TOKEN, Caller, Cluster, ClusterCaller, Denied, SharedCaller, unchecked
from tidebook.app.web.routes import CallerKind, Scope
from tidebook.app.web.visible import EVERYTHING, NOTHING, Visible
from tidebook.domain.errors import BadInput
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.kubernetes.api import Refused
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.runtime.tokens import read_token, token

_NOT_THE_CLUSTERS = (
    "The token is missing or wrong, or has expired. Give your Kubernetes token, or what `tidebook token` prints where "
    "the service runs."
)
_NOT_EVERYTHING = (
    "This names the workloads of every namespace, so it needs the right to list them all, or the token that "
    "`tidebook token --read-only` prints."
)


class Access(NamedTuple):
    """What a request has been granted."""

    caller: Caller
    visible: Visible


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def encodable(text: str) -> str:
    """Bytes that are not UTF-8 arrive as lone surrogates, which cannot be passed on."""
    return text.encode(errors="replace").decode()


def name_in(request: web.Request) -> str:
    return encodable("{namespace}/{name}".format(**request.match_info))


class Guard:
    def __init__(self) -> None:
        self._shared: dict[CallerKind, str] = {"admin": token(), "reader": read_token()}
        self._open_metrics = _open_metrics()
        self._on_loopback = False
        # If it is set, the cluster's own tokens are taken too.
        self.cluster: Cluster | None = None
        # The areas that the log was last seen to have.
        self.areas = frozenset[str]()

    def listens_on(self, listener: socket.socket) -> None:
        # The peer's address would not do: a sidecar's connections come from loopback, whoever made them.
        self._on_loopback = is_loopback(listener.getsockname()[0])

    async def admit(self, request: web.Request, scope: Scope) -> Access:
        """Raises Denied, also if the cluster cannot be asked."""
        match scope:
            case Scope.NO_DATA:
                return Access(Caller(), NOTHING)
            case Scope.HEALTH | Scope.METRICS if self._diagnostics_are_open():
                return Access(Caller(), EVERYTHING)
            case Scope.HEALTH:
                # A probe must get its answer whatever becomes of the token.
                with suppress(Denied):
                    return await self.admit(request, Scope.METRICS)
                return Access(Caller(), NOTHING)
        caller = await self._identify(request)
        match scope:
            case Scope.ANY_CALLER:
                return Access(caller, NOTHING)
            case Scope.METRICS:
                if not await caller.reads_everything():
                    raise Denied(403, _NOT_EVERYTHING)
                return Access(caller, EVERYTHING)
            case Scope.LIST:
                return Access(caller, await caller.listable(self.areas))
            case Scope.READ_WORKLOAD | Scope.READ_POOL:
                name = (PREFIX if scope is Scope.READ_POOL else "") + name_in(request)
                await caller.check_read(name)
                return Access(caller, await caller.readable_near(name))
            case Scope.WRITE_WORKLOAD:
                await caller.check_write(name_in(request))
                return Access(caller, await caller.readable_near(name_in(request)))
            case Scope.WRITE_NAMED:
                if isinstance(caller, SharedCaller):
                    # Its rights are the same for every name, so the body need not be read first.
                    await caller.check_write("")
                return Access(caller, NOTHING)
            case _:
                assert_never(scope)

    def _diagnostics_are_open(self) -> bool:
        # A gateway or a decider in a pod reviews no tokens, but names every team's workloads all the same.
        on_kubernetes = self.cluster is not None or "KUBERNETES_SERVICE_HOST" in os.environ
        return not on_kubernetes if self._open_metrics is None else self._open_metrics

    async def _identify(self, request: web.Request) -> Caller:
        header = request.headers.get("Authorization", "")
        for kind, expected in self._shared.items():
            if secrets.compare_digest(header.encode(errors="replace"), f"Bearer {expected}".encode(errors="replace")):
                return SharedCaller(kind)
        if self.cluster and header:
            return await _cluster_caller(self.cluster, header)
        if self._on_loopback and _is_from_here(request):
            return SharedCaller("local")
        raise Denied(401, _NOT_THE_CLUSTERS if self.cluster else NO_TOKEN)


async def _cluster_caller(cluster: Cluster, header: str) -> Caller:
    offered = re.fullmatch(r"Bearer ([!-~]+)", header)
    try:
        user = await cluster.reviews.user(offered[1]) if offered else None
    except Unavailable as error:
        raise unchecked(error) from None
    except Refused as error:
        # Some installs have no right to review tokens. There, this is most likely a shared token that was mistyped.
        raise Denied(401, f"{NO_TOKEN} It cannot be tried as a Kubernetes token: {error}") from None
    if user is None:
        raise Denied(401, _NOT_THE_CLUSTERS)
    return ClusterCaller(cluster, user)


def _open_metrics() -> bool | None:
    text = os.environ.get("TIDEBOOK_OPEN_METRICS", "")
    if text not in ("", "true", "false"):
        raise BadInput(f"TIDEBOOK_OPEN_METRICS is {text!r}, but must be true or false.")
    return text == "true" if text else None


def _is_from_here(request: web.Request) -> bool:
    """False if it came through a proxy, from another site's page, or by a name that was pointed at this machine."""
    headers = request.headers
    host = headers.get("Host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    proxied = any(header in headers for header in ("Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"))
    return is_loopback(name) and not proxied and headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
