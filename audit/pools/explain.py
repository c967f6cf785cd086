"""Why a pool has its size, which pods served a function and why a start was slow, and why a pod is still there."""

from collections.abc import Iterator

from tidebook.audit import gaps
from tidebook.audit.history import words
from tidebook.audit.pools import from_events
from tidebook.audit.pools.explain_pod import pod_status
from tidebook.audit.pools.explanation import PodStatus, PoolExplanation
from tidebook.audit.pools.subjects import Subject
from tidebook.audit.pools.words import burst, describe, failed_start, why_moved
from tidebook.audit.replay.rewind import rewind
from tidebook.audit.status.freshness import ends_before
from tidebook.audit.status.lag import behind_at
from tidebook.audit.units import moment, pods, problems, span
from tidebook.domain.chain import StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.domain.pool.decide import pods_against_cap, wanted_size
from tidebook.domain.pool.events import ClaimEnded, LoadChanged, PodMoved, StartedDirectly
from tidebook.domain.pool.stages import Stage
from tidebook.domain.pool.state import Pool
from tidebook.domain.pool.target import cap
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap

_LISTED = 20
_ONLY_EVENTS = (
    "This is what the events say: retention has dropped the reports from before {}. Without them, the requests in "
    "each pod, the starts that were waiting, and when a pod was due to go are no longer known."
)
_WHY_SIZE = {
    "min_size": "that is its minimum",
    "max_size": "that is its maximum, though recent starts called for more",
    "claims": "recent starts took that many pods in the time that a new one needs to start",
    "new_runtime": "a pod of an earlier runtime waits for a warm one to replace it",
}


def explain(reader: Reader, subject: Subject, at: float) -> PoolExplanation:
    stream = subject.status.workload
    head = reader.heads()[subject.status.partition]
    now = min(at, head.clock)
    samples_from = reader.kept(stream).samples_from
    if gap := gaps.gap_at(reader, stream, now):
        return _not_known(reader, subject, now, gap)
    answer = PoolExplanation(
        workload=stream,
        subject=str(subject),
        at=now,
        basis="samples" if now >= samples_from else "events",
        phase="Removed",
        desired=0,
        reason="removed",
        summary=f"The {subject.kind} does not exist at this time.",
    )
    if answer.basis == "events":
        _from_events(answer, subject, from_events.recorded(reader, stream, now))
        answer.notes.append(_ONLY_EVENTS.format(moment(samples_from)))
    elif pool := rewind(reader, subject.status, now).pool:
        _from_state(answer, subject, pool)
    else:
        raise BadInput(f"The log has nothing of {subject} at {moment(at)}.")
    if subject.kind == "pod":
        _add_life(answer, subject.entries(reader, 100, until=now))
    elif subject.kind == "function":
        _add_starts(answer, reader, subject.name)
    elif answer.phase != "Removed":
        answer.sections["Last resizes"] = _event_lines(reader.latest_entries(stream, 3, until=now, kind="PoolResized"))
    answer.notes[:0] = ends_before(head, at) + behind_at(reader, head.partition, now)
    return answer


def _not_known(reader: Reader, subject: Subject, now: float, gap: Gap) -> PoolExplanation:
    def is_about(event: PodMoved | StartedDirectly) -> bool:
        return subject.kind == "pool" or subject.name in (event.pod, event.function)

    stream = subject.status.workload
    gone = [event for _, event in from_events.gone_in(reader, stream, gap) if is_about(event)]
    known = [f"{describe(event, now)}." for event in from_events.started_in(reader, stream, gap) if is_about(event)]
    known += [f"{event.pod}: {why_moved(event)}." for event in gone]
    stops = [event.stopped_at for event in gone if event.stopped_at and event.stopped_at <= now]
    summary = f"Nothing was recorded of it at this moment: {gaps.CAUSES[gap.cause]}."
    if stops:
        what = "it" if subject.kind == "pod" else f"its {pods(len(stops))}"
        summary = f"Tidebook stopped {what} at {moment(max(stops))}, as it shut down. Nothing more was recorded."
    return PoolExplanation(
        workload=stream,
        subject=str(subject),
        at=now,
        basis="nothing",
        phase="Unknown",
        desired=None,
        reason="not_recorded",
        summary=summary,
        sections={"Known since": _shortened(known)},
        notes=[gaps.describe(gap), "The first and the last of those moments can be explained."],
    )


