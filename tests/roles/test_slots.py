"""Request slots and the claims that they lead to, on a clock that the test moves."""

import asyncio

import pytest
from msgspec.structs import replace

from tidebook.consumers.pools.slots import Slots
from tidebook.domain.pool.observations import Claim, CodeLoad, Function, PodView, PoolSettings, Usage, Withdrawal
from tidebook.infra.fission.executor_api import ApiError
from tidebook.infra.platform.pools import LivePool, PoolPod

HELLO = "shop/hello"


class Desk:
    def __init__(self, pods=(), **function):
        self.now, self.jump, self.sent = 1000.0, 0.0, []
        self.function = Function(name=HELLO, version="v1", **function)
        pool = LivePool(
            name="pool:shop/python",
            settings=PoolSettings(runtime="r", min_size=3, max_size=3),
            executor="cluster",
            deployment_description="the Deployment d in the namespace shop",
            functions={HELLO: self.function},
            pods={name: self.pod(name, "earlier") for name in pods},
            leader="here",
        )
        self.slots = Slots(
            pool, "here", "token", self.sent.append, lambda: self.now + self.jump, lambda: self.now - 900
        )

    def pod(self, name, claim, state="serving"):
        return PoolPod(PodView("r", ready=True, loads=(CodeLoad(HELLO, "v1", claim, state),)), name)

    def change(self, **fields):
        self.slots.update(replace(self.slots.pool, **fields))

    def load(self, name, claim, state="serving"):
        self.change(pods=self.slots.pool.pods | {name: self.pod(name, claim.claim, state)})

    async def ask(self, count=1, **options):
        tasks = [asyncio.create_task(self.slots.acquire(self.function, **options)) for _ in range(count)]
        await asyncio.sleep(0)
        return tasks

    def of(self, kind):
        return [message for message in self.sent if isinstance(message, kind)]

    def use(self, pod, after):
        self.now += after
        self.slots.tick()
        return next(usage.pods[pod] for usage in reversed(self.of(Usage)) if pod in usage.pods)


async def test_a_burst_claims_one_pod_for_each_full_set_of_slots_and_overfills_none():
    desk = Desk(requests_per_pod=4)
    asks = await desk.ask(9)
    claims = desk.of(Claim)
    for number, claim in enumerate(claims):
        desk.load(f"p{number}", claim)

    assert await asyncio.gather(*asks) == ["p0"] * 4 + ["p1"] * 4 + ["p2"]
    assert (len(claims), len(desk.of(Claim)), desk.of(Withdrawal)) == (3, 3, [])


async def test_a_pod_that_this_process_has_loaded_is_offered_before_the_platform_shows_it():
    desk = Desk()
    (asking,) = await desk.ask()
    claim = desk.of(Claim)[0]
    desk.load("p", claim, "loading")
    desk.slots.loaded("p", CodeLoad(HELLO, "v1", claim.claim, "serving"))

    assert (await asyncio.wait_for(asking, 1), desk.of(Withdrawal)) == ("p", [])


async def test_a_claim_is_withdrawn_when_its_caller_leaves_or_gets_another_slot():
    desk = Desk(["p"])
    _, second, third = await desk.ask(3)
    third.cancel()
    await asyncio.sleep(0)
    desk.slots.release("p", HELLO)

    assert await second == "p"
    assert [(each.claim, each.reason) for each in desk.of(Withdrawal)] == [
        (desk.of(Claim)[1].claim, "left"),
        (desk.of(Claim)[0].claim, "not_needed"),
    ]


async def test_a_slot_that_is_never_given_back_expires_unless_it_is_tapped_and_its_pod_is_then_replaced():
    desk = Desk(["p"], max_pods=1, timeout=10)
    await desk.ask()
    desk.now += 9
    desk.slots.tap("p", HELLO)
    assert desk.use("p", after=9).held == 1
    with pytest.raises(ApiError, match="cap of 1 pods"):
        await desk.slots.acquire(desk.function)

    (patient,) = await desk.ask(patient=True)
    desk.use("p", after=2)
    assert (patient.done(), desk.slots.to_retire(), len(desk.of(Claim))) == (False, {"p": "lease_expired"}, 1)
    patient.cancel()


