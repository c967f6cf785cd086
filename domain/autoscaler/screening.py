"""Screens each sample before the policy sees it, and takes out load that is not real.

That is load which is older than the stable window, load below zero, and the reading of a pod's gauge that is stuck.
"""

from msgspec import Struct
from msgspec.structs import replace

from tidebook.domain.autoscaler.events import GaugeVerdict
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.observations import COLLECTOR, SCRAPER, Sample

# Scrapes and probes, which a pod may count as requests, come to less than this each second.
OWN_RPS = 3
# Where callers can reach the pods directly, a steady reading may be true, so it is doubted only after this many
# stable windows.
SUSPECT_WINDOWS = 5


class Screening(Struct):
    # When load was last known to be missing: a sample came too late to count, or said that a gateway is silent.
    late_at: float | None = None
    # The pods' latest reading, and when it came.
    reading: float = 0.0
    read_at: float = 0.0
    # Since when neither that reading nor a gateway has shown a request begin or end.
    flat_since: float = 0.0
    # When a gateway last reported that it had no request. A silent gateway is not known to be idle.
    idle_at: float = 0.0
    # Whether the pods may have requests that no gateway has seen.
    bypassed: bool = True

    def screen(self, sample: Sample, settings: Settings, now: float) -> Sample:
        if now - sample.at > settings.stable_window:
            if sample.concurrency or sample.rps:
                self.late_at = now
            # It is not dropped: the source's earlier load would be carried on in its place.
            return _without_load(sample)
        if sample.partial and sample.source == COLLECTOR:
            self.late_at = now
        elif sample.gateway:
            if sample.concurrency or sample.rps:
                self.flat_since = now
            else:
                self.idle_at = max(self.idle_at, sample.at)
        elif sample.source == SCRAPER and sample.proxied_concurrency is None:
            self._take_reading(sample, settings, now)
            if self.verdict(settings) == "ignored":
                return _without_load(sample)
        return without_negative_load(sample) if sample.proxied_concurrency or sample.proxied_rps else sample

    def note_run(self, samples: list[Sample], times: list[float], settings: Settings) -> None:
        """The same as screening each of the timely samples of a workload's only source."""
        if samples[-1].gateway:
            last_of_kind = {bool(each.concurrency or each.rps): index for index, each in enumerate(samples)}
            for index in last_of_kind.values():
                self.screen(samples[index], settings, times[index])
        else:
            self.screen(samples[-1], settings, times[-1])

    def _take_reading(self, sample: Sample, settings: Settings, now: float) -> None:
        reading = sample.load(settings.metric) or 0.0
        own_rps = OWN_RPS * (sample.pods or 0)
        flat = reading == self.reading if settings.metric == "concurrency" else reading < own_rps
        # A gauge is doubted only while both the gateway and the pods keep reporting.
        both_fresh = not sample.partial and now - min(self.idle_at, self.read_at) <= settings.stale_after
        if not (flat and both_fresh and reading and self.reading):
            self.flat_since = now
        self.reading = reading
        self.read_at = now

    def verdict(self, settings: Settings) -> GaugeVerdict:
        flat_s = self.read_at - self.flat_since
        if flat_s <= settings.stable_window:
            return "sound"
        if settings.trust_idle_gateway is False:
            return "sound"
        if not self.bypassed:
            return "ignored"
        suspect = settings.metric == "concurrency" and flat_s > SUSPECT_WINDOWS * settings.stable_window
        return "stuck" if suspect else "sound"


def _without_load(sample: Sample) -> Sample:
    return replace(
        sample,
        concurrency=None if sample.concurrency is None else 0.0,
        rps=None if sample.rps is None else 0.0,
        proxied_concurrency=None,
        proxied_rps=None,
    )


def without_negative_load(sample: Sample) -> Sample:
    """The proxied load is subtracted from the sample's own, so it is cut to be no greater."""
    concurrency, rps = sample.concurrency or 0.0, sample.rps or 0.0
    if (sample.proxied_concurrency or 0.0) <= concurrency and (sample.proxied_rps or 0.0) <= rps:
        return sample
    return replace(
        sample,
        proxied_concurrency=min(sample.proxied_concurrency or 0.0, concurrency),
        proxied_rps=min(sample.proxied_rps or 0.0, rps),
    )
