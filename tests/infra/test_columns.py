"""Repacking loses no bit: the checkpoints' digests cover each input's exact bytes."""

import math
from random import Random

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from tests.support.chunks import chunk_of, repacked
from tidebook.domain.observations import MAX_LOAD, Lag, PodsReport, Sample, rounded
from tidebook.domain.pool.observations import Withdrawal
from tidebook.domain.stream import Input
from tidebook.infra.store import columns, packing, repacking
from tidebook.infra.store.packing import Damaged
from tidebook.infra.store.rows import Chunk

times = st.floats(0, 1e15) | st.floats(1.8e9, 1.8e9 + 60) | st.integers(0, 9000).map(lambda ms: 1.8e9 + ms / 1000)
loads = st.floats(0, MAX_LOAD) | st.floats(0, 100).map(rounded) | st.sampled_from([-0.0, 5e-324])
counts = st.integers(0, 2**31 - 1)
some = {"workload": st.just("pool:a/b"), "at": times}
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
            second + 1, round(at + random.uniform(0, 0.1), 3), Sample(workload="pool:a/b", at=at, source="s", **numbers)
        )


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(times, samples | others), min_size=1, max_size=30), st.integers(1, 2**60))
def test_any_inputs_come_back_bit_for_bit(taken, first):
    inputs = [Input(seq, now, seen) for seq, (now, seen) in enumerate(sorted(taken, key=lambda pair: pair[0]), first)]

    assert msgpack.encode(columns.unpack(chunk_of(inputs))) == msgpack.encode(inputs)


@pytest.mark.parametrize("extremes", [(0.0, -0.0), (5e-324, -0.0, MAX_LOAD), (-0.0, 0.0, 0.0004)])
def test_numbers_whose_bits_lie_far_apart_come_back_too(extremes):
    inputs = [
        Input(seq, 1.0, Sample(workload="pool:a/b", at=1.0, source="s", concurrency=load, proxied_concurrency=load))
        for seq, load in enumerate(extremes * 3)
    ]

    assert msgpack.encode(columns.unpack(chunk_of(inputs))) == msgpack.encode(inputs)


def test_ten_minutes_of_noisy_load_take_under_seven_bytes_a_sample():
    inputs = list(noisy(600))
    data = chunk_of(inputs)

    assert columns.unpack(data) == inputs
    assert len(data) < 7 * 600


def test_a_changed_or_shortened_chunk_is_damaged():
    data = chunk_of(list(noisy(50)))

    for broken in data[:-5], b"", b"\x01" + data[1:], data[:200] + bytes([data[200] ^ 1]) + data[201:]:
        with pytest.raises(Damaged):
            columns.unpack(broken)


@pytest.mark.parametrize("order", [[], [0], [0] * 80, [2**40] * 50, [-1] * 50])
def test_a_chunk_whose_order_does_not_fit_its_groups_is_damaged(order):
    data = chunk_of(list(noisy(50)))
    first_seq, _, groups = msgpack.decode(zstandard.decompress(data[1:]))

    with pytest.raises(Damaged):
        columns.unpack(data[:1] + zstandard.compress(msgpack.encode([first_seq, order, groups])))


def fleet(seed):
    """Batches of workloads that differ in their sources, their numbers and how often they report, and all inputs."""
    random = Random(seed)
    inputs = {f"a/w{number}": [] for number in range(12)}
    batches = []
    for tenth in range(150):
        now, batch = 1.8e9 + tenth / 10, {}
        for number, name in enumerate(inputs):
            for _ in range(random.choice([0, 1, 1, 1 + 5 * (number == 3)])):
                seen = {"workload": name, "at": now - random.choice([0, 0.012, random.random()])}
                load = random.choice([0.0, -0.0, rounded(random.random() * 90), random.random()])
                observation = random.choice(
                    [Sample(**seen, source="scraper", concurrency=load, rps=7.0, pods=number, sampled=1)] * 20
                    + [Sample(**seen, source="gateway", gateway=True, queued=load, timed_out=tenth)] * (number % 3)
                    + [Sample(**seen, source="poller", signal="lag", problem=f"No {tenth}")] * (tenth > 100)
                    + [PodsReport(**seen, replicas=tenth, ready=1)]
                )
                inputs[name].append(Input(len(inputs[name]) + 1, now, observation))
                batch.setdefault(name, []).append(inputs[name][-1])
        batches.append(batch)
    return batches, inputs


