"""What the commands do to a pool pod. A pod only moves forwards, so an older or repeated command changes nothing."""

from msgspec.structs import replace

from tidebook.domain.pool.observations import Load, PodView, RetireCause


def begin(pod: PodView, load: Load, shared: bool) -> PodView:
    """Comes before any code is sent, so that not even a crash can give the pod to another function."""
    earlier = pod.load_of(load.function)
    retry = earlier is None or (earlier.state != "serving" and earlier.claim != load.claim)
    free = retry if shared else not pod.loads
    return _with(pod, load) if free and not pod.retired else pod


def is_loading(pod: PodView, load: Load) -> bool:
    found = pod.load_of(load.function)
    return found is not None and (found.claim, found.state) == (load.claim, "loading") and not pod.retired


def finish(pod: PodView, load: Load, shared: bool) -> PodView:
    if not is_loading(pod, load):
        return pod
    return replace(_with(pod, load), retired=load.state == "failed" and not shared)


def retire(pod: PodView, cause: RetireCause = "") -> PodView:
    """The first cause stands. The decider's own orders give none, as the log has theirs."""
    return pod if pod.retired else replace(pod, retired=True, retired_for=cause)


def _with(pod: PodView, load: Load) -> PodView:
    return replace(pod, loads=(*(other for other in pod.loads if other.function != load.function), load))
