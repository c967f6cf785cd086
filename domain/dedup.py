"""Tells a new sample from one that has been delivered before. A sample is known by its origin and its time."""

from bisect import insort

from msgspec import Struct

from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample

MAX_SOURCES = 256
# This many times are kept for each source. A sample that is older than all of them is taken for a repeat.
REMEMBERED = 64
FORGET_SOURCE_S = 600


def origin_of(sample: Sample) -> str:
    """One source may sample several signals at the same moment."""
    return f"{sample.source}\n{sample.signal}" if sample.signal else sample.source


class SampleTimes(Struct):
    # The latest times of each source, in order.
    times: dict[str, list[float]] = {}
    # The time of the newest sample of any source that has been forgotten.
    forgotten_at: float = 0.0

    def is_new(self, sample: Sample) -> bool:
        """Raises BadInput for a sample that passes a limit."""
        times = self.times.get(origin_of(sample))
        if times is None:
            if len(self.times) - len(self._silent_sources(sample.at)) >= MAX_SOURCES:
                raise BadInput(f"its workload already has {MAX_SOURCES} sources of samples")
            return sample.at > self.forgotten_at
        full = len(times) == REMEMBERED
        if sample.at > times[-1]:
            if full and sample.at < times[0] + 1:
                raise BadInput(f"its source sends more than {REMEMBERED} samples a second for one workload")
            return True
        return sample.at not in times and sample.at > (times[0] if full else self.forgotten_at)

    def remember(self, sample: Sample) -> None:
        times = self.times.get(origin_of(sample))
        if times is None:
            for source in self._silent_sources(sample.at):
                self.forgotten_at = max(self.forgotten_at, self.times.pop(source)[-1])
            times = self.times[origin_of(sample)] = []
        if times and sample.at < times[-1]:
            insort(times, sample.at)
        else:
            times.append(sample.at)
        if len(times) > REMEMBERED:
            del times[0]

    def remember_run(self, samples: list[Sample]) -> None:
        """They must be the newest of one known origin, and in order."""
        times = self.times[origin_of(samples[0])]
        times += [sample.at for sample in samples]
        del times[:-REMEMBERED]

    def is_last(self, sample: Sample) -> bool:
        """Whether it is the newest of its origin, and not the end of a flood that could refuse the next."""
        times = self.times.get(origin_of(sample))
        if not times or times[-1] != sample.at:
            return False
        return len(times) < REMEMBERED or times[-1] >= times[0] + 1

    def origins_since(self, since: float) -> set[str]:
        return {origin for origin, times in self.times.items() if times[-1] >= since}

    def _silent_sources(self, at: float) -> list[str]:
        return [source for source, times in self.times.items() if times[-1] < at - FORGET_SOURCE_S]