def as_in_0_1_0(batch):
    return packing.compress(msgpack.encode(batch))


def as_now(batch):
    return packing.pack([item for inputs in batch.values() for item in inputs])


@pytest.mark.parametrize("pack", [as_now, as_in_0_1_0])
def test_a_batch_gives_back_all_its_inputs_or_those_of_one_workload(pack):
    for batch in fleet(0)[0]:
        assert msgpack.encode(packing.unpack(pack(batch))) == msgpack.encode(batch)
        of_one = {name: inputs for name, inputs in batch.items() if name == "a/w3"}
        assert msgpack.encode(packing.unpack(pack(batch), "a/w3")) == msgpack.encode(of_one)


@pytest.mark.parametrize("block_inputs", [1, 100, 400, 10**6])
def test_the_batches_of_both_formats_become_each_workloads_chunks(monkeypatch, block_inputs):
    monkeypatch.setattr(repacking, "BLOCK_INPUTS", block_inputs)
    monkeypatch.setattr(repacking, "CHUNK_INPUTS", 70)
    batches, inputs = fleet(block_inputs)

    rows = repacked(*map(as_in_0_1_0, batches[:40]), *map(as_now, batches[40:]))

    found = {name: [] for name in inputs}
    for row in rows:
        of_chunk = Chunk(row["first_at"], row["last_at"], row["last_seq"], row["data"]).inputs()
        assert len(of_chunk) == row["count"] <= 70
        found[row["workload"]] += of_chunk
    assert msgpack.encode(found) == msgpack.encode(inputs)


def test_a_chunk_ends_where_an_input_is_missing_or_the_time_goes_back():
    inputs = list(noisy(30))
    del inputs[10]
    inputs[20].now -= 5

    rows = repacked(packing.pack(inputs))

    assert [columns.unpack(row["data"]) for row in rows] == [inputs[:10], inputs[10:20], inputs[20:]]


def changed(runs, how):
    run = runs[0]
    blanks, values = next(group for group in run.groups if type(group.blanks[0]) is Sample)
    others = next(group.blanks for group in run.groups if type(group.blanks[0]) is PodsReport)
    if how == "a number's last bit":
        values[2, 3] = math.nextafter(values[2, 3], 100)
    elif how == "the sign of zero":
        values[2, values[2] == 0] *= -1
    elif how == "two times swapped":
        values[0, [0, -1]] = values[0, [-1, 0]]
    elif how == "a label":
        blanks[0].partial = True
    elif how == "a workload":
        blanks[0].workload = "a/w7"
    elif how == "another input":
        others[0].ready = 2
    elif how == "the order":
        run.order.sort()
    elif how == "the numbering":
        return [run._replace(first_seq=2), *runs[1:]]
    return {"a chunk lost": runs[1:], "a chunk twice": [run, *runs]}.get(how, runs)


@pytest.mark.parametrize(
    "how",
    [
        *("a number's last bit", "the sign of zero", "two times swapped", "a label", "a workload", "another input"),
        *("the order", "the numbering", "a chunk lost", "a chunk twice"),
    ],
)
def test_chunks_that_would_not_give_back_the_batches_are_refused(monkeypatch, how):
    pack = columns.pack
    monkeypatch.setattr(columns, "pack", lambda runs: pack(changed(runs, how)))

    with pytest.raises(RuntimeError, match="repacking would change"):
        repacked(*map(as_now, fleet(1)[0]))


@pytest.mark.parametrize("change", [{"at": b"x"}, {"at": bytes(16)}, {"seq": []}, {"source": []}, {"load": [1]}])
def test_a_batch_whose_columns_do_not_fit_is_damaged(change):
    data = packing.pack(list(noisy(3)))
    stored = msgpack.decode(zstandard.decompress(data[1:])) | change

    with pytest.raises(Damaged):
        packing.unpack(data[:1] + zstandard.compress(msgpack.encode(stored)))


def test_what_one_transaction_gathers_is_bounded_also_if_no_two_labels_are_alike(monkeypatch):
    monkeypatch.setattr(repacking, "STEP_BYTES", 100_000)
    monkeypatch.setattr(repacking, "BLOCK_INPUTS", 100)
    gathered = repacking.Gathered(pause=lambda: None)

    for seq in range(100):
        sample = Sample(workload="a/b", at=1.0, source="s", problem=f"{seq:1000}")
        gathered.add(seq, packing.pack([Input(seq, 1.0, sample)]))

    assert gathered.is_full
