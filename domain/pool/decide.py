"""What a pool does next, as its `machine.Rules`: its pods' lives, then its claims, then its size."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tidebook.domain import adoption
from tidebook.domain.events import CommandFinished, Event, Removed
from tidebook.domain.observations import CommandResult, Removal
from tidebook.domain.pool import events as e
from tidebook.domain.pool import lives
from tidebook.domain.pool import observations as o
from tidebook.domain.pool.stages import Stage
from tidebook.domain.pool.state import OpenClaim, Pool
from tidebook.domain.pool.target import cap

NEW_RUNTIME_PATIENCE_S = 5
# A claim from a backlog waits this long, as its withdrawal may be next in that backlog.
BACKLOG_PATIENCE_S = 1


def configured(declaration: o.PoolDeclaration) -> e.PoolConfigured:
    return e.PoolConfigured(declaration.settings, declaration.executor, declaration.logic)


def decide(pool: Pool, seen: object, now: float) -> list[Event]:
    if events := list(_record(pool, seen, now)):
        return events
    if pool.removed:
        return []
    return (
        list(_end_claims(pool, now))
        or lives.review(pool, now)
        or list(_serve_claims(pool, now))
        or list(_resize(pool, now))
    )


def next_review(pool: Pool, now: float) -> float | None:
    if pool.removed:
        return None
    times = [*lives.deadlines(pool), *map(_expiry, pool.claims.values()), pool.held_until]
    if pool.behind:
        times += map(_backlog_ends, pool.waiting)
    if pool.settings.max_size > pool.settings.min_size:
        times.append(pool.demand.peak(now)[0])
    if pool.report and pool.report.uid and (pool.report.fence, pool.report.replicas) != (pool.fence, pool.replicas):
        times.append(pool.resend_at)
    return min((at for at in times if at is not None and at > now), default=None)


def _record(pool: Pool, seen: object, now: float) -> Iterator[Event]:
    match seen:
        # While the decider is behind, that a claim is old says nothing of its keeper.
        case o.Claim() if (
            seen.claim not in pool.claims and now < seen.until and (pool.behind or now < seen.at + o.CLAIM_LEASE_S)
        ):
            warm = max(0, pool.ready - len(pool.waiting))
            yield e.ClaimMade(seen.claim, seen.function, seen.version, seen.asked_at, seen.until, warm)
        case o.Withdrawal() if seen.claim in pool.claims:
            # After an outage it is read long after the callers stopped waiting.
            ended_at = min(seen.at, now) if pool.config.logic >= 2 else now
            yield _ended(pool, pool.claims[seen.claim], seen.reason, ended_at)
        case o.PoolReport() if (filler := e.PoolChanged(seen.replicas, seen.problems)) != pool.deployment:
            yield filler
        case o.FunctionReport():
            yield e.FunctionConfigured(seen.name, seen.function) if seen.function else e.FunctionRemoved(seen.name)
        case o.PoolResync():
            yield from map(e.FunctionRemoved, pool.absent_functions(seen))
        case CommandResult():
            yield CommandFinished(seen.fence, seen.outcome, seen.detail)
        case o.PoolDeclaration():
            yield configured(seen)
        case Removal():
            yield from (_ended(pool, claim, "not_needed", now) for claim in pool.claims.values())
            yield from (lives.moved(pool, name, Stage.GONE, "PoolRemoved") for name in pool.pods)
            yield Removed()


def _expiry(claim: OpenClaim) -> float:
    return round(min(claim.renewed_at + o.CLAIM_LEASE_S, claim.made.until), 3)


def _ended(pool: Pool, claim: OpenClaim, outcome: e.ClaimOutcome, now: float, load_s: float = 0.0) -> e.ClaimEnded:
    made = claim.made
    queued_s = round(max(0.0, (claim.claimed_at if claim.pod else now) - made.asked_at), 3)
    problems = {} if claim.pod else pool.problems
    return e.ClaimEnded(
        made.claim, made.function, outcome, claim.pod, made.asked_at, made.warm, queued_s, load_s, problems
    )


def _end_claims(pool: Pool, now: float) -> Iterator[Event]:
    for claim in pool.claims.values():
        load = pool.pods[claim.pod].loads.get(claim.made.function) if claim.pod else None
        if load and load.state in ("serving", "failed"):
            yield _ended(pool, claim, "served" if load.state == "serving" else "failed", now, load.load_s)
        elif (expiry := _expiry(claim)) <= now:
            yield _ended(pool, claim, "timed_out" if expiry == round(claim.made.until, 3) else "expired", now)


def _claimable(pool: Pool, waited_s: float) -> list[str]:
    """Oldest first. Pods of an earlier runtime are used only if the new ones are in trouble or slow."""
    views = [(name, pod.view) for name, pod in pool.available() if pod.view]
    current = [name for name, view in views if view.runtime == pool.settings.runtime]
    hopeless = pool.problems or waited_s >= NEW_RUNTIME_PATIENCE_S
    return current or [name for name, view in views if hopeless and view.runtime and not view.loads]


def pods_against_cap(pool: Pool) -> Counter[str]:
    """Behind one name, even a pod that drains is in the way."""
    counted = (pod for pod in pool.pods.values() if pod.awake or (pool.settings.exclusive and pod.stage == "draining"))
    return Counter(name for pod in counted for name, load in pod.loads.items() if load.state != "failed")


def _backlog_ends(claim: OpenClaim) -> float:
    return round(claim.opened_at + BACKLOG_PATIENCE_S, 3)


def _serve_claims(pool: Pool, now: float) -> Iterator[Event]:
    waiting = [claim for claim in pool.waiting if not pool.behind or _backlog_ends(claim) <= now]
    if not waiting or not (warm := _claimable(pool, now - waiting[0].opened_at)):
        return
    has = pods_against_cap(pool)
    for made in (claim.made for claim in waiting):
        function = pool.functions.get(made.function)
        if not (warm and function and function.version == made.version):
            continue
        if has[made.function] < cap(pool.settings, function):
            has[made.function] += 1
            pod = warm[0] if pool.settings.shared else warm.pop(0)
            yield e.PodClaimed(pod, made.function, made.version, made.claim, made.until, again=False)


def wanted_size(pool: Pool, now: float) -> tuple[int, str]:
    settings, claims = pool.settings, max(pool.demand.peak(now)[1], min(1, len(pool.waiting)))
    size, reason = (claims, "claims") if claims > settings.min_size else (settings.min_size, "min_size")
    if not size and any(
        pod.awake and pod.loads and pod.view and pod.view.runtime != settings.runtime for pod in pool.pods.values()
    ):
        size, reason = 1, "new_runtime"
    if pool.behind or now < pool.held_until:
        size = max(size, pool.replicas)
    if size > settings.max_size:
        return settings.max_size, "max_size" if settings.max_size > settings.min_size else "min_size"
    return size, reason


def _resize(pool: Pool, now: float) -> Iterator[Event]:
    if (found := pool.report) is None or not found.uid:
        return
    if pool.config.logic >= 2 and pool.behind and found.fence > pool.fence:
        # The backlog tells of sizes that are long past. Only the last is adopted.
        return
    live = adoption.Count(found.uid, found.fence, found.mark or "", found.replicas)
    ordered = adoption.Count(pool.order.uid, pool.fence, pool.order.mark, pool.replicas) if pool.order else None
    difference = adoption.compare(live, ordered)
    reason: Any
    size, reason = wanted_size(pool, now)
    epoch, previous = pool.fence.epoch, pool.replicas
    adopted_size = min(max(size, live.replicas), pool.settings.max_size)
    if difference in adoption.NEW_EPOCH:
        size, reason = adopted_size, "adopted"
        epoch, previous = adoption.next_epoch(epoch, live.fence), live.replicas
    elif difference == "woken":
        size, reason = adopted_size, "woken"
    elif size == pool.replicas:
        if difference is None or now < pool.resend_at:
            return
        reason = "drift" if difference == "drifted" else "unconfirmed"
    claims = pool.demand.peak(now)[1]
    yield e.PoolResized(reason, size, previous, claims, pool.demand.refill_s, live.uid, epoch, live.mark)
