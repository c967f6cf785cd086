"""Whom the gateway admits to a workload, by Kubernetes' rules for a NetworkPolicy's ingress."""

import random
from ipaddress import ip_address, ip_network

import pytest

from tests.support.manifests import (
    admitting,
    block,
    expression,
    in_namespace,
    labelled,
    namespace,
    pod,
    policy,
    served,
)
from tests.support.scripted_cluster import ScriptedCluster
from tidebook.infra.kubernetes.api import ROUTES
from tidebook.infra.kubernetes.plan import EVENTS
from tidebook.infra.platform.networks import Networks

CART = "shop/cart"
CALLERS = {
    "web": "10.1.0.1",
    "web6": "fd00::1",
    "job": "10.1.0.2",
    "bank_web": "10.2.0.1",
    "lab_web": "10.3.0.1",
    "gateway": "10.9.0.1",
    "node": "192.168.0.1",
    "finished": "10.1.0.9",
    "outside": "203.0.113.7",
}
GATEWAYS = {
    "kind": "EndpointSlice",
    "metadata": {"namespace": "tidebook", "name": "g", "labels": {"kubernetes.io/service-name": "tidebook-gateway"}},
    "ports": [{"name": "http", "port": 8000}],
    "endpoints": [{"addresses": [CALLERS["gateway"]]}],
}
CLUSTER = (
    *served(CART),
    GATEWAYS,
    namespace("shop", env="prod"),
    namespace("bank", env="prod"),
    namespace("lab"),
    namespace("tidebook"),
    pod("shop/web", "10.1.0.1", "fd00:0:0::1", app="web"),
    pod("shop/job", "10.1.0.2", app="job", batch="yes"),
    pod("bank/web", "10.2.0.1", app="web"),
    pod("lab/web", "10.3.0.1", app="web"),
    pod("tidebook/gateway", "10.9.0.1", app="tidebook"),
    pod("shop/agent", "192.168.0.1", spec={"hostNetwork": True}, app="web"),
    pod("shop/done", "10.1.0.9", phase="Succeeded", app="web"),
)
WEB, JOB = ({"podSelector": labelled(app=app)} for app in ("web", "job"))
PROD = {"namespaceSelector": labelled(env="prod")}
ANYONE = None


def admitted(cluster, name=CART):
    callers = cluster.workloads[name].callers
    return callers and " ".join(who for who, ip in CALLERS.items() if callers.admits(ip))


def job_on(*ports):
    return [policy({"from": [JOB], "ports": ports})]


