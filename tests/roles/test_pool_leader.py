"""A pool's leader starts a function when no order comes, and retires a pod that hangs."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support.pool_platform import HELLO, POOL, run
from tidebook.consumers.pools import direct
from tidebook.consumers.pools.orders import PodOrders
from tidebook.domain.commands import Specialize
from tidebook.domain.pool.observations import Claim, CodeLoad, Usage, Withdrawal
from tidebook.infra.fission.executor_api import ApiError


def of(platform, kind):
    return [message for message in platform.reports if isinstance(message, kind)]


def specialize(platform, pod, claim):
    load = CodeLoad(HELLO, "v1", claim, "loading")
    return Specialize(workload=POOL, at=platform.clock(), version=1, pod=pod, load=load, until=platform.clock() + 60)


def order(platform, pod):
    """The decider's answer to the first claim."""
    claim, orders = of(platform, Claim)[0], PodOrders(platform, SimpleNamespace(report=print), platform.clock)
    load = CodeLoad(HELLO, "v1", claim.claim, "loading")
    orders.take(Specialize(workload=POOL, at=platform.clock(), version=1, pod=pod, load=load, until=claim.until))


@pytest.mark.parametrize("settings", [{}, {"shared": True}, {"exclusive": True}])
def test_a_function_gets_one_marked_pod_when_no_order_comes_and_all_its_callers_are_served(settings):
    async def scenario(platform, leader):
        async def call():
            pod = await platform.ask(leader)
            await asyncio.sleep(3)
            await leader.release(HELLO, pod)
            return pod

        assert await asyncio.gather(call(), call(), call()) == ["pod-001"] * 3
        (load,) = platform.view("pod-001").loads
        assert 2 <= load.direct_at - of(platform, Claim)[0].asked_at < 2.5
        assert platform.sent == [("pod-001", HELLO)]
        assert of(platform, Withdrawal)[0].reason == "started_directly"
        # Callers wait only for claims.
        assert platform.urgent == of(platform, Claim)

    run(scenario, settings=settings, max_pods=1)


def test_no_pod_is_taken_directly_while_orders_come_however_long_the_pool_was_empty():
    async def scenario(platform, leader):
        for pod in platform.pool.pods:
            await platform.edit(None, pod, lambda view: replace(view, ready=False))
        asking = platform.ask(leader)
        await asyncio.sleep(20)
        await platform.edit(None, "pod-002", lambda view: replace(view, ready=True))
        await asyncio.sleep(1)
        order(platform, "pod-002")

        assert (await asking, platform.view("pod-002").loads[0].direct_at) == ("pod-002", 0)

    run(scenario)


def test_a_pool_of_none_is_woken_with_a_mark_and_two_functions_get_a_pod_each():
    async def scenario(platform, leader):
        other = replace(platform.pool.functions[HELLO], name="shop/other")
        platform.change(functions=platform.pool.functions | {other.name: other})

        assert await asyncio.gather(platform.ask(leader), platform.ask(leader, other.name)) == ["pod-001", "pod-002"]
        assert (platform.pool.target.replicas, bool(platform.pool.target.mark), platform.now < 8) == (1, True, True)

    run(scenario, size=0)


def test_a_late_order_gives_way_to_a_direct_start_before_any_code_is_sent():
    async def scenario(platform, leader):
        platform.lagging = True
        platform.ask(leader)
        await asyncio.sleep(3)
        order(platform, "pod-002")
        await asyncio.sleep(1)

        assert (platform.sent, platform.view("pod-002").retired_for) == ([("pod-001", HELLO)], "over_cap")

    run(scenario, max_pods=1)


def test_a_direct_start_gives_way_to_an_order_that_its_watch_has_not_shown():
    async def scenario(platform, leader):
        platform.lagging = True
        platform.ask(leader)
        await asyncio.sleep(1.9)
        order(platform, "pod-002")
        await asyncio.sleep(1)

        assert (platform.sent, platform.view("pod-001").retired_for) == ([("pod-002", HELLO)], "over_cap")

    run(scenario, max_pods=1)


