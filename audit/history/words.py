"""Events in plain words."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec import DecodeError

from tidebook.audit.history import signal_events, signal_words
from tidebook.audit.hpas import words as hpa_words
from tidebook.audit.pools import words as pool_words
from tidebook.audit.replay.rewind import configured_over
from tidebook.audit.units import moment, number, pods, with_problems
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal_keys import given_in_effect
from tidebook.domain.chain import NewerRelease, StoredEvent
from tidebook.domain.events import Checkpointed, CommandFinished, Event, Faulted, Removed
from tidebook.domain.observations import RECORDED
from tidebook.domain.overrides import Override
from tidebook.domain.stream import CLOCK_WAS_WRONG
from tidebook.infra.store.reader import Reader

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_ADOPTIONS = {
    "first_seen": "first seen",
    "recreated": "re-created",
    "fence_ahead": "ahead of this log, which was restored or lost",
    "woken_by_gateway": "woken by a gateway, as no order came",
    "paused": "scaled by hand while paused",
}
GAUGES = {
    "ignored": "The pods report a load that stands still while the gateway has no request, so it counts as none",
    "stuck": "The pods report a load that has long stood still. It counts, as callers can reach them, but may be stuck",
    "sound": "The load that the pods report moves again",
}
_PHASES = {
    "Queued": "pods are wanted and too few are ready",
    "Serving": "enough pods are ready",
    "NoTraffic": "no pod is wanted",
    "TimedOut": "the pods did not become ready in time",
}


def override(change: Override) -> str:
    if weekly := change.weekly:
        days = ",".join(DAYS[day] for day in weekly.days)
        hours = f"{time_of_day(weekly.start_minute)}-{time_of_day(weekly.end_minute)}"
        what = f"At least {pods(change.replicas)} on {days} {hours} {weekly.zone}"
    elif change.action == "pin":
        what = f"Pinned at {pods(change.replicas)}"
    elif change.action == "unschedule":
        what = "Schedules cleared, except any in its manifest"
    else:
        what = f"{change.action.capitalize()}d"
    until = f" until {moment(change.until)}" if change.until else ""
    return f"{what}{until}, by {change.who}: {change.why}"


def _template(event: e.TemplateChanged) -> str:
    amounts = {"cores": event.cpu, "GiB": event.memory and event.memory / 2**30, "GPUs": event.gpu}
    requests = ", ".join(f"{number(amount)} {unit}" for unit, amount in amounts.items() if amount) or "nothing"
    labels = ", ".join(f"{key}={text}" for key, text in event.labels.items()) or "none"
    said = "What its pods request is not known" if event.cpu is None else f"Each pod requests {requests}"
    return f"{said}. Labels: {labels}"


def time_of_day(minute: int) -> str:
    return f"{minute // 60:02}:{minute % 60:02}"


def settings_at(reader: Reader, entries: Sequence[StoredEvent]) -> list[Settings | None]:
    """The settings under which each of one workload's events was recorded, if the log still has them."""
    if not entries:
        return []
    until = max(entry.at for entry in entries)
    versions: list[int] = []
    settings: list[Settings | None] = [None]
    for entry in configured_over(reader, entries[0].workload, min(entries, key=lambda entry: entry.at), until):
        versions.append(entry.version)
        try:
            event = entry.event()
        except (DecodeError, NewerRelease):
            event = None
        settings.append(event.settings if isinstance(event, e.Configured) else None)
    return [settings[bisect_right(versions, entry.version)] for entry in entries]


def describe_entries(reader: Reader, entries: Sequence[StoredEvent]) -> list[str]:
    return list(map(describe_entry, entries, settings_at(reader, entries)))


def describe_entry(entry: StoredEvent, settings: Settings | None = None) -> str:
    """Describes any stored event, whether an autoscaler's, a pool's or an HPA's."""
    event = entry.event()
    return pool_words.describe(event, entry.at) or hpa_words.describe(event) or describe(event, settings)


