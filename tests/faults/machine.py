"""Virtual time, processes that can stall and crash, and the dice that decide each fault."""

import asyncio
import contextvars
from collections import Counter
from random import Random

import structlog

from tidebook.app.service.health import Health
from tidebook.infra.runtime.clock import SteadyClock
from tidebook.infra.runtime.outage import Unavailable

START = 1_800_000_000.0
current = contextvars.ContextVar("process", default=None)
# What may happen next, with its weight.
HAPPENINGS = {
    "load": 8,
    "signal": 5,
    "call": 12,
    "rebalance": 3,
    "clock step": 2,
    "outage": 1,
    "slow decider": 1,
    "scrape outage": 1.5,
    "source outage": 1.5,
    "pod lost": 1,
    "pod frozen": 1,
    "drift": 1,
    "new code": 1,
    "new runtime": 1,
    "topic deleted": 0.3,
}
# These are ordinary use. An outage counts itself, under the name of its part.
_NOT_COUNTED_AS_FAULTS = "load", "signal", "call", "new code", "new runtime", "outage"


class Broken(Exception):
    """One of the rules does not hold."""


class Loop(asyncio.BaseEventLoop):
    """Instead of waiting, it moves the clock to its next timer."""

    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.broken = None
        self._selector = self
        self.set_task_factory(self._own)
        self.set_exception_handler(lambda _, context: self.fail(context.get("exception") or context["message"]))

    def time(self):
        return self.now

    def select(self, timeout):
        self.now += timeout
        return []

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass

    def _own(self, loop, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **options)
        if process := current.get():
            process.tasks[task] = None
            task.add_done_callback(process.tasks.pop)
        return task

    def run_in_executor(self, _, function, *arguments):
        """Only the store is called in threads."""
        return self.create_task(current.get().call("store", function, *arguments))

    def run_seed(self, seed, main):
        """Runs it to its end with the log silenced, and closes the loop. Raises Broken."""
        log_config = structlog.get_config()
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("critical"))
        task = self.create_task(main)
        task.add_done_callback(lambda _: self.stop())
        try:
            self.run_forever()
            broken = self.broken
            # Whatever fails while the tasks are cancelled does not count.
            self.broken = "it is over"
            while tasks := asyncio.all_tasks(self):
                for each in tasks:
                    each.cancel()
                self.call_later(0.1, self.stop)
                self.run_forever()
        finally:
            self.close()
            structlog.configure(**log_config)
        if broken:
            raise Broken(f"seed {seed}, {broken}")
        return task.result()

    def fail(self, cause):
        """The roles catch what is raised in them, so a broken rule stops the clock instead."""
        if self.broken is None:
            self.broken = f"at {self.now:.3f} s: {cause if isinstance(cause, str) else repr(cause)}"
            self.stop()


class Dice(Random):
    """Each seed has rates of its own, so that some runs have much of one fault and none of another."""

    RATES = (
        *((f"{part} {fault}", 0.04) for part in ("store", "bus", "cluster") for fault in ("refusal", "lost answer")),
        *((f"{part} delay", 0.25) for part in ("store", "bus", "cluster", "watch")),
        ("stall", 0.01),
        ("crash", 0.006),
        ("duplicate", 0.3),
        ("reorder", 0.2),
        ("lag", 0.05),
        ("rewind", 0.5),
    )

    def __init__(self, seed):
        super().__init__(seed)
        self.rates = {}
        for name, most in self.RATES:
            rate = self.uniform(0, most)
            self.rates[name] = rate if self.random() < 0.8 else 0.0
        # In a steady run the load seldom changes, so the faults meet streams that are in their leaps.
        self.steady = self.random() < 0.3
        self._happenings = HAPPENINGS | ({"load": 0.5, "signal": 0.5, "slow decider": 3} if self.steady else {})
        self.injected = Counter()
        self.active = False
        self._outages = {}

    def roll(self, fault):
        happens = self.active and self.random() < self.rates[fault]
        if happens:
            self.injected[fault] += 1
        return happens

    def happening(self):
        (chosen,) = self.choices(list(self._happenings), list(self._happenings.values()))
        if chosen not in _NOT_COUNTED_AS_FAULTS:
            self.injected[chosen] += 1
        return chosen

    def outage(self, part, until):
        self.injected[f"{part} outage"] += 1
        self._outages[part] = until

    def is_out(self, part, now):
        return self.active and now < self._outages.get(part, 0)


class Process:
    def __init__(self, name, dice, jumps, on_crash):
        """`jumps` has how far the wall clock of each process is off."""
        self.name = name
        self.dice = dice
        self._on_crash = on_crash
        self.loop = asyncio.get_running_loop()
        self.tasks = {}
        self.alive = True
        self.skew = 0.0
        self.stalled_until = 0.0
        # While its decider is slow, each record of samples takes it this long.
        self.record_s = 0.0
        self.slow_until = self._busy_until = 0.0
        self.health = Health()
        self._steady = SteadyClock(lambda: START + self.loop.time() + jumps[name], self.loop.time)
        # The parts to which its connection has been cut since it last called them.
        self.cut_off = set()
        self.context = contextvars.copy_context()
        self.context.run(current.set, self)

    def clock(self):
        return self._steady() + self.skew + self.busy_s

    @property
    def busy_s(self):
        """The loop's time stands still while code runs. So work shows on the clock at once, and is slept off later."""
        return max(0.0, self._busy_until - self.loop.time())

    def work(self):
        if self.dice.active and self.loop.time() < self.slow_until:
            self._busy_until = self.loop.time() + self.busy_s + self.record_s

    @property
    def off_s(self):
        return self.clock() - START - self.loop.now

    @property
    def is_green(self):
        return self.alive and self.loop.now >= self.stalled_until and set(self.health.states().values()) == {"ok"}

    def spawn(self, coroutine):
        return self.context.run(self.loop.create_task, coroutine)

    def keep_running(self, name, role):
        async def checked(beat):
            try:
                await role(beat)
            except Unavailable:
                raise
            except Exception as error:
                self.loop.fail(error)

        self.spawn(self.health.keep_running(name, checked))

    def crash(self):
        """Whatever it still tries, as in a clean stop, reaches nothing."""
        if self.alive:
            self.alive = False
            for task in list(self.tasks):
                task.cancel()
            self._on_crash(self)

    async def step(self, part):
        """Between any two steps a process may be slow, stall or die."""
        if self.alive and self.dice.active:
            if self.dice.roll("crash"):
                self.crash()
            elif self.dice.roll("stall"):
                self.stalled_until = self.loop.time() + self.dice.uniform(1, 9)
            elif self.dice.roll(f"{part} delay"):
                await asyncio.sleep(self.dice.expovariate(5))
        if self.alive and self.loop.time() < self.stalled_until:
            await asyncio.sleep(self.stalled_until - self.loop.time())
        if not self.alive:
            raise asyncio.CancelledError

    async def call(self, part, function, *arguments):
        await self.step(part)
        if part in self.cut_off:
            self.cut_off.remove(part)
            raise Unavailable(part, "the connection was cut")
        if self.dice.is_out(part, self.loop.time()) or self.dice.roll(f"{part} refusal"):
            raise Unavailable(part, "refused")
        result = function(*arguments)
        await self.step(part)
        if self.dice.roll(f"{part} lost answer"):
            raise Unavailable(part, "the answer was lost")
        return result
