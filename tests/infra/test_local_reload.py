"""Several processes on one state directory, of which only some have read an edited file."""

import pytest
from structlog.testing import capture_logs

from tests.support.live import POD, eventually, processes_in
from tests.support.local import AT_ZERO, local_fixture, ready, scale  # noqa: F401
from tests.support.roles import NAME
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.local import platform as local_platform
from tidebook.infra.local.declared import Declared
from tidebook.infra.local.process import Program
from tidebook.infra.platform.workloads import Workload

pytestmark = pytest.mark.slow
ADDED = "shop/added"


async def test_a_process_that_has_not_reloaded_undoes_nothing_even_as_the_supervisor(local, tmp_path, monkeypatch):
    monkeypatch.setattr(local_platform, "BEHIND_S", 0)
    first = await local()
    behind = await local()
    await scale(first, 1)
    (old,) = ready(first)
    edited = Declared(
        [Workload(name=NAME, settings=parse(AT_ZERO)), Workload(name=ADDED, settings=parse({}))],
        {NAME: Program(tuple(POD), str(tmp_path), {"EDITED": "yes"}), ADDED: Program(tuple(POD), str(tmp_path))},
    )

    with capture_logs() as logged:
        first.take_up(edited)
        await eventually(lambda: old not in ready(first) and first.inventory.workloads[ADDED].ready)
        await eventually(lambda: len(processes_in(tmp_path)) == 2)
        pods = set(processes_in(tmp_path))
        await first.stop()
        await eventually(lambda: behind._replica_sets)
        await eventually(lambda: any("Send SIGHUP to this one too" in line["event"] for line in logged))

    assert (behind.inventory.pending, behind.inventory.removed) == ({ADDED}, set())
    behind.take_up(edited)
    await eventually(lambda: ADDED in behind.inventory.workloads)
    assert behind.inventory.workloads[ADDED].ready and set(processes_in(tmp_path)) == pods

    behind.take_up(Declared(edited.workloads[:1], {NAME: edited.programs[NAME]}))
    await eventually(lambda: len(processes_in(tmp_path)) == 1)
    assert (behind.inventory.pending, behind.inventory.removed) == (set(), {ADDED})
