"""What a NetworkPolicy says about who may connect to a pod. There is no state here."""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from ipaddress import ip_network
from typing import NamedTuple

from tidebook.infra.kubernetes import selectors
from tidebook.infra.kubernetes.api import Kind, Object
from tidebook.infra.kubernetes.cache import Cache, Source
from tidebook.infra.platform.networks import Networks

# Every namespace has this label, with its own name.
NAME_LABEL = "kubernetes.io/metadata.name"
# Of several labels, these are the likeliest to belong to one workload alone.
_WORKLOAD_LABELS = ("app", "app.kubernetes.io/name")
_LEADING_ZEROS = re.compile(r"(?<![0-9a-fA-F])0+(?=[0-9])")


@dataclass(frozen=True)
class Peer:
    """The pods that match one selector, in the namespaces that match another."""

    text: str
    namespace_selector: Object = field(compare=False)
    pod_selector: Object = field(compare=False)

    @classmethod
    def of(cls, namespace_selector: Object, pod_selector: Object) -> "Peer":
        text = f"{selectors.selector_text(namespace_selector)} / {selectors.selector_text(pod_selector)}"
        return cls(text, namespace_selector, pod_selector)

    @property
    def namespace(self) -> str | None:
        """The only namespace that it can match, if it names one."""
        name: str | None = (self.namespace_selector.get("matchLabels") or {}).get(NAME_LABEL)
        return name

    @property
    def namespace_label(self) -> tuple[str, str] | None:
        """One label that all its namespaces have."""
        labels: dict[str, str] = self.namespace_selector.get("matchLabels") or {}
        return min(labels.items(), key=lambda label: label[0] != NAME_LABEL, default=None)

    @property
    def needs_namespace_labels(self) -> bool:
        keys = [term["key"] for term in self.namespace_selector.get("matchExpressions") or ()]
        keys += self.namespace_selector.get("matchLabels") or ()
        return any(key != NAME_LABEL for key in keys)

    def covers(self, namespace: str, labels: dict[str, str] | None) -> bool:
        """`labels` is None if they are unknown. That is not the same as having none, which `NotIn` would match."""
        if labels is None and self.needs_namespace_labels:
            return False
        return selectors.matches((labels or {}) | {NAME_LABEL: namespace}, self.namespace_selector)


@dataclass(frozen=True)
class Block:
    """An `ipBlock`."""

    text: str
    networks: Networks = field(compare=False)


# A caller that any one of these matches is admitted.
Admitted = frozenset[Peer | Block]
_EVERY_POD = Peer.of({}, {})


class Rule(NamedTuple):
    # If either is empty, it sets no limit.
    ports: tuple[Object, ...]
    peers: tuple[Peer | Block, ...]


class Destination(NamedTuple):
    """A port of a pod, or of one that is yet to be made."""

    namespace: str
    labels: dict[str, str]
    port: int
    port_names: dict[str, int]


def _networks(cidrs: Iterable[str]) -> Networks:
    """The API server takes host bits and leading zeros, which Python refuses."""
    return Networks(ip_network(_LEADING_ZEROS.sub("", cidr), strict=False) for cidr in cidrs)


def _block(block: Object) -> Block:
    exceptions = block.get("except") or ()
    text = " ".join([block["cidr"], *sorted(exceptions)])
    try:
        return Block(text, _networks([block["cidr"]]) - _networks(exceptions))
    except ValueError:
        # A policy that could not be read would be passed over, and leave its pods open to all.
        return Block(text, Networks())


def _peer(peer: Object, namespace: str) -> Peer | Block:
    if "ipBlock" in peer:
        return _block(peer["ipBlock"])
    if not peer.keys() & {"namespaceSelector", "podSelector"}:
        # It is of a kind that a later Kubernetes has added.
        return Block("unknown", Networks())
    own_namespace = {"matchLabels": {NAME_LABEL: namespace}}
    return Peer.of(peer.get("namespaceSelector", own_namespace), peer.get("podSelector", {}))


def _trim_policy(policy: Object) -> Object:
    metadata = {key: policy["metadata"][key] for key in ("namespace", "name")}
    spec = policy.get("spec", {})
    rules = []
    for rule in spec.get("ingress") or ():
        peers = tuple(_peer(peer, metadata["namespace"]) for peer in rule.get("from") or ())
        rules.append(Rule(tuple(rule.get("ports") or ()), peers))
    return {
        "metadata": metadata,
        "isolates": "Ingress" in (spec.get("policyTypes") or ["Ingress"]),
        "selector": spec.get("podSelector", {}),
        "rules": tuple(rules),
    }


def _index_policy(policy: Object) -> Iterator[Hashable]:
    """By one label that a pod must have, so that a policy for one workload concerns no other."""
    if policy["isolates"]:
        labels = policy["selector"].get("matchLabels") or {}
        key = min(labels, key=lambda key: key not in _WORKLOAD_LABELS, default="")
        yield "selects", policy["metadata"]["namespace"], key, labels.get(key, "")


POLICIES = Source(Kind("networking.k8s.io/v1", "networkpolicies"), _index_policy, _trim_policy)


def isolating(cache: Cache, destination: Destination) -> list[Object]:
    """The policies that limit who may connect to it."""
    policies = []
    for label in ("", ""), *destination.labels.items():
        policies += cache.find(POLICIES, ("selects", destination.namespace, *label))
    return [policy for policy in policies if selectors.matches(destination.labels, policy["selector"])]


def admitted(policies: list[Object], destination: Destination) -> Admitted | None:
    """Who those policies admit between them. None means anyone."""
    if not policies:
        return None
    peers: set[Peer | Block] = set()
    for policy in policies:
        for rule in policy["rules"]:
            if rule.ports and not any(_is_port(port, destination) for port in rule.ports):
                continue
            if not rule.peers:
                return None
            peers.update(rule.peers)
    if _EVERY_POD in peers:
        # Other selectors add nothing. Without them, such workloads share one list of the cluster's pods.
        peers = {peer for peer in peers if peer == _EVERY_POD or isinstance(peer, Block)}
    return frozenset(peers)


def _is_port(port: Object, destination: Destination) -> bool:
    if port.get("protocol", "TCP") != "TCP":
        return False
    if "port" not in port:
        return True
    first = port["port"]
    if isinstance(first, str):
        return destination.port_names.get(first) == destination.port
    return bool(first <= destination.port <= (port.get("endPort") or first))
