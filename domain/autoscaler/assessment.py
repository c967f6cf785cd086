"""What a workload's signals ask for. Each gets a count from its policy, and the highest wins."""

import math

from msgspec import Struct
from msgspec.structs import replace

from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.hpa import Syncs, advice_of, least_excess_burst
from tidebook.domain.autoscaler.policy import Advice
from tidebook.domain.autoscaler.scaler import UNKNOWN
from tidebook.domain.autoscaler.settings import HpaSettings
from tidebook.domain.autoscaler.tracker import Tracker, Workload
from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.domain.observations import POLLER, Sample

# Idle pods use some CPU, which asks for one pod, and memory, which may ask for them all. Up to these counts, neither
# keeps a workload from zero once its other signals ask for no pod.
_IDLE_PODS = {"cpu": 1, "memory": math.inf}


class Assessment(Struct, kw_only=True):
    """The signals, their latest advice, and what of that is on record."""

    trackers: list[Tracker] = []
    advice: Advice | None = None
    # The signal that the advice is from. Empty unless the workload names its signals.
    winner: str = ""
    # When the policies are next asked. None while the workload sleeps.
    tick_at: float | None = None
    # Only under the policy `hpa`, once the count is known.
    syncs: Syncs | None = None
    # On record:
    desired: int = UNKNOWN
    panic: bool = False
    excess_burst: int = 0
    signal: str = ""

    @property
    def deciding(self) -> Tracker | None:
        """The signal that won, or before any has, the first. None for a workload with only schedules."""
        return self.find(self.winner) or (self.trackers[0] if self.trackers else None)

    @property
    def drops_last_pod_at_once(self) -> bool:
        return self.advice is not None and self.advice.at_once

    @property
    def next_at(self) -> float | None:
        """When the policies want to be asked, whether or not a tick falls then."""
        if self.syncs and self.syncs.last:
            return self.syncs.next_at if self.syncs.last.count or self.syncs.last.current else None
        return self.advice.next_at if self.advice else None

    def find(self, name: str) -> Tracker | None:
        for tracker in self.trackers:
            if tracker.signal.name == name:
                return tracker
        return None

    # Settings

    def configure(self, workload: Workload, now: float) -> None:
        """A signal that still reads the same thing keeps its windows."""
        earlier = self.trackers
        self.trackers = []
        for signal in workload.settings.all_signals:
            tracker = next((old for old in earlier if old.can_become(signal)), None)
            if tracker:
                earlier.remove(tracker)
                tracker.become(signal, workload, now)
            self.trackers.append(tracker or Tracker.start(signal, workload, now))
        if self.winner and not (workload.settings.names_signals and self.find(self.winner)):
            self.advice, self.winner, self.signal = None, "", ""
        self.syncs = replace(self.syncs, last=None) if self.syncs and workload.settings.hpa else None

    def restart_policies(self, workload: Workload, now: float) -> None:
        self.syncs = None
        for tracker in self.trackers:
            tracker.restart_policy(workload, now)

    def forget_advice(self) -> None:
        self.advice, self.panic = None, False
        for tracker in self.trackers:
            tracker.advice = None

    # Samples

    def accepts(self, sample: Sample) -> bool:
        """Raises BadInput for a sample that none of the signals can use."""
        if not sample.signal:
            return self._accepts_requests(sample)
        tracker = self.find(sample.signal)
        if sample.source == POLLER:
            # The poller and the decider learn of a change of signals at slightly different times.
            return tracker is not None and tracker.signal.polled
        if tracker is None or tracker.signal.kind != "sent":
            sent = [each.signal.name for each in self.trackers if each.signal.kind == "sent"]
            hint = did_you_mean(sample.signal, sent)
            raise BadInput(f"its workload has no signal {sample.signal!r} with `sent: true`.{hint}")
        if sample.value is None and not sample.problem:
            raise BadInput(f"the sample of {sample.signal!r} has no `value`")
        return True

    def _accepts_requests(self, sample: Sample) -> bool:
        if sample.value is not None:
            raise BadInput("the sample has a `value`, but does not name its `signal`")
        is_used = False
        for tracker in self.trackers:
            if tracker.readings is None:
                is_used = True
                if sample.load(tracker.signal.metric) is None:
                    raise BadInput(f"the sample has no {tracker.signal.metric}, which its workload scales on")
        if not (is_used or sample.gateway):
            raise BadInput("the sample names no `signal`, and its workload does not scale on requests")
        return is_used

    def record_requests(self, sample: Sample, workload: Workload, now: float) -> bool:
        """This and `record_reading` return whether the policies are to be asked at once."""
        at_once = False
        for tracker in self.trackers:
            if tracker.readings is None and tracker.policy.record(sample, tracker.situation(workload), now):
                at_once = True
        return at_once

    def record_reading(self, sample: Sample, workload: Workload, now: float) -> bool:
        tracker = self.find(sample.signal)
        if tracker is None or tracker.readings is None:
            return False
        had_data = tracker.has_data(workload, now)
        at_once = tracker.take_reading(tracker.readings, sample, workload, now)
        # The hold may end with this reading, and the count must not then fall to advice that was given without it.
        return at_once or had_data != tracker.has_data(workload, now)

    def await_readings(self, now: float) -> None:
        """No signal is called silent for the time before now."""
        for tracker in self.trackers:
            if tracker.readings:
                tracker.readings.awaited_since = now

    def forget_pods(self, workload: Workload, now: float) -> None:
        """Call it as the first pods become ready. What was read from earlier ones says nothing of these."""
        for tracker in self.trackers:
            if tracker.readings and tracker.signal.from_pods:
                tracker.readings.forget(now)
                tracker.restart_policy(workload, now)

    # Advice

    def ask(self, workload: Workload, now: float) -> None:
        if hpa := workload.settings.hpa:
            self._sync_if_due(workload, hpa, now)
            return
        for tracker in self.trackers:
            tracker.ask(workload, now)
        if workload.settings.names_signals:
            self._choose(workload, now)
        else:
            self.advice = self.trackers[0].advice

    def _sync_if_due(self, workload: Workload, hpa: HpaSettings, now: float) -> None:
        """At zero, and when something else has woken the workload, it does not wait for the period to end."""
        if not workload.is_adopted:
            return
        syncs = self.syncs = self.syncs or Syncs.start(workload.replicas, now)
        if syncs.last and syncs.last.count and workload.replicas and now < syncs.next_at:
            return
        for tracker in self.trackers:
            if tracker.readings is None:
                tracker.ask(workload, now)
        result = syncs.sync(self.trackers, workload, hpa, now)
        self.advice = advice_of(result, self.trackers)
        if self.advice and workload.settings.names_signals:
            self.winner = result.signal if self.find(result.signal) else ""

    def _choose(self, workload: Workload, now: float) -> None:
        counted = self._counted(workload)
        if not counted:
            # Schedules, and CPU beside them, need no other signal to say that the workload may sleep.
            is_idle = all(tracker.advice or not tracker.is_readable(workload) for tracker in self.trackers)
            self.advice = _no_pods(workload, now) if is_idle else None
            return

        def rank(name: str) -> tuple[int, bool]:
            # In a tie the last winner stays, so that the log does not fill with changes that decide nothing.
            return counted[name].desired, name == self.winner

        winner = max(counted, key=rank)
        highest = counted[winner]
        if workload.replicas and highest.desired < self.desired and self._has_undecided(workload, now):
            self.advice = None
            return
        floor = math.floor(workload.ready / workload.settings.max_scale_down_rate)
        if highest.desired < floor:
            highest = replace(highest, desired=floor, reason="scale_down_rate")
        self.winner = winner
        self.advice = replace(
            highest,
            excess_burst=least_excess_burst(self.trackers),
            settled=not highest.desired and all(advice.settled for advice in counted.values()),
            next_at=min((advice.next_at for advice in counted.values() if advice.next_at), default=None),
            at_once=all(advice.at_once for advice in counted.values()),
        )

    def _counted(self, workload: Workload) -> dict[str, Advice]:
        """By signal, the advice that has a say."""
        given = [(tracker.signal, tracker.advice) for tracker in self.trackers if tracker.advice]
        others_want_pods = any(advice.desired for signal, advice in given if signal.kind not in _IDLE_PODS)
        if workload.may_sleep and not others_want_pods:
            given = [
                (signal, advice)
                for signal, advice in given
                if advice.desired > _IDLE_PODS.get(signal.kind, -1) or advice.reason == "fallback"
            ]
        return {signal.name: advice for signal, advice in given}

    def _has_undecided(self, workload: Workload, now: float) -> bool:
        """Whether a policy has data and gives no advice, which means that the count in force is to be kept."""
        return any(
            tracker.readings and tracker.has_data(workload, now) and not tracker.advice for tracker in self.trackers
        )

    def counts(self, workload: Workload) -> tuple[e.SignalCount, ...]:
        """What each signal asked for, when they were last asked."""
        if self.syncs and self.syncs.last:
            return self.syncs.last.asks[: len(self.trackers)]
        counted = self._counted(workload)
        return tuple(_count(tracker, workload, tracker.signal.name in counted) for tracker in self.trackers)

    def has_new_advice(self, held: bool, now: float) -> bool:
        """Whether advice that was given at this moment differs from what is on record."""
        advice = self.advice
        if advice is None or advice.at != now:
            return False
        desired = max(advice.desired, self.desired) if held else advice.desired
        if desired != self.desired or advice.panic != self.panic or self.winner != self.signal:
            return True
        return (advice.excess_burst < 0) != (self.excess_burst < 0)

    def record(self, event: e.LoadAssessed) -> None:
        self.desired, self.panic, self.excess_burst = event.desired, event.panic, event.excess_burst
        self.signal = self.winner = event.signal or ""

    # Silence

    @property
    def silent(self) -> tuple[tuple[str, str], ...]:
        """The name and the problem of each signal that is on record as lacking data."""
        return tuple(
            (tracker.signal.name, tracker.readings.recorded_problem)
            for tracker in self.trackers
            if tracker.readings and tracker.readings.health != "ok"
        )

    def hold(self, workload: Workload, now: float) -> e.Hold | None:
        """While one signal lacks data, the others may raise the count, and none may lower it."""
        unread = False
        for tracker in self.trackers:
            if tracker.readings:
                if tracker.readings.health != "ok":
                    return "silent_signal"
                unread |= tracker.readings.partial or not tracker.has_data(workload, now)
        return "unread_signal" if unread and workload.replicas else None

    def changed_signal(self, workload: Workload, now: float) -> e.SignalChanged | None:
        return next(filter(None, (tracker.change(workload, now) for tracker in self.trackers)), None)

    def change_signal(self, event: e.SignalChanged, workload: Workload, now: float) -> None:
        tracker = self.find(event.signal)
        if tracker and tracker.readings:
            tracker.readings.record(event, now)
            self.ask(workload, now)

    def deadlines(self, workload: Workload, now: float) -> list[float]:
        times = []
        for tracker in self.trackers:
            if tracker.readings and tracker.is_readable(workload):
                times += tracker.readings.deadlines(tracker.signal, workload.settings.stable_window)
        return [at for at in times if at > now]


def _no_pods(workload: Workload, now: float) -> Advice:
    return Advice(
        at=now,
        desired=0,
        reason="no_signal",
        observed_stable=0.0,
        observed_panic=0.0,
        ready=workload.ready,
        excess_burst=-1,
        settled=not workload.ready,
    )


def _count(tracker: Tracker, workload: Workload, has_say: bool) -> e.SignalCount:
    name, target, advice = tracker.signal.name, tracker.signal.target, tracker.advice
    if advice is None:
        if not tracker.is_readable(workload):
            return e.SignalCount(name, None, target, None, "no_pods")
        # A policy is given no samples while its workload sleeps.
        readings = tracker.readings
        is_zero = readings is None or (readings.health == "ok" and readings.has_value and not readings.value)
        if is_zero and not workload.replicas:
            return e.SignalCount(name, 0.0, target, 0, "idle")
        return e.SignalCount(name, None, target, None, "no_data")
    value = {"fallback": None, "jump": advice.sustained, "panic_load": advice.observed_panic}.get(
        advice.reason, advice.observed_stable
    )
    if not has_say:
        return e.SignalCount(name, value, target, 0, "never_zero")
    return e.SignalCount(name, value, target, advice.desired, advice.reason)
