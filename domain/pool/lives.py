"""Each pool pod's next step: what its platform shows of it, whether it should go, and the orders that follow."""

from collections import defaultdict
from collections.abc import Iterator

from tidebook.domain.events import Event
from tidebook.domain.pool import events as e
from tidebook.domain.pool.stages import Facts, Stage, next_stage
from tidebook.domain.pool.state import Pool, PoolPod

# Only a function's latest failed pod is kept. The others stay until their callers have seen why they failed.
SUPERSEDED_S = 2.0
# A process whose watch lags may give a slot in a pod that its keeper has closed. This is time to hear of that.
LAST_CALL_S = 3.0
# A warm pod that has been unready for this long is replaced. Nothing else would, as it still counts towards the size.
UNREADY_S = 30.0
# The reasons for which one request retires a pod.
TIMEOUTS = "RequestTimedOut", "LeaseExpired"
_PROGRESS = {"ordered": 0, "loading": 1, "serving": 2, "failed": 2}


def review(pool: Pool, now: float) -> list[Event]:
    if events := [event for name, pod in pool.pods.items() for event in _evidence(pool, name, pod, now)]:
        return events
    verdicts = _verdicts(pool, now)
    for name, pod in pool.pods.items():
        view, loads = pod.view, frozenset([load.state for load in pod.loads.values()])
        ready, retired = (view.ready, view.retired) if view else (False, False)
        verdict = _own_verdict(pool, pod, now) or verdicts.get(name, "")
        facts = Facts(view is None, ready, retired, pool.settings.shared, loads, verdict)
        if step := next_stage(pod.stage, facts):
            events.append(moved(pool, name, *step))
        else:
            events += _orders(pool, name, pod, now)
    return events


def moved(pool: Pool, name: str, stage: Stage, reason: str) -> e.PodMoved:
    pod = pool.pods[name]
    return e.PodMoved(name, stage.phase, stage, reason, pool.function_of(pod), pod.stopped_at)


def replaced_at(pool: Pool, pod: PoolPod) -> float | None:
    """When a pod that was warm, and is no longer ready, is given up."""
    if pool.config.logic >= 2 and pod.reason == "Unready":
        return round(pod.since + UNREADY_S, 3)
    return None


def deadlines(pool: Pool) -> Iterator[float | None]:
    for name, pod in pool.pods.items():
        yield from (pod.judged_from, replaced_at(pool, pod))
        if not pod.awake:
            yield from (pod.resend_at, deletion(pool, name)[0])
        for load in pod.loads.values() if pod.awake else ():
            if _PROGRESS[load.state] < 2:
                yield from (pod.resend_at, load.until)


def _evidence(pool: Pool, name: str, pod: PoolPod, now: float) -> Iterator[Event]:
    if (view := pod.view) is None:
        return
    if pod.stage is None:
        yield moved(pool, name, Stage.STARTING, "Found" if view.ready or view.loads else "Created")
    if view.problem != pod.problem:
        yield e.PodTroubled(name, view.problem)
    told = set()
    for found in view.loads:
        known = pod.loads.get(found.function)
        if known and known.claim == found.claim:
            is_new = _PROGRESS[found.state] > _PROGRESS[known.state]
        else:
            # A shared pod goes on showing a load that came to nothing until it is sent the next try.
            is_new = not (known and found.state != "serving" and pool.settings.shared)
        if is_new:
            told.add(found.function)
            if found.direct_at and not (known and known.claim == found.claim):
                yield e.StartedDirectly(name, found.function, found.direct_at)
            yield e.LoadChanged(
                name, found.function, found.version, found.claim, found.state, found.load_s, found.failure
            )
    # The backlog may hold word that it has loaded.
    for function, load in pod.loads.items() if pod.awake and not (told or pool.behind) else ():
        if _PROGRESS[load.state] < 2 and load.until <= now:
            yield e.LoadChanged(name, function, load.version, load.claim, "failed", 0.0, "timed_out")


def retained(pool: Pool) -> set[str]:
    """Those of each function's serving pods that were used last."""
    serving = defaultdict(list)
    for name, pod in pool.pods.items():
        if pod.stage == Stage.SERVING and (function := pool.functions.get(pool.function_of(pod))):
            serving[function].append((pod.last_used, name))
    return {
        name
        for function, pods in serving.items()
        if function.retain_pods and not function.once_only
        for _, name in sorted(pods)[-function.retain_pods :]
    }