def describe(event: Event, settings: Settings | None = None) -> str:
    """An event names its signals, and only the settings know their units. Without them, the figures are bare."""
    match event:
        case e.Configured():
            written = ", ".join(f"{key}={value}" for key, value in given_in_effect(event.settings).items())
            if event.executor in RECORDED:
                kind = "ScaledObject" if event.executor == "keda" else "HPA"
                metrics = signal_events.declared(event.settings) or "none"
                return f"The {kind} has the settings {written}. Metrics: {metrics}"
            return f"Settings: {written or 'all defaults'}{signal_events.configured(event.settings)}"
        case e.SignalChanged():
            return signal_events.changed(event)
        case e.LoadAssessed(signals=tuple(asked_for)):
            return signal_events.assessed(event, asked_for, settings)
        case e.Adopted():
            return f"Adopted with {pods(event.replicas)}, in epoch {event.epoch}: {_ADOPTIONS[event.reason]}"
        case e.PodsChanged():
            proxied = event.proxying and event.ready > 0 and (settings is None or settings.serves)
            path = ", through the gateway" if proxied else ""
            return with_problems(f"{event.ready} of {pods(event.replicas)} ready{path}", event.problems)
        case e.TemplateChanged():
            return _template(event)
        case e.ScrapesChanged():
            state = f"fail ({reason(event.error)})" if event.error else "work"
            route = "through the Service " if event.route == "service" else ""
            return with_problems(f"Scrapes {route}{state}", event.problems)
        case e.RequestsRefused():
            counts = f"{event.timed_out} timed out waiting and {event.overflowed} found the queue full"
            return with_problems(f"Requests failed, with {pods(event.ready)} ready: {counts}", event.problems)
        case e.LoadAssessed():
            load = f"stable {number(event.observed_stable)}, panic {number(event.observed_panic)}"
            panic = ", in panic" if event.panic else ""
            numbers = f"{load}, target {number(event.target)} a pod{panic}"
            return f"Load calls for {pods(event.desired)}, by {reason(event.reason)} ({numbers})"
        case e.GaugeJudged():
            return f"{GAUGES[event.verdict]} (they read {number(event.reading)})"
        case e.HoldChanged(hold="silent_source"):
            return "Its source of load is silent, so no request can wake it"
        case e.HoldChanged(hold="silent_signal"):
            return "While a signal lacks data, the others may raise the count and none may lower it"
        case e.HoldChanged(hold="unread_signal"):
            return "Not lowering the count until every signal has been read"
        case e.HoldChanged():
            return f"Not lowering the count, because of {reason(event.hold)}" if event.hold else "The hold is over"
        case e.PhaseChanged():
            return with_problems(f"{event.phase}: {_PHASES.get(event.reason, event.reason)}", event.problems)
        case e.Overridden():
            return override(event.override)
        case e.OverrideEnded():
            return f"The {event.action} is over"
        case e.MinimumChanged():
            begins = f"A scheduled minimum of {pods(event.replicas)} holds until {moment(event.until)}"
            return begins if event.replicas else "The scheduled minimum is over"
        case e.Drifted():
            return f"Something else changed the target: it has {pods(event.found)}, and the order is {event.ordered}"
        case e.ScaleDecided():
            verb = "Would scale" if event.shadow else "Scale"
            by_signals = bool(event.signal or event.mode == "None" or (settings and settings.names_signals))
            # Under the limit on shrinking, the count is higher than any signal asks for.
            asked = f", for the signal {event.signal}" if event.signal and event.reason != "scale_down_rate" else ""
            because = signal_words.reason(event.reason, by_signals)
            if event.reason == "metric" and asked:
                return f"{verb} {event.previous} → {event.replicas}{asked}"
            return f"{verb} {event.previous} → {event.replicas}{asked}, because of {because}"
        case e.RouteDecided(mode="None"):
            return "It has no port now, so no gateway is in its path"
        case e.RouteDecided():
            way = "through the gateway" if event.mode == "Proxy" else "straight to the pods where they can"
            return f"Requests are to go {way} (mode {event.mode}, {event.activators} gateways; {reason(event.reason)})"
        case e.CommandIssued():
            verb = "Ordered at least" if event.at_least else "Ordered"
            return f"{verb} {pods(event.replicas)}, because of {reason(event.reason)}"
        case CommandFinished():
            detail = f": {event.detail}" if event.detail else ""
            return f"Command {event.fence.version}: {event.outcome}{detail}"
        case e.ProbeAnswered():
            return "The gateway is in the path" if event.ok else f"The probe failed: {event.detail}"
        case Faulted() if event.cause == CLOCK_WAS_WRONG:
            return "The clock was wrong and has been set, so it starts afresh from its live count"
        case Faulted():
            return f"State dropped, until the workload is next declared: {event.cause}"
    return {
        e.Initialized: "The initial scale is reached",
        e.ProbeRequested: "Asked whether the gateway is in the path",
        Removed: "No longer scaled or recorded by Tidebook",
        Checkpointed: "Checkpoint",
    }[type(event)]