CASES = {
    "no policy": ([], ANYONE),
    "a policy for other pods": ([admitting(JOB, podSelector=labelled(app="other"))], ANYONE),
    "a policy that needs a second label": ([admitting(JOB, podSelector=labelled(app="cart", tier="x"))], ANYONE),
    "a policy of another namespace": ([admitting(JOB, where="bank")], ANYONE),
    "egress only, whatever its ingress": ([admitting(JOB, policyTypes=["Egress"])], ANYONE),
    "egress rules with no types": ([policy(egress=[{}])], ""),
    "default deny": ([policy(podSelector={}, policyTypes=["Ingress"])], ""),
    "selected by an expression": ([admitting(JOB, podSelector=expression("app", "Exists"))], "job"),
    "an empty rule": ([policy({})], ANYONE),
    "an empty from": ([admitting()], ANYONE),
    "an open policy beside a closed one": ([policy(), policy({}, name="open")], ANYONE),
    "two policies add up": ([admitting(JOB), admitting(WEB, name="more")], "web web6 job"),
    "pods of its own namespace": ([admitting(WEB)], "web web6"),
    "all pods of its own namespace": ([admitting({"podSelector": {}})], "web web6 job"),
    "all pods of all namespaces": (
        [admitting({"namespaceSelector": {}}, JOB)],
        "web web6 job bank_web lab_web gateway",
    ),
    "namespace and pod together": ([admitting(PROD | WEB)], "web web6 bank_web"),
    "namespace and pod apart": ([admitting(in_namespace("lab"), JOB)], "job lab_web"),
    "the gateways alone": ([admitting(in_namespace("tidebook"))], "gateway"),
    "In": ([admitting({"podSelector": expression("app", "In", "job", "x")})], "job"),
    "NotIn, without the label": (
        [admitting({"namespaceSelector": expression("env", "NotIn", "prod")})],
        "lab_web gateway",
    ),
    "DoesNotExist": ([admitting({"podSelector": expression("batch", "DoesNotExist")})], "web web6"),
    "a block with exceptions": ([admitting(block("10.0.0.0/8", "10.1.0.0/16", "10.9.0.1/32"))], "bank_web lab_web"),
    "an exception is no ban": ([admitting(block("10.1.0.0/24", "10.1.0.0/28"), JOB)], "job"),
    "a block has one family": ([admitting(block("::/0"))], "web6"),
    "a node by its address": ([admitting(block("192.168.0.0/24"))], "node"),
    "a block with host bits and zeros": ([admitting(block("203.000.113.099/24"))], "outside"),
    "a block that cannot be read": ([admitting(block("0.0.0.0/0", "what"), JOB)], "job"),
    "a peer of an unknown kind": ([admitting({"serviceAccount": "x"})], ""),
    "its port": (job_on({"port": 1}, {"port": 8012, "protocol": "TCP"}), "job"),
    "the Service's port": (job_on({"port": 80}), ""),
    "its port by name": (job_on({"port": "web"}), "job"),
    "another name": (job_on({"port": "metrics"}), ""),
    "a range that ends at it": (job_on({"port": 8000, "endPort": 8012}), "job"),
    "a range that ends before it": (job_on({"port": 8000, "endPort": 8011}), ""),
    "all of TCP": (job_on({"protocol": "TCP"}), "job"),
    "UDP": (job_on({"port": 8012, "protocol": "UDP"}), ""),
    "another port is open to all": ([policy({"ports": [{"port": 9090}]}, {"from": [JOB]})], "job"),
}


@pytest.mark.parametrize(("policies", "expected"), CASES.values(), ids=CASES)
async def test_the_policies_admit(stack, policies, expected):
    cluster = await ScriptedCluster(*CLUSTER, *policies).start(stack)

    assert admitted(cluster) == expected


async def test_a_socket_of_both_families_shows_the_same_caller(stack):
    cluster = await ScriptedCluster(*CLUSTER, admitting(JOB, block("203.0.113.0/24"))).start(stack)
    addresses = "::ffff:10.1.0.2", "::ffff:203.0.113.7", "::ffff:10.1.0.1", None

    assert list(map(cluster.workloads[CART].callers.admits, addresses)) == [True, True, False, False]


async def test_a_caller_must_be_admitted_by_every_ready_pod_and_at_zero_by_the_template(stack):
    by_version = (
        admitting(WEB, JOB, block("10.2.0.0/15"), name="old", podSelector=labelled(version="1")),
        admitting(PROD | WEB, block("10.3.0.0/24"), name="new", podSelector=labelled(version="2")),
    )
    old, new = (pod(f"shop/v{n}", f"10.1.1.{n}", ready=True, app="cart", version=n) for n in "12")
    cluster = await ScriptedCluster(*CLUSTER, *by_version).start(stack)
    assert admitted(cluster) is ANYONE

    await cluster.put(old, pod("shop/v2", app="cart", version="2"))
    assert admitted(cluster) == "web web6 job bank_web lab_web"
    await cluster.put(new)
    assert admitted(cluster) == "web web6 bank_web lab_web"


async def test_a_port_name_is_the_pods_own_and_only_for_tcp(stack):
    def cart(protocol):
        ports = [{"name": "api", "containerPort": 8012, "protocol": protocol}]
        return pod("shop/c", "10.1.1.1", ready=True, spec={"containers": [{"name": "c", "ports": ports}]}, app="cart")

    cluster = await ScriptedCluster(*CLUSTER, *job_on({"port": "api"}), cart("TCP")).start(stack)
    assert admitted(cluster) == "job"
    await cluster.put(cart("UDP"))
    assert admitted(cluster) == ""


