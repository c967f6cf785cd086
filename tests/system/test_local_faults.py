"""One machine under faults, with real processes and default settings."""

import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.live import NAME, get, until
from tests.support.local import AT_ZERO, hanging_pod
from tidebook.domain.autoscaler.events import PodsChanged
from tidebook.infra.local.logs import Logs

pytestmark = pytest.mark.slow
OWN_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]


def configure(cluster, settings):
    entry = {"command": hanging_pod("many"), "settings": settings}
    (cluster.folder / "tidebook.yaml").write_text(json.dumps({"listen": cluster.port, "workloads": {NAME: entry}}))


def test_a_stopped_pod_is_replaced_within_a_minute_and_the_cause_is_on_record(cluster):
    configure(cluster, {})
    cluster.start()
    _, first = get(cluster.port)
    (pod,) = cluster.pods()

    pod.suspend()
    began = time.monotonic()
    status, second = get(cluster.port)

    assert status == 200 and second != first and time.monotonic() - began < 60
    assert not pod.is_running()
    assert any("stopped, as by SIGSTOP" in each.problems.get(first, "") for each in cluster.events(PodsChanged))


def test_the_first_line_is_kept_once_a_pods_output_can_be_written_again(tmp_path):
    logs = Logs(tmp_path)
    logs.path("pod").mkdir()
    with logs.open("pod") as output:
        # In this time the copier is refused, and begins to wait for more.
        time.sleep(0.5)
        logs.path("pod").rmdir()
        output.write(b"  100% \\n first\nsecond\n")

    until(lambda: "second" in logs.path("pod").read_text())
    assert logs.path("pod").read_text() == "  100% \\n first\nsecond\n"


def test_on_a_full_disk_a_workload_wakes_its_pod_is_replaced_and_all_stops_cleanly(cluster):
    if subprocess.run([*OWN_MOUNTS, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    configure(cluster, AT_ZERO)
    (disk := cluster.folder / ".tidebook").mkdir()
    # Any user is root in there, and must not meet what the real root keeps in /tmp.
    cluster.env |= {"TIDEBOOK_DB": str(disk / "log.db"), "TMPDIR": str(cluster.folder)}
    mounts = 'mount -t tmpfs -o size=4m disk "$0" && mount -t tmpfs memory /dev/shm && exec "$@"'
    cluster.wrapper = [*OWN_MOUNTS, "sh", "-c", mounts, str(disk)]
    process = cluster.start()
    root = Path(f"/proc/{process.pid}/root")
    disk = root / disk.relative_to("/")
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(4 * 2**20))

    status, first = get(cluster.port)
    assert status == 200
    cluster.pods()[0].kill()
    status, second = get(cluster.port)
    assert status == 200 and second != first

    # With room again, the records return to the disk and the pod's output is kept.
    (disk / "filler").unlink()
    until(lambda: second in (disk / "tidebook/pods.json").read_text())
    assert get(cluster.port, "/later") == (200, second)
    until(lambda: "GET /later" in (disk / f"tidebook/logs/{NAME}/{second}.log").read_text())

    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(4 * 2**20))
    cluster.stop(process)
    causes = [json.loads(line).get("cause", "") for line in process.log.read_text().splitlines()]
    assert [cause.partition(";")[0] for cause in causes if "its output" in cause] == ["was killed by signal 9"]
    assert (cluster.pods(), cluster.said(process)[-1]) == ([], "Stopped")
