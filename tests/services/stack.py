"""`make stack` and `make stack-down`: the tests' Postgres, Kafka, Prometheus and Kubernetes, left running."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import psutil

from tests.services import install
from tests.services.kubernetes import ControlPlane
from tests.services.prometheus import Prometheus
from tests.services.servers import Kafka, Postgres
from tidebook.infra.local.process import Process
from tidebook.infra.store.database import Database

HOME = Path(__file__).parents[2] / ".stack"
RECORD = HOME / "servers.json"


def recorded():
    servers = json.loads(RECORD.read_text()) if RECORD.exists() else []
    return [(server, Process.find(server["pid"], server["started_at"])) for server in servers]


def up():
    servers = recorded()
    if not ((HOME / "env").exists() and all(process and not process.ended() for _, process in servers)):
        down()
        HOME.mkdir()
        postgres, kafka, prometheus, cluster = Postgres(), Kafka(), Prometheus(), ControlPlane("127.1")
        record = []
        cluster.start().start_metrics()
        for server in (postgres, kafka, prometheus, *cluster.parts):
            server.ensure_running()
            pid = server.process.pid
            record.append(
                {
                    "pid": pid,
                    "started_at": psutil.Process(pid).create_time(),
                    "signal": server.stop_signal,
                    "folder": str(server.folder),
                }
            )
            RECORD.write_text(json.dumps(record))
        url = postgres.create_database("tidebook")
        Database(url).upgrade()
        (HOME / "env").write_text(
            f"TIDEBOOK_DB={url}\nTIDEBOOK_KAFKA={kafka.hosts}\n"
            f"PROMETHEUS_URL={prometheus.url}\nKUBECONFIG={cluster.kubeconfig}\n"
        )
    print((HOME / "env").read_text())
    print("To use them: set -a; . .stack/env; set +a")
    print(f"kubectl and helm are in {install.kubernetes()}")


def down():
    for server, process in reversed(recorded()):
        if process:
            os.kill(process.pid, server["signal"])
            while not process.ended():
                time.sleep(0.05)
        shutil.rmtree(server["folder"], ignore_errors=True)
    shutil.rmtree(HOME, ignore_errors=True)


if __name__ == "__main__":
    {"up": up, "down": down}[sys.argv[1]]()
