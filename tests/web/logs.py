"""Real logs, made on a virtual clock, and a real `tidebook ui` over them."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from unittest import mock

from tests.support.live import TIDEBOOK
from tests.support.pool_world import PoolWorld
from tests.support.world import START, World
from tidebook.domain.observations import OverridesReport
from tidebook.domain.overrides import Override

MARKUP = "<img src=x onerror=alert(1)><b>sale</b>"


def incident(url, *gaps):
    """Seconds 0-100: load 15. To 160: 80. To 200: no samples. To 260: 15 again, and pinned from 250."""
    world = World({}, url)
    world.run(100, 15, rps=30)
    world.run(60, 80, rps=160)
    world.wait(40)
    world.run(50, 15, rps=30)
    pin = Override("pin", "ada", MARKUP, at=world.now, until=world.now + 3600, replicas=4)
    world.tell(OverridesReport, overrides=(pin,))
    world.run(10, 15, rps=30)
    world.partition.changes.gaps += gaps
    world.commit()
    world.database.close()
    return world


def pool_day(url, *gaps):
    """It ends before the incident. A pod serves shop/hello from second -288, and one fails to load shop/broken."""
    with mock.patch("tests.support.world.START", START - 300):
        world = PoolWorld({}, url)
    world.wait(10)
    served = world.start()
    world.function("shop/broken")
    world.broken.add("shop/broken")
    world.wait(20)
    world.claim("shop/broken")
    for _ in range(20):
        world.wait(10)
        if served in world.pods:
            world.use(served, closed=world.pods[served].retired)
    world.partition.changes.gaps += gaps
    world.commit()
    world.database.close()
    return world


@contextmanager
def ui(url, *options):
    # A session's fixture is made before the shell's settings are cleared.
    env = {name: value for name, value in os.environ.items() if name != "TIDEBOOK_TOKEN"}
    with subprocess.Popen(
        [*TIDEBOOK, "ui", "--db", url, "--json", *options], stdout=subprocess.PIPE, env=env
    ) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(20) == 0
