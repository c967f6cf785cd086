"""The installed policies, and all that an autoscaler needs to know of particular ones."""

import math

from msgspec import msgpack

from tidebook.domain.autoscaler.adaptive import Adaptive
from tidebook.domain.autoscaler.hpa import Averages
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.policy import Advice, Band, Policy, Situation
from tidebook.domain.errors import BadInput, did_you_mean

# Plug-ins are added at start-up, from the entry point group `tidebook.policies`.
POLICIES: dict[str, type[Policy]] = {"knative": Kpa, "standard": Kpa, "adaptive": Adaptive, "hpa": Averages}


class MissingPolicy(BadInput):
    pass


def policy_named(name: str) -> type[Policy]:
    if name not in POLICIES:
        installed = ", ".join(sorted(POLICIES))
        raise MissingPolicy(f"policy is {name!r}, but must be one of {installed}.{did_you_mean(name, POLICIES)}")
    return POLICIES[name]


def start(workload: Situation, now: float) -> Policy:
    return policy_named(workload.settings.policy).start(workload, now)


def restart(policy: Policy | None, workload: Situation, now: float) -> Policy:
    """The windows begin anew. A headroom took days to learn, and does not rest on them."""
    fresh = start(workload, now)
    if type(policy) is Adaptive and type(fresh) is Adaptive and fresh.headroom:
        fresh.headroom = policy.headroom or fresh.headroom
    return fresh


def reconfigure(policy: Policy, workload: Situation, now: float) -> Policy:
    """The policy to go on with after the settings have changed."""
    wanted = policy_named(workload.settings.policy)
    if {wanted, type(policy)} == {Kpa, Adaptive}:
        # These two keep the same windows, so a change from one to the other forgets no load.
        policy = wanted(*(getattr(policy, name) for name in Kpa.__struct_fields__))
    if type(policy) is not wanted:
        return start(workload, now)
    policy.reconfigure(workload, now)
    return policy


def advise(policy: Policy, workload: Situation, now: float) -> Advice | None:
    advice = policy.advise(workload, now)
    if isinstance(policy, Kpa | Averages):
        return advice
    # A plug-in may return or remember what the log cannot hold. That must fail here, and not in a commit.
    msgpack.decode(msgpack.encode(policy), type=type(policy))
    return advice and msgpack.decode(msgpack.encode(advice), type=Advice)


def is_built_in(policy: Policy) -> bool:
    return type(policy) in (Kpa, Adaptive)


def can_repeat(policy: Policy) -> bool:
    """Whether a simulation of rates may give it a run of equal samples as one."""
    return type(policy) in (Kpa, Adaptive, Averages)


def expires_at(policy: Policy, workload: Situation, now: float) -> float:
    return policy.expires_at(workload, now) if isinstance(policy, Kpa) else math.inf


def has_band(policy: Policy) -> bool:
    """A band that is inherited says nothing of the advice of a subclass."""
    return "band" in vars(type(policy))


def can_rest(policy: Policy) -> bool:
    """A policy that gives a band expects every sample, unless it also says how to do without them."""
    return is_built_in(policy) or not has_band(policy) or "rest" in vars(type(policy))


def band(policy: Policy, workload: Situation, load: float, advice: Advice, one_source: bool) -> Band | None:
    """Call it just after that advice. For a policy with no band of its own, it is good enough only for a simulation."""
    if type(policy) is Kpa:
        return policy.band_of(workload, load, advice.at, one_source)
    if is_built_in(policy):
        return policy.band(workload, load, advice.at)
    try:
        if has_band(policy):
            given = policy.band(workload, load, advice.at)
        else:
            until = min(policy.steady_until(workload, advice.at), advice.next_at or math.inf) if not load else 0.0
            given = Band(0.0, 0.0, until)
        return msgpack.decode(msgpack.encode(given), type=Band)
    except Exception:
        # A replay asks for no band, so a failure here must leave no trace in the log.
        return None
