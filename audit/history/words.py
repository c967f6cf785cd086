"""Events in plain words."""

from tidebook.audit.pools import words as pool_words
from tidebook.audit.units import moment, number, pods, with_problems
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.chain import StoredEvent
from tidebook.domain.events import Checkpointed, CommandFinished, Event, Faulted, Removed
from tidebook.domain.overrides import Override
from tidebook.domain.stream import CLOCK_WAS_WRONG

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
    "NoTraffic": "no traffic",
    "TimedOut": "the pods did not become ready in time",
}


def override(change: Override) -> str:
    if weekly := change.weekly:
        days = ",".join(DAYS[day] for day in weekly.days)
        hours = f"{_time_of_day(weekly.start_minute)}-{_time_of_day(weekly.end_minute)}"
        what = f"At least {pods(change.replicas)} on {days} {hours} {weekly.zone}"
    elif change.action == "pin":
        what = f"Pinned at {pods(change.replicas)}"
    elif change.action == "unschedule":
        what = "Schedules cleared"
    else:
        what = f"{change.action.capitalize()}d"
    until = f" until {moment(change.until)}" if change.until else ""
    return f"{what}{until}, by {change.who}: {change.why}"


def _time_of_day(minute: int) -> str:
    return f"{minute // 60:02}:{minute % 60:02}"


def describe_entry(entry: StoredEvent) -> str:
    """Describes any stored event, whether an autoscaler's or a pool's."""
    event = entry.event()
    return pool_words.describe(event, entry.at) or describe(event)


def describe(event: Event) -> str:
    match event:
        case e.Configured():
            written = ", ".join(f"{key}={value}" for key, value in event.settings.given.items())
            return f"Settings: {written or 'all defaults'}"
        case e.Adopted():
            return f"Adopted with {pods(event.replicas)}, in epoch {event.epoch}: {_ADOPTIONS[event.reason]}"
        case e.PodsChanged():
            path = ", through the gateway" if event.proxying and event.ready > 0 else ""
            return with_problems(f"{event.ready} of {pods(event.replicas)} ready{path}", event.problems)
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
            return "Its source of load is silent, so no load can wake it"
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
            return f"{verb} {event.previous} → {event.replicas}, because of {reason(event.reason)}"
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
        Removed: "No longer scaled by Tidebook",
        Checkpointed: "Checkpoint",
    }[type(event)]