def _select(answer: PoolExplanation, subject: Subject, functions: list[str], pod_statuses: list[PodStatus]) -> None:
    whole = subject.kind == "pool"
    answer.functions = [name for name in functions if whole or name == subject.name]
    answer.pods = [pod for pod in pod_statuses if whole or subject.name in (pod.pod, *pod.functions)]


def _from_state(answer: PoolExplanation, subject: Subject, pool: Pool) -> None:
    pod_statuses = [pod_status(pool, name, pod, answer.at) for name, pod in pool.pods.items()]
    _select(answer, subject, sorted(pool.functions), pod_statuses)
    answer.notes += _notes(pool)
    if subject.kind == "function":
        _of_function(answer, pool, subject.name)
    elif subject.kind == "pool" and not pool.removed:
        _of_pool(answer, pool, answer.at)


def _from_events(answer: PoolExplanation, subject: Subject, pool: from_events.RecordedPool) -> None:
    _select(answer, subject, pool.functions, pool.pods)
    stages = [pod.stage for pod in answer.pods]
    serving = stages.count(Stage.SERVING)
    if subject.kind == "pool" and pool.exists:
        warm = pool.size if pool.shared and serving else stages.count(Stage.WARM)
        if warm:
            answer.phase = "Active"
        else:
            answer.phase = "Activating" if pool.size else "Inactive"
        answer.desired = pool.size
        answer.reason = pool.reason
        because = f", because {_WHY_SIZE[pool.reason]}" if pool.reason in _WHY_SIZE else ""
        answer.summary = f"It keeps {pods(pool.size)} warm{because}. It has {warm} warm and {serving} serving."
    elif subject.kind == "function" and answer.functions:
        loading = stages.count(Stage.CLAIMED) + stages.count(Stage.SPECIALIZING)
        _count_pods(answer, serving, loading, 0)
    if subject.kind != "pod":
        answer.sections["Its pods"] = _pod_lines(answer.pods)


def _event_lines(entries: list[StoredEvent]) -> list[str]:
    return [f"{moment(entry.at)}: {words.describe_entry(entry)}." for entry in entries]


def _shortened(lines: list[str]) -> list[str]:
    if len(lines) <= _LISTED:
        return lines
    return [*lines[:_LISTED], f"And {len(lines) - _LISTED} more."]


def _pod_lines(pod_statuses: list[PodStatus]) -> list[str]:
    return _shortened([f"{pod.pod} ({pod.stage}): {pod.why}" for pod in pod_statuses])


def _notes(pool: Pool) -> Iterator[str]:
    if pool.behind:
        yield "Tidebook is behind with its inputs, so no pod goes for being idle and the pool does not shrink."
    if pool.problems:
        yield f"The pool is in trouble: {problems(pool.problems)}."
    if pool.order.result and (pool.order.resends or any(pod.resends for pod in pool.pods.values())):
        yield words.describe(pool.order.result) + "."


def _of_pool(answer: PoolExplanation, pool: Pool, now: float) -> None:
    settings = pool.settings
    demand = pool.demand
    until, claims = demand.peak(now)
    answer.phase = pool.phase
    answer.desired = pool.replicas
    _, answer.reason = wanted_size(pool, now)
    if settings.min_size == settings.max_size:
        because = "its size is fixed"
        why = [f"Its min-size and max-size are both {settings.min_size}."]
    else:
        how = f"the median of its last {len(demand.starts)} starts" if demand.starts else "assumed, as none was seen"
        because = _WHY_SIZE[answer.reason]
        why = [
            f"The largest burst of the last {span(settings.size_window)} was {burst(claims, demand.refill_s)}. "
            f"That counts until {moment(until)}."
            if until
            else f"No function has asked for a pod in the last {span(settings.size_window)}.",
            f"A claim is a function's request for one more pod. The pool keeps as many as are claimed while a new "
            f"one starts, from {settings.min_size} to {settings.max_size}. That takes {span(demand.refill_s)}: {how}.",
        ]
        if pool.replicas > max(claims, settings.min_size) and (pool.behind or now < pool.order.held_until):
            because = "it may not shrink yet"
            if now < pool.order.held_until:
                why.insert(0, f"The size that it was found with is kept until {moment(pool.order.held_until)}.")
    waiting = f", and {pods(len(pool.waiting))} asked for and not yet given" if pool.waiting else ""
    answer.summary = f"It keeps {pods(pool.replicas)} warm, because {because}. It has {pool.ready} warm{waiting}."
    if pool.problems and pool.ready < pool.replicas:
        pod, cause = next(iter(pool.problems.items()))
        answer.summary = f"It has {pool.ready} of {pods(pool.replicas)} warm{waiting}, because of {pod}: {cause}."
    answer.sections = {"Why this size": why, "Its pods": _pod_lines(answer.pods)}


