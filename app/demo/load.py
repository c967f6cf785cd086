"""The demo's load: when each request is sent, and how long it takes."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import aiohttp

from tidebook.domain.errors import BadInput
from tidebook.infra.traces.formats import read_trace

TRACE_REQUESTS = 1200
MIN_TRACE_REQUESTS = 500
TRACE_S = 30
# Requests are made long enough for the trace to average this many at once.
TRACE_CONCURRENCY = 15


class LoadPlan(NamedTuple):
    description: str
    # Seconds from the start.
    times: list[float]
    duration_s: float


def steps(rates: Iterable[tuple[int, int]]) -> list[float]:
    """Even arrivals. Each step gives its length in seconds, and its arrivals a second."""
    times: list[float] = []
    start_s = 0
    for length_s, rate in rates:
        times += [start_s + index / rate for index in range(length_s * rate)]
        start_s += length_s
    return times


def ramp() -> LoadPlan:
    times = steps([(4, 6), (10, 44), (8, 16)])
    return LoadPlan("6, then 44, then 16 requests a second, of 500 ms each, for 22 s", times, 0.5)


def from_trace(path: Path) -> LoadPlan:
    """The first requests of the trace, with the pauses between them shrunk in proportion."""
    firsts = (load.requests(seed=1).arrivals[:TRACE_REQUESTS].tolist() for load in read_trace(path).loads)
    arrivals = sorted(chain.from_iterable(firsts))[:TRACE_REQUESTS]
    if len(arrivals) < MIN_TRACE_REQUESTS:
        raise BadInput(f"{path} has {len(arrivals)} requests, and the demo needs {MIN_TRACE_REQUESTS} or more.")
    length = arrivals[-1] - arrivals[0]
    if not length:
        raise BadInput(f"{path}: its first {len(arrivals)} requests all have the same time.")
    speed = max(1.0, length / TRACE_S)
    duration = round(max(0.1, TRACE_CONCURRENCY * length / speed / len(arrivals)), 3)
    description = (
        f"the first {len(arrivals):,} requests of {path.name}, {length:,.0f} s of it at {speed:,.1f} times its speed, "
        f"of {duration * 1000:.0f} ms each"
    )
    return LoadPlan(description, [(at - arrivals[0]) / speed for at in arrivals], duration)


@dataclass
class LoadTally:
    sent: int = 0
    done: int = 0
    failures: Counter[str] = field(default_factory=Counter)


async def send(plan: LoadPlan, url: str, tally: LoadTally) -> None:
    async def request() -> None:
        tally.sent += 1
        try:
            async with session.get(url, params={"ms": plan.duration_s * 1000}) as answer:
                if answer.status != 200 or not (await answer.text()).startswith("Hello"):
                    tally.failures[f"{answer.status} {await answer.text()}".strip()] += 1
        except (aiohttp.ClientError, OSError) as error:
            tally.failures[type(error).__name__] += 1
        tally.done += 1

    clock = asyncio.get_running_loop().time
    connector = aiohttp.TCPConnector(limit=0)
    timeout = aiohttp.ClientTimeout(60)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session, asyncio.TaskGroup() as requests:
        start = clock()
        for at in plan.times:
            await asyncio.sleep(start + at - clock())
            requests.create_task(request())
