"""SIGHUP to real processes: `kill -HUP` takes up an edited file, and a closed terminal stops the pods."""

import json
import os
import pty
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import yaml

from tests.support.live import NAME, POD, QUICK, ROOT, get, until
from tidebook.domain.autoscaler import events as e

pytestmark = pytest.mark.slow
WORKER = {
    "command": ["sleep", "600"],
    "protocol": "none",
    "signals": {"jobs": {"sent": True, "target": 1}},
    "settings": {"min-scale": 1},
}
FUNCTION = """import pathlib, time
def main(path, body):
    pathlib.Path("called").touch()
    while not pathlib.Path("return").exists():
        time.sleep(0.05)
    return "returned"
"""
# Makes the terminal that is named first its controlling one, as a terminal's first program does.
# A new terminal does not ignore SIGHUP, even if the tests run under nohup.
IN_TERMINAL = """
import os, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.login_tty(os.open(sys.argv[1], os.O_RDWR))
os.execvp(sys.argv[2], sys.argv[2:])
"""


def write(cluster, **config):
    (cluster.folder / "tidebook.yaml").write_text(yaml.safe_dump({"listen": cluster.port} | config))


def reload(cluster, process, **config):
    """The line that it logs about the file."""

    def lines():
        logged = map(json.loads, process.log.read_text().split("\n")[:-1])
        return [line for line in logged if line["event"].startswith(("Reloaded", "The file"))]

    before = len(lines())
    write(cluster, **config)
    process.send_signal(signal.SIGHUP)
    return until(lambda: lines()[before:])[0]


def pods(cluster, prefix):
    return {pod for pod in cluster.pods() if pod.environ()["POD_NAME"].startswith(prefix)}


def test_an_edit_touches_only_what_changed_and_loses_no_request(cluster):
    cart = {"command": POD, "hosts": ["*"], "settings": QUICK | {"min-scale": 1, "max-scale": 1}}
    write(cluster, workloads={NAME: cart, "mailer": WORKER, "gone": WORKER})
    process = cluster.start()
    cluster.load.path = "/?ms=50"
    cluster.load.set(3)
    for name in NAME, "default/mailer", "default/gone":
        cluster.settles_at(1, name)
    carts, mailers = pods(cluster, "cart"), pods(cluster, "mailer")

    assert "'comand' is not a key" in reload(cluster, process, workloads={NAME: {"comand": "sh"}})["cause"]
    assert "listen has changed" in reload(cluster, process, listen=1, workloads={NAME: cart})["cause"]
    moved = {"state-directory": "other"}
    assert "state-directory has changed" in reload(cluster, process, workloads={NAME: cart}, **moved)["cause"]

    always = [{"replicas": 2, "hours": "00:00-24:00", "zone": "UTC"}]
    workloads = {
        NAME: cart | {"settings": cart["settings"] | {"window": "9s"}},
        "mailer": WORKER | {"schedules": always},
        "new": {"command": POD, "hosts": ["new.example"]},
    }
    said = reload(cluster, process, workloads=workloads, sources={"orders": {"kafka": "127.0.0.1:1"}})
    assert [said["added"], said["changed"], said["removed"]] == [
        "default/new,source:orders",
        "default/mailer,shop/cart",
        "default/gone",
    ]
    until(lambda: get(cluster.port, host="new.example")[1].startswith("new-"))
    cluster.settles_at(2, "default/mailer")
    until(lambda: not pods(cluster, "gone"))
    assert cluster.events(e.Configured)[-1].settings.stable_window == 9
    assert pods(cluster, "cart") == carts and pods(cluster, "mailer") > mailers

    mailers = pods(cluster, "mailer")
    workloads[NAME] |= {"env": {"EDITED": "yes"}}
    workloads["new"] |= {"hosts": ["newer.example"]}
    (cluster.folder / "hello.py").write_text(FUNCTION)
    pools = {"python": {"command": [sys.executable, str(ROOT / "examples/pool/runtime.py")], "min-size": 1}}
    with cluster.long_request() as request:
        (old,) = (pod.environ()["POD_NAME"] for pod in carts)
        reload(
            cluster, process, workloads=workloads, pools=pools, functions={"f": {"pool": "python", "code": "hello.py"}}
        )
        until(lambda: get(cluster.port)[1] != old)
    assert request.result() == (200, old)
    until(lambda: not carts & pods(cluster, "cart"))
    assert [get(cluster.port, host=host)[1][:4] for host in ("new.example", "newer.example")] == ["cart", "new-"]

    with ThreadPoolExecutor() as caller:
        try:
            call = caller.submit(get, cluster.port, host="f.default")
            until((cluster.folder / "called").exists)
            assert reload(cluster, process, workloads=workloads)["removed"] == "function:default/f,pool:default/python"
            until(lambda: cluster.status("pool:default/python").phase == "Removed")
            until(lambda: len(pods(cluster, "python")) <= 1)
            assert get(cluster.port, host="f.default")[1].startswith("cart")
        finally:
            (cluster.folder / "return").touch()
    assert call.result() == (200, "returned")
    until(lambda: not pods(cluster, "python"))

    cluster.load.set(0)
    assert cluster.load.failures == [] and pods(cluster, "mailer") == mailers
    cluster.stop(process)
    cluster.assert_replays()