def test_code_that_does_not_load_uses_up_only_so_many_pods_while_nothing_deletes_them(monkeypatch):
    async def scenario(platform, leader):
        platform.broken = True
        for cause in "did not load", "did not load", "no order came":
            with pytest.raises(ApiError, match=cause):
                await platform.ask(leader)
        assert len(platform.sent) == 2

    monkeypatch.setattr(direct, "MAX_PODS", 2)
    run(scenario, start_timeout=10)


def test_each_request_of_a_once_only_function_gets_its_own_pod_with_no_order():
    async def scenario(platform, leader):
        pods = await asyncio.gather(*(platform.ask(leader) for _ in range(5)))

        assert (len(set(pods)), len(platform.sent)) == (5, 5)

    run(scenario, once_only=True)


def test_a_pod_in_which_a_request_timed_out_is_offered_to_nobody_and_keeps_its_other_request():
    async def scenario(platform, leader):
        gateway = await platform.leader()
        pod, _ = await asyncio.gather(platform.ask(gateway), platform.ask(gateway))
        waiting, platform.lagging = platform.ask(gateway), True
        await asyncio.sleep(1)
        await gateway.timed_out(HELLO, pod)
        await gateway.release(HELLO, pod)
        await asyncio.sleep(0.5)
        assert (waiting.done(), platform.view(pod).retired_for) == (False, "request_timeout")

        platform.lagging = False
        platform.change()
        assert await waiting != pod
        use = [usage.pods[pod] for usage in of(platform, Usage) if pod in usage.pods and usage.pods[pod].closed][-1]
        assert (use.held, use.busy_until > platform.clock() + 50) == (1, True)

    run(scenario, requests_per_pod=2, max_pods=1)


def test_a_pod_that_makes_fissions_router_time_out_is_retired_and_a_slow_one_is_not():
    async def scenario(platform, leader):
        pods = []
        for seconds in 9.9, 10.01, 1:
            pods.append(await platform.ask(leader))
            await asyncio.sleep(seconds)
            await leader.release(HELLO, pods[-1])

        assert (pods, platform.view("pod-001").retired_for) == (["pod-001", "pod-001", "pod-002"], "lease_expired")

    run(scenario, timeout=10)


def test_an_order_from_a_log_that_has_forgotten_the_functions_pod_gives_way_before_any_code_is_sent():
    async def scenario(platform, leader):
        orders = PodOrders(platform, SimpleNamespace(report=print), platform.clock)
        orders.take(specialize(platform, "pod-001", claim="before the restore"))
        await asyncio.sleep(1)
        orders.take(specialize(platform, "pod-002", claim="after it"))
        await asyncio.sleep(1)

        assert (platform.sent, platform.view("pod-002").retired_for) == ([("pod-001", HELLO)], "over_cap")

    run(scenario, max_pods=1)


def test_a_pod_that_replaces_another_at_the_cap_waits_for_that_ones_slow_retirement():
    async def scenario(platform, leader):
        orders = PodOrders(platform, SimpleNamespace(report=print), platform.clock)
        orders.take(specialize(platform, "pod-001", claim="first"))
        await asyncio.sleep(1)
        edit = platform.edit

        async def slow_for_the_first_pod(pool, pod, change):
            await asyncio.sleep(2 if pod == "pod-001" else 0)
            return await edit(pool, pod, change)

        platform.edit = slow_for_the_first_pod
        orders.retire(POOL, "pod-001", "request_timeout")
        orders.take(specialize(platform, "pod-002", claim="second"))
        await asyncio.sleep(1)
        assert platform.sent == [("pod-001", HELLO)]
        await asyncio.sleep(2)

        assert (platform.sent[1:], platform.view("pod-002").retired) == ([("pod-002", HELLO)], False)

    run(scenario, max_pods=1)
