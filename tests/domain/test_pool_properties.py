"""Whatever befalls a pool, in whatever order."""

from collections import Counter

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.pool_world import HELLO, PoolWorld
from tidebook.domain.pool import events as e
from tidebook.domain.quick_stream import QuickStream

FUNCTIONS = (HELLO, "shop/other")
STEPS = st.tuples(
    st.sampled_from(["claim", "claim", "wait", "wait", "lose", "break", "edit", "use", "restart"]), st.integers(0, 7)
)


@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(STEPS, min_size=20, max_size=60), st.booleans())
def test_a_pod_has_one_owner_a_claim_ends_once_and_a_snapshot_is_the_state(tmp_path_factory, steps, shared):
    world = PoolWorld(
        {"min_size": 1, "max_size": 1 if shared else 4, "shared": shared}, str(tmp_path_factory.mktemp("p") / "db")
    )
    for name in FUNCTIONS:
        world.function(name, max_pods=2, idle_timeout=3, start_timeout=20)
    for number, (step, choice) in enumerate(steps):
        name, pod = FUNCTIONS[choice % 2], [*world.pods, ""][choice % (len(world.pods) + 1)]
        if step == "claim":
            world.claim(name)
        elif step == "wait":
            world.wait(choice)
        elif step == "edit":
            world.function(name, version=f"v{number}", max_pods=2, idle_timeout=3, start_timeout=20)
        elif step == "use":
            world.use(pod, closed=pod in world.pods and world.pods[pod].retired)
        elif step == "restart":
            world.commit()
            world.restart()
        else:
            world.change(pod, lambda view, step=step: None if step == "lose" else replace(view, ready=False))
        loaded = Counter(function for each in world.state.pods.values() if each.awake for function in each.loads)
        assert max(loaded.values(), default=0) <= 2
        assert QuickStream.restore(world.stream.snapshot()) == world.stream
    world.wait(400)

    owners = {(event.pod, event.function) for event in world.of(e.PodClaimed)}
    assert shared or len(owners) == len(dict(owners))
    assert Counter(event.claim for event in world.of(e.ClaimEnded)) == dict.fromkeys(world.claims, 1)
    assert world.replay().differences == []
    world.database.close()
