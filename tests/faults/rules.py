"""The design's rules, checked at every commit, message and write. They keep their own account of what has happened."""

import asyncio
from collections import Counter, defaultdict

from msgspec import json

from tests.faults.machine import START
from tests.faults.store import copy_tables
from tidebook.consumers.decider.recovery import ChainedStream
from tidebook.domain.autoscaler import events as e
from tidebook.domain.commands import Command, command_for
from tidebook.domain.events import Faulted
from tidebook.domain.observations import NO_FENCE, Sample, Skip
from tidebook.domain.pool import events as pool_events
from tidebook.domain.pool.observations import Usage
from tidebook.domain.stream import CLOCK_WAS_WRONG, Stream
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import COMMANDS, EVENTS, SCRAPES

_NEEDS_NO_EVIDENCE = ("max_scale", "pinned", "activation_timeout")
STALE_AFTER_S = 5
# Long enough for a window to pass, a panic to end and the steps to zero to be taken.
LONG_S = 45


class Rules:
    def __init__(self):
        self._loop = asyncio.get_running_loop()
        self.entries, self.inputs, self._commands = defaultdict(list), defaultdict(list), set()
        self._hashes, self._published = set(), set()
        self._sent, self._counted, self._refused = set(), set(), set()
        self._fences, self._marks = {}, set()
        self._code, self._claimed, self._given_up = {}, set(), set()
        # Requests in each pod whose slots its pool's one keeper gave.
        self.requests = Counter()
        self.clocks_have_jumped = self._restored = False
        self._wanted = {}

    def hold(self, condition, rule):
        if not condition:
            self._loop.fail(rule)

    def dump(self):
        return copy_tables(self.entries), copy_tables(self.inputs), set(self._counted), set(self._refused)

    def restore(self, dump):
        (entries, inputs, counted, refused), self._restored = dump, True
        self.entries, self.inputs = copy_tables(entries), copy_tables(inputs)
        self._counted, self._refused = set(counted), set(refused)
        # What the relay had yet to publish of the lost events is lost too.
        self._published |= self._hashes - {entry.hash for chain in self.entries.values() for entry in chain}

    def forgive_samples(self):
        """Those that have been sent need not arrive: they were in a deleted topic, or had the wrong time."""
        self._sent.clear()

    def watch_count(self, name, wanted, ordered, green):
        """`wanted` is the count that the load calls for, or None while the pods cannot tell their load."""
        then, since = self._wanted.get(name, (None, 0))
        if not green or wanted in (None, ordered) or wanted != then:
            self._wanted[name] = wanted, (since := self._loop.now)
        self.hold(self._loop.now - since < LONG_S, f"health is green, yet {name} has {ordered} pods and needs {wanted}")

    def committed(self, changes):
        excused = {"unknown_workload", "far_future"} if self.clocks_have_jumped else {"unknown_workload"}
        self.hold({each.reason for each in changes.dead_letters} <= excused, "a good message was refused")
        told_restored = any(gap.cause == "restored" for gap in changes.gaps)
        self.hold(self._restored or not told_restored, "the log tells of a restore that never was")
        for letter in changes.dead_letters:
            self._refused |= {_name(each) for each in wire.unpack(letter.topic, letter.value) if type(each) is Sample}
        for name, inputs in changes.inputs.items():
            for item in inputs:
                earlier = self.inputs[name]
                self.hold(item.seq == len(earlier) + 1, f"once: two writers gave {name} input {item.seq}")
                clock_set = type(item.observation) is Skip and item.observation.afresh
                self.hold(
                    not earlier or item.now >= earlier[-1].now or clock_set, f"pure: the time of {name} ran backwards"
                )
                earlier.append(item)
                if clock_set:
                    # Its windows start empty, and the same times may come again.
                    self._counted = {each for each in self._counted if each[0] != name}
                    self.forgive_samples()
                if type(item.observation) is Sample:
                    self.hold(_name(item.observation) not in self._counted, f"once: a sample of {name} counted twice")
                    self._counted.add(_name(item.observation))
        for entry in changes.entries:
            chain = self.entries[entry.workload]
            linked = entry.version == len(chain) + 1 and entry.hash == entry.hash_after(chain[-1].hash if chain else "")
            self.hold(linked, f"once: two writers gave {entry.workload} event {entry.version}")
            chain.append(entry)
            self._hashes.add(entry.hash)
            self._judge(entry, event := entry.event())
            if command := command_for(entry.workload, entry.version, entry.at, event):
                self._commands.add(wire.encode(command))

    def _judge(self, entry, event):
        inputs = self.inputs[entry.workload]
        match event:
            case Faulted():
                self.hold(
                    self.clocks_have_jumped and event.cause == CLOCK_WAS_WRONG,
                    f"{entry.workload} lost its state: {event.cause}",
                )
            case e.ScaleDecided() if event.replicas < event.previous and event.reason not in _NEEDS_NO_EVIDENCE:
                taken = [
                    min(each.observation.at, each.now)
                    for each in inputs[: entry.seq]
                    if type(each.observation) is Sample
                ]
                fresh = any(0 <= entry.at - at <= STALE_AFTER_S for at in taken)
                self.hold(fresh, f"silence: {entry.workload} was lowered with no fresh sample")
            case e.Adopted() | pool_events.PoolResized():
                self._marks.add(event.mark)
            case pool_events.PodClaimed():
                self._claimed.add((event.pod, event.claim))
            case pool_events.PodMoved() if event.phase == "Inactive":
                self._given_up.add(event.pod)
                said = [each.observation for each in inputs[: entry.seq] if type(each.observation) is Usage]
                heard = event.reason != "Idle" or any(event.pod in usage.pods for usage in said)
                self.hold(heard, f"silence: {event.pod} was reaped with no word of its use")

    def sent(self, message):
        if message.topic == COMMANDS:
            self.hold(message.value in self._commands, "store first: a command went out that the log does not have")
        elif message.topic == EVENTS:
            self._published.add(event := json.decode(message.value)["id"])
            self.hold(event in self._hashes, "store first: an event went out that the log does not have")
        elif message.topic == SCRAPES:
            samples = wire.unpack(SCRAPES, message.value)
            oldest = START + self._loop.now - 60 if self.clocks_have_jumped else 0
            self._sent.update(_name(sample) for sample in samples if sample.at > oldest)

    def applied(self, command: Command, before, after):
        name = command.workload
        self.hold(command.fence > self._fences.get(name, NO_FENCE), f"fenced: an older command undid a newer on {name}")
        self._fences[name] = command.fence
        if before.mark and after.replicas < before.replicas:
            self.hold(before.mark in self._marks, f"a wake of {name} was undone before the log had it")

    def code_sent(self, pool, pod, function):
        self.hold(self._code.setdefault(pod, function) == function, f"{pod} was sent the code of two functions")
        self.pods_changed(pool)

    def pods_changed(self, pool):
        """A marked start can race with an order. One of the two pods must then give way before it is sent any code."""
        live = [
            (name, load)
            for name, (view, *_) in pool.pods.items()
            for load in view.loads
            if not view.retired and name not in self._given_up
        ]
        ordered = [load for _, load in live if not load.direct_at]
        with_code = [load for name, load in live if name in self._code]
        for name, load in live:
            on_record = load.direct_at or (name, load.claim) in self._claimed
            self.hold(on_record, f"store first: {name} was taken with no order and no mark")
        for loads in ordered, with_code:
            for (name, _), count in Counter((load.function, load.version) for load in loads).items():
                function = pool.functions[name]
                self.hold(function.once_only or count <= function.max_pods, f"{name} has more pods than its cap")

    def served(self, pod, function):
        self.hold(self._code.get(pod) == function, f"a request for {function} was sent to {pod}, which is not its pod")

    def deleting(self, pod):
        self.hold(not self.requests[pod], f"{pod} was deleted with a request in it")

    def unsettled(self):
        """What the log has yet to take in or give out."""
        lost = [name for name in self._sent - self._counted - self._refused if name[2] < START + self._loop.now - 5]
        return (
            f"{len(lost)} samples are not in the log"
            if lost
            else "events are not out" * (self._hashes != self._published)
        )

    def replay(self):
        for name, chain in self.entries.items():
            again = ChainedStream(Stream(name))
            facts = [fact for item in self.inputs[name] for fact in again.stream.step(item.observation, item.now)]
            found = again.chain(facts + again.stream.advance(chain[-1].at))
            self.hold(found == chain, f"pure: the inputs of {name} do not give its events")


def _name(sample):
    return sample.workload, sample.source, sample.at
