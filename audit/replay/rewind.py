"""A workload's state at any moment: worked out again from the checkpoint before it, or else from its events."""

from collections.abc import Iterator
from itertools import repeat

from tidebook.audit.gaps import gap_at
from tidebook.audit.units import moment
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.policy import Advice
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.chain import StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.domain.events import Checkpointed, Event, Faulted, Removed
from tidebook.domain.hpa import events as hpa_events
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.observations import RECORDED, Skip
from tidebook.domain.overrides import MAX_SCHEDULES
from tidebook.domain.stream import Input, Stream, digest
from tidebook.infra.store.baseline import baseline_of, carried_over
from tidebook.infra.store.packing import Damaged
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import RetentionCut, Status

# The start of a signal's silence is looked for among so many of its last events.
_MOST_CHANGES = 1000


class Dropped(BadInput):
    """Retention has dropped what the answer needs."""


def dropped_samples(kept: RetentionCut, since: float) -> str | None:
    """The note for a question about samples from that time on, if some of them are gone."""
    if since >= kept.samples_from:
        return None
    return f"Retention has dropped the samples of {kept.workload} from before {moment(kept.samples_from)}."


def dropped_events(kept: RetentionCut, since: float) -> str | None:
    if since >= kept.events_from:
        return None
    return f"Retention has dropped the events of {kept.workload} from before {moment(kept.events_from)}."


def rewind(reader: Reader, status: Status, at: float) -> Stream:
    """`at` must not lie past the partition's clock: beyond it are decisions that were never made."""
    name = status.workload
    if gap := gap_at(reader, name, at):
        # No timer fired in a gap, so the state is as it was when that began.
        at = gap.started_at
    try:
        stream = checkpoint_before(reader, status, at)
        for item in inputs_after(reader, status, stream, at):
            stream.step(item.observation, item.now)
        stream.advance(_timers_until(reader, status, stream, at))
    except Damaged as error:
        raise BadInput(f"Cannot work out the state of {name}: {error}") from None
    if stream.version != max((entry.version for entry in reader.latest_entries(name, 1, until=at)), default=0):
        raise _misleading(name, at)
    return stream


def _timers_until(reader: Reader, status: Status, stream: Stream, at: float) -> float:
    """Up to when timers fired. None did during a handover between deciders, even one too short to be a gap."""
    if stream.deadline is None or stream.deadline > at:
        return at
    following = next((item for item in reader.inputs_between(status, at, at + 60) if item.seq > stream.seq), None)
    return min(at, following.observation.at) if following and type(following.observation) is Skip else at


def from_events(reader: Reader, name: str, at: float) -> Autoscaler | RecordedHpa | None:
    """The state as far as the events tell it. Its advice is the last that they recorded, and its windows are empty."""
    kept = reader.kept(name)
    if dropped := dropped_events(kept, at):
        raise Dropped(f"{dropped} Nothing is left of {moment(at)}.")
    ended = reader.latest_entries(name, 1, until=at, kind=("Removed", "Faulted"))
    since, after = (ended[0].at, ended[0].version) if ended else (0.0, 0)
    latest: list[StoredEvent] = []
    for kind in *e.ALL, *hpa_events.ALL:
        if kind is not e.SignalChanged:
            latest += reader.latest_entries(name, events_in_force(kind), since, at, kind.__name__)
    events = [(entry, entry.event()) for entry in sorted(latest) if entry.version > after]
    config = next((event for _, event in events if isinstance(event, e.Configured)), None)
    if config is None:
        return None
    state = _blank_state(config, events[0][0].at)
    for entry, event in events:
        if not isinstance(event, e.Configured):
            after_event(state, entry)
    for entry in _signal_changes(reader, name, config, after, at):
        after_event(state, entry)
    if isinstance(state, Autoscaler):
        # Retention does not keep the `Initialized` event, which has nearly always come before its cut.
        state.status.initialized |= bool(kept.events_from)
        # Only the last command was applied to this state, so the count of resends means nothing.
        state.order.resends = 0
    return state


def _blank_state(config: e.Configured, at: float) -> Autoscaler | RecordedHpa:
    return RecordedHpa.start(config, at) if config.executor in RECORDED else Autoscaler.start(config, at)


def _signal_changes(reader: Reader, name: str, config: e.Configured, after: int, at: float) -> list[StoredEvent]:
    """The events past version `after` that give each signal its health at that moment, and the start of its silence."""
    changes: list[StoredEvent] = []
    for signal in config.settings.all_signals:
        if not signal.in_requests:
            about = ("signal", signal.name)
            changes += reader.latest_entries(name, _MOST_CHANGES, until=at, kind="SignalChanged", about=about)
    changes = sorted(entry for entry in changes if entry.version > after)
    if not changes:
        return []
    settings = configured_over(reader, name, changes[0], at)
    return [entry for entry in baseline_of(sorted({*changes, *settings})) if entry.type == "SignalChanged"]


