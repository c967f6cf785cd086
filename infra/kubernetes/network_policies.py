"""Who may call each workload, by its NetworkPolicies. Its pods see only the gateway, so the gateway must judge.

A workload's plan depends on its own pods and policies. The callers' addresses are kept apart from all plans: for each
selector the pods that it matches, and from those, for each set of rules, the `Callers` that the gateways use.
"""

import hashlib
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from ipaddress import ip_address
from typing import NamedTuple

from tidebook.infra.kubernetes import ingress_rules, pods, selectors
from tidebook.infra.kubernetes.api import Kind, Object
from tidebook.infra.kubernetes.cache import Cache, Source
from tidebook.infra.kubernetes.ingress_rules import NAME_LABEL, POLICIES, Admitted, Block, Destination, Peer
from tidebook.infra.platform.callers import Callers
from tidebook.infra.platform.networks import Networks

# What each of a workload's pods admits. The gateway may choose any pod, so a caller must be admitted by all.
Rules = frozenset[Admitted]


def _trim_namespace(namespace: Object) -> Object:
    metadata = namespace["metadata"]
    labels = metadata.get("labels", {}) | {NAME_LABEL: metadata["name"]}
    return {"metadata": {"namespace": "", "name": metadata["name"], "labels": labels}}


NAMESPACES = Source(Kind("v1", "namespaces"), pods.index_labels, _trim_namespace)


class Isolation(NamedTuple):
    """What limits the callers of one workload."""

    policy_names: list[str]
    rules: Rules

    @property
    def peers(self) -> set[Peer]:
        return _peers(self.rules)


def isolation(cache: Cache, destinations: Iterable[Destination]) -> Isolation | None:
    """None if anyone may connect to all of them."""
    names: set[str] = set()
    rules = set()
    for destination in destinations:
        policies = ingress_rules.isolating(cache, destination)
        admitted = ingress_rules.admitted(policies, destination)
        if admitted is not None:
            names.update(policy["metadata"]["name"] for policy in policies)
            rules.add(admitted)
    return Isolation(sorted(names), frozenset(rules)) if rules else None


def _peers(rules: Rules) -> set[Peer]:
    return {peer for admitted in rules for peer in admitted if isinstance(peer, Peer)}


def _blocks(admitted: Admitted) -> list[Networks]:
    return [peer.networks for peer in admitted if isinstance(peer, Block)]


def _new_callers(rules: Rules) -> Callers:
    texts = sorted(sorted(peer.text for peer in admitted) for admitted in rules)
    name = hashlib.sha256(repr(texts).encode()).hexdigest()[:24]
    unions = [Networks(network for block in _blocks(admitted) for network in block) for admitted in rules]
    return Callers(name, reduce(operator.and_, unions))


def _identity(pod: Object | None) -> object:
    """All that makes a pod the caller that it is. Most changes to a pod leave it as it was."""
    return pod and (pod["ips"], pod["metadata"]["labels"], pod["ending"], pod["host_network"])


