"""Who is calling, and what each kind of caller may do."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple

from tidebook.app.web.routes import CallerKind
from tidebook.app.web.visible import EVERYTHING, NOTHING, Visible, area_of
from tidebook.domain.observations import NAME_PATTERN
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.fission import sources as fission
from tidebook.infra.knative import autoscalers as knative
from tidebook.infra.kubernetes.admission import AUTOSCALERS, HPAS
from tidebook.infra.kubernetes.api import Kind, Refused
from tidebook.infra.kubernetes.plan import ClusterSettings
from tidebook.infra.kubernetes.reviews import NO_S, Reviews, Right, User
from tidebook.infra.runtime.outage import Unavailable

TIDEBOOKS, KNATIVES, ENVIRONMENTS = AUTOSCALERS.kind, knative.AUTOSCALERS.kind, fission.ENVIRONMENTS.kind
REVISIONS = Kind("serving.knative.dev/v1", "revisions")
# Knative's roles let no team patch its PodAutoscalers. They may patch the Revision, which has the same name.
_PATCHED = {TIDEBOOKS: (TIDEBOOKS,), KNATIVES: (REVISIONS, KNATIVES)}
# One list has this many reviews in flight, so that it takes turns with other callers' lists.
_REVIEWS_AT_ONCE = 8
NO_TOKEN = "The token is missing or wrong. Set TIDEBOOK_TOKEN as the service has it: `tidebook token` there prints it."


class Denied(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def unchecked(error: Unavailable | Refused) -> Denied:
    cause = str(error).rstrip(".")
    return Denied(503, f"The caller's rights cannot be checked. {cause}. The shared tokens still work.")


class Caller:
    """One who has shown no token, and may do nothing. The other kinds of caller each grant more."""

    kind: CallerKind = "anonymous"
    # The name that the cluster vouches for. A shared token has none.
    name: str | None = None

    async def reads_everything(self) -> bool:
        return False

    async def listable(self, areas: frozenset[str]) -> Visible:
        """Those of the areas that it may list."""
        return NOTHING

    async def readable_near(self, name: str) -> Visible:
        """What it may read in the area of that workload or pool."""
        return NOTHING

    async def check_read(self, name: str) -> None:
        """Raises Denied, in the same way whether or not the workload or pool exists."""
        raise Denied(401, NO_TOKEN)

    async def check_write(self, name: str) -> None:
        """Raises Denied, in the same way whether or not the workload exists."""
        raise Denied(401, NO_TOKEN)

    async def may_write(self, name: str) -> bool:
        try:
            await self.check_write(name)
        except Denied as denied:
            if denied.status == 503:
                raise
            return False
        return True


class SharedCaller(Caller):
    """It has one of the shared tokens, or is on this machine. It reads everything."""

    def __init__(self, kind: CallerKind) -> None:
        self.kind = kind

    async def reads_everything(self) -> bool:
        return True

    async def listable(self, areas: frozenset[str]) -> Visible:
        return EVERYTHING

    async def readable_near(self, name: str) -> Visible:
        return EVERYTHING

    async def check_read(self, name: str) -> None:
        return

    async def check_write(self, name: str) -> None:
        if self.kind == "local":
            raise Denied(401, NO_TOKEN)
        if self.kind != "admin":
            raise Denied(403, "This token only reads. A write needs the one that `tidebook token` prints.")


class Cluster(NamedTuple):
    reviews: Reviews
    # The kinds of autoscaler that are served, and whether pools are.
    kinds: tuple[Kind, ...]
    has_pools: bool
    # Which of them declares a workload.
    kind_of: Callable[[str], Kind | None]


@asynccontextmanager
async def cluster_callers(settings: ClusterSettings, kind_of: Callable[[str], Kind | None]) -> AsyncIterator[Cluster]:
    served = {TIDEBOOKS: settings.plain, KNATIVES: settings.knative, HPAS.kind: settings.shadow}
    kinds = tuple(kind for kind in served if served[kind])
    async with aclosing(Reviews(time.monotonic)) as reviews:
        await reviews.open(settings.kubeconfig)
        yield Cluster(reviews, kinds or (TIDEBOOKS,), settings.fission is not None, kind_of)


class ClusterCaller(Caller):
    """A user of the cluster. It may do to a workload what it may do to the resource that declares it."""

    kind = "kubernetes"

    def __init__(self, cluster: Cluster, user: User) -> None:
        self._cluster = cluster
        self._user = user
        self.name = user.name

    async def reads_everything(self) -> bool:
        if not await self._may("list", self._cluster.kinds):
            return False
        return not self._cluster.has_pools or await self._may("list", [ENVIRONMENTS])

    async def listable(self, areas: frozenset[str]) -> Visible:
        if await self.reads_everything():
            return EVERYTHING
        # Kubernetes cannot say in which namespaces a user has a right, so each is asked about.
        unasked = iter(areas)
        allowed = set()

        async def review_some() -> None:
            for area in unasked:
                if await self._may("list", self._kinds_of(area), _namespace(area), one_of_many=True):
                    allowed.add(area)

        await asyncio.gather(*(review_some() for _ in range(_REVIEWS_AT_ONCE)))
        return Visible(allowed=frozenset(allowed), reviewed=areas)

    async def readable_near(self, name: str) -> Visible:
        namespace, short = _split(name)
        if await self._may("list", self._kinds_of(name), namespace):
            return Visible(allowed=frozenset([area_of(name)]))
        may_get = await self._may("get", self._kinds_of(name), namespace, short)
        return Visible(allowed=frozenset([name] if may_get else []))

    async def check_read(self, name: str) -> None:
        if not (await self.readable_near(name)).shows(name):
            raise self._denied("get or list", self._kinds_of(name), name)

    async def check_write(self, name: str) -> None:
        if name.startswith(PREFIX):
            raise Denied(404, f"{name[:400]!r} is a pool, which takes no overrides or samples.")
        namespace, short = _split(name)
        any_kind = [patched for kind in self._cluster.kinds for patched in _PATCHED.get(kind, ())]
        own_kind = self._cluster.kind_of(name)
        # Until it has shown some right in the namespace, nothing may depend on whether the workload exists.
        for kinds in any_kind, _PATCHED.get(own_kind, [own_kind]) if own_kind else any_kind:
            # One review of the whole namespace serves all of its workloads.
            if not (await self._may("patch", kinds, namespace) or await self._may("patch", kinds, namespace, short)):
                raise self._denied("patch", kinds, name)

    def _kinds_of(self, name: str) -> Collection[Kind]:
        return [ENVIRONMENTS] if name.startswith(PREFIX) else self._cluster.kinds

    async def _may(
        self, verb: str, kinds: Collection[Kind], namespace: str = "", name: str = "", one_of_many: bool = False
    ) -> bool:
        """Whether it has that right on any of the kinds."""
        try:
            for kind in kinds:
                if await self._cluster.reviews.allows(self._user, Right(verb, kind, namespace, name), one_of_many):
                    return True
        except (Unavailable, Refused) as error:
            raise unchecked(error) from None
        return False

    def _denied(self, verb: str, kinds: Collection[Kind], name: str) -> Denied:
        lacks = f"{self.name} lacks the right to {verb} {' or '.join(map(str, kinds))}"
        return Denied(403, f"{lacks} in the namespace {_namespace(name)}. A new right counts within {NO_S} s.")


def _namespace(name: str) -> str:
    return name.removeprefix(PREFIX).partition("/")[0]


def _split(name: str) -> tuple[str, str]:
    """Only a proper name is reviewed. In any other, the part that is reviewed might not be the part that is read."""
    bare = name.removeprefix(PREFIX)
    if not re.fullmatch(NAME_PATTERN, bare):
        raise Denied(404, f"{bare[:400]!r} is not a name. Write NAMESPACE/NAME.")
    namespace, _, short = bare.partition("/")
    return namespace, short
