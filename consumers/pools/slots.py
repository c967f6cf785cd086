"""One pool's request slots. They are leases in memory, so a call to a specialised pod waits on nothing else."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from tidebook.consumers.pools.function_queue import FunctionQueue, Waiter
from tidebook.consumers.pools.leases import Leases, lease_s
from tidebook.consumers.role import Clock
from tidebook.domain.pool.observations import CodeLoad, Function, PoolMessage, RetireCause, Usage
from tidebook.infra.fission.executor_api import ApiError
from tidebook.infra.platform.pools import LivePool

# Use is reported each second if it has changed. It is also said again this often, as evidence of idleness.
SWEEP_S = 5
_PODS_PER_REPORT = 500
# A smaller difference between the two clocks is only that they were not read at the same moment.
_CLOCK_STEP_S = 0.25


class Slots:
    def __init__(
        self,
        pool: LivePool,
        address: str,
        token: str,
        report: Callable[[PoolMessage], None],
        clock: Clock,
        monotonic: Clock,
    ) -> None:
        """The token is new for each run, and begins the name of each claim that is made here."""
        self.pool, self._address, self._report, self._clock = pool, address, report, clock
        self._token, self._names = token, (f"{token}-{number}" for number in itertools.count(1))
        self._monotonic, self._to_wall = monotonic, clock() - monotonic()
        self._held: defaultdict[str, Leases] = defaultdict(Leases)
        self._lines: dict[str, FunctionQueue] = {}
        self._loads: dict[str, dict[str, CodeLoad]] = {}
        self._failures: set[tuple[str, str]] = set()
        self.keeping, self._sweep_at = False, 0.0
        self.update(pool)

    def update(self, pool: LivePool) -> None:
        self.pool, was_keeping, self.keeping = pool, self.keeping, pool.leader == self._address
        for gone in self._held.keys() - pool.pods.keys():
            del self._held[gone]
        self._loads, failures = defaultdict(dict), {}
        for name, (view, *_) in pool.pods.items():
            for load in view.loads:
                function = pool.functions.get(load.function)
                if self.keeping and not was_keeping and load.state != "failed":
                    self._held[name].inherit(lease_s(function) if function else 60, self._monotonic())
                held = self._held.get(name)
                if function and function.version == load.version:
                    if load.state == "failed":
                        failures[name, load.claim] = load
                    elif view.ready and not view.retired and not (held and held.retired_for):
                        early = held.loaded if held else None
                        self._loads[load.function][name] = early if early and early.claim == load.claim else load
        for pod, claim in sorted(failures.keys() - self._failures):
            if line := self._lines.get((load := failures[pod, claim]).function):
                line.failed(pod, load, others_serve=bool(self._serving(load.function)))
        self._failures = set(failures)
        for name in list(self._lines):
            self._serve(name)

    def loaded(self, pod: str, load: CodeLoad) -> None:
        """A Service leads to the pod only once that is written on it, so then there is nothing to gain."""
        if self._is_ours(load) and pod in self.pool.pods and load.function not in self.pool.services:
            self._held[pod].loaded = load
            self.update(self.pool)

    async def acquire(self, function: Function, new: bool = False, patient: bool = False) -> str:
        """An address with a slot taken. `new` asks for an unused pod; `patient` waits where others get a 429."""
        name, new = function.name, (new or function.once_only) and not self._is_one_pod
        if name not in self._lines and not new and (pod := self._choose(function, new)):
            return self._lease(pod, function)
        if not self.pool.settings.max_size:
            raise ApiError(500, f"{name} has no pod to start in: the size of {self.pool.name} is 0.")
        if name not in self._lines:
            self._lines[name] = FunctionQueue(self.pool.name, self._names, self._report, self._clock)
        line, waiter = self._lines[name], Waiter(asyncio.get_running_loop().create_future(), self._clock(), new)
        served = ""
        try:
            line.join(waiter, function, self._room(function), self._per_pod(function), patient)
            self._serve(name)
            async with asyncio.timeout(function.start_timeout):
                return (served := await waiter.turn)
        except TimeoutError:
            line.leaving = "timed_out"
            raise ApiError(500, self._why_none(function)) from None
        except asyncio.CancelledError:
            line.leaving = "left"
            raise
        finally:
            line.waiters.pop(waiter, None)
            if not served and waiter.turn.done() and not waiter.turn.cancelled() and not waiter.turn.exception():
                # Its turn came just as its caller left, or its time ran out.
                self.release(waiter.turn.result(), name)
            self._serve(name)

    def release(self, address: str, function: str) -> bool:
        """False if no slot is taken there."""
        if (pod := self._oldest(address)) is None:
            return False
        self._retire_if_overdue(pod)
        self._held[pod].release(self._monotonic())
        self._serve(function)
        return True

    def tap(self, address: str, name: str) -> bool:
        """A sign that the requests there go on, also those that took no slot here. False if no pod is there."""
        pods = self._pods_at(address)
        for pod in pods:
            if function := self.pool.functions.get(name) or self._held[pod].function:
                self._held[pod].renew(function, self._monotonic())
        return bool(pods)

    def timed_out(self, address: str) -> None:
        # A Service does not tell which of its pods had the request.
        if len(pods := self._pods_at(address)) == 1:
            self._retire(pods[0], "request_timeout")

    def has(self, address: str) -> bool:
        return self.is_leased(address) or any(pod.address == address for pod in self.pool.pods.values())

    def is_leased(self, address: str) -> bool:
        return self._oldest(address) is not None

    def to_retire(self) -> dict[str, RetireCause]:
        """The pods that are offered no more, and do not yet show that."""
        given_up = ((pod, held.retired_for) for pod, held in self._held.items() if held.retired_for)
        return {pod: cause for pod, cause in given_up if not self.pool.pods[pod].view.retired}

    def first_pods_wanted(self) -> dict[str, int]:
        """For each function whose requests wait with no pod that has or loads it, how many pods they need to go on."""
        wanted = {}
        for name, line in self._lines.items():
            function = self.pool.functions[name]
            loads = self._usable_loads(function)
            if function.once_only and not self._is_one_pod:
                wanted[name] = len(line.waiters) - sum(load.state == "loading" for load in loads)
            elif line.waiters and not loads and not self._serving(name):
                wanted[name] = 1
        return {name: count for name, count in wanted.items() if count > 0}

    def new_name(self) -> str:
        """For a load or a mark that this keeper writes itself."""
        return next(self._names)

    def close(self) -> None:
        self.update(replace(self.pool, functions={}, pods={}))

    def tick(self) -> None:
        """Each second: ends the leases that have run out, renews the claims, and reports the pods' use."""
        now, wall, uses = self._monotonic(), self._clock(), {}
        if abs(wall - now - self._to_wall) > _CLOCK_STEP_S:
            self._to_wall = wall - now
        sweep = now >= self._sweep_at
        if sweep:
            self._sweep_at = now + SWEEP_S
        # A Service may take a request to any of its pods.
        for its in ([self._held[pod] for pod in self._serving(function)] for function in self.pool.services):
            for held in its:
                held.last_used = max(now if other.ends else other.last_used for other in its)
        for name, (view, *_) in self.pool.pods.items():
            if name in self._held or (self.keeping and any(load.state != "failed" for load in view.loads)):
                self._retire_if_overdue(name)
                held = self._held[name]
                held.expire(now)
                use = held.use(now, self._to_wall, closed=self.keeping and view.retired)
                if use != held.told or (sweep and self.keeping):
                    uses[name] = held.told = use
        names = list(uses)
        for first in range(0, len(names), _PODS_PER_REPORT):
            some = {name: uses[name] for name in names[first : first + _PODS_PER_REPORT]}
            self._report(Usage(workload=self.pool.name, at=wall, source=self._token, pods=some))
        for name in list(self._lines):
            self._serve(name)

    @property
    def _is_one_pod(self) -> bool:
        return self.pool.settings.shared or self.pool.settings.exclusive

    def _per_pod(self, function: Function) -> int:
        return 10**9 if self._is_one_pod else 1 if function.once_only else function.requests_per_pod

    def _serving(self, function: str) -> list[str]:
        return [name for name, load in self._loads.get(function, {}).items() if load.state == "serving"]

    def _room(self, function: Function) -> int:
        """How many more pods may come to serve it."""
        cap = 1 if self._is_one_pod else 10**9 if function.once_only else function.max_pods
        return max(0, cap - len(self._serving(function.name)))

    def _choose(self, function: Function, new: bool) -> str | None:
        """The fullest pod with room, so that those which are not needed fall idle."""
        loads, limit = self._loads.get(function.name, {}), self._per_pod(function)
        found = [(self._held[name], name) for name in self._serving(function.name)]
        if new:
            found = [(held, name) for held, name in found if not held.last_used and self._is_ours(loads[name])]
        ranked = [(len(held.ends), held.last_used, name) for held, name in found if len(held.ends) < limit]
        return max(ranked)[2] if ranked else None

    def _is_ours(self, load: CodeLoad) -> bool:
        return load.claim.startswith(self._token)

    def _usable_loads(self, function: Function) -> list[CodeLoad]:
        # A shared pod may show for ever a load that was given up, and there the decider holds a second claim back.
        only_ours = function.once_only or self.pool.settings.shared
        return [load for load in self._loads.get(function.name, {}).values() if self._is_ours(load) or not only_ours]

    def _lease(self, pod: str, function: Function) -> str:
        address = self.pool.services.get(function.name) or self.pool.pods[pod].address
        self._held[pod].take(address, function, self._monotonic())
        return address

    def _oldest(self, address: str) -> str | None:
        """The pod with the lease at that address which ends first."""
        taken = [(held.ends[0], pod) for pod, held in self._held.items() if held.ends and held.address == address]
        return min(taken)[1] if taken else None

    def _pods_at(self, address: str) -> list[str]:
        pods = {name for name, pod in self.pool.pods.items() if pod.address == address}
        pods |= {name for name, held in self._held.items() if held.ends and held.address == address}
        pods |= {pod for name, its in self.pool.services.items() if its == address for pod in self._serving(name)}
        return sorted(pods)

    def _retire_if_overdue(self, pod: str) -> None:
        """Fission's router does not say that a request timed out. Its slot's lease ends first, which is the sign.

        Only the keeper hears of every release, and a stream's lease ends when its taps are lost.
        """
        held, now = self._held[pod], self._monotonic()
        if not (self.keeping and held.is_overdue(now) and held.function) or held.function.streaming:
            return
        if self._pods_at(held.address) == [pod]:
            # It may be only its gateway that was held up, and the request may go on.
            held.suspect_until(now + lease_s(held.function))
            self._retire(pod, "lease_expired")

    def _retire(self, pod: str, cause: RetireCause) -> None:
        """Its other requests go on: the decider deletes it only once their slots are reported free."""
        if not self._held[pod].retired_for:
            self._held[pod].retired_for = cause
            self.update(self.pool)

    def _serve(self, name: str) -> None:
        if (line := self._lines.get(name)) is None:
            return
        if (function := self.pool.functions.get(name)) is None:
            del self._lines[name]
            line.close(ApiError(500, f"The function {name} has been deleted."))
            return
        for waiter in list(line.waiters) if self._choose(function, new=False) else ():
            if not waiter.turn.done() and (pod := self._choose(function, waiter.new)):
                waiter.turn.set_result(self._lease(pod, function))
                del line.waiters[waiter]
            elif not (waiter.new or waiter.turn.done()):
                break
        line.claim(function, self._usable_loads(function), self._room(function), self._per_pod(function))
        if not line.waiters:
            del self._lines[name]

    def _why_none(self, function: Function) -> str:
        pool, loads = self.pool, self._loads.get(function.name, {})
        generic = {name: pod for name, pod in pool.pods.items() if not (pod.view.retired or pod.view.loads)}
        unready = {name: pod.view.problem or pod.waits_for for name, pod in generic.items() if not pod.view.ready}
        troubles, warm = pool.problems | unready, len(generic) - len(unready)
        if loading := [name for name, load in loads.items() if load.state == "loading"]:
            cause = f"{loading[0]} is still loading it"
        elif not self._room(function):
            cause = f"its {len(loads)} pods are all busy, and it may have no more"
        elif warm:
            cause = f"{warm} pods are warm, but no order came from the decider, and none could be taken without one"
        else:
            told = "; ".join(f"{name}: {trouble}" for name, trouble in list(troubles.items())[:5])
            cause = f"{pool.filler} has no warm pod{told and f' ({told})'}"
        return f"{function.name} got no pod within {function.start_timeout:g} s: {cause}."
