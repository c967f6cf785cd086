"""What a role needs around it to run alone."""

import asyncio
import time

from msgspec.structs import replace

from tidebook.consumers.role import cancel
from tidebook.domain import overrides
from tidebook.domain import target as targets
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.workloads import Workload

NAME = "shop/cart"


class Reports(list):
    """Stands in for the reporter."""

    def report(self, message, urgent=False):
        self.append(message)

    def of(self, kind):
        return [message for message in self if isinstance(message, kind)]


class MemoryPlatform(Platform):
    """Its pods are whatever a test says. It passes the platform's contract tests."""

    def __init__(self, settings=(), replicas=1, **fields):
        super().__init__()
        target = targets.Target("uid", replicas)
        self.inventory.update(NAME, Workload(name=NAME, settings=parse(dict(settings)), target=target, **fields))

    def change(self, **fields):
        self.inventory.update(NAME, replace(self.inventory.workloads[NAME], **fields))

    async def apply(self, command):
        verdict = targets.apply(command, self.inventory.workloads[NAME].target, time.time())
        self.change(target=verdict.target)
        return verdict

    async def wake(self, name, mark):
        self.change(target=targets.wake(self.inventory.workloads[name].target, mark, time.time()))

    async def add_override(self, name, override):
        in_force = overrides.add(self.inventory.workloads[name].overrides, override)
        self.change(overrides=in_force, target=replace(self.inventory.workloads[name].target, overrides=in_force))


async def start(stack, role):
    """Runs the role until the test ends. Returns once it works."""
    working = asyncio.Event()
    task = asyncio.create_task(role(working.set))
    stack.push_async_callback(cancel, task)
    await asyncio.wait_for(working.wait(), 10)
    return task
