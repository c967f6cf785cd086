"""One sync of the HPA's arithmetic, in sentences. They serve a recorded HPA and the policy `hpa` alike."""

from collections.abc import Iterator
from typing import NamedTuple

from tidebook.audit.history import signal_words
from tidebook.audit.units import listed, moment, number, pods, span
from tidebook.domain.autoscaler.events import SignalCount
from tidebook.domain.autoscaler.settings import Direction, HpaSettings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.hpa.arithmetic import PLAIN_LIMIT, Bounds, Sync, mean

# The reasons that keep a count from what the metrics ask for.
HOLDS = (
    *("tolerance", "scale_up_delay", "scale_down_delay", "scale_up_policies", "scale_down_policies"),
    *("min_scale", "max_scale", "silent_signal", "cooldown"),
)


class Subject(NamedTuple):
    signals: tuple[Signal, ...]
    hpa: HpaSettings
    bounds: Bounds
    # "metric" for an HPA, and "signal" for one of Tidebook's workloads.
    noun: str


def value(signal: Signal, total: float, ready: int) -> str:
    """As `kubectl get hpa` has it where that is an average over the pods, and otherwise the whole."""
    if signal.is_averaged:
        return f"{_amount(signal, mean(signal, total, ready))}{' a pod' if signal.from_pods else ''}"
    return f"{_amount(signal, total)} in all"


def target(signal: Signal) -> str:
    return _amount(signal, signal.target) + ("" if signal.per_pod else " a pod")


def _amount(signal: Signal, amount: float) -> str:
    return signal_words.figure(signal, amount) if signal.percent else signal_words.amount(signal, amount)


def from_metrics(subject: Subject, sync: Sync) -> Iterator[str]:
    by_name = {signal.name: signal for signal in subject.signals}
    winner = next((ask for ask in sync.asks if ask.name == sync.signal), None)
    if winner and winner.name in by_name:
        yield from _of_winner(subject, by_name[winner.name], winner, sync)
    elif winner and winner.count:
        yield f"A schedule asks for {pods(winner.count)}."
    others = [_asks(ask) for ask in sync.asks if ask is not winner and ask.name in by_name]
    if winner and others:
        yield f"The highest count wins. Of the other {subject.noun}s, {listed(others)}."


def _of_winner(subject: Subject, signal: Signal, ask: SignalCount, sync: Sync) -> Iterator[str]:
    name, count = f"The {subject.noun} {signal.name}", pods(ask.count or 0)
    if ask.value is None:
        yield f"{name} has long been silent, and asks for its fallback, {count}."
    elif signal.kind == "requests":
        yield f"Any number of requests asks for one pod, and it has {'some' if ask.value else 'none'}."
    else:
        reads = f"{name} is at {value(signal, ask.value, sync.ready)}, against a target of {target(signal)}."
        with_pods = f"With {pods(sync.ready)} measured, that" if signal.is_averaged else "That"
        outcome = {
            "tolerance": f"That is within the tolerance ({_tolerance(subject.hpa)}), so it asks for no change.",
            "most_pods": f"It asks for {count}, as no more can share the work.",
        }
        yield f"{reads} {outcome.get(ask.reason, f'{with_pods} asks for {count}.')}"
        if signal.from_pods and sync.ready < sync.current and ask.value > signal.target * sync.ready:
            yield f"Only {sync.ready} of its {pods(sync.current)} were ready, and the others count as idle."


def _tolerance(hpa: HpaSettings) -> str:
    up, down = (f"{number(100 * direction.tolerance)} %" for direction in (hpa.up, hpa.down))
    return up if up == down else f"{up} above and {down} below"


def _asks(ask: SignalCount) -> str:
    if ask.count is None:
        return f"{ask.name} cannot be read"
    return f"{ask.name} asks for {pods(ask.count) if ask.count else 'no pod'}"


def held(subject: Subject, reason: str, wanted: int | None, until: float | None, is_sure: bool = True) -> str | None:
    """What keeps the count from `wanted`, and for how long. None if nothing does."""
    hpa, bounds = subject.hpa, subject.bounds
    down, up = f"the last {span(hpa.down.delay)}", f"the last {span(hpa.up.delay)}"
    rule = {
        "scale_down_delay": f"the scale-down stabilization window keeps the highest count asked for in {down}",
        "scale_up_delay": f"the scale-up stabilization window allows only the lowest count asked for in {up}",
        "scale_up_policies": _rate(hpa, hpa.up, "grow"),
        "scale_down_policies": _rate(hpa, hpa.down, "shrink"),
        "min_scale": f"its minimum is {pods(bounds.least)}",
        "max_scale": f"its maximum is {pods(bounds.most)}",
    }.get(reason)
    if rule is None:
        return None
    text = f"Its {subject.noun}s ask for {pods(wanted)}, but {rule}." if wanted is not None else f"It is held: {rule}."
    if until:
        when = moment(until) if is_sure else f"{moment(until)} or earlier"
        text += f" If they stay as they are, it moves on at the first sync from {when}."
    return text


def _rate(hpa: HpaSettings, direction: Direction, verb: str) -> str:
    if not hpa.has_behavior:
        return f"one sync may at most double the count, or raise it to {PLAIN_LIMIT}"
    if direction.select == "disabled":
        return f"its behavior does not let it {verb} at all"
    limits = [
        f"{f'{limit.amount} %' if limit.percent else pods(limit.amount)} in {span(limit.period)}"
        for limit in direction.limits
    ]
    which = f", whichever is {'more' if direction.select == 'max' else 'less'}" if limits[1:] else ""
    return f"it may {verb} by at most {listed(limits, 'or')}{which}"


def thresholds(subject: Subject, count: int) -> Iterator[str]:
    """What it would take for that count to change."""
    hpa, bounds = subject.hpa, subject.bounds
    signals = [signal for signal in subject.signals if signal.kind != "requests"]

    def at(signal: Signal, share: float) -> str:
        return value(signal, signal.target * share * count, count)

    def lasting(direction: Direction) -> str:
        return f", and that has lasted {span(direction.delay)}" if direction.delay else ""

    if count >= bounds.most:
        yield f"It cannot go up: its maximum is {pods(bounds.most)}."
    elif hpa.up.select == "disabled":
        yield "It cannot go up: its behavior has scaling up disabled."
    elif signals:
        above = [f"{signal.name} is above {at(signal, 1 + hpa.up.tolerance)}" for signal in signals]
        yield f"It goes up when {listed(above, 'or')}{lasting(hpa.up)}."
    if count <= bounds.least:
        yield f"It cannot go down by its {subject.noun}s: while it runs, its minimum is {pods(bounds.least)}."
    elif hpa.down.select == "disabled":
        yield "It cannot go down: its behavior has scaling down disabled."
    elif signals:
        share = max(0.0, min((count - 1) / count, 1 - hpa.down.tolerance))
        below = [f"{signal.name} is under {at(signal, share)}" for signal in signals]
        yield f"It goes down when {listed(below)}{lasting(hpa.down)}."
