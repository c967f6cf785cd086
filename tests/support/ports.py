"""Ports for servers that bind them only seconds later, or that are stopped and started again."""

import itertools
import os
import socket
from contextlib import suppress
from random import Random

# Below those that Tidebook gives its pods. Each test process has its own share, and goes through all of it in turn.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_SHARE = range(10000 + _WORKER, 20000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
_turns = itertools.cycle(Random().sample(_SHARE, len(_SHARE)))


def free_port():
    for port in itertools.islice(_turns, 200):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError(f"no free port between {_SHARE.start} and {_SHARE.stop}")


def is_listening(port):
    with socket.socket() as trial:
        return trial.connect_ex(("127.0.0.1", port)) == 0
