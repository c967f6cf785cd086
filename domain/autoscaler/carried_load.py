"""How the policy `standard` averages load: each source's latest value is carried forward until its next sample.

So a lost sample leaves no hole, and two samples in one second do not add up. Values are whole thousandths, which
makes every sum exact. Checkpoints store `_Source` and `_Series` as arrays, so their fields keep their order.
"""

from operator import attrgetter

from msgspec import Struct

from tidebook.domain.autoscaler import steady
from tidebook.domain.autoscaler.policy import Situation
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.summed_load import weighted_average
from tidebook.domain.observations import Sample

_UNIT = 1000
# How long the load of a silent source of pod metrics counts, while another such source goes on reporting.
CARRY_S = 600


class _Source(Struct, array_like=True):
    """What one sender of samples has reported of one metric."""

    gateway: bool
    first_second: int
    # The second, value and time of its latest sample.
    second: int
    value: int = 0
    at: float = 0.0
    # What it adds to that second's total. This is its value, except that 0 after load in the same second counts as 1.
    counted: int = 0
    # False while it has no pod to measure.
    measuring: bool = False
    # Its last value before that second.
    previous: int = 0
    # The value of its latest sample that was not partial.
    complete: int = 0
    # The value that was carried into each second that it missed. A late sample for that second replaces it.
    missed: dict[int, int] = {}

    def forget_missed(self, up_to: int) -> None:
        """They are in order."""
        while self.missed and (oldest := next(iter(self.missed))) <= up_to:
            del self.missed[oldest]


class _Series(Struct, array_like=True):
    """One metric's load in each second of the stable window, summed over its sources."""

    # Oldest first. The final one is for `last_second`.
    totals: list[int] = []
    last_second: int = 0
    sources: dict[str, _Source] = {}

    def extend_to(self, second: int, size: int) -> None:
        carried = 0
        for source in self.sources.values():
            carried += source.value
        new_seconds = second - self.last_second
        if new_seconds >= size and not carried:
            # After a time at zero the window starts empty, or its zeros would dilute the first load.
            self.totals = []
            self.sources.clear()
            new_seconds = 1
        self.totals += [carried] * (new_seconds if new_seconds < size else size)
        del self.totals[:-size]
        self.last_second = second

    def record(self, sample: Sample, second: int, value: int, settings: Settings) -> None:
        """Takes in any sample: late, repeated within its second, partial, or one of several sources."""
        source = self.sources[sample.source]
        if second == source.second and sample.at < source.at:
            return
        if not (sample.gateway or source.measuring or any(self.totals)):
            # Zeros from before there was a pod to measure must not dilute its first load.
            del self.totals[:-1]
        source.at = max(source.at, sample.at)
        source.measuring = sample.pods != 0
        if sample.partial:
            # The pods that did not answer may have the rest of the load, so a partial sample can only raise it.
            value = max(value, source.complete)
        elif second >= source.second:
            source.complete = value
        if second >= source.second:
            self._record_latest(source, second, value, settings.stable_window)
        elif second < source.first_second or second in source.missed:
            self._add(second, value - source.missed.pop(second, 0))

    def _record_latest(self, source: _Source, second: int, value: int, size: int) -> None:
        if second == source.second:
            counted = value or min(source.counted, 1)
            self._add(second, counted - source.counted)
        else:
            counted = value
            source.previous = source.value
            self._add(second, value - source.value)
            source.forget_missed(up_to=second - size)
            if second > source.second + 1:
                newly_missed = range(max(source.second + 1, second - size + 1), second)
                source.missed |= dict.fromkeys(newly_missed, source.value)
        # Another source may have opened later seconds, into which this one's old value was carried.
        for later in range(max(second, self.last_second - size) + 1, self.last_second + 1):
            self._add(later, value - source.value)
        source.second = second
        source.value = value
        source.counted = counted

    def fill(self, at: float, value: int, size: int) -> None:
        second = int(at)
        self.totals += [value] * min(second - self.last_second, size)
        del self.totals[:-size]
        self.last_second = second
        for source in self.sources.values():
            source.second = second
            source.at = at
            source.value = source.counted = source.previous = source.complete = value
            source.forget_missed(up_to=second - size)

    def _add(self, second: int, amount: int) -> None:
        age = self.last_second - second
        if age < len(self.totals):
            self.totals[-1 - age] += amount

    def forget_silent(self, second: int, pods_report: bool, ready: int, settings: Settings) -> None:
        """Drops the load of silent sources whose requests must have ended.

        A gateway's requests end with the gateway. Pods keep theirs when a scraper goes, so its load counts until no
        pod is ready, or until it has been silent for `CARRY_S` and another source reports on the pods.
        """
        for name, source in list(self.sources.items()):
            silent_s = second - source.second
            if silent_s <= settings.stale_after:
                continue
            if source.gateway or not ready or (pods_report and silent_s > CARRY_S):
                del self.sources[name]
                self._add(self.last_second, -source.value)

    def panic_totals(self, count: int) -> list[int]:
        """The last `count` totals, without a rise that is only carried into the latest second.

        A spike of one second would otherwise count twice, and panic mode would hold on to the result.
        """
        totals = self.totals[-count:]
        second_before = self.last_second - 1
        for source in self.sources.values():
            if source.second == second_before and source.value > source.previous:
                totals[-1] -= source.value - source.previous
        return totals


