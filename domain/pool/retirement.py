"""The end of a pool pod's life: why it should be retired, and when it can then be deleted."""

from collections import defaultdict

from tidebook.domain.pool.parts import TrackedPod
from tidebook.domain.pool.stages import Stage, Verdict
from tidebook.domain.pool.state import Pool

# Only a function's latest failed pod is kept. The others stay this long, so that their callers can see why they failed.
SUPERSEDED_S = 2.0
# A process whose watch lags may give out a slot in a pod that the pool leader has closed. A drained pod is kept this
# long, so that the report of such a slot can arrive.
LAST_CALL_S = 3.0
# A warm pod that has been unready for this long is replaced. Nothing else would, as it still counts towards the size.
UNREADY_S = 30.0
# The reasons for which one request retires a pod.
TIMEOUTS = "RequestTimedOut", "LeaseExpired"


def verdicts(pool: Pool, now: float) -> dict[str, Verdict]:
    """For each pod, why it should go or has gone. The verdict is empty for a pod that should stay."""
    retained_pods = retained(pool)
    spare = _spare_pods(pool)
    by_pod: dict[str, Verdict] = {}
    for name, pod in pool.pods.items():
        verdict: Verdict = ""
        if pod.awake and pod.loads and pod.view and now >= pod.judged_from:
            outdated = pod.stage == Stage.SERVING and pod.view.runtime != pool.settings.runtime
            if _has_old_code(pool, pod):
                verdict = "function_changed"
            elif outdated and spare > 0:
                # An old runtime's pods go only as warm ones can take their place, so a broken image stops nothing.
                verdict = "replaceable"
                spare -= 1
            elif not pool.settings.shared:
                verdict = _verdict_on_use(pool, pod, name in retained_pods)
        by_pod[name] = _verdict_of_platform(pool, pod, now) or verdict
    return by_pod


def retained(pool: Pool) -> set[str]:
    """The pods that are kept however idle they are: each function's `retain_pods` most recently used ones."""
    serving = defaultdict(list)
    for name, pod in pool.pods.items():
        if pod.stage != Stage.SERVING:
            continue
        function = pool.functions.get(pool.function_of(pod))
        if function and function.retain_pods and not function.once_only:
            serving[function].append((pod.last_used, name))
    names: set[str] = set()
    for function, pods in serving.items():
        names.update(name for _, name in sorted(pods)[-function.retain_pods :])
    return names


def replaced_at(pool: Pool, pod: TrackedPod) -> float | None:
    """When a pod that was warm, and is no longer ready, is given up."""
    if pool.config.logic >= 2 and pod.reason == "Unready":
        return round(pod.since + UNREADY_S, 3)
    return None


def _spare_pods(pool: Pool) -> int:
    """The warm pods of the current runtime that neither a waiting claim nor an earlier replacement will need."""
    warm = sum(1 for _, pod in pool.available() if pod.view and pod.view.runtime == pool.settings.runtime)
    being_replaced = sum(pod.reason == "RuntimeChanged" for pod in pool.pods.values())
    return warm - len(pool.waiting) - being_replaced


def _has_old_code(pool: Pool, pod: TrackedPod) -> bool:
    for name, load in pod.loads.items():
        function = pool.functions.get(name)
        if function and function.version != load.version:
            return True
    return False


def _verdict_on_use(pool: Pool, pod: TrackedPod, is_retained: bool) -> Verdict:
    """Whether the function of a pod that is not shared still needs it."""
    function = pool.functions.get(pool.function_of(pod))
    if function is None:
        return "function_removed"
    if pod.stage != Stage.SERVING:
        return ""
    if function.once_only and pod.last_used and not pod.busy_until:
        return "used_once"
    # Silence is not idleness, so it takes a usage report from after the idle timeout.
    if pod.idle_at(function) <= pod.measured_at and not is_retained and not pool.behind:
        return "idle"
    return ""


def _verdict_of_platform(pool: Pool, pod: TrackedPod, now: float) -> Verdict:
    """What follows from the platform's view of the pod alone, whatever its function and the other pods do."""
    if pod.view is None:
        return _how_it_went(pool, pod)
    replace_at = replaced_at(pool, pod)
    overdue = replace_at is not None and replace_at <= now
    # While the decider is behind, the backlog may hold the report that the pod is ready again.
    if overdue and not pod.view.ready and not pool.behind:
        return "stayed_unready"
    return pod.view.retired_for


def _how_it_went(pool: Pool, pod: TrackedPod) -> Verdict:
    if pod.stopped_at:
        return "stopped"
    if pod.missing:
        return "missing"
    was_ordered = pod.dismissed == "delete" if pool.config.logic >= 2 else not pod.awake
    return "deleted" if was_ordered else ""


def deletion(pool: Pool, name: str) -> tuple[float, str]:
    """When and why a pod that is draining or quarantined is to be deleted, if no more reports come."""
    pod = pool.pods[name]
    drain_end = _drain_end(pool, pod)
    if pod.stage != Stage.QUARANTINED:
        return drain_end
    # A pod whose load timed out may have loaded after all, and have requests to drain.
    return max(_quarantine_end(pool, name, pod), drain_end)


def _quarantine_end(pool: Pool, name: str, pod: TrackedPod) -> tuple[float, str]:
    kept = (round(pod.since + pool.settings.keep_failed, 3), "kept_long_enough")
    _, latest_failed = max(
        (other.since, other_name)
        for other_name, other in pool.pods.items()
        if other.stage == Stage.QUARANTINED and other.loads.keys() == pod.loads.keys()
    )
    if name == latest_failed:
        return kept
    superseded = (round(pod.since + SUPERSEDED_S, 3), "superseded")
    return min(kept, superseded)


def _drain_end(pool: Pool, pod: TrackedPod) -> tuple[float, str]:
    timeout_at = round(max(pod.since, pool.skipped_to) + pool.settings.drain_timeout, 3)
    if pod.reason in TIMEOUTS:
        # One caller's timeout must not cut another's request short, however long that may take.
        timeout_at = max(timeout_at, pod.busy_until)
    timed_out = (timeout_at, "drain_timeout")
    if pod.view is None or not pod.view.retired:
        return timed_out
    # A pool leader offers a pod a moment before the pod shows that it has loaded. So a load that is still under way
    # may have requests, and only one that has failed cannot.
    if all(load.state == "failed" for load in pod.view.loads):
        return pod.since, "never_served"
    closed = any(use.closed for _, use in pod.uses.values())
    # A lease may have been renewed, so its end counts only once a pool leader has reported since.
    leases_ended = pod.busy_until <= pod.measured_at
    if closed and leases_ended and not pool.behind:
        drained = (round(pod.heard_at + LAST_CALL_S, 3), "drained")
        return min(timed_out, drained)
    return timed_out
