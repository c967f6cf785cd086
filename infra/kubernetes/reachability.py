"""A workload's callers, and the condition that says whether its NetworkPolicies let requests through."""

from tidebook.infra.kubernetes import network_policies, pods, routes
from tidebook.infra.kubernetes.api import Object
from tidebook.infra.kubernetes.ingress_rules import NAME_LABEL, Destination, Peer
from tidebook.infra.kubernetes.network_policies import Isolation, NetworkPolicies
from tidebook.infra.kubernetes.plan import Context, Plan, condition
from tidebook.infra.kubernetes.targets import ScaleTarget

_MOST_NAMED = 8


def isolation(context: Context, plan: Plan, scale_target: ScaleTarget) -> Isolation | None:
    """By the labels of the pods that a request can reach now. With none, by those that a new pod will have."""
    kinds = [(pod["metadata"]["labels"], pod["ports"]) for pod in plan.pods if pod["ready"]]
    if not kinds:
        target = scale_target.object
        kinds = [(target["pod_labels"] or target["selector"].get("matchLabels") or {}, target["ports"])]
    namespace, port = plan.owner["metadata"]["namespace"], plan.owner["spec"]["port"]
    destinations = {str(kind): Destination(namespace, kind[0], port, kind[1]) for kind in kinds}
    return network_policies.isolation(context.cache, destinations.values())


def reachable(context: Context, policies: NetworkPolicies, isolated: Isolation, port: int) -> Object:
    names = ", ".join(isolated.policy_names[:_MOST_NAMED])
    for address, _ in routes.gateways(context, "http"):
        # A gateway whose pod is unknown, as in another namespace, may be one that a selector matches.
        is_known = pods.holders(context.cache, address) or not isolated.peers
        if is_known and not policies.admits(isolated.rules, address):
            namespace = context.settings.gateway_service.partition("/")[0]
            message = (
                f"Its NetworkPolicies ({names}) do not admit the gateways on port {port}, so requests through them "
                f"fail. Add a rule that admits Tidebook's pods, with the namespaceSelector {NAME_LABEL}: {namespace}."
            )
            return condition("Reachable", False, "GatewaysShutOut", message)
    own = context.settings.namespace
    if own and any(_needs_other_namespaces(peer, context) for peer in isolated.peers):
        message = (
            f"Its NetworkPolicies ({names}) admit pods by a namespaceSelector, but this Tidebook reads only the "
            f"pods of {own}, and no namespace's labels. The gateways refuse callers that they cannot identify. "
            "Admit those by an ipBlock too, or install Tidebook for all namespaces."
        )
        return condition("Reachable", False, "CallersUnknown", message)
    return condition("Reachable", True, "Restricted", f"The gateways admit only the callers that {names} admit.")


def _needs_other_namespaces(peer: Peer, context: Context) -> bool:
    """The rule that admits the gateways themselves is for no caller."""
    gateways = context.settings.gateway_service.partition("/")[0]
    return peer.needs_namespace_labels or peer.namespace not in (context.settings.namespace, gateways)
