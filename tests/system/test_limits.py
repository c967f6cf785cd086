"""Past a limit, a full disk or a read-only database: a clear word, no damage, and work goes on afterwards."""

import resource
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.live import TIDEBOOK, Cluster, get, until
from tidebook.infra.store.database import Database

pytestmark = pytest.mark.slow
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


def capped(*arguments, folder):
    """With 1 GiB of address space and 20 s of CPU time."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    return subprocess.run([*TIDEBOOK, *arguments], cwd=folder, preexec_fn=cap, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "larger than 1 MiB"),
        ("workloads: " + "[" * 100_000, "maximum nesting depth"),
        (
            "workloads:\n  web:\n    command: sh\n    env:\n"
            + "".join(f"      {line}\n" for line in LAUGHS.splitlines()),
            "with its aliases and merges written out",
        ),
        ("defaults:\n" + "".join(f"  k{number}: 1\n" for number in range(30_000)), "'k0' is not a setting"),
    ],
    ids=["endless", "deep", "aliases", "many keys"],
)
def test_a_settings_file_past_its_limits_is_refused(tmp_path, text, cause):
    if text:
        (tmp_path / "tidebook.yaml").write_text(text)

    done = capped("run", "--config", "tidebook.yaml" if text else "/dev/zero", folder=tmp_path)

    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr[-300:]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "line 1"), ("timestamp\n0\n1e10\n", "within three years"), ('{"timestamp":' + "[" * 100_000, "line 1")],
    ids=["an endless line", "three centuries", "deep"],
)
def test_a_trace_past_its_limits_is_refused(tmp_path, text, cause):
    if text:
        (tmp_path / "trace").write_text(text)

    done = capped("simulate", "trace" if text else "/dev/zero", folder=tmp_path)

    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr[-300:]


def test_more_stalled_callers_than_open_files_take_down_neither_the_gateway_nor_the_health_check(cluster):
    cluster.wrapper = ["prlimit", "--nofile=256"]
    tidebook = cluster.start()

    with ExitStack() as stalled:
        for port in cluster.port, tidebook.admin:
            for data in [b"", b"GET / HT", b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n"] * 50:
                stalled.enter_context(socket.create_connection(("127.0.0.1", port), timeout=20)).sendall(data)

        assert get(tidebook.admin, "/healthz", timeout=20)[0] == 200
        assert get(cluster.port, timeout=20)[0] == 200
    assert any("Open files are short" in line for line in cluster.said(tidebook))


def outage_is_told_and_ends(cluster, tidebook, cause, end_it):
    assert get(cluster.port)[0] == 200
    until(lambda: any(cause in line for line in cluster.said(tidebook)))
    assert get(cluster.port)[0] == 200
    end_it()
    until(lambda: cluster.is_ready(tidebook))
    until(lambda: not cluster.pods())
    cluster.stop(tidebook)


def test_a_full_disk_stops_the_log_and_not_the_traffic(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=3m disk {disk} && touch {disk}/mounted && exec sleep 600"
    holder = subprocess.Popen(["unshare", "--mount", "sh", "-c", mount])
    inside = Path(f"/proc/{holder.pid}/root{disk}")
    try:
        until((inside / "mounted").exists)
        with Cluster(tmp_path, str(disk / "tidebook.db")) as cluster:
            cluster.wrapper = ["nsenter", f"--target={holder.pid}", "--mount", f"--wd={tmp_path}"]
            tidebook = cluster.start()
            with suppress(OSError):
                (inside / "ballast").write_bytes(bytes(3 * 2**20))
            outage_is_told_and_ends(cluster, tidebook, "disk is full", (inside / "ballast").unlink)
            shutil.copytree(inside, disk, dirs_exist_ok=True)
            cluster.assert_replays()
    finally:
        holder.kill()
        holder.wait()


def test_a_read_only_database_stops_the_log_and_not_the_traffic(tmp_path, postgres):
    Database(url := postgres.create_database()).upgrade()

    def set_read_only(value):
        name = url.rpartition("/")[2]
        postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
        postgres.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")

    with Cluster(tmp_path, url) as cluster:
        tidebook = cluster.start()
        set_read_only("on")
        time.sleep(3)
        outage_is_told_and_ends(cluster, tidebook, "read-only", lambda: set_read_only("off"))
        cluster.database.close()
        cluster.assert_replays()