def test_workers_need_no_port_outlive_kill_9_and_are_killed_by_a_second_signal(cluster):
    deaf = WORKER | {"command": "sh -c 'trap \"\" TERM; exec sleep 600'"}
    write(cluster, workloads={"mailer": deaf})
    with socket.create_server(("127.0.0.1", cluster.port)):
        process = cluster.start()
    cluster.settles_at(1, "default/mailer")
    before = cluster.pods()
    process.kill()
    process.wait()
    process = cluster.start()
    assert cluster.pods() == before

    refusal = reload(cluster, process, workloads={"mailer": deaf, "web": {"command": POD}})["cause"]
    assert "default/web takes requests, which needs a restart" in refusal

    process.terminate()
    until(lambda: any(line.startswith("Waiting for workers") for line in cluster.said(process)))
    cluster.stop(process)
    assert cluster.pods() == []


def start_in_terminal(cluster, *wrapper):
    """The terminal's own end of a new pty, and the first process in it. Tidebook runs there, with one pod."""
    terminal, inside = pty.openpty()
    cluster.wrapper = [sys.executable, "-c", IN_TERMINAL, os.ttyname(inside), *wrapper]
    write(cluster, workloads={"mailer": WORKER})
    first = psutil.Process(cluster.start().pid)
    os.close(inside)
    cluster.settles_at(1, "default/mailer")
    return terminal, first


def assert_reloads(cluster, tidebook, count):
    write(cluster, workloads={"mailer": WORKER | {"settings": {"min-scale": count}}})
    tidebook.send_signal(signal.SIGHUP)
    cluster.settles_at(count, "default/mailer")


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_in_a_terminal_kill_hup_reloads_and_closing_it_leaves_no_pods(cluster):
    terminal, tidebook = start_in_terminal(cluster)
    assert_reloads(cluster, tidebook, 2)

    os.close(terminal)

    cluster.started[0].wait(30)
    assert cluster.pods() == []


def test_a_background_job_stops_when_the_signal_comes_before_its_terminal_goes(cluster):
    patient = "from tidebook.app.service import hangup; hangup.ABOUT_S *= 1000; import tidebook.app.__main__"
    cluster.program = [sys.executable, "-c", patient]
    terminal, shell = start_in_terminal(cluster, "bash", "--norc", "-ic", '"$@" & wait', "bash")
    (tidebook,) = shell.children()

    # A shell that is told to go passes the signal on, and then exits. The kernel sends a background job no other.
    try:
        assert_reloads(cluster, tidebook, 2)
        shell.kill()
        until(lambda: has_ended(tidebook))
    finally:
        os.close(terminal)
        if not has_ended(tidebook):
            tidebook.kill()
    assert cluster.pods() == []


def test_under_nohup_it_outlives_its_terminal_and_kill_hup_reloads(cluster):
    terminal, tidebook = start_in_terminal(cluster, "nohup")

    os.close(terminal)

    assert_reloads(cluster, tidebook, 2)
    cluster.stop(cluster.started[0])