class NetworkPolicies:
    def __init__(self, cache: Cache, only_namespace: str | None) -> None:
        """Rights in one namespace do not reach any Namespace object, not even that one's own."""
        self._cache, self._only_namespace = cache, only_namespace
        self.needs = [POLICIES] if only_namespace else [POLICIES, NAMESPACES]
        self._rules_of: dict[str, Rules] = {}
        self._workloads: defaultdict[Rules, set[str]] = defaultdict(set)
        self._callers: dict[Rules, Callers] = {}
        self._addresses: dict[Peer, set[str]] = {}
        self._rules_with: defaultdict[Peer, set[Rules]] = defaultdict(set)
        # By a label that a namespace must have, so that a pod is not tried against all that is meant for others.
        self._peers_in: defaultdict[tuple[str, str] | None, set[Peer]] = defaultdict(set)
        cache.follow(pods.PODS).listeners.append(self._pod_changed)
        if not only_namespace:
            cache.follow(NAMESPACES).listeners.append(self._namespace_changed)

    def admits(self, rules: Rules, address: str) -> bool:
        """From the cache alone. A plan that asks comes to depend on that address's pod and its namespace."""
        holders = pods.holders(self._cache, address)
        return all(
            any(ip_address(address) in block for block in _blocks(admitted))
            or any(self._matches(peer, holders) for peer in admitted if isinstance(peer, Peer))
            for admitted in rules
        )

    def callers(self, workload: str, rules: Rules) -> Callers:
        """They are kept up to date until the last workload that has them is released, or given other rules."""
        if rules not in self._callers:
            with self._cache.reading_unrecorded():
                self._add(rules)
        self._workloads[rules].add(workload)
        if self._rules_of.get(workload) != rules:
            self.release(workload)
            self._rules_of[workload] = rules
        return self._callers[rules]

    def release(self, workload: str) -> None:
        rules = self._rules_of.pop(workload, None)
        if rules is None:
            return
        self._workloads[rules].remove(workload)
        if not self._workloads[rules]:
            self._remove(rules)

    def _add(self, rules: Rules) -> None:
        callers = self._callers[rules] = _new_callers(rules)
        for peer in _peers(rules):
            if peer not in self._addresses:
                self._addresses[peer] = set(self._find_addresses(peer))
                self._peers_in[peer.namespace_label].add(peer)
            self._rules_with[peer].add(rules)
            callers.addresses |= self._addresses[peer]
        if len(rules) > 1:
            callers.addresses = {address for address in callers.addresses if self._lists(rules, address)}

    def _remove(self, rules: Rules) -> None:
        del self._workloads[rules], self._callers[rules]
        for peer in _peers(rules):
            self._rules_with[peer].remove(rules)
            if not self._rules_with[peer]:
                del self._rules_with[peer], self._addresses[peer]
                self._peers_in[peer.namespace_label].remove(peer)
            if not self._peers_in[peer.namespace_label]:
                del self._peers_in[peer.namespace_label]

    def _find_addresses(self, peer: Peer) -> Iterator[str]:
        for namespace in self._find_namespaces(peer):
            for pod in pods.selected(self._cache, namespace, peer.pod_selector):
                yield from (ip for ip in pod["ips"] if self._matches(peer, pods.holders(self._cache, ip)))

    def _find_namespaces(self, peer: Peer) -> list[str]:
        if only := self._only_namespace or peer.namespace:
            return [only]
        found = pods.selected(self._cache, "", peer.namespace_selector, NAMESPACES)
        return [namespace["metadata"]["name"] for namespace in found]

    def _matches(self, peer: Peer, holders: list[Object]) -> bool:
        """If several pods claim an address, it may be any one's. A node's is shared by all that runs there."""
        for pod in holders:
            namespace, labels = pod["metadata"]["namespace"], pod["metadata"]["labels"]
            if pod["host_network"] or not selectors.matches(labels, peer.pod_selector):
                return False
            if not peer.covers(namespace, self._labels_of(namespace)):
                return False
        return bool(holders)

    def _labels_of(self, namespace: str) -> dict[str, str] | None:
        found = None if self._only_namespace else self._cache.get(NAMESPACES, "", namespace)
        return found["metadata"]["labels"] if found else None

    def _lists(self, rules: Rules, address: str) -> bool:
        """Whether the address belongs in `Callers.addresses`: a selector matches it, and every pod admits it."""
        unmatched = [
            admitted
            for admitted in rules
            if not any(address in self._addresses[peer] for peer in admitted if isinstance(peer, Peer))
        ]
        if len(unmatched) == len(rules):
            return False
        return all(any(ip_address(address) in block for block in _blocks(admitted)) for admitted in unmatched)

    def _pod_changed(self, old: Object | None, new: Object | None) -> None:
        if self._addresses and _identity(old) != _identity(new):
            for pod in filter(None, (old, new)):
                self._review(pod)

    def _namespace_changed(self, old: Object | None, new: Object | None) -> None:
        namespace = old or new
        if namespace and self._addresses:
            for pod in pods.selected(self._cache, namespace["metadata"]["name"], {}):
                self._review(pod, namespace["metadata"]["labels"].items())

    def _review(self, pod: Object, old_namespace_labels: Iterable[tuple[str, str]] = ()) -> None:
        """Judges anew each address that the pod has, or had."""
        for address in pod["ips"]:
            holders = pods.holders(self._cache, address)
            labels = {None, *old_namespace_labels}
            for each in pod, *pods.claimants(self._cache, address):
                namespace = each["metadata"]["namespace"]
                labels.update((self._labels_of(namespace) or {NAME_LABEL: namespace}).items())
            changed: set[Rules] = set()
            for label in labels:
                for peer in self._peers_in.get(label, ()):
                    if self._matches(peer, holders) != (address in self._addresses[peer]):
                        self._addresses[peer] ^= {address}
                        changed |= self._rules_with[peer]
            for rules in changed:
                self._callers[rules].update(address, self._lists(rules, address))
