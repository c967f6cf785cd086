"""Repacking loses no bit: the checkpoints' digests cover each input's exact bytes."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from tidebook.domain.observations import MAX_LOAD, Lag, PodsReport, Sample, rounded
from tidebook.domain.pool.observations import Withdrawal
from tidebook.domain.stream import Input
from tidebook.infra.store import columns
from tidebook.infra.store.packing import Damaged

times = st.floats(0, 1e15) | st.floats(1.8e9, 1.8e9 + 60) | st.integers(0, 9000).map(lambda ms: 1.8e9 + ms / 1000)
loads = st.floats(0, MAX_LOAD) | st.floats(0, 100).map(rounded) | st.sampled_from([-0.0, 5e-324])
counts = st.integers(0, 2**31 - 1)
some = {"workload": st.just("a/b"), "at": times}
samples = st.builds(
    Sample,
    **some,
    source=st.sampled_from(["scraper", "=gäte"]),
    concurrency=loads,
    proxied_concurrency=loads,
    rps=st.none() | loads,
    proxied_rps=st.none() | loads,
    queued=loads,
    timed_out=counts,
    overflowed=counts,
    pods=st.none() | counts,
    sampled=counts,
    partial=st.booleans(),
)
others = (
    st.builds(PodsReport, **some, replicas=counts, ready=counts)
    | st.builds(Lag, **some, behind=st.booleans())
    | st.builds(Withdrawal, workload=st.just("pool:a/b"), at=times, until=times, claim=st.just("c"))
)


def noisy(count):
    random = Random(1)
    for second in range(count):
        at, load = round(1.8e9 + second + random.uniform(0, 0.02), 3), max(0, random.gauss(40, 6))
        numbers = {"concurrency": rounded(load), "rps": rounded(load * random.gauss(10, 1)), "pods": 4, "sampled": 3}
        yield Input(
            second + 1, round(at + random.uniform(0, 0.1), 3), Sample(workload="a/b", at=at, source="s", **numbers)
        )


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(times, samples | others), min_size=1, max_size=30), st.integers(1, 2**60))
def test_any_inputs_come_back_bit_for_bit(taken, first):
    inputs = [Input(seq, now, seen) for seq, (now, seen) in enumerate(taken, first)]

    assert msgpack.encode(columns.unpack(columns.pack(inputs))) == msgpack.encode(inputs)


@pytest.mark.parametrize("extremes", [(0.0, -0.0), (5e-324, -0.0, MAX_LOAD), (-0.0, 0.0, 0.0004)])
def test_numbers_whose_bits_lie_far_apart_come_back_too(extremes):
    inputs = [
        Input(seq, 1.0, Sample(workload="a/b", at=1.0, source="s", concurrency=load, proxied_concurrency=load))
        for seq, load in enumerate(extremes * 3)
    ]

    assert msgpack.encode(columns.unpack(columns.pack(inputs))) == msgpack.encode(inputs)


def test_ten_minutes_of_noisy_load_take_under_seven_bytes_a_sample():
    inputs = list(noisy(600))
    data = columns.pack(inputs)

    assert columns.unpack(data) == inputs
    assert len(data) < 7 * 600


def test_a_changed_or_shortened_chunk_is_damaged():
    data = columns.pack(list(noisy(50)))

    for broken in data[:-5], b"", b"\x01" + data[1:], data[:200] + bytes([data[200] ^ 1]) + data[201:]:
        with pytest.raises(Damaged):
            columns.unpack(broken)