def _how_it_went(pool: Pool, pod: PoolPod) -> str:
    if pod.stopped_at:
        return "stopped"
    if pod.missing:
        return "missing"
    ordered = pod.dismissed == "delete" if pool.config.logic >= 2 else not pod.awake
    return "deleted" if ordered else ""


def _own_verdict(pool: Pool, pod: PoolPod, now: float) -> str:
    """What follows from the pod alone, whatever its function and the other pods do."""
    if pod.view is None:
        return _how_it_went(pool, pod)
    due = replaced_at(pool, pod)
    # The backlog may hold word that it is ready again.
    if due is not None and due <= now and not (pod.view.ready or pool.behind):
        return "stayed_unready"
    return pod.view.retired_for


def _verdicts(pool: Pool, now: float) -> dict[str, str]:
    """Why each pod that should go should."""
    settings, kept, verdicts = pool.settings, retained(pool), {}
    # An earlier runtime's pods go only as warm ones can take their place, so a broken image stops nothing.
    spare = sum(bool(pod.view and pod.view.runtime == settings.runtime) for _, pod in pool.available())
    spare -= len(pool.waiting) + sum(pod.reason == "RuntimeChanged" for pod in pool.pods.values())
    for name, pod in pool.pods.items():
        if not (pod.awake and pod.loads and pod.view) or now < pod.judged_from:
            continue
        functions = [(pool.functions.get(loaded), load) for loaded, load in pod.loads.items()]
        if any(function and function.version != load.version for function, load in functions):
            verdicts[name] = "function_changed"
        elif pod.stage == Stage.SERVING and pod.view.runtime != settings.runtime and spare > 0:
            verdicts[name], spare = "replaceable", spare - 1
        elif settings.shared:
            continue
        elif (function := functions[0][0]) is None:
            verdicts[name] = "function_removed"
        elif pod.stage != Stage.SERVING:
            continue
        elif function.once_only and pod.last_used and not pod.busy_until:
            verdicts[name] = "used_once"
        elif pod.idle_at(function) <= pod.measured_at and name not in kept and not pool.behind:
            verdicts[name] = "idle"
    return verdicts


def deletion(pool: Pool, name: str) -> tuple[float, str]:
    """When and why a pod that is draining or quarantined is to be deleted, as things stand."""
    pod, settings = pool.pods[name], pool.settings
    drained = _drained(pool, pod)
    if pod.stage != Stage.QUARANTINED:
        return drained
    rivals = [
        (other.since, its_name)
        for its_name, other in pool.pods.items()
        if other.stage == Stage.QUARANTINED and other.loads.keys() == pod.loads.keys()
    ]
    kept = round(pod.since + settings.keep_failed, 3), "kept_long_enough"
    if max(rivals)[1] != name:
        kept = min(kept, (round(pod.since + SUPERSEDED_S, 3), "superseded"))
    # One whose load timed out may have loaded after all, and have requests.
    return max(kept, drained)


def _drained(pool: Pool, pod: PoolPod) -> tuple[float, str]:
    timed_out = round(max(pod.since, pool.skipped_to) + pool.settings.drain_timeout, 3), "drain_timeout"
    if pod.reason in TIMEOUTS:
        # One caller's timeout must not cut another's request short, however long that may take.
        timed_out = max(timed_out[0], pod.busy_until), "drain_timeout"
    if pod.view and pod.view.retired:
        # Its keeper offers a pod a moment before the pod shows that it has loaded.
        if all(load.state == "failed" for load in pod.view.loads):
            return pod.since, "never_served"
        # A lease may have been renewed, so its end counts only once a keeper has reported since.
        if any(use.closed for _, use in pod.uses.values()) and pod.busy_until <= pod.measured_at and not pool.behind:
            return min(timed_out, (round(pod.heard_at + LAST_CALL_S, 3), "drained"))
    return timed_out


def _orders(pool: Pool, name: str, pod: PoolPod, now: float) -> Iterator[Event]:
    due = pod.resend_at is not None and pod.resend_at <= now
    if pod.awake:
        for function, load in pod.loads.items() if due else ():
            if _PROGRESS[load.state] < 2:
                yield e.PodClaimed(name, function, load.version, load.claim, load.until, again=True)
        return
    at, reason = deletion(pool, name)
    if pod.dismissed == "delete" or at <= now:
        if pod.dismissed != "delete" or due:
            yield e.PodDismissed(name, pool.function_of(pod), "delete", reason, again=pod.dismissed == "delete")
    elif pod.view and not pod.view.retired and (not pod.dismissed or due):
        yield e.PodDismissed(name, pool.function_of(pod), "retire", pod.reason, again=bool(pod.dismissed))
