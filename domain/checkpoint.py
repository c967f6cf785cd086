"""The record of a stream's state that a checkpoint seals, and that a snapshot holds.

The tables below are the format. Each line gives a field's name in the record, and where the value is kept in memory.
So the classes can be renamed, split or given caches with no change to the record: only the right-hand side moves. A
field that decisions depend on must be listed. Adding one needs a default, and any other change a new `FORMAT`.
A change to the decisions themselves is another matter: see `LOGIC_VERSION` in events.py.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from msgspec import Struct, ValidationError, convert, msgpack

from tidebook.domain.autoscaler.events import Configured

# Format 1 has no number. It has one `policy` in place of `trackers`, and copies of `settings` and `ready`.
FORMAT = 2

_STREAM = {
    "name": "name",
    "seq": "seq",
    "version": "version",
    "now": "now",
    "input_at": "input_at",
    "inputs_digest": "inputs_digest",
    "active_s": "active_s",
    "sampled_at": "samples.times",
    "forgotten_at": "samples.forgotten_at",
    "last_count": "last_count",
}
_AUTOSCALER = {
    "config": "config",
    "created_at": "created_at",
    "declared_at": "declared_at",
    "removed": "removed",
    "review_at": "review_at",
    "phase": "status.phase",
    "phase_reason": "status.reason",
    "phase_since": "status.since",
    "initialized": "status.initialized",
    "timed_out": "status.timed_out",
    "epoch": "target.epoch",
    "uid": "target.uid",
    "mark": "target.mark",
    "held_until": "target.held_until",
    "drifts": "target.drifts",
    "report": "target.report",
    "unfenced": "target.lost_fence",
    "last_count": "target.last_count",
    "replicas": "order.replicas",
    "mode": "order.mode",
    "activators": "order.activators",
    "at_least": "order.at_least",
    "fence": "order.fence",
    "standing": "order.shown_status",
    "result": "order.result",
    "resend_at": "order.resend_at",
    "resend_reason": "order.resend_reason",
    "resends": "order.resends",
    "in_doubt": "order.in_doubt",
    "pods": "pods.latest",
    "template": "pods.template",
    "first_ready_at": "pods.first_ready_at",
    "starting": "pods.starting",
    "start_times": "pods.start_times",
    "proxy_since": "pods.proxy_since",
    "probe": "probe.state",
    "probe_at": "probe.at",
    "probe_version": "probe.version",
    "override": "overrides.active",
    "minimum": "overrides.minimum",
    "overridden_at": "overrides.recorded_until",
    "misdated_overrides": "overrides.misdated",
    "overrides": "overrides.report",
    "hold": "evidence.hold",
    "measured_at": "evidence.measured_at",
    "partial_at": "evidence.partial_at",
    "screening": "evidence.screening",
    "gauge": "evidence.gauge",
    "scrapes": "evidence.scrapes",
    "scrapes_at": "evidence.scrapes_at",
    "behind": "evidence.behind",
    "caught_up_at": "evidence.caught_up_at",
    "expired": "evidence.expired",
    "passed_over_to": "evidence.passed_over_to",
    "trackers": "assessment.trackers",
    "winner": "assessment.winner",
    "signal": "assessment.signal",
    "advice": "assessment.advice",
    "tick_at": "assessment.tick_at",
    "syncs": "assessment.syncs",
    "desired": "assessment.desired",
    "panic": "assessment.panic",
    "excess_burst": "assessment.excess_burst",
}
_POOL = {
    "config": "config",
    "created_at": "created_at",
    "declared_at": "declared_at",
    "removed": "removed",
    "review_at": "review_at",
    "functions": "functions",
    "functions_at": "functions_at",
    "pods": "pods",
    "claims": "claims",
    "ended": "ended.forget_at",
    "demand": "demand",
    "filler": "deployment.recorded",
    "report": "deployment.report",
    "order": "order.event",
    "fence": "order.fence",
    "held_until": "order.held_until",
    "resend_at": "order.resend_at",
    "resends": "order.resends",
    "result": "order.result",
    "behind": "behind",
    "skipped_to": "skipped_to",
}
_HPA = {
    "config": "config",
    "declared_at": "declared_at",
    "removed": "removed",
    "review_at": "review_at",
    "behind": "behind",
    "report": "report",
    "pods_report": "pods_report",
    "watched_since": "watched_since",
    "verdict": "verdict",
    "memory": "memory",
    "proposal": "proposal",
    "unsure_until": "unsure_until",
    "recheck_at": "recheck_at",
    "found": "found",
    "count": "count",
    "scaled_at": "scaled_at",
    "unexplained": "unexplained",
    "pods": "pods",
    "template": "template",
    "phase": "phase",
    "phase_since": "phase_since",
    "assessed": "assessed",
    "held": "held",
    "keda": "keda",
    "silent": "silent",
}
# By the state's `type` in the record, which is also the tag of its class.
_STATES = {"Autoscaler": _AUTOSCALER, "Pool": _POOL, "RecordedHpa": _HPA}
_GETTERS = {kind: (table, attrgetter(*table.values())) for kind, table in (_STATES | {"stream": _STREAM}).items()}


def encode(stream: Any) -> bytes:
    record = {"format": FORMAT} | _gather(stream, "stream")
    state: Struct | None = stream.state
    if state is not None:
        kind = str(state.__struct_config__.tag)
        record["state"] = {"type": kind} | _gather(state, kind)
    return msgpack.encode(record)


def encode_fault(cause: str) -> bytes:
    """Stands in for the record of a state that is about to be dropped. `decode` refuses it, and gives the cause."""
    return msgpack.encode({"format": FORMAT, "fault": cause})


def decode(data: bytes) -> dict[str, Any]:
    """The stream's fields, nested as in memory, for `msgspec.convert`. Raises DecodeError."""
    record = msgpack.decode(data, type=dict[str, Any])
    if record.get("format", 1) not in range(1, FORMAT + 1):
        raise ValidationError(f"it is in format {record['format']}, and this release reads up to {FORMAT}")
    if "fault" in record:
        raise ValidationError(str(record["fault"]))
    fields = _scatter(record, _STREAM)
    if record.get("state") is not None:
        state = convert(record["state"], dict[str, Any])
        kind = convert(state.get("type"), str)
        if kind == "Autoscaler" and "format" not in record:
            state |= _one_signal(state)
        fields["state"] = {"type": kind} | _scatter(state, _STATES.get(kind, {}))
    return fields


def _one_signal(state: Mapping[str, Any]) -> dict[str, Any]:
    """In format 1, every workload had only the signal that its settings describe."""
    signal = convert(state.get("config"), Configured).settings.metric_signal
    tracker = {"signal": signal, "policy": state.get("policy"), "advice": state.get("advice")}
    return {"trackers": [tracker]}


def _gather(value: object, kind: str) -> dict[str, Any]:
    names, values_of = _GETTERS[kind]
    return dict(zip(names, values_of(value), strict=True))


def _scatter(record: Mapping[str, Any], table: Mapping[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, place in table.items():
        if name in record:
            part, _, attribute = place.rpartition(".")
            (fields.setdefault(part, {}) if part else fields)[attribute] = record[name]
    return fields
