"""The design's rules, checked at every commit, message and write. They keep their own account of what has happened."""

import asyncio
from collections import Counter, defaultdict

from msgspec import json

from tests.faults.machine import START
from tests.faults.store import copy_tables
from tests.faults.workloads import PARTITIONS, PERIOD_S, POOL, WORKER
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
        # What has been committed, by workload.
        self.entries = defaultdict(list)
        self.inputs = defaultdict(list)
        self._commands = set()
        # Events, by their hash: those that were committed, and those that were published.
        self._hashes = set()
        self._published = set()
        # Samples: those that were sent, those that the log has, and those that became dead letters.
        self._sent = set()
        self._counted = set()
        self._refused = set()
        # The last fence that was applied to each target, and the marks of the wakes that the log has.
        self._fences = {}
        self._marks = set()
        # Pool pods: the function whose code each was sent, the claims on record, and the pods that were given up.
        self._code = {}
        self._claimed = set()
        self._given_up = set()
        # Requests in each pod whose slots its pool's leader gave.
        self.requests = Counter()
        self.clocks_have_jumped = False
        self._restored = False
        self._pool_started_afresh = False
        # The count that each workload needs and lacks, and since when.
        self._wanted = {}

    def hold(self, condition, rule):
        if not condition:
            self._loop.fail(rule)

    def dump(self):
        return copy_tables(self.entries), copy_tables(self.inputs), set(self._counted), set(self._refused)

    def restore(self, dump):
        entries, inputs, counted, refused = dump
        self._restored = True
        self.entries = copy_tables(entries)
        self.inputs = copy_tables(inputs)
        self._counted = set(counted)
        self._refused = set(refused)
        # What the relay had yet to publish of the lost events is lost too.
        self._published |= self._hashes - {entry.hash for chain in self.entries.values() for entry in chain}

    def forgive_samples(self):
        """Those that have been sent need not arrive: they were in a deleted topic, or had the wrong time."""
        self._sent.clear()

    def watch_count(self, name, wanted, ordered, green):
        """`wanted` is the count that the load calls for, or None while the pods cannot tell their load."""
        wanted_before, since = self._wanted.get(name, (None, 0))
        if not green or wanted in (None, ordered) or wanted != wanted_before:
            since = self._loop.now
            self._wanted[name] = wanted, since
        self.hold(self._loop.now - since < LONG_S, f"health is green, yet {name} has {ordered} pods and needs {wanted}")

    def last_ordered(self, name):
        """The count in the workload's last order, or None if it has had none."""
        for entry in reversed(self.entries[name]):
            if '"at_least"' in entry.payload:
                return entry.event().replicas
        return None

    def committed(self, changes):
        excused = {"unknown_workload", "far_future"} if self.clocks_have_jumped else {"unknown_workload"}
        self.hold({letter.reason for letter in changes.dead_letters} <= excused, "a good message was refused")
        records_restore = any(gap.cause == "restored" for gap in changes.gaps)
        self.hold(self._restored or not records_restore, "the log tells of a restore that never was")
        for letter in changes.dead_letters:
            messages = wire.unpack(letter.topic, letter.value)
            self._refused |= {_name(message) for message in messages if type(message) is Sample}
        for item in changes.inputs:
            self._input_committed(item.observation.workload, item)
        for entry in changes.entries:
            self._event_committed(entry)

    def _input_committed(self, name, item):
        earlier = self.inputs[name]
        self.hold(item.seq == len(earlier) + 1, f"once: two writers gave {name} input {item.seq}")
        clock_set = type(item.observation) is Skip and item.observation.afresh
        self.hold(not earlier or item.now >= earlier[-1].now or clock_set, f"pure: the time of {name} ran backwards")
        earlier.append(item)
        if clock_set:
            # Its windows start empty, and the same times may come again.
            self._counted = {sample for sample in self._counted if sample[0] != name}
            self.forgive_samples()
        if type(item.observation) is Sample:
            self.hold(_name(item.observation) not in self._counted, f"once: a sample of {name} counted twice")
            self._counted.add(_name(item.observation))

    def _event_committed(self, entry):
        chain = self.entries[entry.workload]
        linked = entry.version == len(chain) + 1 and entry.hash == entry.hash_after(chain[-1].hash if chain else "")
        self.hold(linked, f"once: two writers gave {entry.workload} event {entry.version}")
        chain.append(entry)
        self._hashes.add(entry.hash)
        event = entry.event()
        self._judge(entry, event)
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
                self._pool_started_afresh |= entry.workload == POOL
            case e.ScaleDecided() if event.replicas < event.previous and event.reason not in _NEEDS_NO_EVIDENCE:
                self._judge_lowering(entry, [item for item in inputs[: entry.seq] if type(item.observation) is Sample])
            case e.LoadAssessed() if event.signals:
                counts = {each.name: each.count or 0 for each in event.signals}
                self.hold(counts["backlog"] <= PARTITIONS, "a lag asked for more pods than there are partitions")
                self.hold(event.desired >= max(counts.values()), "a signal asked for more pods than the one that won")
            case e.Adopted() | pool_events.PoolResized():
                self._marks.add(event.mark)
            case pool_events.PodClaimed():
                self._claimed.add((event.pod, event.claim))
            case pool_events.PodMoved() if event.phase == "Inactive":
                self._given_up.add(event.pod)
                usages = [item.observation for item in inputs[: entry.seq] if type(item.observation) is Usage]
                heard = event.reason != "Idle" or any(event.pod in usage.pods for usage in usages)
                self.hold(heard, f"silence: {event.pod} was reaped with no word of its use")

    def _judge_lowering(self, entry, samples):
        if entry.workload != WORKER:
            fresh = any(0 <= entry.at - _taken_at(item) <= STALE_AFTER_S for item in samples)
            self.hold(fresh, f"silence: {entry.workload} was lowered with no fresh sample")
            return
        for signal in "backlog", "cpu":
            own = [item for item in samples if item.observation.signal == signal and _taken_at(item) <= entry.at]
            latest = max(reversed(own), key=_taken_at, default=None)
            whole = latest and latest.observation.value is not None and not latest.observation.partial
            fresh = whole and entry.at - _taken_at(latest) <= 3 * PERIOD_S + 0.001
            self.hold(fresh, f"silence: {WORKER} was lowered with no fresh value of {signal}")

    def sent(self, message):
        if message.topic == COMMANDS:
            self.hold(message.value in self._commands, "store first: a command went out that the log does not have")
        elif message.topic == EVENTS:
            event_hash = json.decode(message.value)["id"]
            self._published.add(event_hash)
            self.hold(event_hash in self._hashes, "store first: an event went out that the log does not have")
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
        live = []
        for name, pod in pool.pods.items():
            if not pod.view.retired and name not in self._given_up:
                live += [(name, load) for load in pod.view.loads]
        ordered = [load for _, load in live if not load.direct_at]
        if self._restored or self._pool_started_afresh:
            # The log may have forgotten a function's pods. Another pod must then give way in the same manner.
            ordered = [load for load in ordered if load.state != "loading"]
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
        if lost:
            return f"{len(lost)} samples are not in the log"
        return "events are not out" if self._hashes != self._published else ""

    def replay(self):
        for name, chain in self.entries.items():
            again = ChainedStream(Stream(name))
            events = [new for item in self.inputs[name] for new in again.stream.step(item.observation, item.now)]
            replayed = again.chain(events + again.stream.advance(chain[-1].at))
            self.hold(replayed == chain, f"pure: the inputs of {name} do not give its events")


def _name(sample):
    return sample.workload, sample.source, sample.at, sample.signal


def _taken_at(item):
    return min(item.observation.at, item.now)
