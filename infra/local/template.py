"""What a workload's or a pool's pods are started from."""

import math
from typing import NamedTuple

from tidebook.infra.local.process import Program
from tidebook.infra.platform.workloads import MetricSource


class Template(NamedTuple):
    program: Program
    drain_timeout: float = 0
    # The shortest timeout that a start must beat.
    start_timeout: float = math.inf
    metrics: MetricSource | None = None
    serves: bool = True

    @property
    def digest(self) -> str:
        """Pods that were started with another are replaced."""
        return self.program.digest + ("" if self.serves else "-worker")
