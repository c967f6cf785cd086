"""Events as they are stored: each one's hash covers its bytes and the hash before it."""

from hashlib import sha256
from typing import NamedTuple

from msgspec import json

from tidebook.domain.autoscaler import events as autoscaler
from tidebook.domain.errors import BadInput
from tidebook.domain.events import Checkpointed, Event, Faulted
from tidebook.domain.hpa import events as hpa
from tidebook.domain.pool import events as pool
from tidebook.domain.stream import NewEvent

_ALL: tuple[type[Event], ...] = (*autoscaler.ALL, *pool.ALL, *hpa.ALL, Checkpointed, Faulted)
EVENT_TYPES = {kind.__name__: kind for kind in _ALL}


class NewerRelease(BadInput):
    """Stored by a release that this one does not know."""


def _hash(fields: tuple[object, ...]) -> str:
    return sha256("\n".join(map(str, fields)).encode()).hexdigest()


class StoredEvent(NamedTuple):
    workload: str
    version: int
    at: float
    seq: int
    type: str
    schema_version: int
    payload: str
    hash: str

    @classmethod
    def after(cls, previous_hash: str, workload: str, new: NewEvent) -> "StoredEvent":
        kind = type(new.event)
        payload = json.encode(new.event).decode()
        fields = workload, new.version, new.at, new.seq, kind.__name__, kind.schema, payload
        return cls(*fields, _hash((previous_hash, *fields)))

    def hash_after(self, previous_hash: str) -> str:
        return _hash((previous_hash, *self[:-1]))

    def event(self) -> Event:
        kind = EVENT_TYPES.get(self.type)
        if kind is None or self.schema_version > kind.schema:
            raise NewerRelease(
                f"event {self.version} of {self.workload} is {self.type} version {self.schema_version}, "
                "which a newer release of Tidebook wrote"
            )
        return json.decode(self.payload, type=kind)
