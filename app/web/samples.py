"""`POST /api/v1/samples`: refuses what the decider would, and puts the rest on the topic `scrapes`."""

import asyncio
from typing import Any

from msgspec import DecodeError, ValidationError, convert, json

from tidebook.app.web.callers import Caller
from tidebook.app.web.routes import MAX_SAMPLES, SENDER, Accepted
from tidebook.app.web.visible import Visible
from tidebook.app.web.worker_pool import ApiAnswer, refusal
from tidebook.consumers.role import Clock
from tidebook.domain.autoscaler.assessment import Assessment
from tidebook.domain.autoscaler.readings import Readings
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.tracker import Tracker
from tidebook.domain.dedup import REMEMBERED, SampleTimes, origin_of
from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.domain.observations import COLLECTOR, MAX_SKEW_S, POLLER, SCRAPER, Sample
from tidebook.domain.report_times import ReportTimes
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import Bus
from tidebook.infra.platform.inventory import Inventory
from tidebook.infra.runtime.outage import Unavailable

SEND_TIMEOUT_S = 10
# A sample from one of these would be taken for Tidebook's own, and would replace it.
_OWN_SOURCES = POLLER, SCRAPER, COLLECTOR, "gateway"
# Finding the nearest name takes 50 µs for each, on the gateway's event loop, and a sender may repeat its mistake.
_MOST_NAMES_COMPARED = 200


class _UnknownWorkload(BadInput):
    pass


class SampleIntake:
    def __init__(self, inventory: Inventory, bus: Bus, clock: Clock) -> None:
        self._inventory = inventory
        self._bus = bus
        self._clock = clock
        self._times = ReportTimes()
        # By workload, what has come this way. The decider's limits on sources and their rates are checked against it.
        self._seen: dict[str, SampleTimes] = {}

    async def take(self, body: bytes, caller: Caller) -> ApiAnswer:
        try:
            items = _items(body)
        except BadInput as error:
            return refusal(400, str(error))
        # Rights come before any check that could tell of a workload. Each name maps to what a hint for it may show.
        writable = {}
        for name in dict.fromkeys(filter(None, map(_workload_of, items))):
            await caller.check_write(name)
            writable[name] = await caller.readable_near(name)
        try:
            samples = self._checked(items, writable)
        except BadInput as error:
            return refusal(404 if isinstance(error, _UnknownWorkload) else 400, str(error))
        except Unavailable as error:
            return refusal(503, f"{error}. Send the samples again.")
        try:
            await self._send(samples)
        except (Unavailable, BadInput, TimeoutError) as error:
            cause = str(error).rstrip(".") or f"Kafka gave no answer in {SEND_TIMEOUT_S} s"
            return refusal(503, f"{cause}. The samples may not have arrived, and it is safe to send them again.")
        return ApiAnswer(200, json.encode(Accepted(len(samples))))

    async def _send(self, samples: list[Sample]) -> None:
        """A `Reporter` would only queue them, and the caller must be told if they did not reach the bus."""
        urgent = [sample for sample in samples if self._inventory.workloads[sample.workload].is_outgrown_by(sample)]
        async with asyncio.timeout(SEND_TIMEOUT_S):
            messages = wire.pack(samples, await self._bus.connect(), urgent)
            # With Tidebook's own key, a sender's wrong clock would be blamed on one of Tidebook's processes.
            await self._bus.send([message._replace(key=None) for message in messages])

    def _checked(self, items: list[Any], writable: dict[str, Visible]) -> list[Sample]:
        now = self._times.next(round(self._clock(), 3))
        samples: dict[tuple[str, str, float], Sample] = {}
        seen: dict[str, SampleTimes] = {}
        for number, item in enumerate(items, 1):
            try:
                sample = _read(item, now)
                _check(sample, self._settings(sample.workload, writable[sample.workload]), now)
                if samples.setdefault((sample.workload, origin_of(sample), sample.at), sample) is not sample:
                    raise BadInput("an earlier sample has the same workload, signal, `source` and `at`")
                self._count(sample, seen)
            except BadInput as error:
                which = f"Sample {number} of {len(items)} is refused, so none is taken" if len(items) > 1 else "Refused"
                raise type(error)(f"{which}: {error}") from None
        self._seen |= seen
        if len(self._seen) > len(self._inventory.workloads):
            self._seen = {name: times for name, times in self._seen.items() if name in self._inventory.workloads}
        return list(samples.values())

    def _settings(self, name: str, visible: Visible) -> Settings:
        workloads = self._inventory.workloads
        workload = workloads.get(name)
        if workload and not workload.settings_valid:
            raise Unavailable(name, "its resource has bad settings, which its status names")
        if workload and workload.scaled:
            return workload.settings
        if name in self._inventory.pending:
            raise Unavailable(name, "this process has yet to read its settings")
        others = filter(visible.shows, workloads.keys() - {name})
        hint = did_you_mean(name, others, or_nearest=True) if len(workloads) <= _MOST_NAMES_COMPARED else ""
        raise _UnknownWorkload(f"Tidebook scales no workload {name!r}.{hint}")

    def _count(self, sample: Sample, seen: dict[str, SampleTimes]) -> None:
        """`seen` holds copies, so that an array that is refused leaves no trace."""
        if sample.workload not in seen:
            known = self._seen.get(sample.workload, SampleTimes())
            copied = {source: times.copy() for source, times in known.times.items()}
            seen[sample.workload] = SampleTimes(copied, known.forgotten_at)
        times = seen[sample.workload]
        if times.is_new(sample):
            times.remember(sample)
        elif sample.at not in times.times.get(origin_of(sample), ()):
            # A repeat is passed on, since the first may not have arrived.
            raise BadInput(f"it is older than the last {REMEMBERED} samples of its source")


