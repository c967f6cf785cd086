"""Real `tidebook` processes, and real load to put on them."""

import asyncio
import http.client
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from tests.support.ports import free_port
from tidebook.audit.replay.verify import replay
from tidebook.domain.autoscaler.events import CommandFinished, Order
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading

ROOT = Path(__file__).parents[2]
TIDEBOOK = [sys.executable, "-m", "tidebook.app"]
# Its gateways leave every wake to the decider, however long a busy machine keeps the order back.
NO_FALLBACK = [
    sys.executable,
    "-c",
    "from tidebook.consumers import fallback_activator as fallback; fallback.PATIENCE_S *= 1000;"
    "import tidebook.app.__main__",
]
POD = [sys.executable, "-S", str(Path(__file__).with_name("pod.py")), "$PORT"]
NAME = "shop/cart"
QUICK = {
    "window": "6s",
    "scale-to-zero-grace-period": "1s",
    "target": "2",
    "target-utilization-percentage": "100",
    "allow-zero-initial-scale": "true",
    "initial-scale": "0",
    "max-scale": "10",
}


def until(condition, timeout=45):
    """The condition's first true value. An error counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := condition():
                return value
        except Exception:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


async def eventually(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def get(port, path="/", timeout=60, ip="127.0.0.1", host=None, headers=()):
    connection = http.client.HTTPConnection(ip, port, timeout=timeout)
    try:
        connection.request("GET", path, headers=dict(headers) | ({"Host": host} if host else {}))
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    finally:
        connection.close()


def processes_in(folder):
    """The pods that really run in it or below it, as the operating system sees them."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(folder) and "POD_NAME" in process.environ():
                found.append(process)
    return found


def haproxies_in(folder):
    """The masters and workers that Tidebooks in it or below it have started."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == "haproxy" and Path(process.cwd()).is_relative_to(folder):
                found.append(process)
    return found


class Load:
    """Callers that each keep one request in flight."""

    def __init__(self, port, **where):
        self.port, self.where, self.served, self.failures = port, where, 0, []
        self.path, self._callers = "/?ms=500", []

    def set(self, callers):
        while len(self._callers) < callers:
            stop = threading.Event()
            self._callers.append((stop, threading.Thread(target=self._call, args=(stop,), daemon=True)))
            self._callers[-1][1].start()
        leaving, self._callers = self._callers[callers:], self._callers[:callers]
        for stop, _ in leaving:
            stop.set()
        for _, thread in leaving:
            thread.join()

    def _call(self, stop):
        while not stop.is_set():
            try:
                status, text = get(self.port, self.path, 180, **self.where)
            except (OSError, http.client.HTTPException) as error:
                status, text = None, repr(error)
                time.sleep(0.05)
            if status == 200:
                self.served += 1
            else:
                self.failures.append((status, text))


class HeldLoad(Load):
    """Its requests stay in their pods until it is set to none, so a pause in this process is no lull in the load."""

    def __init__(self, port, gate):
        super().__init__(port)
        self.path, self._gate = f"/?until={gate}", gate

    def set(self, callers):
        if not callers:
            self._gate.touch()
        super().set(callers)


class Cluster:
    def __init__(self, folder, url, kafka=None, prefix=None):
        self.folder, self.url, self.database, self.prefix = folder, url, Database(url), prefix
        self.port, self.started, self.name = free_port(), [], NAME
        self.load, self.held = Load(self.port), HeldLoad(self.port, folder / "let-go")
        self.wrapper, self.program, self.proxy = [], TIDEBOOK, None
        self.env = os.environ | {"TIDEBOOK_DB": url}
        if kafka:
            self.env |= {"TIDEBOOK_KAFKA": kafka, "TIDEBOOK_KAFKA_PREFIX": prefix, "TIDEBOOK_KAFKA_PARTITIONS": "4"}
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            process.wait()
            # Shown only if the test fails.
            print(f"--- {process.args[3:]}\n{process.log.read_text()[-4000:]}")
        for left in processes_in(self.folder) + haproxies_in(self.folder):
            with suppress(psutil.Error):
                left.kill()
        self.load.set(0)
        self.held.set(0)
        self.database.close()

    def configure(self, settings=(), others=(), **entry):
        entry = {"command": POD, "hosts": ["*"], "settings": QUICK | dict(settings)} | entry
        config = {"listen": self.port, "workloads": {NAME: entry} | dict(others)}
        (self.folder / "tidebook.yaml").write_text(yaml.safe_dump(config))

    def launch(self, roles=None, *options):
        admin, log = free_port(), self.folder / f"process-{len(self.started)}.log"
        command = [
            *self.wrapper,
            *self.program,
            "run",
            "--admin",
            str(admin),
            *(["--role", roles] if roles else []),
            *(["--proxy", self.proxy] if self.proxy else []),
            *options,
        ]
        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=output)
        process.ip, process.admin, process.log = "127.0.0.1", admin, log
        self.started.append(process)
        return process

    def start(self, *groups):
        """One process for each group of roles, or one with all of them. Returns once they are ready."""
        processes = [self.launch(roles) for roles in groups or [None]]
        for process in processes:
            self.wait_for(process)
        return processes if len(processes) > 1 else processes[0]

    def wait_for(self, process, timeout=45):
        until(lambda: process.poll() is not None or self.is_ready(process), timeout)
        assert process.poll() is None
        return process

    def is_ready(self, process):
        return set(json.loads(get(process.admin, "/readyz", ip=process.ip)[1])["roles"].values()) == {"ok"}

    @contextmanager
    def long_request(self):
        """It is in its pod from the start of the block to the end. Yields its future."""
        gate = self.folder / "answer"
        with ThreadPoolExecutor() as caller:
            request = caller.submit(get, self.load.port, f"/?until={gate}", 180, **self.load.where)
            try:
                until(gate.with_suffix(".reached").exists)
                yield request
            finally:
                gate.touch()

    def stop(self, process):
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0

    def said(self, process):
        return [json.loads(line)["event"] for line in process.log.read_text().split("\n")[:-1]]

    def cli(self, *arguments):
        return subprocess.run([*TIDEBOOK, *arguments], cwd=self.folder, env=self.env, capture_output=True, text=True)

    def status(self, name=None):
        with reading(self.database) as reader:
            return reader.status(name or self.name)

    def settles_at(self, count, name=None):
        until(lambda: (status := self.status(name)).desired == status.ready == count)

    def events(self, kind, name=None, after=0):
        with reading(self.database) as reader:
            return [
                event for entry in reader.entries(name or self.name, after) if isinstance(event := entry.event(), kind)
            ]

    def ordered(self, after=0):
        return [event.replicas for event in self.events(Order, after=after)]

    def is_applied(self):
        """Whether the latest order has been carried out."""
        with reading(self.database) as reader:
            events = {entry.version: entry.event() for entry in reader.entries(self.name)}
        latest = max(version for version, event in events.items() if isinstance(event, Order))
        return CommandFinished((events[latest].epoch, latest), "applied", "") in events.values()

    def inputs(self, name=None):
        with reading(self.database) as reader:
            return [item.observation for item in reader.inputs_between(self.status(name))]

    def pods(self):
        return processes_in(self.folder)

    def assert_replays(self):
        with reading(self.database) as reader:
            report = replay(reader)
        assert report.events > 0
        assert (report.differences, report.not_replayable) == ([], [])
