"""What the commands do to a pool pod. A pod only moves forwards, so an older or repeated command changes nothing."""

from collections.abc import Iterable

from msgspec.structs import replace

from tidebook.domain.pool.observations import CodeLoad, Function, PodView, PoolSettings, RetireCause


def begin(pod: PodView, load: CodeLoad, shared: bool) -> PodView:
    """Comes before any code is sent, so that not even a crash can give the pod to another function."""
    earlier = pod.load_of(load.function)
    retry = earlier is None or (earlier.state != "serving" and earlier.claim != load.claim)
    free = retry if shared else not pod.loads
    return _with(pod, load) if free and not pod.retired else pod


def is_loading(pod: PodView, load: CodeLoad) -> bool:
    found = pod.load_of(load.function)
    return found is not None and (found.claim, found.state) == (load.claim, "loading") and not pod.retired


def finish(pod: PodView, load: CodeLoad, shared: bool) -> PodView:
    if not is_loading(pod, load):
        return pod
    # The decider repeats an order without the mark of a direct start, which must stay.
    (begun,) = (each for each in pod.loads if each.function == load.function)
    done = replace(load, direct_at=begun.direct_at)
    return replace(_with(pod, done), retired=load.state == "failed" and not shared)


def retire(pod: PodView, cause: RetireCause = "") -> PodView:
    """The first cause stands. The decider's own orders give none, as the log has theirs."""
    return pod if pod.retired else replace(pod, retired=True, retired_for=cause)


def cap(settings: PoolSettings, function: Function) -> float:
    if settings.shared or settings.exclusive:
        return 1
    return float("inf") if function.once_only else function.max_pods


def is_over_cap(pods: Iterable[PodView], settings: PoolSettings, function: Function) -> bool:
    """Whether a direct start has given the function too many pods. Without one, the decider holds the cap."""
    loads = (pod.load_of(function.name) for pod in pods if not pod.retired)
    current = [load for load in loads if load and load.version == function.version]
    return len(current) > cap(settings, function) and any(load.direct_at for load in current)


def _with(pod: PodView, load: CodeLoad) -> PodView:
    return replace(pod, loads=(*(other for other in pod.loads if other.function != load.function), load))
