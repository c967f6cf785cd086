"""The installed policies, and all that an autoscaler needs to know of particular ones."""

from msgspec import msgpack

from tidebook.domain.autoscaler.adaptive import Adaptive
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.policy import Advice, Policy, Situation
from tidebook.domain.errors import BadInput, did_you_mean

# Plug-ins are added at start-up, from the entry point group `tidebook.policies`.
POLICIES: dict[str, type[Policy]] = {"knative": Kpa, "standard": Kpa, "adaptive": Adaptive}


class MissingPolicy(BadInput):
    pass


def policy_named(name: str) -> type[Policy]:
    if name not in POLICIES:
        installed = ", ".join(sorted(POLICIES))
        raise MissingPolicy(f"policy is {name!r}, but must be one of {installed}.{did_you_mean(name, POLICIES)}")
    return POLICIES[name]


def start(workload: Situation, now: float) -> Policy:
    return policy_named(workload.settings.policy).start(workload, now)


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
    if isinstance(policy, Kpa):
        return advice
    # A plug-in may return or remember what the log cannot hold. That must fail here, and not in a commit.
    msgpack.decode(msgpack.encode(policy), type=type(policy))
    return advice and msgpack.decode(msgpack.encode(advice), type=Advice)
