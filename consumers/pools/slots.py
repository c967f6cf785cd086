"""One pool's request slots. They are leases in memory, so a call to a specialised pod waits on nothing else."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from tidebook.consumers.pools.function_queue import FunctionQueue, Waiter
from tidebook.consumers.pools.leases import Leases, lease_s
from tidebook.consumers.role import Clock
from tidebook.domain.pool.observations import CodeLoad, Function, PoolMessage, RetireCause, Usage, Use
from tidebook.infra.fission.executor_api import ApiError
from tidebook.infra.platform.pools import LivePool

# A pod's use is reported each second if it has changed. It is also repeated this often, as evidence of idleness.
SWEEP_S = 5
_PODS_PER_REPORT = 500
# A smaller difference between the two clocks is only that they were not read at the same moment.
_CLOCK_STEP_S = 0.25
# The length that is assumed for a lease whose function has been deleted.
_UNKNOWN_LEASE_S = 60
_UNLIMITED = 10**9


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
        self.pool = pool
        self._address = address
        self._token = token
        self._report = report
        self._clock = clock
        self._monotonic = monotonic
        self._names = (f"{token}-{number}" for number in itertools.count(1))
        self._wall_offset_s = clock() - monotonic()
        # By pod.
        self._leases: defaultdict[str, Leases] = defaultdict(Leases)
        # By function, for as long as a request waits for it.
        self._queues: dict[str, FunctionQueue] = {}
        # By function and then by pod: the loads of the current version in pods that may be offered.
        self._loads: dict[str, dict[str, CodeLoad]] = {}
        # The pod and the claim of each failed load that has been dealt with.
        self._failures: set[tuple[str, str]] = set()
        self.is_leader = False
        self._sweep_at = 0.0
        self.update(pool)

    def update(self, pool: LivePool) -> None:
        """Takes in the platform's view of the pool, and serves or refuses the requests that it affects."""
        was_leader = self.is_leader
        self.pool = pool
        self.is_leader = pool.leader == self._address
        for gone in self._leases.keys() - pool.pods.keys():
            del self._leases[gone]
        if self.is_leader and not was_leader:
            self._inherit_leases()
        failures = self._index_loads()
        for pod, claim in sorted(failures.keys() - self._failures):
            load = failures[pod, claim]
            if queue := self._queues.get(load.function):
                queue.failed(pod, load, others_serve=bool(self._serving(load.function)))
        self._failures = set(failures)
        for name in list(self._queues):
            self._serve(name)

    def _inherit_leases(self) -> None:
        for name, pod in self.pool.pods.items():
            for load in pod.view.loads:
                if load.state != "failed":
                    function = self.pool.functions.get(load.function)
                    length_s = lease_s(function) if function else _UNKNOWN_LEASE_S
                    self._leases[name].inherit(length_s, self._monotonic())

    def _index_loads(self) -> dict[tuple[str, str], CodeLoad]:
        """Rebuilds `_loads`. Returns the loads that have failed, by pod and claim."""
        self._loads = defaultdict(dict)
        failures = {}
        for name, pod in self.pool.pods.items():
            view = pod.view
            leases = self._leases.get(name)
            is_offered = view.ready and not view.retired and not (leases and leases.retired_for)
            ended = leases.loaded if leases else None
            for load in view.loads:
                function = self.pool.functions.get(load.function)
                if not function or function.version != load.version:
                    continue
                if load.state == "failed":
                    failures[name, load.claim] = load
                elif is_offered:
                    self._loads[load.function][name] = ended if ended and ended.claim == load.claim else load
        return failures

    def loaded(self, pod: str, load: CodeLoad) -> None:
        """Offers a pod as soon as its code has loaded, without waiting for the platform to show that.

        Behind a Service there is nothing to gain, as that leads to the pod only once the platform shows it.
        """
        if self._is_ours(load) and pod in self.pool.pods and load.function not in self.pool.services:
            self._leases[pod].loaded = load
            self.update(self.pool)

    async def acquire(self, function: Function, new: bool = False, patient: bool = False) -> str:
        """An address with a slot taken. `new` asks for an unused pod; `patient` waits where others get a 429."""
        name = function.name
        new = (new or function.once_only) and not self._is_one_pod
        pod = None if name in self._queues or new else self._choose(function, new)
        if pod:
            return self._lease(pod, function)
        if not self.pool.settings.max_size:
            raise ApiError(500, f"{name} has no pod to start in: the size of {self.pool.name} is 0.")
        return await self._wait_for_slot(function, new, patient)

    async def _wait_for_slot(self, function: Function, new: bool, patient: bool) -> str:
        name = function.name
        if name not in self._queues:
            self._queues[name] = FunctionQueue(self.pool.name, self._names, self._report, self._clock)
        queue = self._queues[name]
        waiter = Waiter(asyncio.get_running_loop().create_future(), self._clock(), new)
        address = ""
        try:
            queue.join(waiter, function, self._room(function), self._per_pod(function), patient)
            self._serve(name)
            async with asyncio.timeout(function.start_timeout):
                address = await waiter.turn
                return address
        except TimeoutError:
            queue.withdrawal_reason = "timed_out"
            raise ApiError(500, self._explain_timeout(function)) from None
        except asyncio.CancelledError:
            queue.withdrawal_reason = "left"
            raise
        finally:
            queue.waiters.pop(waiter, None)
            if not address and waiter.turn.done() and not waiter.turn.cancelled() and not waiter.turn.exception():
                # Its turn came just as its caller left, or its time ran out.
                self.release(waiter.turn.result(), name)
            self._serve(name)

    def release(self, address: str, function: str) -> bool:
        """False if no slot is taken there."""
        pod = self._oldest(address)
        if pod is None:
            return False
        self._retire_if_overdue(pod)
        self._leases[pod].release(self._monotonic())
        self._serve(function)
        return True

    def tap(self, address: str, name: str) -> bool:
        """Renews the leases at an address, whose requests go on even if they took no slot here. False if unknown."""
        pods = self._pods_at(address)
        for pod in pods:
            if function := self.pool.functions.get(name) or self._leases[pod].function:
                self._leases[pod].renew(function, self._monotonic())
        return bool(pods)

    def timed_out(self, address: str) -> None:
        # A Service does not tell which of its pods had the request.
        pods = self._pods_at(address)
        if len(pods) == 1:
            self._retire(pods[0], "request_timeout")

    def has(self, address: str) -> bool:
        return self.is_leased(address) or any(pod.address == address for pod in self.pool.pods.values())

    def is_leased(self, address: str) -> bool:
        return self._oldest(address) is not None

    def to_retire(self) -> dict[str, RetireCause]:
        """The pods that are offered no more, and do not yet show that."""
        given_up = ((pod, leases.retired_for) for pod, leases in self._leases.items() if leases.retired_for)
        return {pod: cause for pod, cause in given_up if not self.pool.pods[pod].view.retired}

    def first_pods_wanted(self) -> dict[str, int]:
        """For each function whose requests wait with no pod that has or loads it, how many pods they need to go on."""
        wanted = {}
        for name, queue in self._queues.items():
            function = self.pool.functions[name]
            loads = self._usable_loads(function)
            if function.once_only and not self._is_one_pod:
                wanted[name] = len(queue.waiters) - sum(load.state == "loading" for load in loads)
            elif queue.waiters and not loads and not self._serving(name):
                wanted[name] = 1
        return {name: count for name, count in wanted.items() if count > 0}

    def new_name(self) -> str:
        """For a load or a mark that this leader writes itself."""
        return next(self._names)

    def close(self) -> None:
        self.update(replace(self.pool, functions={}, pods={}))

    def tick(self) -> None:
        """Each second: ends the leases that have run out, renews the claims, and reports the pods' use."""
        now = self._monotonic()
        wall = self._clock()
        if abs(wall - now - self._wall_offset_s) > _CLOCK_STEP_S:
            self._wall_offset_s = wall - now
        self._share_use_behind_services(now)
        self._report_uses(self._uses_to_report(now), wall)
        for name in list(self._queues):
            self._serve(name)

    def _share_use_behind_services(self, now: float) -> None:
        """A Service may take a request to any of its pods, so they all count as used when one is."""
        for function in self.pool.services:
            behind_service = [self._leases[pod] for pod in self._serving(function)]
            for leases in behind_service:
                leases.last_used = max(now if other.ends else other.last_used for other in behind_service)

    def _uses_to_report(self, now: float) -> dict[str, Use]:
        """Ends the leases that have run out. Returns each use that has changed, or in a leader's sweep all of them."""
        sweep = now >= self._sweep_at
        if sweep:
            self._sweep_at = now + SWEEP_S
        uses = {}
        for name, pod in self.pool.pods.items():
            has_code = any(load.state != "failed" for load in pod.view.loads)
            if name in self._leases or (self.is_leader and has_code):
                self._retire_if_overdue(name)
                leases = self._leases[name]
                leases.expire(now)
                use = leases.use(now, self._wall_offset_s, closed=self.is_leader and pod.view.retired)
                if use != leases.last_reported or (sweep and self.is_leader):
                    uses[name] = leases.last_reported = use
        return uses

    def _report_uses(self, uses: dict[str, Use], at: float) -> None:
        pods = list(uses.items())
        for first in range(0, len(pods), _PODS_PER_REPORT):
            batch = dict(pods[first : first + _PODS_PER_REPORT])
            self._report(Usage(workload=self.pool.name, at=at, source=self._token, pods=batch))

    @property
    def _is_one_pod(self) -> bool:
        return self.pool.settings.shared or self.pool.settings.exclusive

    def _per_pod(self, function: Function) -> int:
        if self._is_one_pod:
            return _UNLIMITED
        return 1 if function.once_only else function.requests_per_pod

    def _serving(self, function: str) -> list[str]:
        return [name for name, load in self._loads.get(function, {}).items() if load.state == "serving"]

    def _room(self, function: Function) -> int:
        """How many more pods may come to serve it."""
        if self._is_one_pod:
            cap = 1
        elif function.once_only:
            cap = _UNLIMITED
        else:
            cap = function.max_pods
        return max(0, cap - len(self._serving(function.name)))

    def _choose(self, function: Function, new: bool) -> str | None:
        """The fullest pod with room, so that those which are not needed fall idle."""
        limit = self._per_pod(function)
        pods = [(self._leases[name], name) for name in self._serving(function.name)]
        if new:
            loads = self._loads.get(function.name, {})
            pods = [(leases, name) for leases, name in pods if not leases.last_used and self._is_ours(loads[name])]
        ranked = [(len(leases.ends), leases.last_used, name) for leases, name in pods if len(leases.ends) < limit]
        return max(ranked)[2] if ranked else None

    def _is_ours(self, load: CodeLoad) -> bool:
        return load.claim.startswith(self._token)

    def _usable_loads(self, function: Function) -> list[CodeLoad]:
        # A shared pod may show for ever a load that was given up, and there the decider holds a second claim back.
        only_ours = function.once_only or self.pool.settings.shared
        return [load for load in self._loads.get(function.name, {}).values() if self._is_ours(load) or not only_ours]

    def _lease(self, pod: str, function: Function) -> str:
        address = self.pool.services.get(function.name) or self.pool.pods[pod].address
        self._leases[pod].take(address, function, self._monotonic())
        return address

    def _oldest(self, address: str) -> str | None:
        """The pod with the lease at that address which ends first."""
        taken = [(leases.ends[0], pod) for pod, leases in self._leases.items() if leases.are_taken_at(address)]
        return min(taken)[1] if taken else None

    def _pods_at(self, address: str) -> list[str]:
        pods = {name for name, pod in self.pool.pods.items() if pod.address == address}
        pods |= {name for name, leases in self._leases.items() if leases.are_taken_at(address)}
        for function, service in self.pool.services.items():
            if service == address:
                pods.update(self._serving(function))
        return sorted(pods)

    def _retire_if_overdue(self, pod: str) -> None:
        """Fission's router does not say that a request timed out. Its slot's lease ends first, which is the sign.

        Only the leader hears of every release, and a stream's lease ends when its taps are lost.
        """
        leases = self._leases[pod]
        now = self._monotonic()
        if not (self.is_leader and leases.is_overdue(now) and leases.function) or leases.function.streaming:
            return
        if self._pods_at(leases.address) == [pod]:
            # It may be only its gateway that was held up, and the request may go on.
            leases.assume_busy_until(now + lease_s(leases.function))
            self._retire(pod, "lease_expired")

    def _retire(self, pod: str, cause: RetireCause) -> None:
        """Its other requests go on: the decider deletes it only once their slots are reported free."""
        if not self._leases[pod].retired_for:
            self._leases[pod].retired_for = cause
            self.update(self.pool)

    def _serve(self, name: str) -> None:
        """Gives free slots to the requests that wait for a function, and claims pods for the rest."""
        queue = self._queues.get(name)
        if queue is None:
            return
        function = self.pool.functions.get(name)
        if function is None:
            del self._queues[name]
            queue.close(ApiError(500, f"The function {name} has been deleted."))
            return
        if self._choose(function, new=False):
            self._hand_out_slots(function, queue)
        queue.update_claims(function, self._usable_loads(function), self._room(function), self._per_pod(function))
        if not queue.waiters:
            del self._queues[name]

    def _hand_out_slots(self, function: Function, queue: FunctionQueue) -> None:
        for waiter in list(queue.waiters):
            if waiter.turn.done():
                continue
            if pod := self._choose(function, waiter.new):
                waiter.turn.set_result(self._lease(pod, function))
                del queue.waiters[waiter]
            elif not waiter.new:
                # It would have taken any slot, so none is left.
                break

    def _explain_timeout(self, function: Function) -> str:
        pool = self.pool
        loads = self._loads.get(function.name, {})
        loading = [name for name, load in loads.items() if load.state == "loading"]
        generic = {name: pod for name, pod in pool.pods.items() if not (pod.view.retired or pod.view.loads)}
        unready = {name: pod.view.problem or pod.waits_for for name, pod in generic.items() if not pod.view.ready}
        warm = len(generic) - len(unready)
        if loading:
            cause = f"{loading[0]} is still loading it"
        elif not self._room(function):
            cause = f"its {len(loads)} pods are all busy, and it may have no more"
        elif warm:
            cause = f"{warm} pods are warm, but no order came from the decider, and none could be taken without one"
        else:
            cause = f"{pool.deployment_description} has no warm pod"
            problems = [f"{name}: {problem}" for name, problem in (pool.problems | unready).items()]
            if problems:
                cause += f" ({'; '.join(problems[:5])})"
        return f"{function.name} got no pod within {function.start_timeout:g} s: {cause}."
