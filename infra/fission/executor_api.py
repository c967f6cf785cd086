"""The bodies of Fission's executor API. The irregular case of their keys is Fission's."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from msgspec import DecodeError, Struct, field, json

from tidebook.domain.pool.observations import PREFIX, Function

ACQUIRE, ENSURE = "/v2/getServiceForFunction", "/v2/ensureCapacity"
RELEASE, TAP = "/v2/unTapService", "/v2/tapServices"
# Query flags that only Tidebook's own processes send.
PASSED_ON, PATIENT = "passed-on", "patient"
# Tidebook's own route: a gateway tells the pool leader that a request has timed out. The body is that of a release.
TIMED_OUT = "/tidebook/timedOut"
ROUTES = (ACQUIRE, ENSURE, RELEASE, TAP, TIMED_OUT)
POOLMGR, OTHER_TYPES = "poolmgr", ("newdeploy", "container")
_T = TypeVar("_T")


class ApiError(Exception):
    """An error, with the HTTP status that Fission's router expects for it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class SlotRequest(NamedTuple):
    """A request for a slot."""

    pool: str
    function: str
    uid: str = ""
    generation: int = 0
    # It came by ENSURE, which asks for more capacity.
    new: bool = False
    patient: bool = False
    # Another Tidebook process has forwarded it.
    passed_on: bool = False

    def is_newer_than(self, function: Function) -> bool:
        uid, _, generation = function.version.partition("@")
        return bool(self.uid and generation) and (self.uid != uid or self.generation > int(generation))


def version_of(metadata: Mapping[str, Any]) -> str:
    return f"{metadata['uid']}@{metadata.get('generation', 0)}"


class _Metadata(Struct):
    name: str = ""
    namespace: str = "default"
    uid: str = ""
    generation: int = 0
    labels: dict[str, str] | None = None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Execution(Struct):
    ExecutorType: str = ""


class _Invoke(Struct):
    ExecutionStrategy: _Execution = field(default_factory=_Execution)


class _Spec(Struct):
    environment: _Metadata = field(default_factory=_Metadata)
    InvokeStrategy: _Invoke = field(default_factory=_Invoke)


class _Function(Struct):
    metadata: _Metadata
    spec: _Spec


class _Capacity(Struct):
    function: _Function


class _Tap(Struct):
    FnMetadata: _Metadata
    ServiceURL: str
    FnExecutorType: str = ""


def _decode(body: bytes, kind: type[_T]) -> _T:
    try:
        return json.decode(body, type=kind)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ApiError(400, f"The body cannot be read: {error}.") from None


def _check_type(kind: str, function: _Metadata, status: int) -> None:
    if kind != POOLMGR:
        raise ApiError(status, f"{function} has the executor type {kind!a}, and Tidebook serves only {POOLMGR}.")


def read_ask(path: str, query: Mapping[str, str], body: bytes) -> SlotRequest:
    function = _decode(body, _Capacity).function if path == ENSURE else _decode(body, _Function)
    metadata, kind = function.metadata, function.spec.InvokeStrategy.ExecutionStrategy.ExecutorType
    if path == ENSURE:
        wrong_type_status = 400
    elif kind in OTHER_TYPES:
        # Of the 5xx, the router gives up at once only on 501.
        wrong_type_status = 501
    else:
        wrong_type_status = 500
    _check_type(kind, metadata, wrong_type_status)
    if "fission.io/function-version" in (metadata.labels or {}):
        raise ApiError(501, f"The call is pinned to a version of {metadata}, and Tidebook serves only the newest.")
    pool = f"{PREFIX}{metadata.namespace}/{function.spec.environment.name}"
    return SlotRequest(
        pool,
        str(metadata),
        metadata.uid,
        metadata.generation,
        new=path == ENSURE,
        patient=PATIENT in query,
        passed_on=PASSED_ON in query,
    )


def read_release(body: bytes) -> tuple[str, str]:
    """The function and the address."""
    tap = _decode(body, _Tap)
    _check_type(tap.FnExecutorType, tap.FnMetadata, 400)
    return str(tap.FnMetadata), tap.ServiceURL.removeprefix("http://")


def read_taps(body: bytes) -> list[tuple[str, str]]:
    taps = _decode(b"[]" if body.strip() == b"null" else body, list[_Tap])
    for tap in taps:
        _check_type(tap.FnExecutorType, tap.FnMetadata, 500)
    return [(str(tap.FnMetadata), tap.ServiceURL.removeprefix("http://")) for tap in taps]


def _metadata(function: str, uid: str = "", generation: int = 0) -> _Metadata:
    namespace, _, name = function.partition("/")
    return _Metadata(name, namespace, uid, generation)


def acquisition(ask: SlotRequest) -> tuple[str, bytes]:
    """The path and the body that forward the request to the pool leader. The functions below return the same pair."""
    spec = _Spec(_Metadata(ask.pool.partition("/")[2]), _Invoke(_Execution(POOLMGR)))
    function = _Function(_metadata(ask.function, ask.uid, ask.generation), spec)
    path = f"{ENSURE if ask.new else ACQUIRE}?{PASSED_ON}=1"
    if ask.patient:
        path += f"&{PATIENT}=1"
    return path, json.encode(_Capacity(function) if ask.new else function)


def release(function: str, address: str) -> tuple[str, bytes]:
    return f"{RELEASE}?{PASSED_ON}=1", json.encode(_Tap(_metadata(function), address, POOLMGR))


def timed_out(function: str, address: str) -> tuple[str, bytes]:
    return f"{TIMED_OUT}?{PASSED_ON}=1", json.encode(_Tap(_metadata(function), address, POOLMGR))


def tap(function: str, address: str) -> tuple[str, bytes]:
    return f"{TAP}?{PASSED_ON}=1", json.encode([_Tap(_metadata(function), address, POOLMGR)])
