"""What the commands do to a pool pod. A pod only moves forwards, so an older or repeated command changes nothing."""

from collections.abc import Iterable

from msgspec.structs import replace

from tidebook.domain.pool.observations import CodeLoad, Function, PodView, PoolSettings, RetireCause


def begin(pod: PodView, load: CodeLoad, shared: bool) -> PodView:
    """Marks the pod before any code is sent, so that not even a crash can give it to another function."""
    if shared:
        earlier = pod.load_of(load.function)
        free = earlier is None or (earlier.state != "serving" and earlier.claim != load.claim)
    else:
        free = not pod.loads
    return _with_load(pod, load) if free and not pod.retired else pod


def is_loading(pod: PodView, load: CodeLoad) -> bool:
    current = pod.load_of(load.function)
    return current is not None and (current.claim, current.state) == (load.claim, "loading") and not pod.retired


def finish(pod: PodView, load: CodeLoad, shared: bool) -> PodView:
    if not is_loading(pod, load):
        return pod
    # The decider repeats an order without the mark of a direct start, which must stay.
    (begun,) = (other for other in pod.loads if other.function == load.function)
    done = replace(load, direct_at=begun.direct_at)
    return replace(_with_load(pod, done), retired=load.state == "failed" and not shared)


def retire(pod: PodView, cause: RetireCause = "") -> PodView:
    """The first cause is kept. The decider's orders give no cause, because the log has their reasons."""
    return pod if pod.retired else replace(pod, retired=True, retired_for=cause)


def cap(settings: PoolSettings, function: Function) -> float:
    """The most pods that the function may have."""
    if settings.shared or settings.exclusive:
        return 1
    return float("inf") if function.once_only else function.max_pods


def is_over_cap(pods: Iterable[PodView], settings: PoolSettings, function: Function) -> bool:
    loads = (pod.load_of(function.name) for pod in pods if not pod.retired)
    return sum(1 for load in loads if load and load.version == function.version) > cap(settings, function)


def _with_load(pod: PodView, load: CodeLoad) -> PodView:
    return replace(pod, loads=(*(other for other in pod.loads if other.function != load.function), load))
