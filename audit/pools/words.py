"""A pool's events in plain words."""

from tidebook.audit.units import milliseconds, moment, number, plural, pods, span, with_problems
from tidebook.domain.events import Event
from tidebook.domain.pool import events as e

REASONS = {
    "Created": "it was created",
    "Found": "it was found running",
    "Ready": "it is ready",
    "Unready": "it is no longer ready",
    "Claimed": "it was claimed",
    "Loading": "it is being sent its code",
    "Loaded": "its code has loaded",
    "Freed": "no function has loaded into it",
    "LoadFailed": "its code did not load",
    "Broken": "it restarted or stopped being ready, and may have lost its code",
    "RequestTimedOut": "a request in it got no answer within its function's timeout",
    "LeaseExpired": "a slot in it was held for its function's whole timeout, so a request hung or its release was lost",
    "OverCap": "with a pod that the log did not yet know of, its function would have passed its cap on pods",
    "StayedUnready": "it stopped being ready, and did not recover",
    "FoundRetired": "it was found retired",
    "FunctionRemoved": "its function was deleted",
    "FunctionChanged": "its function has changed",
    "RuntimeChanged": "the pool has a new runtime",
    "UsedOnce": "its function takes one request for each pod",
    "Idle": "it had no request for the idle timeout",
    "Deleted": "it was deleted",
    "Vanished": "it ended or was deleted with no order from the pool, and the log does not know what did that",
    "Stopped": "Tidebook stopped it as it shut down",
    "Missing": "it went while Tidebook was not watching, so neither the time nor the cause is known",
    "PoolRemoved": "its pool was deleted",
    "drained": "its requests have ended",
    "drain_timeout": "the drain timeout is over",
    "never_served": "it had no requests to wait for",
    "kept_long_enough": "it has been kept long enough to be looked into",
    "superseded": "a later failed pod is kept instead",
}
_UNSERVED = {
    "left": "its callers left",
    "timed_out": "it timed out",
    "not_needed": "it was no longer needed",
    "expired": "the process that asked for the pod was no longer heard from",
    "failed": "the code did not load",
}


def failure(code: str) -> str:
    return "it took longer than the start timeout" if code == "timed_out" else code


def failed_start(event: Event | None) -> str | None:
    """The whole cause, if the event is a start that failed. Each such start has one `LoadChanged` or `ClaimEnded`."""
    match event:
        case e.LoadChanged(state="failed"):
            return f"{event.function} did not load in {event.pod}: {failure(event.failure)}"
        # Fission's router leaves before the start timeout, so a caller that left a pool in trouble counts too.
        case e.ClaimEnded(pod="") if event.outcome == "timed_out" or (event.outcome == "left" and event.problems):
            found = f"having found {pods(event.warm)} warm" if event.warm else "having found none warm"
            return with_problems(f"{event.function} got no pod in {span(event.queued_s)}, {found}", event.problems)
    return None


def why_moved(event: e.PodMoved) -> str:
    return REASONS[event.reason] + (f", at {moment(event.stopped_at)}" if event.stopped_at else "")


def burst(claims: int, refill_s: float) -> str:
    rate = number(round(claims / max(refill_s, 0.001), 1))
    return f"{plural(claims, 'claim')} in the {span(refill_s)} that a pod takes to start ({rate} a second)"


def claim_ended(event: e.ClaimEnded, at: float) -> str:
    took = milliseconds(max(0.0, at - event.asked_at) if event.pod else event.queued_s)
    found = f"{pods(event.warm)} warm" if event.warm else "the pool empty"
    if event.outcome == "started_directly":
        return f"{event.function} waited {took} for an order that did not come, and was then started directly"
    if event.outcome != "served":
        where = f"in {event.pod}" if event.pod else f"with no pod, having found {found}"
        return with_problems(
            f"A start of {event.function} ended after {took} {where}: {_UNSERVED[event.outcome]}", event.problems
        )
    rest = milliseconds(max(0.0, at - event.asked_at - event.queued_s - event.load_s))
    return (
        f"{event.pod} started {event.function} in {took}, having found {found}: {milliseconds(event.queued_s)} "
        f"to get a pod, {milliseconds(event.load_s)} to load the code, and {rest} for the command and its report"
    )


def _ordered(again: bool) -> str:
    return "again ordered" if again else "ordered"


def describe(event: Event, at: float) -> str | None:
    match event:
        case e.PoolConfigured(settings):
            fixed = settings.min_size == settings.max_size
            size = settings.min_size if fixed else f"{settings.min_size} to {settings.max_size}"
            shared = ", shared by its functions" if settings.shared else ""
            return f"A pool of {size}{shared}, with runtime {settings.runtime}"
        case e.PoolChanged():
            return with_problems(f"The pool is kept at {pods(event.replicas)}", event.problems)
        case e.PoolResized():
            why = {
                "claims": f"for {burst(event.claims, event.refill_s)}",
                "max_size": f"its maximum, though it had {burst(event.claims, event.refill_s)}",
                "min_size": "its minimum",
                "new_runtime": "so that pods of an earlier runtime can be replaced",
                "adopted": "starting from the size that was found",
                "woken": "as it had been raised directly, when a request waited and no order came",
                "drift": "as something else changed it",
                "unconfirmed": "as the last command does not show yet",
            }
            return f"Size {event.previous} → {event.replicas}, {why[event.reason]}"
        case e.FunctionConfigured(name, function):
            limits = f"{function.requests_per_pod} at once in each of up to {pods(function.max_pods)}"
            return f"Function {name}, version {function.version}: {'once only' if function.once_only else limits}"
        case e.FunctionRemoved():
            return f"Function {event.function} was deleted"
        case e.ClaimMade():
            return f"{event.function} needs a pod, and finds {event.warm} warm"
        case e.ClaimEnded():
            return claim_ended(event, at)
        case e.PodClaimed():
            return f"{event.pod} is {_ordered(event.again)} to load {event.function}"
        case e.StartedDirectly():
            return (
                f"{event.pod} was taken directly for {event.function} at {moment(event.started_at)}, "
                "as a request waited and no order came"
            )
        case e.LoadChanged():
            done = {
                "serving": f"loaded {event.function} in {milliseconds(event.load_s)}",
                "failed": f"failed to load {event.function}: {failure(event.failure)}",
            }
            return f"{event.pod} {done.get(event.state, f'is loading {event.function}')}"
        case e.PodMoved():
            return f"{event.pod} is {event.phase} ({event.stage}): {why_moved(event)}"
        case e.PodTroubled():
            return f"{event.pod}: {event.problem or 'no longer in trouble'}"
        case e.PodDismissed():
            order = "take no more requests" if event.action == "retire" else "go"
            return f"{event.pod} is {_ordered(event.again)} to {order}: {REASONS[event.reason]}"
    return None
