"""The real services, in a network namespace of their own. All the benchmarks of one run share them."""

import atexit
import io
import resource
import secrets
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from tests.kubernetes.rig import Rig
from tests.services import knative
from tests.services.kubernetes import ControlPlane
from tests.services.namespace import Namespace
from tests.services.servers import Kafka, Postgres
from tidebook.infra.store.database import Database


class _ControlPlane(ControlPlane):
    def start_if_stopped(self) -> "_ControlPlane":
        """A rig would start the controllers, which would then make pods of their own for every revision."""
        return self


class Stack:
    def __init__(self) -> None:
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self.kube = _ControlPlane("10.1")
        self.postgres = Postgres()
        self.kafka = Kafka()
        self.network = Namespace()
        with self.network.entered():
            for server in self.kube, self.postgres, self.kafka:
                atexit.register(server.destroy)
                server.start()

    @cached_property
    def knative_kubeconfig(self) -> Path:
        return knative.prepare(self.kube)

    @contextmanager
    def rig(self, kind: type[Rig] = Rig, kafka: bool = True) -> Iterator[Any]:
        """With a database, topics and a Kubernetes namespace of its own."""
        name = f"b{secrets.token_hex(4)}"
        url = self.postgres.create_database(name)
        Database(url).upgrade()
        bus = [self.kafka.hosts, name] if kafka else []
        with tempfile.TemporaryDirectory() as folder:
            rig = kind(self.kube, name, Path(folder), url, *bus)
            # The tests use fewer partitions than the default.
            rig.env.pop("TIDEBOOK_KAFKA_PARTITIONS", None)
            try:
                yield rig
            except BaseException:
                rig.__exit__()
                raise
            # A rig prints its processes' logs as it ends.
            with redirect_stdout(io.StringIO()):
                rig.__exit__()
        # Vacuuming it would count against the next case.
        self.postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")


_shared = cache(Stack)


@contextmanager
def running(node: bool = True) -> Iterator[Stack]:
    """Without `node`, no controller makes pods and nothing runs them."""
    stack = _shared()
    with stack.network.entered():
        for part in stack.kube.controllers, stack.kube.node:
            if node:
                part.ensure_running()
            else:
                part.stop()
        yield stack


def percentile(values: Sequence[float], rank: int) -> float:
    if len(values) == 1:
        return values[0]
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]
