"""One scrape of one workload's pods: which to ask next, and when there are enough answers."""

import math
from typing import Literal, Protocol

from msgspec import Struct

from tidebook.domain.autoscaler.sampling import Stat
from tidebook.infra.scraping.endpoint import SILENT, PodFailure
from tidebook.infra.scraping.scrape_client import LoadEndpoint
from tidebook.infra.scraping.sweep import Sweep

# How long a slow pod is waited for before another is asked, where partial scrapes are in use.
PATIENCE_S = 0.25

# Why a scrape is incomplete. The log records these names.
PODS_EXHAUSTED = "pods_exhausted"
MESH_SUSPECTED = "mesh_suspected"
NO_ENDPOINTS = "no_endpoints"
NO_NEW_POD = "no_new_pod"
SERVICE_FAILED = "service_failed"


class Scrape(Struct, gc=False):
    """What a scrape has found so far."""

    # When it began, on the wall clock and on the event loop's.
    started_at: float
    began_at: float
    # How many pods were ready then.
    ready: int
    route: Literal["direct", "service"] = "direct"
    answers: list[Stat] = []
    # The cause for each pod that failed, and "" for each that answered.
    pods: dict[str, str] = {}
    # Empty if the sample is complete.
    error: str = ""
    # Whether the answers so far have been handed in, as some pods were slow.
    was_slow: bool = False


class Owner(Protocol):
    def on_slow(self, scrape: Scrape) -> None: ...

    def on_end(self, scrape: Scrape) -> None: ...


class DirectScrape:
    """Asks the pods themselves, and for each that fails asks the next."""

    __slots__ = ("_asking", "_names", "_needed", "_only_mesh", "_owner", "_scrape", "_sweep", "_unasked", "due")

    def __init__(
        self,
        owner: Owner,
        sweep: Sweep,
        scrape: Scrape,
        names: dict[LoadEndpoint, str],
        unasked: list[LoadEndpoint],
        needed: int,
        use_partial: bool,
    ) -> None:
        """`unasked` has the pod to ask first at its end. With `use_partial`, a slow pod is passed over."""
        self._owner = owner
        self._sweep = sweep
        self._scrape = scrape
        self._names = names
        self._unasked = unasked
        self._needed = needed
        self._asking: list[LoadEndpoint] = []
        self._only_mesh = True
        self.due = sweep.now + PATIENCE_S if use_partial else math.inf
        sweep.add(self)
        self._ask(needed)

    def cancel(self) -> None:
        """The open requests go on until they end by themselves, but count no more."""
        self._asking.clear()
        del self._sweep.open[self]

    def on_due(self) -> None:
        scrape = self._scrape
        self.due = self._sweep.now + PATIENCE_S
        for endpoint in self._asking:
            scrape.pods[self._names[endpoint]] = SILENT
        # Each slow pod gets one substitute. If those are slow too, the answers so far are handed in.
        if self._unasked and len(self._asking) <= self._needed - len(scrape.answers):
            self._ask(len(self._asking))
        elif scrape.answers:
            self.due = math.inf
            scrape.was_slow = True
            self._owner.on_slow(scrape)

    def _ask(self, count: int) -> None:
        while count and self._unasked:
            count -= 1
            endpoint = self._unasked.pop()
            self._asking.append(endpoint)
            endpoint.ask(self._take)

    def _take(self, endpoint: LoadEndpoint, outcome: Stat | PodFailure) -> None:
        if not self._asking:
            return
        self._asking.remove(endpoint)
        scrape = self._scrape
        if isinstance(outcome, Stat):
            scrape.pods[self._names[endpoint]] = ""
            scrape.answers.append(outcome)
        else:
            scrape.pods[self._names[endpoint]] = str(outcome)
            self._only_mesh &= outcome.mesh
            self._ask(1)
        if len(scrape.answers) < self._needed:
            # Requests are left to finish when the pods run out. Knative cancels them and counts that as
            # an error of their own, which hides a mesh whose 503s arrive at different moments.
            if self._asking:
                self.due = max(self.due, self._sweep.now + PATIENCE_S)
                return
            scrape.error = MESH_SUSPECTED if self._only_mesh and not scrape.answers else PODS_EXHAUSTED
        self.cancel()
        self._owner.on_end(scrape)
