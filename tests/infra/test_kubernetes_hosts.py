"""A resource cannot list a host that would lead another namespace's traffic to it."""

import pytest

from tests.support.manifests import served
from tests.support.scripted_cluster import ScriptedCluster

OWNER, RIVAL = "shop/cart", "lab/rival"


def given(resource, *hosts):
    return resource | {"status": {"hosts": hosts, "observedGeneration": 1}}


def listed_hosts(cluster, name):
    """Without the three names of its Service."""
    return list(cluster.workloads[name].hosts[3:])


@pytest.mark.parametrize(
    ("held", "wanted", "rival", "is_refused"),
    [
        ("a.example.com", "a.example.com", RIVAL, True),
        ("a.example.com", "*.example.com", RIVAL, True),
        ("a.b.example.com", "*.example.com", RIVAL, True),
        ("*.example.com", "a.example.com", RIVAL, True),
        ("*.example.com", "*.example.com", RIVAL, True),
        ("*.example.com", "*.b.example.com", RIVAL, True),
        ("*.b.example.com", "*.example.com", RIVAL, True),
        ("*.example.com", "example.com", RIVAL, False),
        ("*.example.com", "a.myexample.com", RIVAL, False),
        ("*.example.com", "a.example.com", "shop/sibling", False),
        ("a.example.com", "*.example.com", "shop/sibling", False),
        ("*.example.com", "*.example.com", "shop/sibling", True),
    ],
)
async def test_a_host_stays_with_the_first_to_have_it_even_against_an_older_resource(
    stack, held, wanted, rival, is_refused
):
    target, owner = served(OWNER, hosts=[held])
    cluster = await ScriptedCluster(target, owner, *served(rival, created="2020-01-01")).start(stack)
    await cluster.put(given(owner, *cluster.status(OWNER)["hosts"]))

    await cluster.put(served(rival, created="2020-01-01", hosts=[wanted])[1])

    assert (listed_hosts(cluster, OWNER), listed_hosts(cluster, rival)) == ([held], [] if is_refused else [wanted])
    if is_refused:
        assert cluster.condition(rival, "Accepted")[1] == "HostTaken"
        cause = cluster.condition(rival, "Accepted")[2]
        assert (wanted in cause, OWNER in cause) == (True, rival != RIVAL)
        await cluster.delete(owner)
        assert listed_hosts(cluster, rival) == [wanted]


@pytest.mark.parametrize("host", ["cart.shop", "10.96.0.7", "*.cluster.local"])
@pytest.mark.parametrize("is_handed_back", [False, True])
async def test_a_services_own_names_and_address_are_never_anothers(stack, host, is_handed_back):
    metadata = {"name": "cart", "labels": {"tidebook.dev/autoscaler": "cart"}}
    service = {"kind": "Service", "metadata": metadata, "spec": {"clusterIP": "10.96.0.7", "ports": [{"port": 80}]}}
    target, rival = served(RIVAL, created="2020-01-01", hosts=[host, "203.0.113.7"])
    owner = () if is_handed_back else served(OWNER)

    cluster = await ScriptedCluster(service, *owner, target, given(rival, host)).start(stack)

    assert (listed_hosts(cluster, RIVAL), cluster.condition(RIVAL, "Accepted")[1]) == (["203.0.113.7"], "HostTaken")


async def test_a_refused_wildcard_keeps_no_host_from_a_third(stack):
    target, owner = served(OWNER, hosts=["a.example.com"])
    rival_target, rival = served(RIVAL, created="2020-01-01", hosts=["*.example.com"])
    holders = target, given(owner, "a.example.com"), rival_target, given(rival)

    cluster = await ScriptedCluster(*holders, *served("bank/third", hosts=["b.example.com"])).start(stack)

    assert (listed_hosts(cluster, RIVAL), listed_hosts(cluster, "bank/third")) == ([], ["b.example.com"])


async def test_the_scaling_of_a_wildcards_workload_does_not_replan_those_under_it(stack):
    target, owner = served(OWNER, hosts=["*.example.com"])
    owner = given(owner, "*.example.com")
    cluster = await ScriptedCluster(target, owner, *served("shop/sibling", hosts=["a.example.com"])).start(stack)

    await cluster.put(owner | {"status": owner["status"] | {"desiredReplicas": 3}})

    assert cluster.planned == [OWNER]
