"""The local platform looks at its files many times a second, and passes over the workloads that are at zero."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from tests.support.live import POD, eventually, processes_in
from tests.support.local import AT_ZERO, scale
from tests.support.roles import NAME
from tidebook.consumers.role import cancel
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.local.declared import Declared
from tidebook.infra.local.platform import LocalPlatform
from tidebook.infra.local.process import Program
from tidebook.infra.local.replica_set import ReplicaSet
from tidebook.infra.platform.workloads import Workload


@pytest.mark.slow
async def test_only_a_workload_with_pods_is_looked_at_while_nothing_changes(tmp_path, monkeypatch):
    def noting(method, names, name_of):
        return lambda *arguments: (names.add(name_of(*arguments)), method(*arguments))

    cart = Workload(name=NAME, settings=parse(AT_ZERO))
    workloads = [cart, replace(cart, name="shop/asleep")]
    programs = {workload.name: Program(tuple(POD), str(tmp_path)) for workload in workloads}
    platform = LocalPlatform(tmp_path / "state", Declared(workloads, programs), time.time, supervise=True)
    reconciled, listed, turns = set(), set(), []
    await platform.open()
    running = asyncio.create_task(platform.run(lambda: turns.append(None)))
    try:
        await scale(platform, 1)
        monkeypatch.setattr(ReplicaSet, "reconcile", noting(ReplicaSet.reconcile, reconciled, lambda own, *_: own.name))
        monkeypatch.setattr(
            platform.inventory, "update", noting(platform.inventory.update, listed, lambda name, _: name)
        )
        turns.clear()
        await eventually(lambda: len(turns) >= 3)

        assert (reconciled, listed) == ({NAME}, set())
    finally:
        await cancel(running)
        await platform.close()
    assert processes_in(tmp_path) == []
