"""Tells the watcher what the decider knows of each partition, so that it repeats its reports only if that is wrong."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from tidebook.consumers.decider.partition import Partition
from tidebook.consumers.role import Clock
from tidebook.domain.autoscaler.events import Configured
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.digest import Digest, digest_of
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.observations import OverridesReport, PodsReport
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import Bus
from tidebook.infra.runtime.outage import Unavailable

DIGEST_S = 10

_Reports = tuple[Configured | None, PodsReport | None, OverridesReport | None]
# What each workload's digest was last made from, and that digest.
_Hashed = dict[str, tuple[_Reports, int]]


async def send_digests(partitions: Mapping[int, Partition], bus: Bus, clock: Clock) -> None:
    """`partitions` are those that the decider has at each moment."""
    hashed: dict[int, _Hashed] = {}
    while True:
        await asyncio.sleep(DIGEST_S)
        hashed = {number: hashed.get(number, {}) for number in partitions}
        digests = [
            Digest(at=clock(), partition=number, digest=_digest(partition, hashed[number]))
            for number, partition in partitions.items()
            if partition.streams
        ]
        # The decider's own loop reports an outage. A watcher that hears no digest repeats its reports.
        with suppress(Unavailable):
            if digests:
                await bus.send(list(wire.pack(digests, await bus.connect())))


def _digest(partition: Partition, hashed: _Hashed) -> int:
    """It looks at each state, so that it shows one that was lost in any way. Only what has changed is hashed."""
    digest = 0
    for name, chained in partition.streams.items():
        state = chained.stream.state
        if state is None or state.removed:
            hashed.pop(name, None)
        elif isinstance(state, Autoscaler | RecordedHpa):
            known = _reports(state)
            last = hashed.get(name)
            if last is None or last[0] != known:
                last = hashed[name] = known, digest_of(name, *known)
            digest ^= last[1]
        else:
            digest ^= digest_of(name)
    return digest


def _reports(state: Autoscaler | RecordedHpa) -> _Reports:
    if isinstance(state, Autoscaler):
        return state.config, state.target.report, state.overrides.report
    # One whose status has not come must not match, as that may not change again for days.
    return state.config if state.report else None, state.pods_report, None
