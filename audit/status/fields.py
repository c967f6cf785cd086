"""A status row as `status --json` and the API give it."""

from typing import Any

from tidebook.infra.store.rows import Status

# The row of a removed workload keeps the last values of these, which are no longer true of it.
_ONCE_REMOVED = {
    "desired": None,
    "ready": None,
    "phase_reason": "",
    "hold": "",
    "override": "",
    "panic": False,
    "capped": False,
    "stuck_gauge": False,
    "troubled": False,
}


def fields_of(status: Status) -> dict[str, Any]:
    fields = status._asdict()
    fields["silent_signals"] = status.silent_signals.split(",") if status.silent_signals else []
    if status.phase == "Removed":
        fields |= _ONCE_REMOVED | {"phase_since": status.updated_at}
    return fields