def _count_pods(answer: PoolExplanation, serving: int, loading: int, waiting: int) -> None:
    answer.desired = serving + loading + waiting
    answer.summary = f"{pods(serving)} serving and {loading} loading, from {answer.workload}."
    if serving:
        answer.phase, answer.reason = "Specialized", "serving"
    elif answer.desired:
        answer.phase, answer.reason = "Activating", "starting"
    else:
        answer.phase, answer.reason = "Inactive", "idle"
        answer.summary = f"It has no pod. Its next request takes a warm one from {answer.workload}."


def _of_function(answer: PoolExplanation, pool: Pool, name: str) -> None:
    if function := pool.functions.get(name):
        pod_count = pods_against_cap(pool)[name]
        waiting = sum(claim.made.function == name for claim in pool.waiting)
        serving = sum(
            pod.awake and name in pod.loads and pod.loads[name].state == "serving" for pod in pool.pods.values()
        )
        _count_pods(answer, serving, pod_count - serving, waiting)
        if waiting:
            answer.reason = "max_pods" if pod_count >= cap(pool.settings, function) else "pool_empty"
            empty = "no pod of the pool's present runtime is warm" if pool.ready else "no pod is warm"
            cause = "it has all the pods that it may" if answer.reason == "max_pods" else empty
            answer.summary = f"It waits for {pods(waiting)}, because {cause}. {answer.summary}"
    answer.sections["Its pods"] = _pod_lines(answer.pods)


def _add_starts(answer: PoolExplanation, reader: Reader, function: str) -> None:
    def latest(limit: int, *kinds: str) -> list[StoredEvent]:
        return reader.latest_entries(answer.workload, limit, 0, answer.at, kinds, ("function", function))

    def took(entry: StoredEvent) -> float:
        event = entry.event()
        if not isinstance(event, ClaimEnded):
            return 0.0
        return entry.at - event.asked_at if event.pod else event.queued_s

    ended = latest(100, "ClaimEnded", "StartedDirectly")
    answer.sections["Its last starts"] = _event_lines(ended[-5:])
    answer.sections[f"The slowest of its last {len(ended)}"] = _event_lines(
        [max(ended, key=took)] if len(ended) > 5 else []
    )
    if answer.reason != "idle":
        return
    for entry in reversed(latest(_LISTED, "ClaimEnded", "LoadChanged", "FunctionConfigured")):
        event = entry.event()
        if cause := failed_start(event):
            answer.summary = f"It has no pod, and its last start failed, at {moment(entry.at)}: {cause}."
        # New code, or a load that went well, is the end of an earlier failure.
        if cause or isinstance(event, LoadChanged) or entry.type == "FunctionConfigured":
            return


def _add_life(answer: PoolExplanation, life: list[StoredEvent]) -> None:
    moves = from_events.of_type(PodMoved, life)
    if moves:
        _, last = moves[-1]
        answer.phase, answer.reason = last.phase, last.reason
        answer.summary = answer.pods[0].why if answer.pods else f"It has gone: {why_moved(last)}."
    answer.desired = len(answer.pods)
    answer.functions = [name for pod in answer.pods for name in pod.functions]
    answer.sections["Its life"] = _event_lines(life)
