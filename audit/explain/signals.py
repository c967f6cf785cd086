"""A workload's signals at one moment: what each reads, what it asks for, and what is wrong with it."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tidebook.audit.explain.explanation import SignalExplanation
from tidebook.audit.history import signal_words
from tidebook.audit.status.senders import stopped_senders
from tidebook.audit.units import listed, moment, pods, span
from tidebook.domain.autoscaler import holds
from tidebook.domain.autoscaler.events import LoadAssessed, SignalCount, SignalHealth
from tidebook.domain.autoscaler.hpa import Averages
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.policy import Advice, Outlook, Situation
from tidebook.domain.autoscaler.readings import Readings
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.autoscaler.tracker import Tracker

_HEALTH_OF_REQUESTS: dict[str | None, tuple[SignalHealth, str]] = {
    "no_data": ("silent", "no recent sample of its requests has come"),
    "silent_source": ("silent", "the source that reports its requests is silent"),
    "partial_data": ("partial", "some pods or gateways do not report, or samples come too late"),
}
# Why a signal's count is not simply its value divided by its target.
_REMARKS = {
    "panic_load": "in panic",
    "jump": "in panic",
    "first_window": "keeps the pods that it found, for its first window",
    "panic_hold": "in panic, so it keeps its highest count",
    "headroom": "with the headroom that it has learnt",
    "tolerance": "within the tolerance",
    "fallback": "its fallback count",
    "most_pods": "no more pods can share the work",
    "never_zero": "it leaves zero to the others",
    "no_pods": "no pod is ready to read it from",
    "unread": "it has not been read yet",
    "no_advice": "its policy has given no count",
    "not_recorded": "its count is not on record",
    "scale_up_rate": "limited by max-scale-up-rate",
    "activation_scale": "raised by activation-scale",
    "scale_down_delay": "kept by scale-down-delay",
}


class SignalView(NamedTuple):
    """One signal, with all that the sentences about it need."""

    tracker: Tracker
    # The workload as this signal's policy sees it.
    situation: Situation
    # None if it has none, or if that is from windows which are out of date.
    advice: Advice | None
    outlook: Outlook
    asks: SignalCount
    health: SignalHealth
    problem: str

    @property
    def signal(self) -> Signal:
        return self.tracker.signal

    @property
    def name(self) -> str:
        return self.tracker.signal.name

    @property
    def settings(self) -> Settings:
        return self.situation.settings

    @property
    def subject(self) -> str:
        return f"the signal {self.name}" if self.settings.names_signals else "the load"

    @property
    def is_silent(self) -> bool:
        return self.health in ("silent", "fallback")

    @property
    def is_partial(self) -> bool:
        """Also where that is no problem, as with pods that are too young to be measured."""
        return self.tracker.readings is not None and self.tracker.readings.partial

    @property
    def most_pods(self) -> int | None:
        return self.tracker.readings.most_pods if self.tracker.readings else None

    @property
    def why_most_pods(self) -> str:
        return "one for each partition" if self.signal.kind == "lag" else "the most that can have work, by its samples"

    @property
    def latest(self) -> float | None:
        readings, policy = self.tracker.readings, self.tracker.policy
        if readings:
            return readings.value if readings.valued_at and self.asks.reason != "no_pods" else None
        has_samples = self.advice is not None and not self.is_silent
        return policy.load.latest(self.settings) if has_samples and isinstance(policy, Kpa) else None

    def amount(self, value: float) -> str:
        return signal_words.amount(self.signal, value)

    def figure(self, value: float) -> str:
        return signal_words.figure(self.signal, value)


def views_of(state: Autoscaler, now: float) -> list[SignalView]:
    views = []
    for tracker, asks in zip(state.assessment.trackers, state.assessment.counts(state), strict=True):
        situation = tracker.situation(state)
        hold: str | None = None
        if tracker.readings is None:
            # While the decider is behind, every sample looks old, which says nothing of its source.
            hold = state.evidence.hold if state.behind else holds.for_requests(state, now)
        health, problem = _health(tracker, hold)
        advice = tracker.advice
        dropped_early = advice and advice.at_once and advice.observed_stable and not state.replicas
        if hold == "silent_source":
            advice, asks = None, replace(asks, value=None, count=None, reason="no_data")
        elif dropped_early:
            # No samples come while it sleeps, so the windows still hold what they did when the pod went.
            advice, asks = None, replace(asks, value=None)
        elif asks.reason == "no_data" and health == "ok":
            has_data = tracker.readings is not None and tracker.has_data(state, now)
            is_built_in = isinstance(tracker.policy, Kpa | Averages)
            asks = replace(asks, reason="no_advice" if has_data or not is_built_in else "unread")
        views.append(
            SignalView(tracker, situation, advice, tracker.policy.outlook(situation, now), asks, health, problem)
        )
    return views


def recorded_views(state: Autoscaler, assessed: LoadAssessed | None, unchanged: Collection[str]) -> list[SignalView]:
    """From the events alone. `unchanged` names the signals that still read what they did at that assessment."""
    recorded = {each.name: each for each in _recorded_counts(state, assessed) if each.name in unchanged}
    views = []
    for tracker in state.assessment.trackers:
        signal = tracker.signal
        health, problem = _health(tracker, state.evidence.hold)
        asks = SignalCount(signal.name, None, signal.target, None, "not_recorded")
        then = recorded.get(signal.name)
        if health == "fallback":
            asks = replace(asks, count=signal.fallback, reason="fallback")
        elif health == "silent":
            asks = replace(asks, reason="no_data")
        elif not tracker.is_readable(state):
            asks = replace(asks, reason="no_pods")
        elif then and then.value is not None and then.target == signal.target:
            asks = then
        views.append(SignalView(tracker, tracker.situation(state), None, Outlook(), asks, health, problem))
    return views


def _recorded_counts(state: Autoscaler, assessed: LoadAssessed | None) -> Sequence[SignalCount]:
    if assessed is None or state.settings.names_signals:
        return (assessed and assessed.signals) or ()
    value = assessed.observed_panic if assessed.reason in ("panic_load", "jump") else assessed.observed_stable
    only = SignalCount(state.settings.metric, value, assessed.target, assessed.desired, assessed.reason)
    return assessed.signals or (only,)


def _health(tracker: Tracker, hold: str | None) -> tuple[SignalHealth, str]:
    if tracker.readings:
        return tracker.readings.health, tracker.readings.recorded_problem
    return _HEALTH_OF_REQUESTS.get(hold, ("ok", ""))


def names(views: Sequence[SignalView]) -> str:
    """Such as "the signals cpu and backlog"."""
    return f"the signal{'s' if len(views) > 1 else ''} {listed([view.name for view in views])}"


def explained(view: SignalView, decides: bool) -> SignalExplanation:
    signal, asks, readings = view.signal, view.asks, view.tracker.readings
    target = signal_words.target(signal)
    # The unit is given once in a row.
    shown = view.amount if asks.value is None else view.figure
    remarks = [
        "decides" if decides else "",
        "silent" if view.is_silent else "incomplete" if view.health == "partial" else "",
        "any number asks for one pod" if target is None else "",
        _REMARKS.get(asks.reason, ""),
    ]
    return SignalExplanation(
        name=signal.name,
        kind=signal.kind,
        reads=signal_words.reads(signal),
        unit=signal_words.unit(signal),
        value=asks.value,
        target=target,
        count=asks.count,
        reason=asks.reason,
        latest=view.latest,
        latest_at=readings.valued_at if readings and view.latest is not None else None,
        health=view.health,
        problem=view.problem or None,
        silent_since=readings.silent_since if readings and view.is_silent else None,
        value_text="-" if asks.value is None else view.amount(asks.value),
        latest_text="-" if view.latest is None else view.figure(view.latest),
        target_text="-" if target is None else shown(target),
        remark="; ".join(filter(None, remarks)),
    )


def troubles(state: Autoscaler, views: Sequence[SignalView], now: float) -> Iterator[str]:
    """What is wrong with each named signal, and what follows from it."""
    for view in views:
        readings = view.tracker.readings
        if readings is None:
            if view.problem and state.settings.names_signals:
                carried = " Its last measured load still counts." if view.advice else ""
                yield f"The signal {view.name} lacks data: {view.problem}.{carried}"
            continue
        problem = view.problem.removesuffix(".")
        if view.is_silent:
            yield f"{_silence(view, readings, now)} {_effect_of_silence(state, view, readings, len(views))}"
        elif view.health == "partial":
            effect = "It may raise the count, and no signal may lower it."
            yield f"The signal {view.name} has only a part of its value: {problem}. {effect}"
        elif problem:
            yield f"The signal {view.name} has a problem: {problem}. Its value still counts."
        for sender in stopped_senders(view.tracker):
            yield (
                f"{sender.name!r} has not sent the signal {view.name} since {moment(sender.sent_at)}. "
                f"Its last value, {view.amount(sender.value)}, still counts."
            )


def _silence(view: SignalView, readings: Readings, now: float) -> str:
    since = f"{moment(readings.silent_since)} ({span(now - readings.silent_since)})"
    cause = view.problem.removesuffix(".") or f"no value comes, though one is due every {span(view.signal.period)}"
    last = f" Its last value was {view.amount(readings.value)}." if readings.valued_at else ""
    return f"The signal {view.name} has been silent since {since}: {cause}.{last}"


def _effect_of_silence(state: Autoscaler, view: SignalView, readings: Readings, signals: int) -> str:
    fallback = view.signal.fallback
    if state.overrides.active:
        return f"That makes no difference while the {state.overrides.active.action} lasts."
    if state.replicas:
        effect = "The other signals may raise the count, and none may lower it."
        effect = effect if signals > 1 else "The count is not lowered until it has a value again."
    else:
        effect = "While it is silent it cannot wake the workload, however much work waits."
    if view.health == "fallback":
        return f"{effect} It asks for its fallback, {pods(fallback)}."
    if fallback:
        begins = moment(readings.fallback_at(state.settings.stable_window))
        return f"{effect} If it is still silent at {begins}, it asks for its fallback, {pods(fallback)}."
    return effect if state.replicas else f"{effect} It has no `fallback` count."
