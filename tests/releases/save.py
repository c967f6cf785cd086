"""Saves this release's logs, for SQLite and for Postgres: python -m tests.releases.save"""

import gzip
import json
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.faults.run import run
from tests.faults.store import RealLog
from tests.kubernetes.hpa_rig import external, utilization
from tests.services.servers import Postgres
from tests.support.hpa_world import CPU, HpaWorld
from tests.support.world import World
from tidebook.audit.replay.verify import replay
from tidebook.consumers.compactor import Ages, compact
from tidebook.domain.observations import OverridesReport, PodTemplate
from tidebook.domain.overrides import Override
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import Outbox
from tidebook.infra.store.reader import reading


def faults(url):
    """Two servers, a worker and a pool, with most kinds of event."""
    run(5, log := RealLog(url))
    log.database.close()


def aged(url):
    """An hour under each policy, with checkpoints, a pin, repacked samples, and old samples and events dropped."""
    world = World({}, url)
    world.template = PodTemplate(0.5, 2**30, 0, {"team": "red"})
    policies = [{"policy": name} for name in ("knative", "standard", "hpa", "adaptive")]
    for settings in [*policies, {"policy": "adaptive", "overload-budget": "2%"}]:
        world.configure(settings)
        for load in [12.5, 47.25, 0, 0] * 5:
            world.run(180, load, rps=3 * load)
            world.commit()
    world.tell(OverridesReport, overrides=(Override("pin", "ops", "a sale", world.now, world.now + 60, 4),))
    world.run(90, 1.0)
    world.commit()
    Outbox(world.database).mark_relayed({0: world.partition.head.position})
    compact(world.database, Ages(samples=16_200, events=17_200), world.now)
    world.run(30, 25.0)
    world.commit()
    world.database.close()


def hpas(url):
    """A recorded HPA that rises, is held by its window and loses a metric, for long enough to have checkpoints."""
    world = HpaWorld(url, utilization(70), external("queue", 30))
    for _ in range(48):
        world.sync(70, 10)
        world.sync(140, 10, to=4, chosen=CPU)
        world.sync(30, None)
        for number in range(19):
            world.sync(30 + number % 2, 10, able="ScaleDownStabilized")
        world.sync(30, 10, to=2, chosen=CPU)
        world.commit()
    world.database.close()


def summary(url):
    """What a later release must still find in the log."""
    (database := Database(url)).upgrade()
    with reading(database) as reader:
        report = replay(reader)
        streams = {each.workload: [each.version, each.hash, each.phase, each.desired] for each in reader.statuses()}
    database.close()
    assert (report.differences, report.not_replayable) == ([], [])
    return {"events": report.events, "inputs": report.inputs, "streams": streams}


def main():
    (folder := Path(__file__).with_name(version("tidebook"))).mkdir()
    postgres = Postgres().ensure_running()
    try:
        for write in faults, aged, hpas:
            with tempfile.TemporaryDirectory() as scratch:
                write(file := f"{scratch}/log.db")
                write(url := postgres.create_database())
                expected = summary(file)
                assert summary(url) == expected
                dump = subprocess.check_output([postgres.bin / "pg_dump", "--no-owner", url])
                for suffix, content in ("sqlite", Path(file).read_bytes()), ("postgres", dump):
                    (folder / f"{write.__name__}.{suffix}.gz").write_bytes(gzip.compress(content, mtime=0))
            (folder / f"{write.__name__}.json").write_text(json.dumps(expected, indent=2) + "\n")
    finally:
        postgres.destroy()


if __name__ == "__main__":
    main()
