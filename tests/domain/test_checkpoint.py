"""A checkpoint is a stored format: it holds all that decisions depend on, under names that do not change."""

import pytest
from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import asdict

from tests.support.pool_world import PoolWorld
from tidebook.domain import checkpoint
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.stream import Stream

# What the record's fields hold in turn, where that is not an event, an input or a policy's own memory.
NESTED = {
    "advice": "at desired reason observed_stable observed_panic ready panic excess_burst sustained settled "
    "next_at at_once",
    "screening": "late_at reading read_at flat_since idle_at bypassed",
    "pod": "stage reason since problem loads dismissed resend_at resends judged_from view reported_at stopped_at "
    "missing uses last_used heard_at",
    "load": "version claim state until load_s failure",
    "claim": "made opened_at renewed_at sent_at pod claimed_at",
}


@pytest.fixture
def streams(world, tmp_path):
    w = world()
    w.run(10, 25)
    pool = PoolWorld({}, str(tmp_path / "pool.db"))
    pool.start()
    pool.claim()
    yield w.stream, pool.stream
    pool.database.close()


def places(value, parts=()):
    """The name of each field, and of each field of the named parts."""
    names = set()
    for name, field in asdict(value).items():
        names |= {f"{name}.{inner}" for inner in asdict(field)} if name in parts else {name}
    return names


def test_every_field_of_the_state_is_in_the_record(streams):
    stream, pool = streams
    parts = {name for name, field in asdict(stream.state).items() if isinstance(field, Struct)} - {"config"}

    assert places(stream, ["samples"]) == {*checkpoint._STREAM.values(), "state"}
    assert places(stream.state, parts) == set(checkpoint._AUTOSCALER.values())
    assert places(pool.state, ["ended", "deployment", "order"]) == set(checkpoint._POOL.values())
    assert set(RecordedHpa.__struct_fields__) == set(checkpoint._HPA.values())


def test_a_stream_comes_back_from_its_record_as_it_was(streams):
    for stream in streams:
        assert type(stream).restore(stream.snapshot()) == stream


def test_the_names_within_the_record_stay(streams):
    autoscaler, pool = (msgpack.decode(stream.snapshot())["state"] for stream in streams)
    pod = next(pod for pod in pool["pods"].values() if pod["loads"])
    nested = autoscaler | {
        "pod": pod,
        "load": next(iter(pod["loads"].values())),
        "claim": next(iter(pool["claims"].values())),
    }

    assert {name: list(nested[name]) for name in NESTED} == {name: keys.split() for name, keys in NESTED.items()}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": checkpoint.FORMAT + 1}, "format 3"),
        ({"state": 5}, "Expected `object`"),
        ({"state": {"type": "X"}}, "X"),
    ],
)
def test_a_record_that_cannot_be_read_is_refused_with_the_cause(streams, change, cause):
    with pytest.raises(DecodeError, match=cause):
        Stream.restore(msgpack.encode(msgpack.decode(streams[0].snapshot()) | change))