async def test_a_reused_address_is_judged_by_the_pod_that_has_it_now(stack):
    cluster = await ScriptedCluster(*CLUSTER, admitting(JOB)).start(stack)
    heir = pod("lab/heir", CALLERS["job"])

    await cluster.put(heir)
    assert admitted(cluster) == ""
    await cluster.delete(heir)
    await cluster.put(pod("shop/job", CALLERS["job"], ending=True, app="job"))
    # It may have work to finish.
    assert admitted(cluster) == "job"
    await cluster.put(heir, pod("shop/next", CALLERS["finished"], app="job"))
    assert admitted(cluster) == "finished"


async def test_a_pod_of_a_namespace_that_is_not_yet_known_is_not_taken_to_lack_a_label(stack):
    outside_prod = admitting({"namespaceSelector": expression("env", "NotIn", "prod")} | JOB)
    cluster = await ScriptedCluster(*CLUSTER, outside_prod).start(stack)

    await cluster.put(pod("new/job", CALLERS["outside"], app="job"))
    assert admitted(cluster) == ""
    await cluster.put(namespace("new"))
    assert admitted(cluster) == "outside"
    await cluster.put(namespace("new", env="prod"))
    assert admitted(cluster) == ""


async def test_a_callers_coming_is_one_change_and_a_policy_concerns_only_its_own_workloads(stack):
    names = [f"shop/w{number}" for number in range(50)]
    workloads = [each for name in names for each in served(name)]
    cluster = await ScriptedCluster(*CLUSTER, *workloads, admitting(JOB, podSelector={})).start(stack)
    (callers,) = {workload.callers for workload in cluster.workloads.values()}
    changes = []
    callers.listeners.append(lambda *change: changes.append(change))
    newcomer = pod("shop/new", "10.1.0.3", app="job")

    await cluster.put(newcomer, pod("shop/new", "10.1.0.3", ready=True, app="job"), namespace("shop", env="test"))
    assert cluster.planned == []
    await cluster.delete(newcomer)
    assert (changes, cluster.planned) == ([("10.1.0.3", True), ("10.1.0.3", False)], [])

    await cluster.put(admitting(WEB, name="more"))
    assert (cluster.planned, admitted(cluster), admitted(cluster, names[0])) == ([CART], "web web6 job", "job")


async def test_callers_that_no_workload_has_are_forgotten(stack):
    cluster = await ScriptedCluster(*CLUSTER, admitting(JOB, PROD)).start(stack)

    await cluster.put(admitting(WEB))
    await cluster.delete(served(CART)[0])

    assert not any(value for value in vars(cluster.platform._policies).values() if isinstance(value, dict))


@pytest.mark.parametrize(
    ("process", "reads_policies", "has_callers"),
    [
        ({"writes": ROUTES}, True, True),
        ({"gateway": False}, True, False),
        ({"gateway": False, "writes": None}, False, False),
    ],
    ids=["a gateway", "an executor", "a scraper"],
)
async def test_only_a_gateway_keeps_track_of_callers(stack, process, reads_policies, has_callers):
    cluster = await ScriptedCluster(*CLUSTER, admitting(JOB)).start(stack, **process)

    assert ("networkpolicies" in cluster.listed, bool(cluster.workloads[CART].callers)) == (reads_policies, has_callers)


async def test_the_status_says_when_the_gateways_are_shut_out(stack):
    cluster = await ScriptedCluster(*CLUSTER).start(stack, gateway=False)
    assert cluster.condition(CART, "Reachable") is None

    await cluster.put(admitting(WEB))
    status, reason, message = cluster.condition(CART, "Reachable")
    assert (status, reason) == ("False", "GatewaysShutOut")
    assert "(limits)" in message and "kubernetes.io/metadata.name: tidebook" in message

    assert [write.body["message"] for write in cluster.plans[CART].writes if write.kind == EVENTS] == [message]
    # Once the status shows it, another change of the status is no reason for another Event.
    await cluster.put(served(CART)[1] | {"status": cluster.status(CART) | {"readyReplicas": 9}})
    assert cluster.status(CART) and EVENTS not in [write.kind for write in cluster.plans[CART].writes]

    await cluster.put(admitting(WEB, {"namespaceSelector": labelled(role="scaling")}))
    await cluster.put(namespace("tidebook", role="scaling"))
    assert cluster.condition(CART, "Reachable")[:2] == ("True", "Restricted")


