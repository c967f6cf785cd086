"""Real routers and request queues that share hard limits, on a virtual clock, with faults that a seed chooses."""

import asyncio
import contextvars
from collections import Counter
from itertools import count
from random import Random

from msgspec import json
from msgspec.structs import replace

from tests.gateway.sharing_gateway import FreezingLoop, Gateway
from tests.support.roles import NAME, MemoryPlatform
from tidebook.consumers.gateway.agreement import LOST_S, SPLIT_S, NoReport, PeerReport
from tidebook.consumers.gateway.peer_client import TIMEOUT_S
from tidebook.consumers.role import cancel
from tidebook.infra.platform.workloads import Pod

LIMITS = {"shop/a": 1, "shop/b": 1, "shop/c": 2, "shop/d": 3}
CALLERS = 5
# The longest that a gateway's list of gateways is out of date.
LAG_S = 1.5
# The time after a fault by which all must be calm again.
CALM_S = LOST_S + SPLIT_S


class World:
    def __init__(self, seed, faults):
        self.dice = Random(seed)
        self.loop = asyncio.get_running_loop()
        self.outside = self.dice.random() < 0.5
        self.faults = [fault for fault in faults if fault != ("freeze" if self.outside else "kill_tidebook")]
        self.platform = MemoryPlatform()
        self.gateways = {}
        self.listed = ()
        # Those that callers use.
        self.in_service = []
        # Pairs of gateways, of which the first cannot reach the second.
        self.cuts = set()
        self.happened = Counter()
        self._numbers = count()
        # For each pod, its requests' gateways and starting times.
        self._in_pods = {}
        self._limits_hold = True
        self._ends = 0
        self._tasks = []
        template = self.platform.inventory.workloads[NAME]
        self.platform.inventory.update(NAME, None)
        for name, limit in LIMITS.items():
            settings = replace(template.settings, container_concurrency=limit, queue_timeout=60)
            self.platform.inventory.update(name, replace(template, name=name, settings=settings))
            self._add_pod(name)

    def report(self, sample, urgent=False):
        pass

    async def run(self):
        # The first gateways get traffic only once they know of each other. Later ones may get it sooner.
        await asyncio.gather(self.join(), self.join(), asyncio.sleep(LAG_S + 0.5))
        self._tasks += [self.loop.create_task(self._keep_calling(name)) for name in LIMITS for _ in range(CALLERS)]
        for _ in range(3):
            # Joins, drains and new pods overlap at random. Two faults of the other kinds do not.
            fault = self.dice.choice(self.faults)
            together = [fault]
            if fault not in ("kill_tidebook", "partition"):
                together += self.dice.choices(["join", "drain", "add_pod"], k=self.dice.randrange(3))
            await asyncio.gather(*map(self._soon, together))
            await asyncio.sleep(CALM_S)
            self._limits_hold = True
            await self._check_calm()
        await cancel(*self._tasks)
        return self.happened

    async def ask(self, asker, address):
        await asyncio.sleep(self._delay())
        peer = self.gateways[address]
        if (asker, peer) in self.cuts or peer.frozen_until > self.loop.now + TIMEOUT_S / 2:
            await asyncio.sleep(TIMEOUT_S)
            return NoReport.SILENT
        if peer.ended or self.loop.now < peer.listens_at:
            answer = NoReport.REFUSED
        elif asker.address.partition(":")[0] not in peer.queues.peers:
            answer = NoReport.UNKNOWN_CALLER
        elif peer.router is None:
            answer = NoReport.ONLY_PROXY
        else:
            answer = json.decode(peer.router.peer_report(), type=PeerReport)
        await asyncio.sleep(self._delay())
        return answer

    async def work(self, gateway, name, pod):
        """A pod finishes a request even if its gateway has gone."""
        is_long = self.dice.random() < 0.03
        requests = self._in_pods[pod]
        # Nobody can know of a long request of a gateway that is killed or frozen.
        known = [each for each, long in requests if not (long and each not in self._sound())]
        if self._limits_hold and len(known) >= LIMITS[name]:
            self.loop.fail(f"{pod} has more than {LIMITS[name]} requests")
        requests.append((gateway, is_long))
        done = asyncio.Event()
        seconds = 4 if is_long else self.dice.uniform(0.05, 0.6)
        self.loop.call_later(seconds, requests.remove, (gateway, is_long), context=contextvars.Context())
        self.loop.call_later(seconds + 0.001, done.set)
        await done.wait()
        self.happened["request"] += 1

    async def join(self):
        if len(self.in_service) >= 4:
            return
        address = f"10.0.0.{next(self._numbers)}:8001"
        self._list(*self.listed, address)
        gateway = self.gateways[address] = Gateway(self, address)
        gateway.start_tidebook()
        await asyncio.sleep(self.dice.uniform(0, 1))
        self.in_service.append(gateway)

    async def drain(self):
        if gateway := self._take_one():
            await gateway.spawn(gateway.sharing.leave())
            quiet = 0
            while quiet < 5:
                await asyncio.sleep(0.05)
                quiet = 0 if gateway.requests else quiet + 1
            gateway.end()
            self._unlist(gateway)

    async def kill(self):
        if gateway := self._take_one():
            self._ends += 1
            gateway.end()
            await asyncio.sleep(self.dice.uniform(0, 5))
            self._unlist(gateway)

    async def freeze(self):
        if gateway := self._take_one():
            seconds = self.dice.uniform(0.5, 12)
            gateway.frozen_until = self.loop.now + seconds
            # Callers go on coming to it, and are all there when it thaws.
            callers = [self.loop.create_task(gateway.serve(name, 0)) for name in LIMITS]
            await asyncio.sleep(min(seconds, CALM_S))
            if seconds > CALM_S:
                await self._check_calm(seconds - CALM_S)
            await asyncio.gather(*callers)
            self.in_service.append(gateway)

    async def kill_tidebook(self):
        gateway = self.dice.choice(self.in_service)
        # The limit is not kept if it dies in the middle of a handover.
        await asyncio.sleep(CALM_S)
        gateway.stop_tidebook()
        await asyncio.sleep(self.dice.uniform(0.1, 2))
        await self.add_pod()
        await asyncio.sleep(self.dice.uniform(0, 8))
        gateway.start_tidebook()

    async def partition(self):
        self._limits_hold = False
        pairs = [(one, other) for one in self.in_service for other in self.in_service if one is not other]
        self.cuts = set(self.dice.sample(pairs, self.dice.randint(0, len(pairs))))
        await asyncio.sleep(2 * CALM_S)
        for name in LIMITS:
            # Every gateway serves every workload by now.
            async with asyncio.timeout(30):
                await asyncio.gather(*(gateway.serve(name, 0) for gateway in self.in_service))
        self.cuts = set()

    async def add_pod(self):
        self._add_pod(self.dice.choice(list(LIMITS)))

    def _add_pod(self, name):
        workload = self.platform.inventory.workloads[name]
        pod = f"{name}-{len(workload.ready)}"
        self._in_pods[pod] = []
        self.platform.inventory.update(name, replace(workload, ready=(*workload.ready, Pod(pod, pod, pod, 0))))

    def _sound(self):
        now = self.loop.now
        return [each for each in self.gateways.values() if not each.ended and not now - 10 < each.frozen_until > 0]

    def _delay(self):
        return self.dice.uniform(0, 0.4 if self.dice.random() < 0.1 else 0.005)

    def _take_one(self):
        if len(self.in_service) < 2:
            return None
        return self.in_service.pop(self.dice.randrange(len(self.in_service)))

    def _list(self, *addresses):
        self.listed = addresses
        for gateway in self.gateways.values():
            self.loop.call_later(self.dice.uniform(0, LAG_S), lambda each=gateway: setattr(each, "listed", self.listed))

    def _unlist(self, gateway):
        self._list(*(address for address in self.listed if address != gateway.address))

    async def _soon(self, happening):
        await asyncio.sleep(self.dice.uniform(0, 1))
        self.happened[happening] += 1
        await getattr(self, happening)()

    async def _keep_calling(self, name):
        while True:
            await asyncio.sleep(self.dice.uniform(0, 0.5))
            if not await self.dice.choice(self.in_service).serve(name, 0) and not self._ends:
                self.loop.fail(f"a request for {name} failed, though no gateway was killed")

    async def _check_calm(self, seconds=2):
        """No request waits while a pod has room. A slot takes a moment to be seen as free, so it looks twice."""
        idle_before = set()
        for _ in range(int(seconds / 0.013)):
            await asyncio.sleep(0.013)
            idle = set()
            for name, limit in LIMITS.items():
                waiting = sum(gateway.queues.queues[name].counts.waiting for gateway in self.in_service)
                pods = self.platform.inventory.workloads[name].ready
                idle |= {pod.name for pod in pods if waiting and len(self._in_pods[pod.name]) < limit}
            if idle & idle_before and not self._has_leftovers():
                self.loop.fail(f"requests wait while {min(idle & idle_before)} has room")
            idle_before = idle

    def _has_leftovers(self):
        return any(gateway.sharing._leftovers for gateway in self.in_service)


def run(seed, faults):
    """Returns what happened. Raises Broken."""

    async def main():
        return await World(seed, faults).run()

    loop = FreezingLoop()
    loop.call_later(600, loop.fail, "it never ends")
    return loop.run_seed(seed, main())
