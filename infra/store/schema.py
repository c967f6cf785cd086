"""The log's tables. A change here needs a migration."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text, exists

metadata = MetaData()


def _table(name: str, key: dict[str, Any], *indexes: Index, **columns: Any) -> Table:
    return Table(
        name,
        metadata,
        *(Column(column, kind, primary_key=True, autoincrement=column == "id") for column, kind in key.items()),
        *(Column(column, kind, nullable=False) for column, kind in columns.items()),
        *indexes,
    )


# One row, with the number of partitions. It never changes: a workload's partition is its name's hash modulo it.
partition_count = _table("book", {"singleton": Integer}, partitions=Integer)

partitions = _table(
    "partitions",
    {"partition": Integer},
    owner=Text,
    # Every claim and every commit raises it by compare-and-set.
    commits=BigInteger,
    # The position of the last event. Each partition counts its own, because with one serial for all a lower number
    # could commit later, and a reader that follows the log would skip it.
    position=BigInteger,
    # Every timer up to this moment has fired.
    clock=Double,
    snapshot_commit=BigInteger,
    progress=LargeBinary,
)

# The position up to which the relay has published each partition's events.
outbox = _table("outbox", {"partition": Integer}, relayed=BigInteger)

events = _table(
    "events",
    {"workload": Text, "version": BigInteger},
    Index("events_by_position", "partition", "position", unique=True),
    Index("events_by_time", "workload", "at", "version"),
    Index("events_by_type", "workload", "type", "at", "version"),
    partition=Integer,
    position=BigInteger,
    at=Double,
    seq=BigInteger,
    type=Text,
    schema_version=Integer,
    # JSON as text: jsonb would rewrite the bytes that the hash covers.
    payload=Text,
    hash=Text,
)

# One batch for each commit, with the inputs of all workloads in it.
inputs = _table(
    "inputs",
    {"partition": Integer, "batch": BigInteger},
    Index("inputs_by_time", "partition", "last_at"),
    first_at=Double,
    last_at=Double,
    count=Integer,
    tags=LargeBinary,
    data=LargeBinary,
)

# Batches that recovery no longer needs are repacked into these.
chunks = _table(
    "chunks",
    {"workload": Text, "last_at": Double, "last_seq": BigInteger},
    Index("chunks_in_order", "workload", "last_seq", "first_at", "last_at"),
    first_at=Double,
    partition=Integer,
    count=Integer,
    data=LargeBinary,
)

# The checkpoints at which retention has cut a workload's samples and its events.
cuts = _table(
    "cuts",
    {"workload": Text},
    samples_version=BigInteger,
    samples_from=Double,
    events_version=BigInteger,
    events_from=Double,
    seal=Text,
)

# The events from before the cut that still held at it, such as the last count of pods.
baseline = _table(
    "standing",
    {"workload": Text, "version": BigInteger},
    at=Double,
    seq=BigInteger,
    type=Text,
    schema_version=Integer,
    payload=Text,
    hash=Text,
)


checkpoints = _table("checkpoints", {"workload": Text, "version": BigInteger}, at=Double, state=LargeBinary)

# The latest state of each workload, so that a new owner has little to work through.
snapshots = _table("snapshots", {"workload": Text}, partition=Integer, seq=BigInteger, hash=Text, state=LargeBinary)

# Each workload's status row.
workloads = _table(
    "workloads",
    {"workload": Text},
    partition=Integer,
    version=BigInteger,
    hash=Text,
    updated_at=Double,
    policy=Text,
    phase=Text,
    phase_reason=Text,
    phase_since=Double,
    desired=Integer,
    ready=Integer,
    mode=Text,
    panic=Boolean,
    hold=Text,
    override=Text,
    executor=Text,
    capped=Boolean,
    stuck_gauge=Boolean,
    troubled=Boolean,
    deciding_signal=Text,
    silent_signals=Text,
    signal_problems=Text,
)

# The periods of which a partition has no record. `misdated` is zero unless a change of the clock has voided it.
gaps = _table(
    "gaps",
    {"partition": Integer, "ended_at": Double},
    Index("gaps_by_cause", "cause"),
    started_at=Double,
    cause=Text,
    misdated=Double,
)

# The periods in which the decider was behind a partition's inputs. `lag_s` is zero unless it still is.
lags = _table("lags", {"partition": Integer, "started_at": Double}, ended_at=Double, worst_s=Double, lag_s=Double)

# The inputs from `first_seq` to `last_seq`, and their events, that a wrong clock has dated after `since`.
# They are replayed like the others, but no question about a time finds them.
misdated = _table("misdated", {"workload": Text, "last_seq": BigInteger}, first_seq=BigInteger, since=Double)

dead_letters = _table(
    "dead_letters",
    {"id": BigInteger().with_variant(Integer, "sqlite")},
    at=Double,
    topic=Text,
    partition=Integer,
    message_offset=BigInteger,
    reason=Text,
    detail=Text,
    value=LargeBinary,
    resent=Boolean,
)

notices = _table(
    "notices",
    {"id": BigInteger().with_variant(Integer, "sqlite")},
    at=Double,
    partition=Integer,
    kind=Text,
    detail=Text,
)


def not_misdated(table: Table) -> Any:
    """The condition that leaves out the events which a wrong clock has dated."""
    row, wrong = table.c, misdated.c
    return ~exists().where(
        wrong.workload == row.workload, row.seq.between(wrong.first_seq, wrong.last_seq), row.at > wrong.since
    )
