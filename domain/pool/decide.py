"""What a pool does next, as its `machine.Rules`.

It records the input, ends claims, reviews its pods, serves claims and sets its size. The first of these steps that
has events ends the round, so each step sees the events of those before it applied.
"""

from collections import Counter
from collections.abc import Iterator

from tidebook.domain import adoption
from tidebook.domain.events import CommandFinished, Event, Removed
from tidebook.domain.observations import CommandResult, Removal
from tidebook.domain.pool import events as e
from tidebook.domain.pool import observations as o
from tidebook.domain.pool import pod_review
from tidebook.domain.pool.parts import OpenClaim
from tidebook.domain.pool.stages import Stage
from tidebook.domain.pool.state import Pool
from tidebook.domain.pool.target import cap

# A claim waits this long for a pod of the current runtime, before it takes one of an earlier runtime.
NEW_RUNTIME_PATIENCE_S = 5
# A claim from a backlog waits this long, as its withdrawal may be next in that backlog.
BACKLOG_PATIENCE_S = 1


def configured(declaration: o.PoolDeclaration) -> e.PoolConfigured:
    return e.PoolConfigured.of(declaration)


def decide(pool: Pool, observation: object, now: float) -> list[Event]:
    if events := list(_record(pool, observation, now)):
        return events
    if pool.removed:
        return []
    return (
        list(_end_claims(pool, now))
        or pod_review.review(pool, now)
        or list(_serve_claims(pool, now))
        or list(_resize(pool, now))
    )


def next_review(pool: Pool, now: float) -> float | None:
    if pool.removed:
        return None
    times = [*pod_review.deadlines(pool), pool.order.held_until]
    times += [claim.expires_at for claim in pool.claims.values()]
    if pool.behind:
        times += map(_backlog_wait_ends, pool.waiting)
    if pool.settings.max_size > pool.settings.min_size:
        peak_ends, _ = pool.demand.peak(now)
        times.append(peak_ends)
    report = pool.deployment.report
    if report and report.uid and (report.fence != pool.fence or report.replicas != pool.replicas):
        times.append(pool.order.resend_at)
    return min((at for at in times if at is not None and at > now), default=None)


def _record(pool: Pool, observation: object, now: float) -> Iterator[Event]:
    """The events that put an observation on record."""
    match observation:
        case o.Claim():
            yield from _open_claim(pool, observation, now)
        case o.Withdrawal() if observation.claim in pool.claims:
            # After an outage, a withdrawal is read long after the callers stopped waiting.
            ended_at = min(observation.at, now) if pool.config.logic >= 2 else now
            yield _claim_ended(pool, pool.claims[observation.claim], observation.reason, ended_at)
        case o.PoolReport():
            changed = e.PoolChanged(observation.replicas, observation.problems)
            if changed != pool.deployment.recorded:
                yield changed
        case o.FunctionReport(name=name, function=function):
            yield e.FunctionConfigured(name, function) if function else e.FunctionRemoved(name)
        case o.PoolResync():
            yield from map(e.FunctionRemoved, pool.absent_functions(observation))
        case CommandResult():
            yield CommandFinished(observation.fence, observation.outcome, observation.detail)
        case o.PoolDeclaration():
            yield configured(observation)
        case Removal():
            for claim in pool.claims.values():
                yield _claim_ended(pool, claim, "not_needed", now)
            yield from pod_review.remove_all(pool)
            yield Removed()


def _open_claim(pool: Pool, claim: o.Claim, now: float) -> Iterator[Event]:
    if claim.claim in pool.claims or now >= claim.until:
        return
    # While the decider is behind, every claim is old, so its age does not show that its pool leader has gone.
    if pool.behind or now < claim.at + o.CLAIM_LEASE_S:
        warm = max(0, pool.ready - len(pool.waiting))
        yield e.ClaimMade(claim.claim, claim.function, claim.version, claim.asked_at, claim.until, warm)


def _end_claims(pool: Pool, now: float) -> Iterator[Event]:
    for claim in pool.claims.values():
        load = pool.pods[claim.pod].loads.get(claim.made.function) if claim.pod else None
        if load and load.finished:
            yield _claim_ended(pool, claim, "served" if load.state == "serving" else "failed", now, load.load_s)
        elif claim.expires_at <= now:
            timed_out = claim.expires_at == round(claim.made.until, 3)
            yield _claim_ended(pool, claim, "timed_out" if timed_out else "expired", now)


