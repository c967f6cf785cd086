"""What one reading of tidebook.yaml declares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tidebook.infra.local.pools import Code
from tidebook.infra.local.process import Program
from tidebook.infra.local.template import Template
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.signals.sources import Source


@dataclass(frozen=True)
class Declared:
    workloads: Sequence[Workload]
    # By the name of a workload or pool. A workload that has none has another system as its executor.
    programs: Mapping[str, Program]
    pools: Sequence[LivePool] = ()
    # By the name of a function.
    code: Mapping[str, Code] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict)

    @cached_property
    def initial_counts(self) -> dict[str, int]:
        counts = {each.name: max(each.settings.initial_scale, each.settings.min_scale) for each in self.workloads}
        return counts | {pool.name: pool.settings.min_size for pool in self.pools}

    @cached_property
    def templates(self) -> dict[str, Template]:
        templates = {}
        for workload in self.workloads:
            if program := self.programs.get(workload.name):
                settings = workload.settings
                start_timeout = min(settings.queue_timeout, settings.progress_deadline)
                templates[workload.name] = Template(
                    program, settings.drain_timeout, start_timeout, workload.metrics, settings.serves
                )
        for pool in self.pools:
            start_timeout = min((function.start_timeout for function in pool.functions.values()), default=math.inf)
            templates[pool.name] = Template(self.programs[pool.name], pool.settings.drain_timeout, start_timeout)
        return templates

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of the template of each workload and pool. It is empty for one that has no pods here."""
        of_templates = {name: template.digest for name, template in self.templates.items()}
        return dict.fromkeys(self.initial_counts, "") | of_templates
