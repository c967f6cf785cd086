"""Says that the decider is or was behind. Unlike in a gap, nothing is missing from the record: it is only late."""

from collections.abc import Iterable

from tidebook.audit.units import moment, span
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import LagPeriod, Notice

_EFFECT = "While it is behind, wakes and urgent raises go first, and no count is lowered for lack of load."
# Of more periods than this, only the latest are named.
_MAX_NAMED = 5
_END_OF_TIME = 1e18


def behind_now(reader: Reader, partition: int | None = None) -> str | None:
    """The warning for a decider that has yet to catch up, with this partition or with any."""
    periods = reader.lags(_END_OF_TIME, partition=partition)
    if not periods:
        return None
    lag = span(max(period.lag_s for period in periods))
    some = partition is None and len(periods) < len(reader.heads())
    whose = "the samples of some workloads" if some else "its samples"
    return f"The decider is {lag} behind {whose}, and has been behind since {moment(periods[0].started_at)}. {_EFFECT}"


def behind_at(reader: Reader, partition: int, at: float) -> list[str]:
    """The note for a question about one moment."""
    return [f"{describe(period)} {_EFFECT}" for period in reader.lags(at, at, partition)[-1:]]


def behind_within(reader: Reader, partition: int, since: float, until: float) -> list[str]:
    """The notes for a question about a period."""
    return [describe(period) for period in reader.lags(since, until, partition)[-_MAX_NAMED:]]


def notices(reader: Reader, since: float) -> list[Notice]:
    """The latest periods that are over."""
    ended = [period for period in _merged(reader.lags(since)) if not period.lag_s]
    return [Notice(period.ended_at, period.partition, "lag", describe(period)) for period in ended[-_MAX_NAMED:]]


def describe(period: LagPeriod) -> str:
    how_far = f"up to {span(period.worst_s)} behind its samples"
    if period.lag_s:
        return f"The decider has been {how_far} since {moment(period.started_at)}."
    return f"The decider was {how_far} from {moment(period.started_at)} to {moment(period.ended_at)}."


def _merged(periods: Iterable[LagPeriod]) -> list[LagPeriod]:
    """Joins periods that overlap, since one overload leaves a period in each partition."""
    joined: list[LagPeriod] = []
    for period in periods:
        if joined and period.started_at <= joined[-1].ended_at:
            last = joined.pop()
            period = last._replace(
                ended_at=max(last.ended_at, period.ended_at),
                worst_s=max(last.worst_s, period.worst_s),
                lag_s=max(last.lag_s, period.lag_s),
            )
        joined.append(period)
    return joined