def _items(body: bytes) -> list[Any]:
    try:
        decoded = json.decode(body)
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(f"The body must be a sample in JSON, or an array of them: {error}") from None
    items = decoded if isinstance(decoded, list) else [decoded]
    if not 0 < len(items) <= MAX_SAMPLES:
        raise BadInput(f"The array has {len(items):,} samples. Send from 1 to {MAX_SAMPLES:,} at a time.")
    return items


def _workload_of(item: Any) -> str | None:
    name = item.get("workload") if isinstance(item, dict) else None
    if not isinstance(name, str):
        return None
    return name if "/" in name else f"default/{name}"


def _read(item: Any, now: float) -> Sample:
    if not isinstance(item, dict):
        raise BadInput("it is not a JSON object")
    known = "type", *Sample.__struct_fields__
    if unknown := item.keys() - known:
        field = min(unknown)[:100]
        raise BadInput(f"{field!r} is not a field of a sample.{did_you_mean(field, known)}")
    fields = {"at": now, "source": SENDER} | item
    if name := _workload_of(item):
        fields["workload"] = name
    try:
        return convert(fields, Sample)
    except ValidationError as error:
        raise BadInput(str(error)) from None


def _check(sample: Sample, settings: Settings, now: float) -> None:
    if sample.source in _OWN_SOURCES:
        raise BadInput(f"the source {sample.source!r} is Tidebook's own. Give another, or leave `source` out")
    if sample.signal and (sample.concurrency is not None or sample.rps is not None):
        raise BadInput("a sample of a `signal` has a `value`. Send `concurrency` or `rps` in a sample of its own")
    trackers = [
        Tracker(signal=signal, readings=None if signal.in_requests else Readings(awaited_since=now))
        for signal in settings.all_signals
    ]
    if not Assessment(trackers=trackers).accepts(sample):
        raise BadInput("its workload does not scale on requests")

    remedy = "`at` must be Unix seconds, from a clock that agrees with Tidebook's, or be left out"
    if sample.at > now + MAX_SKEW_S:
        raise BadInput(f"its time is {sample.at - now:,.0f} s in the future; {remedy}")
    fresh_s = [signal.stale_after for signal in settings.all_signals if signal.name == sample.signal]
    if now - sample.at > max([settings.stable_window, *fresh_s]):
        raise BadInput(f"it is {now - sample.at:,.0f} s old, which is too old to count; {remedy}")
