"""A bus with consumer groups, which repeats, reorders and holds back messages, and whose members learn late."""

import asyncio
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

from tidebook.infra.bus.base import Offset
from tidebook.infra.bus.memory import MemoryBus, MemoryMember
from tidebook.infra.runtime.outage import Unavailable

SESSION_S = 6


class Broker(MemoryBus):
    def __init__(self, clock, dice, partitions=2):
        super().__init__(clock, partitions)
        self.name = "simulated"
        self.dice = dice
        self.groups = defaultdict(dict)
        self.on_message = lambda _: None
        # The time that its sender's clock gave each record, and how often each topic has been made anew.
        self.stamps = defaultdict(list)
        self.generations = Counter()

    def append(self, messages, stamp):
        for message in messages:
            self.on_message(message)
            self.stamps[message.topic, message.partition].append(stamp)
        self.deliver(messages)

    def delete(self, topic):
        """It is made anew at once, as any client would. Its readers fail, and join again."""
        self.generations[topic] += 1
        for number in range(self.partitions):
            self.logs.pop((topic, number), None)
            self.stamps.pop((topic, number), None)
        for member in self._members:
            if topic in member._topics:
                member.broken = True
                member.arrived.set()

    def rebalance(self, group):
        """A member that is stalled or dead keeps what it had, and believes that it still owns it."""
        now = asyncio.get_running_loop().time()
        everyone = self.groups[group].values()
        members = [member for member in everyone if member.process.stalled_until - now < SESSION_S / 2]
        shift = self.dice.randrange(2) if self.dice.active else 0
        for index, member in enumerate(members):
            share = [number for number in range(self.partitions) if (number + shift) % len(members) == index]
            member.next_share = frozenset(share)
            member.arrived.set()
        for member in self.groups[group].values():
            if member not in members:
                member.next_share = frozenset()
                member.learns_at = member.process.stalled_until + 0.5
                asyncio.get_running_loop().call_at(member.learns_at + 0.5, self.rebalance, group)

    def leave(self, group, member):
        if self.groups[group].get(member.process.name) is member:
            del self.groups[group][member.process.name]
            self.rebalance(group)


class Client:
    shared = True

    def __init__(self, broker, process):
        self._broker = broker
        self._process = process
        self.name = broker.name

    async def connect(self):
        return self._broker.partitions

    async def send(self, messages):
        dice = self._process.dice
        loop = self._process.loop
        if dice.roll("reorder"):
            messages = dice.sample(messages, len(messages))
        stamp = self._process.clock()
        await self._process.call("bus", self._broker.append, messages, stamp)
        if dice.roll("duplicate"):
            loop.call_later(dice.choice([0, dice.uniform(0, 12)]), self._broker.append, messages, stamp)

    @asynccontextmanager
    async def join(self, group, topics, prompt=True):
        broker = self._broker
        member = Member(broker, topics, broker._committed[group], self._process)
        broker._members.append(member)
        broker.groups[group][self._process.name] = member
        broker.rebalance(group)
        try:
            yield member
        finally:
            broker._members.remove(member)
            # As with static membership, it keeps its partitions for a session.
            self._process.loop.call_later(SESSION_S, broker.leave, group, member)

    async def aclose(self):
        pass


class Member(MemoryMember):
    def __init__(self, broker, topics, committed, process):
        super().__init__(broker, topics, committed)
        self.process = process
        self.next_share = None
        self.learns_at = 0.0
        self._held_until = {}
        self._unclaimed = True
        self.broken = False
        self._generations = Counter(broker.generations)

    @property
    def partitions(self):
        if self._unclaimed and self.next_share is not None:
            self._share = self.next_share
            self.next_share = None
            self._unclaimed = False
        return self._share

    @partitions.setter
    def partitions(self, share):
        self._share = share

    async def start(self, partition, offsets=None):
        # The group's own offsets may be old ones, so that commands come again.
        if offsets is None:
            offsets = {} if self.process.dice.roll("rewind") else self._committed.get(partition, {})
        same = {topic: offset for topic, offset in offsets.items() if offset.digest == str(self._generations[topic])}
        await super().start(partition, same)

    async def poll(self, timeout, defer=""):
        dice = self.process.dice
        loop = self.process.loop
        if self.process.busy_s:
            await asyncio.sleep(self.process.busy_s)
        # One that reads nothing polls only to learn of its share.
        wait_s = timeout
        if not self.positions:
            wait_s = max(timeout, 2 if dice.active else 0.25)
        timer = loop.call_later(wait_s, self.arrived.set)
        await self.arrived.wait()
        timer.cancel()
        self.arrived.clear()
        if self.broken:
            raise Unavailable("bus", "a topic was deleted")
        if self.next_share is not None and loop.time() >= self.learns_at:
            self.partitions = self.next_share
            self.next_share = None
            for number in range(self._bus.partitions):
                self.backlog.drop(number)
            self.positions.clear()
        if dice.is_out("bus", loop.time()):
            return await asyncio.sleep(timeout, [])
        places = [place for place, position in self.positions.items() if position < self._bus.logs[place].end]
        for place in places:
            if loop.time() >= self._held_until.get(place, 0) and dice.roll("lag"):
                self._held_until[place] = loop.time() + dice.expovariate(0.5)
                loop.call_at(self._held_until[place], self.arrived.set)
        records = self.take([place for place in places if loop.time() >= self._held_until.get(place, 0)], defer)
        records = [self._as_stamped(record) for record in records]
        if places:
            await self.process.step("bus")
        return records

    def next_deferred(self):
        record = None if self.broken else super().next_deferred()
        if record:
            self.process.work()
        return record and self._as_stamped(record)

    def waiting_since(self, partition):
        record = None if self.broken else self.backlog.first(partition)
        return record and self._as_stamped(record).sent_at

    def _as_stamped(self, record):
        return record._replace(sent_at=self._bus.stamps[record.topic, record.partition][record.offset])

    def current_as_of(self, partition):
        if (self._topics[0], partition) not in self.positions or self.broken:
            return 0.0
        return super().current_as_of(partition) + self.process.clock() - self._bus.clock()

    def offsets(self, partition):
        offsets = super().offsets(partition) if (self._topics[0], partition) in self.positions else {}
        return {topic: Offset(offset.next, str(self._generations[topic])) for topic, offset in offsets.items()}

    def commit(self, partition):
        self._committed[partition] = self.offsets(partition) or self._committed.get(partition, {})
