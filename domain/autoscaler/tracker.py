"""One signal of a workload, and the policy that turns it into a count. Each signal has a policy of its own."""

from typing import Any, NamedTuple, Protocol

from msgspec import UNSET, Struct, convert
from msgspec.structs import replace

from tidebook.domain.autoscaler import registry
from tidebook.domain.autoscaler.events import SignalChanged
from tidebook.domain.autoscaler.policy import Advice, Situation
from tidebook.domain.autoscaler.readings import Readings
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.observations import POLLER, Sample

# The fields of a signal that can change without changing what it reads.
_TUNING = "target", "period", "fallback", "unit", "from_settings", "activation"


class Workload(Situation, Protocol):
    """What the signals read of their autoscaler."""

    @property
    def replicas(self) -> int: ...

    @property
    def may_sleep(self) -> bool:
        """Whether its settings and schedules allow it to have no pod."""

    @property
    def scheduled(self) -> int:
        """The minimum of the schedule that is in force, or zero."""

    @property
    def is_shadow(self) -> bool:
        """Whether the ready pods are those of another autoscaler."""

    @property
    def is_adopted(self) -> bool:
        """Whether `replicas` is known."""


class _SignalSituation(NamedTuple):
    settings: Settings
    ready: int
    desired: int
    start_time: float
    reads_backlog: bool


class Tracker(Struct, kw_only=True):
    signal: Signal
    # A `Policy`. Only the settings say of which class, so msgspec cannot be told.
    policy: Any = None
    # None while the signal has no data.
    advice: Advice | None = None
    # None for a signal in requests, whose samples go straight to the policy.
    readings: Readings | None = None

    @classmethod
    def start(cls, signal: Signal, workload: Workload, now: float) -> "Tracker":
        tracker = cls(signal=signal, readings=None if signal.in_requests else Readings(awaited_since=now))
        tracker.restart_policy(workload, now)
        return tracker

    def situation(self, workload: Workload) -> Situation:
        """The workload as its policy sees it: with this signal's target, as if there were no other."""
        settings = workload.settings
        if settings.signals is UNSET:
            return workload
        return _SignalSituation(
            settings.for_signal(self.signal),
            workload.ready,
            workload.desired,
            workload.start_time,
            workload.reads_backlog,
        )

    def restore_policy(self, settings: Settings) -> None:
        """A checkpoint holds the policy's fields, and only the settings say which class they belong to."""
        self.policy = convert(self.policy, registry.policy_named(settings.policy))

    def restart_policy(self, workload: Workload, now: float) -> None:
        self.policy = registry.restart(self.policy, self.situation(workload), now)
        if self.readings:
            self.readings.windows_from = now

    def can_become(self, signal: Signal) -> bool:
        """Whether what it has seen still holds for that signal."""
        if self.signal.from_settings and signal.from_settings:
            # A policy is given whole samples, so it knows both the concurrency and the rate.
            return True
        return replace(self.signal, **{name: getattr(signal, name) for name in _TUNING}) == signal

    def become(self, signal: Signal, workload: Workload, now: float) -> None:
        if self.readings and signal.period != self.signal.period:
            self.readings.awaited_since = now
        self.signal = signal
        self.policy = registry.reconfigure(self.policy, self.situation(workload), now)

    def is_readable(self, workload: Workload) -> bool:
        return workload.ready > 0 or not self.signal.from_pods

    def has_data(self, workload: Workload, now: float) -> bool:
        """For a signal in requests, the autoscaler's `Evidence` is the judge of that."""
        return self.readings is None or (self.is_readable(workload) and self.readings.is_fresh(self.signal, now))

    def take_reading(self, readings: Readings, sample: Sample, workload: Workload, now: float) -> bool:
        """Returns whether the policy wants to be asked at once."""
        self._hold(readings, int(now) - 1, workload, now)
        long_silent = now - readings.valued_at > self.signal.stale_after + workload.settings.stable_window
        last_value = readings.value
        readings.take(sample, now)
        if long_silent and last_value and readings.is_fresh(self.signal, now):
            # The windows would carry the last value across the silence, as if it had been measured.
            self.restart_policy(workload, now)
        return self._hold(readings, int(now), workload, now)

    def _hold(self, readings: Readings, last: int, workload: Workload, now: float) -> bool:
        seconds = readings.seconds_to_hold(self.signal, last)
        # As with a gateway, a workload that is asleep has no samples, or their zeros would dilute its first load.
        asleep = not (readings.value or workload.replicas or workload.desired)
        if asleep or not seconds or not self.is_readable(workload):
            return False
        situation = self.situation(workload)
        at_once = False
        for second in seconds:
            sample = Sample(workload="", at=float(second), source=POLLER, concurrency=readings.value)
            at_once |= bool(self.policy.record(sample, situation, now))
        return at_once

    def ask(self, workload: Workload, now: float) -> None:
        readings = self.readings
        if readings is None:
            self.advice = registry.advise(self.policy, self.situation(workload), now)
            if self.advice and self.signal.kind == "requests":
                # A policy that starts beside running pods would keep them all, as if requests had asked for them.
                self.advice.desired = min(self.advice.desired, max(1, workload.settings.activation_scale))
        elif self.has_data(workload, now):
            # The second that is under way is left for a reading that may come in it.
            self._hold(readings, int(now) - 1, workload, now)
            advice = registry.advise(self.policy, self.situation(workload), now)
            if advice and advice.panic and self._only_began_in_panic(readings, advice, workload, now):
                reason = "first_window" if advice.reason == "panic_hold" else advice.reason
                advice = replace(advice, reason=reason, panic=False)
            self.advice = _capped(advice, readings.most_pods)
        elif readings.health == "fallback":
            unmeasured: dict[str, Any] = {"observed_stable": 0.0, "observed_panic": 0.0}
            self.advice = Advice(
                at=now, desired=self.signal.fallback, reason="fallback", ready=workload.ready, **unmeasured
            )
        else:
            self.advice = None

    def _only_began_in_panic(self, readings: Readings, advice: Advice, workload: Workload, now: float) -> bool:
        """A policy that starts beside running pods keeps them by starting in panic, with no burst to blame."""
        first_window_ends = readings.windows_from + workload.settings.stable_window
        if now > first_window_ends or advice.reason in ("panic_load", "jump"):
            return False
        return bool(self.policy.outlook(self.situation(workload), now).ends.get("panic") == first_window_ends)

    def change(self, workload: Workload, now: float) -> SignalChanged | None:
        """The event, if its health is not what is on record."""
        readings = self.readings
        if readings is None:
            return None
        judged = readings.judge(self.signal, workload.settings.stable_window, now)
        health, problem = judged if self.is_readable(workload) else ("ok", "")
        if (health, problem) == (readings.health, readings.recorded_problem):
            return None
        return SignalChanged(self.signal.name, health, problem)


def _capped(advice: Advice | None, most_pods: int | None) -> Advice | None:
    if advice is None or most_pods is None or advice.desired <= most_pods:
        return advice
    return replace(advice, desired=most_pods, reason="most_pods")