class CarriedLoad(Struct, tag=True):
    series: dict[str, _Series]

    @classmethod
    def start(cls, settings: Settings) -> "CarriedLoad":
        return cls({"concurrency": _Series(), "rps": _Series()})

    def reconfigure(self, settings: Settings, now: float) -> None:
        for series in self.series.values():
            del series.totals[: -settings.stable_window]

    def record(self, sample: Sample, workload: Situation, now: float) -> None:
        settings = workload.settings
        at = sample.at
        second = int(at if at < now else now)
        for metric, series in self.series.items():
            load = sample.load(metric)
            if load is None:
                continue
            if second > series.last_second:
                series.extend_to(second, settings.stable_window)
            source = series.sources.get(sample.source)
            if source is None:
                source = _Source(sample.gateway, first_second=second, second=second - 1)
                series.sources[sample.source] = source
            value = round(load * _UNIT) if load else 0
            if not value and load > 0:
                value = 1
            in_step = second == series.last_second == source.second + 1 and at > source.at
            if in_step and source.measuring and not (sample.partial or source.missed):
                # Nearly every sample is its source's next. `_Series.record` would give the same result, but takes
                # three times as long.
                series.totals[-1] += value - source.value
                source.second = second
                source.at = at
                source.measuring = sample.pods != 0
                source.previous = source.value
                source.value = source.counted = source.complete = value
            else:
                series.record(sample, second, value, settings)
            # To a sample that has overtaken a backlog, every source that is still in it looks silent.
            if len(series.sources) > 1 and not (workload.reads_backlog and now - at <= settings.stale_after):
                series.forget_silent(second, not sample.gateway, workload.ready, settings)

    def extend(self, samples: list[Sample], times: list[float], settings: Settings) -> bool:
        """Records whole samples of one source, if they are for the very next seconds. If not, it changes nothing.

        Either all of the samples have a proxied part, or none has.
        """
        last = samples[-1]
        seconds = [int(at if (at := sample.at) < now else now) for sample, now in zip(samples, times, strict=True)]
        first = seconds[0]
        if seconds != list(range(first, first + len(samples))):
            return False
        runs = []
        for metric, series in self.series.items():
            if last.proxied_concurrency is None:
                loads = list(map(attrgetter(metric), samples))
            else:
                loads = [sample.load(metric) for sample in samples]
            if None in loads:
                if any(load is not None for load in loads):
                    return False
                continue
            source = series.sources.get(last.source)
            if source is None or len(series.sources) > 1 or not source.measuring:
                return False
            if not source.second == series.last_second == first - 1:
                return False
            runs.append((series, source, [(round(load * _UNIT) or 1) if load else 0 for load in loads]))
        for series, source, values in runs:
            series.totals += values
            del series.totals[: -settings.stable_window]
            series.last_second = source.second = seconds[-1]
            source.at = last.at
            source.forget_missed(up_to=source.second - settings.stable_window)
            source.previous = values[-2] if len(values) > 1 else source.value
            source.value = source.counted = source.complete = values[-1]
        return True

    def rest(self, at: float, settings: Settings) -> None:
        """As if each source had followed a sample of no load with one each second, up to `at`."""
        for series in self.series.values():
            series.fill(at, 0, settings.stable_window)

    def repeat(self, sample: Sample, settings: Settings) -> None:
        """As if its one source had sent that sample in each second since its last, which are two or more."""
        for metric, series in self.series.items():
            load = sample.load(metric)
            series.fill(sample.at, (round(load * _UNIT) or 1) if load else 0, settings.stable_window)

    def averages(self, settings: Settings, now: float) -> tuple[float, float] | None:
        """Over the stable window and the panic window. None if there is no data."""
        series = self.series[settings.metric]
        if not series.totals or now - series.last_second > settings.stable_window + 1:
            return None
        stable = series.totals
        panic = series.panic_totals(settings.panic_window)
        if settings.algorithm == "linear":
            return sum(stable) / (len(stable) * _UNIT), sum(panic) / (len(panic) * _UNIT)
        return (
            weighted_average(reversed(stable), settings.stable_window) / _UNIT,
            weighted_average(reversed(panic), settings.panic_window) / _UNIT,
        )

    def window(self, settings: Settings, load: float) -> steady.Window | None:
        """None unless all that it carries is the `load` of the sources that are reporting."""
        series = self.series[settings.metric]
        carried = 0
        for source in series.sources.values():
            carried += source.value
        several = len(series.sources) > 1
        if abs(carried - load * _UNIT) > len(series.sources) or (several and self.silent(settings)):
            return None
        return steady.Window(
            [total / _UNIT for total in series.totals],
            series.last_second,
            settings.stable_window,
            settings.panic_window,
            carried=settings.algorithm == "linear",
            several=several,
            unconfirmed=carried / _UNIT - self.sustained(settings) if several else 0.0,
        )

    def latest(self, settings: Settings) -> float:
        totals = self.series[settings.metric].totals
        return totals[-1] / _UNIT if totals else 0.0

    def sustained(self, settings: Settings) -> float:
        """The load that two measurements in a row have shown."""
        total = 0
        for source in self.series[settings.metric].sources.values():
            total += source.value if source.value < source.previous else source.previous
        return total / _UNIT

    def busy_at(self, settings: Settings) -> int | None:
        """The last second in the window that had load."""
        series = self.series[settings.metric]
        for age, load in enumerate(reversed(series.totals)):
            if load > 0:
                return series.last_second - age
        return None

    def missing(self, settings: Settings) -> int:
        """How many seconds of the window carry an earlier, non-zero value."""
        series = self.series[settings.metric]
        oldest = series.last_second - len(series.totals)
        seconds: set[int] = set()
        for source in series.sources.values():
            seconds.update(second for second, carried in source.missed.items() if carried and second > oldest)
        return len(seconds)

    def silent(self, settings: Settings) -> list[str]:
        """The sources whose load is still carried although they have stopped reporting."""
        series = self.series[settings.metric]
        since = series.last_second - settings.stale_after
        return [name for name, source in series.sources.items() if source.value and source.second < since]
