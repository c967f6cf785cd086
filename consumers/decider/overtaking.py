"""Whether the copy of an urgent sample may overtake the backlog. The sample itself follows, so a no loses nothing."""

from bisect import bisect

from tidebook.domain.dedup import REMEMBERED, origin_of
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample
from tidebook.domain.stream import Stream

# A stream remembers only so many times of each source. If all were of samples that had overtaken the backlog, those
# still in it would be taken for repeats.
_MOST_AHEAD = REMEMBERED - 8
# From this many on, the wait between two doubles with every fourth, from 1 s. The allowance then lasts for 20 minutes.
_FREELY_AHEAD = 24


def may_overtake(sample: Sample, stream: Stream, now: float, read_until: float, only_wakes: bool) -> bool:
    if stream.state is None or (only_wakes and stream.state.replicas):
        return False
    try:
        if not stream.admits(sample, now):
            return False
    except BadInput:
        # The sample itself will become the dead letter.
        return False
    times = stream.samples.times.get(origin_of(sample), [])
    ahead = len(times) - bisect(times, read_until)
    if ahead < _FREELY_AHEAD:
        return True
    return ahead < _MOST_AHEAD and sample.at - times[-1] >= 2.0 ** ((ahead - _FREELY_AHEAD) / 4)
