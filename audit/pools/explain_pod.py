"""Why a pool's pod is still there."""

from collections.abc import Iterator

from tidebook.audit.pools.explanation import PodStatus
from tidebook.audit.pools.words import REASONS, failure
from tidebook.audit.units import moment, plural, pods, span
from tidebook.domain.pool import retirement
from tidebook.domain.pool.parts import TrackedPod
from tidebook.domain.pool.stages import Stage
from tidebook.domain.pool.state import Pool

_LEADER = "the pool leader (the process that counts its requests)"


def pod_status(pool: Pool, name: str, pod: TrackedPod, now: float) -> PodStatus:
    stage = pod.stage or Stage.STARTING
    why = " ".join(_why_there(pool, name, pod, now))
    return PodStatus(name, stage.phase, stage, pod.since, list(pod.loads), why)


def _why_there(pool: Pool, name: str, pod: TrackedPod, now: float) -> Iterator[str]:
    held = sum(use.held for _, use in pod.uses.values() if use.busy_until > now)
    if not pod.awake:
        yield from _why_not_gone(pool, name, pod, held)
    elif pod.stage == Stage.STARTING:
        state = "unready" if pod.reason == "Unready" else "starting"
        problem = f": {pod.problem}" if pod.problem else ""
        yield f"It has been {state} for {span(now - pod.since)}{problem}."
        if replaced_at := retirement.replaced_at(pool, pod):
            yield f"It is replaced at {moment(replaced_at)} if that stays so."
    elif pod.stage == Stage.WARM:
        yield "It is warm: running, and free for the next function that needs a pod."
    elif pool.settings.shared:
        yield "It is shared by the pool's functions, and stays however long it is idle."
    elif pod.stage != Stage.SERVING:
        for function, load in pod.loads.items():
            yield f"It is loading {function}, and has until {moment(load.until)}."
    else:
        yield _why_serving(pool, name, pod, held, now)
    if pod.awake and pod.view and pod.view.runtime != pool.settings.runtime:
        yield "It has an earlier runtime, and goes when a warm pod has the new one."
    if pod.resends and (pod.dismissed or pod.stage != Stage.SERVING):
        yield f"Its last command has gone out {pod.resends + 1} times."


def _why_not_gone(pool: Pool, name: str, pod: TrackedPod, held: int) -> Iterator[str]:
    causes = [failure(load.failure) for load in pod.loads.values() if load.failure]
    yield f"It takes no requests, as {': '.join([REASONS[pod.reason], *causes])}."
    at, why = retirement.deletion(pool, name)
    if pod.dismissed == "delete":
        yield "It has been ordered to go."
    elif pod.stage == Stage.QUARANTINED:
        yield f"It is kept to be looked into until {moment(at)}."
    elif held:
        limit = "" if pod.reason in retirement.TIMEOUTS else f", and by {moment(at)}"
        yield f"It goes when it has finished its {plural(held, 'request')}{limit}."
    elif why == "drained":
        yield f"It has no requests left, and goes at {moment(at)} unless a late one is reported."
    else:
        yield f"It goes once {_LEADER} says that it has none, and by {moment(at)}."


def _why_serving(pool: Pool, name: str, pod: TrackedPod, held: int, now: float) -> str:
    function = pool.functions.get(pool.function_of(pod))
    if function is None:
        return f"Its function is not known. It goes at {moment(pod.judged_from)} if that stays so."
    if held:
        return f"It is serving {plural(held, 'request')} of {function.name}."
    if name in retirement.retained(pool):
        return f"It is idle, but {function.name} retains {pods(function.retain_pods)}."
    if pod.busy_until > max(now, pod.last_used + function.idle_timeout):
        return f"It may have a request that {_LEADER} has not counted, so it stays until {moment(pod.busy_until)}."
    idle_at = pod.idle_at(function)
    if idle_at > now:
        since = moment(pod.last_used or pod.since)
        return f"It has been idle since {since}, and goes at {moment(idle_at)} if {function.name} sends it nothing."
    return f"Its idle timeout ended at {moment(idle_at)}, but {_LEADER} has not said since that it is idle."
