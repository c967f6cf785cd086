"""One gateway of `sharing_simulation.py`: a real router, with either kind of proxy."""

import asyncio
import contextvars
from functools import partial

from tests.faults.machine import Loop
from tidebook.consumers.gateway.counts import RequestCounts
from tidebook.consumers.gateway.proxy import Proxy
from tidebook.consumers.gateway.request_queue import PEER, QueueTimeout, RequestQueues, Ticket
from tidebook.consumers.gateway.router import Router
from tidebook.consumers.gateway.sharing import Sharing

MAX_HOPS = 4
# The gateway in whose process a callback runs.
inside = contextvars.ContextVar("gateway", default=None)


class FreezingLoop(Loop):
    """It puts off the callbacks of a gateway that is frozen."""

    def call_soon(self, callback, *arguments, context=None):
        return super().call_soon(self._unless_frozen, callback, arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        return super().call_at(when, self._unless_frozen, callback, arguments, context=context)

    def _unless_frozen(self, callback, arguments):
        gateway = inside.get()
        if gateway and gateway.frozen_until > self.now:
            super().call_at(gateway.frozen_until, self._unless_frozen, callback, arguments)
        else:
            callback(*arguments)


class Deaf:
    def on_load(self, counts):
        pass

    on_stranded = on_released = on_load


class OutsideProxy(Proxy):
    """Controls queues that outlive it, as with HAProxy: routes come into force late, and counts are polled."""

    def __init__(self, dice, queues, listens_at):
        self._listens_at = listens_at
        self._dice = dice
        self._queues = queues
        self._pending = {}
        self._counts = {}

    def serving(self, router):
        return self._queues.serving(router)

    def set_route(self, route, counts):
        self._pending[route.workload.name] = route
        self._counts[route.workload.name] = counts

    def remove_route(self, name):
        raise NotImplementedError

    def set_host(self, host, name):
        pass

    def set_peers(self, ips):
        self._queues.set_peers(ips)

    async def drain(self, timeout_s):
        pass

    async def settle(self):
        await asyncio.sleep(max(self._listens_at - asyncio.get_running_loop().time(), self._dice.uniform(0, 0.1)))
        while self._pending:
            name, route = self._pending.popitem()
            queue = self._queues.queues.get(name)
            own = queue.counts if queue else RequestCounts(route.workload, asyncio.get_running_loop().time, Deaf())
            own.follow(route.workload)
            self._queues.set_route(route, own)
        for name, queue in self._queues.queues.items():
            self._counts[name].observe(queue.counts.waiting, queue.counts.in_flight, queue.counts.passed)

    async def keep_polling(self):
        while True:
            await self.settle()


class Gateway:
    def __init__(self, world, address):
        self.world = world
        self.address = address
        self.queues = RequestQueues()
        self.listed = world.listed
        self.frozen_until = 0.0
        # HAProxy starts after its Tidebook does.
        self.listens_at = world.loop.now + (world.dice.uniform(0, 0.3) if world.outside else 0)
        self.requests = set()
        self.router = self.sharing = None
        self.ended = False
        self.tasks = []
        self.context = contextvars.Context()
        self.context.run(inside.set, self)

    def spawn(self, job):
        return self.world.loop.create_task(job, context=self.context.copy())

    def start_tidebook(self):
        world = self.world
        proxy = OutsideProxy(world.dice, self.queues, self.listens_at) if world.outside else self.queues
        own_id = f"{world.dice.getrandbits(32):x}"
        self.sharing = Sharing(own_id, proxy, lambda: self.listed, partial(world.ask, self))
        self.router = Router(world.platform, world, world.loop.time, own_id, proxy, self.sharing)
        self.tasks = [self.spawn(self.router.run(lambda: None))]
        if world.outside:
            self.tasks.append(self.spawn(proxy.keep_polling()))

    def stop_tidebook(self):
        self.router = None
        for task in self.tasks:
            task.cancel()

    def end(self):
        self.ended = True
        self.stop_tidebook()
        for request in self.requests:
            request.cancel()

    async def serve(self, name, hops):
        """Whether the request was answered."""
        request = self.spawn(self._serve(name, hops))
        self.requests.add(request)
        request.add_done_callback(self.requests.remove)
        await asyncio.wait([request])
        return not request.cancelled() and request.result()

    async def _serve(self, name, hops):
        world = self.world
        if hops > MAX_HOPS:
            world.loop.fail(f"a request for {name} goes in a circle")
        while name not in self.queues.queues:
            await asyncio.sleep(0.05)
        ticket = Ticket(self.queues.queues[name])
        while True:
            try:
                async with ticket as pod:
                    if pod.name != PEER:
                        await world.work(self, name, pod.name)
                        return True
                    peer = world.gateways[pod.address]
                    if not peer.ended and (self, peer) not in world.cuts:
                        return await peer.serve(name, hops + 1)
                    ticket.queue.avoid(pod)
            except QueueTimeout:
                world.loop.fail(f"a request for {name} timed out")
                return False