def last_assessment(reader: Reader, name: str, at: float) -> tuple[e.LoadAssessed | None, set[str]]:
    """The last one up to that moment, and the signals that have read the same thing ever since."""
    for entry in reader.latest_entries(name, 1, until=at, kind=("LoadAssessed", "Removed", "Faulted")):
        assessed = entry.event()
        settings = configured_over(reader, name, entry, at)
        # Retention may have dropped the settings that it was made under.
        if isinstance(assessed, e.LoadAssessed) and settings and settings[0].version < entry.version:
            return assessed, set.intersection(*map(carried_over, repeat(settings[0]), settings))
    return None, set()


def configured_over(reader: Reader, name: str, first: StoredEvent, until: float) -> list[StoredEvent]:
    """The `Configured` event that was in force at the event `first`, and those that followed up to `until`."""
    in_force = reader.latest_entries(name, 1, until=first.at, kind="Configured", before=first.version)
    return sorted({*in_force, *reader.latest_entries(name, None, first.at, until, "Configured")})


def events_in_force(kind: type[Event]) -> int:
    """How many of the last events of a type can still hold. A pin may be older than several schedules."""
    return 2 * MAX_SCHEDULES if kind is e.Overridden else 1


def after_event(state: Autoscaler | RecordedHpa | None, entry: StoredEvent) -> Autoscaler | RecordedHpa | None:
    """Takes a state that has no samples one event further."""
    event = entry.event()
    if isinstance(event, e.Configured) and (state is None or state.config.executor != event.executor):
        return _blank_state(event, entry.at)
    if state is None or isinstance(event, Removed | Faulted):
        return None
    if isinstance(state, RecordedHpa):
        state.evolve(event, entry.version, entry.at)
        return state
    advice = _as_advice(event, entry.at) if isinstance(event, e.LoadAssessed) else state.assessment.advice
    state.evolve(event, entry.version, entry.at)
    # Some events make the policies advise again, which means nothing without their samples.
    state.assessment.advice, state.assessment.winner = advice, state.assessment.signal
    return state


def _as_advice(event: e.LoadAssessed, at: float) -> Advice:
    return Advice(
        at=at,
        desired=event.desired,
        reason=event.reason,
        observed_stable=event.observed_stable,
        observed_panic=event.observed_panic,
        ready=event.ready,
        panic=event.panic,
        excess_burst=event.excess_burst,
        at_once=event.reason == "none_expected",
    )


def checkpoint_before(reader: Reader, status: Status, at: float) -> Stream:
    """The stream at its last checkpoint, or a blank one. Raises Dropped if the inputs since are not all kept."""
    name = status.workload
    kept = reader.kept(name)
    if samples := dropped_samples(kept, at):
        events = dropped_events(kept, at) or f"`tidebook history {name}` still has its events."
        raise Dropped(f"{samples} Its state at {moment(at)} cannot be worked out without them. {events}")
    for entry in reader.latest_entries(name, 1, until=at, kind="Checkpointed"):
        checkpoint = reader.checkpoint(name, entry.version)
        sealed = entry.event()
        if not (checkpoint and isinstance(sealed, Checkpointed) and digest(checkpoint.state) == sealed.state_digest):
            raise _misleading(name, at)
        return Stream.restore(checkpoint.state)
    return Stream(name)


def inputs_after(reader: Reader, status: Status, stream: Stream, until: float = 1e18) -> Iterator[Input]:
    """The inputs that the stream, as it is now, has yet to take."""
    seq = taken = stream.seq
    for item in reader.inputs_between(status, stream.now, until):
        if item.seq > taken:
            # Inputs that a wrong clock had dated are left out, and the state starts afresh after them.
            if item.seq != seq + 1 and not (type(item.observation) is Skip and item.observation.afresh):
                raise _misleading(status.workload, item.now)
            seq = item.seq
            yield item


def timers_until(item: Input) -> float:
    """Up to when timers fired before that input."""
    return min(item.observation.at, item.now) if type(item.observation) is Skip else item.now


def _misleading(name: str, at: float) -> BadInput:
    return BadInput(
        f"The inputs of {name} do not lead to its events as of {moment(at)}, so an answer "
        f"could mislead. `tidebook replay {name}` names the place."
    )
