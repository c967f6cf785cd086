"""Replay finds each way in which a log can be changed, on both databases."""

import pytest
from msgspec.structs import replace
from sqlalchemy import delete, select, update

from tests.support.logs import run
from tests.support.world import NAME
from tidebook.domain.errors import BadInput
from tidebook.infra.store import packing, schema
from tidebook.infra.store.reader import reading

events = schema.events


@pytest.fixture
def log(world, blank_url):
    w = world(url=blank_url)
    for load in 5, 80, 30, 0, 0, 12, 44:
        w.run(100, load)
        w.commit()
    return w


def first(log, kind):
    return run(log, select(events).filter_by(type=kind).order_by(events.c.version))[0]


def edit(log, row, old, new):
    assert old in row.payload
    run(log, update(events).filter_by(version=row.version).values(payload=row.payload.replace(old, new)))


def recompute_chain(log):
    with reading(log.database) as reader:
        entries, previous = list(reader.entries(NAME)), ""
    for entry in entries:
        previous = entry.hash_after(previous)
        run(log, update(events).filter_by(version=entry.version).values(hash=previous))
    run(log, update(schema.workloads).values(hash=previous, version=entries[-1].version))


def found(log):
    (difference,) = log.replay().differences
    assert difference.workload == NAME
    return difference


def test_an_untouched_log_replays(log):
    report = log.replay()

    assert (report.streams, report.events, report.mismatches) == (1, len(log.events), 0)
    assert report.inputs > 700


def test_an_edited_event_breaks_the_chain(log):
    row = first(log, "ScaleDecided")
    edit(log, row, '"replicas":2', '"replicas":9')

    assert (found(log).version, found(log).kind) == (row.version, "chain_broken")


def test_a_changed_decision_is_found_even_with_the_chain_recomputed(log):
    row = first(log, "ScaleDecided")
    edit(log, row, '"replicas":2', '"replicas":9')
    recompute_chain(log)

    assert (found(log).version, found(log).kind) == (row.version, "event_differs")
    assert "has replicas = 9, but the inputs give 2" in found(log).detail


@pytest.mark.parametrize("which", ["first", "middle", "last"])
def test_a_deleted_event_is_named(log, which):
    version = {"first": 1, "middle": 20, "last": len(log.events)}[which]
    run(log, delete(events).filter_by(version=version))
    if which == "last":
        recompute_chain(log)

    assert (found(log).version, found(log).kind) == (version, "event_missing")


def test_a_whole_stream_cannot_vanish_while_its_inputs_remain(log):
    run(log, delete(events))
    run(log, delete(schema.workloads))

    assert (found(log).version, found(log).kind) == (1, "event_missing")


def test_an_added_event_is_found(log):
    row = first(log, "ScaleDecided")._asdict() | {"version": len(log.events) + 1, "position": 10**6}
    run(log, events.insert().values(row))
    recompute_chain(log)

    assert "no input leads to it" in found(log).detail


def test_a_changed_sample_is_found_even_if_it_changes_no_decision(log):
    batch = run(log, select(schema.inputs).order_by("batch"))[0]
    inputs = packing.unpack(batch.data)
    inputs[NAME][10].observation = replace(inputs[NAME][10].observation, rps=1.0)
    run(log, update(schema.inputs).filter_by(batch=batch.batch).values(data=packing.pack(inputs[NAME])))

    assert (found(log).version, found(log).kind) == (first(log, "Checkpointed").version, "inputs_changed")


def test_missing_and_damaged_inputs_are_found_and_explain_refuses_to_guess(log):
    batch = run(log, select(schema.inputs).order_by("batch"))[1]

    run(log, update(schema.inputs).filter_by(batch=batch.batch).values(data=batch.data[:-9]))
    assert found(log).kind == "damaged"

    run(log, delete(schema.inputs).filter_by(batch=batch.batch))
    assert found(log).kind == "inputs_missing"
    with pytest.raises(BadInput, match="could mislead"):
        log.explain(at=150)


def test_a_changed_status_is_found(log):
    run(log, update(schema.workloads).values(desired=50))

    assert found(log).kind == "status_differs"


def test_an_event_cannot_hide_behind_a_newer_version_of_its_own(log):
    run(log, update(events).filter_by(type="ScaleDecided").values(schema_version=2))
    recompute_chain(log)

    assert found(log).kind == "event_differs"


def test_a_changed_checkpoint_is_found(log):
    run(log, update(schema.checkpoints).values(state=packing.compress(log.stream.snapshot())))

    assert found(log).kind == "checkpoint_changed"


def test_a_newer_logic_is_not_replayable_and_no_mismatch(log):
    edit(log, first(log, "Configured"), '"logic":2', '"logic":3')
    recompute_chain(log)

    report = log.replay()

    assert (report.mismatches, report.not_replayable[0].kind, report.events) == (0, "newer_release", len(log.events))