async def test_streams_keep_their_slots_on_the_merged_and_rare_taps_of_fissions_router():
    desk = Desk(["p"], requests_per_pod=3, max_pods=1, timeout=20, streaming=True)
    await desk.ask(3)
    # The first byte comes late, the first tap 35 s after it, and one batch of taps is lost.
    for seconds in 19 + 35, 30, 60, 30:
        assert desk.use("p", after=seconds).held == 3
        desk.slots.tap("p", HELLO)

    assert (desk.use("p", after=96).held, desk.slots.to_retire()) == (0, {})


async def test_a_stream_that_began_under_an_earlier_leader_keeps_its_pod_for_as_long_as_it_is_tapped():
    desk = Desk(["p"], streaming=True)
    for _ in range(20):
        desk.slots.tap("p", HELLO)
        assert desk.use("p", after=30).busy_until > desk.now + 35


@pytest.mark.parametrize("jump", [86400, -86400])
async def test_a_clock_that_jumps_neither_ends_a_lease_nor_lengthens_it(jump):
    desk = Desk(["p"], timeout=10)
    await desk.ask()
    desk.jump = jump
    use = desk.use("p", after=1)

    assert (use.held, use.last_used, use.busy_until) == (1, 1000 + jump, 1012 + jump)
    assert desk.use("p", after=10).held == 0


async def test_a_quick_functions_release_does_not_end_a_slow_ones_lease_in_a_shared_pod():
    desk = Desk(timeout=600)
    quick = Function(name="shop/quick", version="v1", timeout=5)
    loads = tuple(CodeLoad(name, "v1", name, "serving") for name in (HELLO, quick.name))
    desk.change(
        settings=replace(desk.slots.pool.settings, shared=True),
        functions={HELLO: desk.function, quick.name: quick},
        pods={"p": PoolPod(PodView("r", ready=True, loads=loads), "p")},
    )
    await desk.ask()
    desk.slots.release(await desk.slots.acquire(quick), quick.name)

    assert (desk.use("p", after=100).held, desk.slots.to_retire()) == (1, {})


async def test_the_late_release_of_an_expired_lease_does_not_make_a_busy_pod_look_idle():
    desk = Desk(["p"], timeout=10, streaming=True)
    desk.now += 200
    await desk.ask()
    desk.use("p", after=86)
    await desk.ask()
    desk.slots.release("p", HELLO)

    assert desk.use("p", after=1).busy_until == desk.now + 84


async def test_a_new_leader_offers_the_pods_that_it_finds_but_calls_none_idle_for_one_lease():
    desk = Desk(["p", "q"], timeout=30)

    assert desk.use("p", after=1).busy_until == 1030
    assert await desk.slots.acquire(desk.function) == "q"
    assert desk.use("p", after=30).busy_until == 0


async def test_a_once_only_pod_is_offered_once_and_only_by_the_leader_that_claimed_it():
    desk = Desk(["used"], once_only=True, max_pods=1)
    (first,) = await desk.ask()
    desk.load("fresh", desk.of(Claim)[0])
    desk.slots.release(await first, HELLO)
    (second,) = await desk.ask()

    assert (first.result(), second.done(), len(desk.of(Claim))) == ("fresh", False, 2)
    second.cancel()


async def test_a_waiting_claim_is_renewed_and_a_timeout_names_the_pods_troubles():
    desk = Desk(start_timeout=0.05)
    desk.change(pods={"w": PoolPod(PodView("r", problem="Unschedulable: no node has room"), "")})
    with pytest.raises(ApiError, match=r"Deployment d in the namespace shop has no warm pod \(w: Unschedulable"):
        await desk.slots.acquire(desk.function)
    assert desk.of(Withdrawal)[0].reason == "timed_out"

    desk = Desk()
    (waiting,) = await desk.ask()
    desk.now += 4
    desk.slots.tick()
    assert [(claim.claim, claim.at) for claim in desk.of(Claim)] == [(desk.sent[0].claim, at) for at in (1000, 1004)]
    desk.change(functions={})
    with pytest.raises(ApiError, match="has been deleted"):
        await waiting


async def test_code_that_does_not_load_fails_all_who_wait_and_uses_up_no_more_pods():
    desk = Desk()
    asks = await desk.ask(3)
    desk.load("p", desk.of(Claim)[0], "failed")

    assert [error.status for error in await asyncio.gather(*asks, return_exceptions=True)] == [500] * 3
    assert (len(desk.of(Claim)), len(desk.of(Withdrawal))) == (3, 2)