@pytest.mark.parametrize(
    ("peers", "expected", "reason"),
    [
        ([JOB, in_namespace("tidebook")], "job", "Restricted"),
        ([in_namespace("shop") | JOB, block("10.2.0.0/16")], "job bank_web", "Restricted"),
        ([JOB, in_namespace("bank")], "job", "CallersUnknown"),
        ([{"namespaceSelector": {}}], "web web6 job", "CallersUnknown"),
        ([{"namespaceSelector": expression("env", "NotIn", "prod")}], "", "CallersUnknown"),
    ],
)
async def test_in_one_namespace_callers_that_cannot_be_identified_are_refused(stack, peers, expected, reason):
    cluster = await ScriptedCluster(*CLUSTER, admitting(*peers)).start(stack, namespace="shop")

    assert (admitted(cluster), cluster.condition(CART, "Reachable")[1]) == (expected, reason)
    assert "namespaces" not in cluster.listed


@pytest.mark.parametrize("seed", range(5))
async def test_after_any_changes_a_gateway_admits_what_a_new_one_would(stack, seed):
    choice = random.Random(seed).choice
    peers = [WEB, JOB, PROD, PROD | WEB, in_namespace("lab"), block("10.0.0.2/31"), {"namespaceSelector": {}} | JOB]
    peers.append({"namespaceSelector": expression("env", "DoesNotExist")})
    objects = {}
    cluster = await ScriptedCluster(*served(CART)).start(stack)

    def anything():
        where, version = choice(["shop", "lab"]), choice("12")
        ips = choice([[], *([f"10.0.0.{number}"] for number in range(4))])
        state = choice([{}, {}, {"ending": True}, {"phase": "Failed"}, {"spec": {"hostNetwork": True}}])
        return choice(
            [
                *[pod(f"{where}/{choice('abc')}", *ips, **state, app=choice(["web", "job"]))] * 6,
                *[namespace(where, **choice([{}, {"env": "prod"}]))] * 2,
                pod(f"shop/v{version}", f"10.5.0.{version}", ready=True, app="cart", version=version),
                admitting(choice(peers), choice(peers), name=version, podSelector=labelled(version=version)),
            ]
        )

    compared = 0
    for step in range(400):
        item = anything()
        key = item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"]
        if key in objects and item["kind"] != "Namespace" and choice(range(4)) == 0:
            await cluster.delete(objects.pop(key))
        else:
            objects[key] = item
            await cluster.put(item)
        callers = cluster.workloads[CART].callers
        if callers and step > 100:
            policies, rules = cluster.platform._policies, cluster.plans[CART].isolation.rules
            ips = [f"10.0.0.{number}" for number in range(4)]
            assert [callers.admits(ip) for ip in ips] == [policies.admits(rules, ip) for ip in ips]
            compared += 1

    new = (await ScriptedCluster(*served(CART), *objects.values()).start(stack)).workloads[CART].callers
    assert compared > 50 and (new and (new.name, new.addresses)) == (callers and (callers.name, callers.addresses))


@pytest.mark.parametrize("seed", range(20))
def test_networks_are_sets_of_addresses(seed):
    choose = random.Random(seed)

    def some():
        ends = [f"255.255.255.{choose.randrange(192, 256)}/{choose.randint(27, 32)}" for _ in range(4)]
        beginnings = [f"::{choose.randrange(64):x}/{choose.randint(123, 128)}" for _ in range(4)]
        return [ip_network(text, strict=False) for text in ends + beginnings]

    def addresses(networks):
        return {address for network in networks for address in network}

    left, right = some(), some()

    assert addresses(Networks(left) - Networks(right)) == addresses(left) - addresses(right)
    assert addresses(Networks(left) & Networks(right)) == addresses(left) & addresses(right)
    nearby = addresses(left + right) | {ip_address("0.0.0.0")}
    assert {address for address in nearby if address in Networks(left)} == addresses(left)