def _claim_ended(
    pool: Pool, claim: OpenClaim, outcome: e.ClaimOutcome, ended_at: float, load_s: float = 0.0
) -> e.ClaimEnded:
    made = claim.made
    queued_until = claim.claimed_at if claim.pod else ended_at
    return e.ClaimEnded(
        claim=made.claim,
        function=made.function,
        outcome=outcome,
        pod=claim.pod,
        asked_at=made.asked_at,
        warm=made.warm,
        queued_s=round(max(0.0, queued_until - made.asked_at), 3),
        load_s=load_s,
        problems={} if claim.pod else pool.problems,
    )


def _serve_claims(pool: Pool, now: float) -> Iterator[Event]:
    waiting = [claim for claim in pool.waiting if not pool.behind or _backlog_wait_ends(claim) <= now]
    if not waiting:
        return
    warm = _claimable_pods(pool, waited_s=now - waiting[0].opened_at)
    if not warm:
        return
    pod_counts = pods_against_cap(pool)
    for claim in waiting:
        made = claim.made
        function = pool.functions.get(made.function)
        if function is None or function.version != made.version:
            continue
        if warm and pod_counts[made.function] < cap(pool.settings, function):
            pod_counts[made.function] += 1
            pod = warm[0] if pool.settings.shared else warm.pop(0)
            yield e.PodClaimed(pod, made.function, made.version, made.claim, made.until, again=False)


def _backlog_wait_ends(claim: OpenClaim) -> float:
    return round(claim.opened_at + BACKLOG_PATIENCE_S, 3)


def _claimable_pods(pool: Pool, waited_s: float) -> list[str]:
    """Oldest first. Pods of an earlier runtime are used only if the new ones are in trouble or slow."""
    views = [(name, pod.view) for name, pod in pool.available() if pod.view]
    if current := [name for name, view in views if view.runtime == pool.settings.runtime]:
        return current
    if pool.problems or waited_s >= NEW_RUNTIME_PATIENCE_S:
        return [name for name, view in views if view.runtime and not view.loads]
    return []


def pods_against_cap(pool: Pool) -> Counter[str]:
    """How many pods count towards each function's cap."""
    functions = []
    for pod in pool.pods.values():
        # In an exclusive pool one name leads to a function's pod, so even a pod that drains is in the way of the next.
        if pod.awake or (pool.settings.exclusive and pod.stage == Stage.DRAINING):
            functions += [name for name, load in pod.loads.items() if load.state != "failed"]
    return Counter(functions)


def wanted_size(pool: Pool, now: float) -> tuple[int, e.ResizeReason]:
    settings = pool.settings
    _, claims = pool.demand.peak(now)
    if pool.waiting:
        claims = max(claims, 1)
    size = max(claims, settings.min_size)
    reason: e.ResizeReason = "claims" if claims > settings.min_size else "min_size"
    if size == 0 and _uses_old_runtime(pool):
        # Such a pod is retired only once a warm one can take its place.
        size, reason = 1, "new_runtime"
    if pool.behind or now < pool.order.held_until:
        size = max(size, pool.replicas)
    if size > settings.max_size:
        size = settings.max_size
        reason = "max_size" if settings.max_size > settings.min_size else "min_size"
    return size, reason


def _uses_old_runtime(pool: Pool) -> bool:
    runtime = pool.settings.runtime
    return any(pod.awake and pod.loads and pod.view and pod.view.runtime != runtime for pod in pool.pods.values())


def _resize(pool: Pool, now: float) -> Iterator[Event]:
    report = pool.deployment.report
    if report is None or not report.uid:
        return
    if pool.config.logic >= 2 and pool.behind and report.fence > pool.fence:
        # The backlog holds sizes that are long past. Only the last of them is adopted.
        return
    live = adoption.Count(report.uid, report.fence, report.mark or "", report.replicas)
    order = pool.order.event
    ordered = adoption.Count(order.uid, pool.fence, order.mark, order.replicas) if order else None
    difference = adoption.compare(live, ordered)

    size, reason = wanted_size(pool, now)
    epoch = pool.fence.epoch
    previous = pool.replicas
    adopted_size = min(max(size, live.replicas), pool.settings.max_size)
    if difference in adoption.NEW_EPOCH:
        size, reason = adopted_size, "adopted"
        epoch = adoption.next_epoch(epoch, live.fence)
        previous = live.replicas
    elif difference == "woken":
        size, reason = adopted_size, "woken"
    elif size == pool.replicas:
        if difference is None or now < pool.order.resend_at:
            return
        reason = "drift" if difference == "drifted" else "unconfirmed"
    _, claims = pool.demand.peak(now)
    yield e.PoolResized(reason, size, previous, claims, pool.demand.refill_s, live.uid, epoch, live.mark)
