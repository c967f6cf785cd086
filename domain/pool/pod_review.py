"""Each pool pod's next step: record what the platform shows of it, move it by the table, or send it a command."""

from collections.abc import Iterator

from tidebook.domain.events import Event
from tidebook.domain.lifecycle import START
from tidebook.domain.pool import events as e
from tidebook.domain.pool import retirement
from tidebook.domain.pool.observations import CodeLoad
from tidebook.domain.pool.parts import TrackedLoad, TrackedPod
from tidebook.domain.pool.stages import PodConditions, Verdict, next_stage
from tidebook.domain.pool.state import Pool

# A load only moves forwards, so a report that ranks no higher than the log's state is out of date.
_PROGRESS = {"ordered": 0, "loading": 1, "serving": 2, "failed": 2}


def review(pool: Pool, now: float) -> list[Event]:
    events: list[Event] = []
    for name, pod in pool.pods.items():
        events += _record_view(pool, name, pod, now)
    if events:
        return events
    verdicts = retirement.verdicts(pool, now)
    for name, pod in pool.pods.items():
        if moved := _move(pool, name, pod, verdicts[name]):
            events.append(moved)
        elif pod.awake:
            events += _repeat_loads(name, pod, now)
        else:
            events += _dismiss(pool, name, pod, now)
    return events


def remove_all(pool: Pool) -> Iterator[Event]:
    for name, pod in pool.pods.items():
        if moved := _move(pool, name, pod, "pool_removed"):
            yield moved


def deadlines(pool: Pool) -> Iterator[float | None]:
    """The times at which a review may have something to do, if no input comes."""
    for name, pod in pool.pods.items():
        yield pod.judged_from
        yield retirement.replaced_at(pool, pod)
        if pod.awake:
            for load in pod.loads.values():
                if not load.finished:
                    yield pod.resend_at
                    yield load.until
        else:
            delete_at, _ = retirement.deletion(pool, name)
            yield pod.resend_at
            yield delete_at


def _move(pool: Pool, name: str, pod: TrackedPod, verdict: Verdict = "") -> e.PodMoved | None:
    """Asks the table for the pod's next stage. No other code makes a `PodMoved`."""
    view = pod.view
    gone = view is None
    ready = view is not None and view.ready
    retired = view is not None and view.retired
    has_code = view is not None and bool(view.loads)
    loads = frozenset([load.state for load in pod.loads.values()])
    conditions = PodConditions(gone, ready, retired, has_code, pool.settings.shared, loads, verdict)
    step = next_stage(pod.stage or START, conditions)
    if step is None:
        return None
    stage, reason = step
    return e.PodMoved(name, stage.phase, stage, reason, pool.function_of(pod), pod.stopped_at)


def _record_view(pool: Pool, name: str, pod: TrackedPod, now: float) -> Iterator[Event]:
    """What the platform shows of the pod, and the log does not have yet."""
    view = pod.view
    if view is None:
        return
    if pod.stage is None and (first_move := _move(pool, name, pod)):
        yield first_move
    if view.problem != pod.problem:
        yield e.PodTroubled(name, view.problem)
    any_load_changed = False
    for load in view.loads:
        tracked = pod.loads.get(load.function)
        if not _is_new_load(load, tracked, pool.settings.shared):
            continue
        any_load_changed = True
        if load.direct_at and (tracked is None or tracked.claim != load.claim):
            yield e.StartedDirectly(name, load.function, load.direct_at)
        yield e.LoadChanged(name, load.function, load.version, load.claim, load.state, load.load_s, load.failure)
    # No load times out while the decider is behind, as the backlog may hold the report that it has finished.
    if pod.awake and not any_load_changed and not pool.behind:
        for function, tracked in pod.loads.items():
            if not tracked.finished and tracked.until <= now:
                yield e.LoadChanged(name, function, tracked.version, tracked.claim, "failed", 0.0, "timed_out")


def _is_new_load(reported: CodeLoad, tracked: TrackedLoad | None, shared: bool) -> bool:
    if tracked is None:
        return True
    if tracked.claim == reported.claim:
        return _PROGRESS[reported.state] > _PROGRESS[tracked.state]
    # A shared pod goes on showing an earlier claim's unsuccessful load until it is sent the next try.
    return reported.state == "serving" or not shared


def _is_resend_due(pod: TrackedPod, now: float) -> bool:
    return pod.resend_at is not None and pod.resend_at <= now


def _repeat_loads(name: str, pod: TrackedPod, now: float) -> Iterator[Event]:
    if not _is_resend_due(pod, now):
        return
    for function, load in pod.loads.items():
        if not load.finished:
            yield e.PodClaimed(name, function, load.version, load.claim, load.until, again=True)


def _dismiss(pool: Pool, name: str, pod: TrackedPod, now: float) -> Iterator[Event]:
    """A pod that is draining or quarantined is first told to take no more requests, and later deleted."""
    resend_due = _is_resend_due(pod, now)
    delete_at, reason = retirement.deletion(pool, name)
    if pod.dismissed == "delete":
        if resend_due:
            yield e.PodDismissed(name, pool.function_of(pod), "delete", reason, again=True)
    elif delete_at <= now:
        yield e.PodDismissed(name, pool.function_of(pod), "delete", reason, again=False)
    elif pod.view and not pod.view.retired and (resend_due or not pod.dismissed):
        yield e.PodDismissed(name, pool.function_of(pod), "retire", pod.reason, again=bool(pod.dismissed))
