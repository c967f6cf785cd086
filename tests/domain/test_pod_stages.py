"""The rows of the pod table that begin and end a pod's life."""

import pytest

from tidebook.domain.lifecycle import START
from tidebook.domain.pool.stages import PodConditions, Stage, next_stage

NEW_POD = PodConditions(
    gone=False, ready=False, retired=False, has_code=False, shared=False, loads=frozenset(), verdict=""
)


@pytest.mark.parametrize(
    ("shown", "reason"),
    [({}, "Created"), ({"retired": True}, "Created"), ({"ready": True}, "Found"), ({"has_code": True}, "Found")],
)
def test_every_pod_begins_as_starting(shown, reason):
    assert next_stage(START, NEW_POD._replace(**shown)) == (Stage.STARTING, reason)


@pytest.mark.parametrize("stage", [stage for stage in Stage if stage != Stage.GONE])
def test_the_removal_of_its_pool_ends_a_pod_in_any_stage(stage):
    pod = NEW_POD._replace(ready=True, retired=True, verdict="pool_removed")

    assert next_stage(stage, pod) == (Stage.GONE, "PoolRemoved")
