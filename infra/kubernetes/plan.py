"""What one autoscaler resource comes to: a workload, and the writes that the cluster still needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from tidebook.domain.autoscaler.settings import Settings
from tidebook.infra.fission.settings import FissionSettings
from tidebook.infra.kubernetes import pods
from tidebook.infra.kubernetes.api import STATUSES, Kind, Object
from tidebook.infra.kubernetes.cache import Cache, Source
from tidebook.infra.kubernetes.targets import Found, Targets
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.workloads import Pod, Workload


def _trim_service(service: Object) -> Object:
    service["metadata"].pop("annotations", None)
    return {"metadata": service["metadata"], "spec": service["spec"]}


SERVICES = Source(Kind("v1", "services"), trim=_trim_service)
EVENTS = Kind("v1", "events")


@dataclass(frozen=True)
class ClusterSettings:
    kubeconfig: str | None = None
    # None for all of them.
    namespace: str | None = None
    plain: bool = True
    # "replace" serves Knative's own class too, "class" only ours.
    knative: str | None = None
    knative_namespace: str = "knative-serving"
    fission: FissionSettings | None = None
    cluster_domain: str = "cluster.local"
    # NAMESPACE/NAME of the Service in front of the gateways.
    gateway_service: str = "tidebook/tidebook-gateway"
    api_rate: float = 50
    shadow: bool = False
    scrape_through_api: bool = False
    defaults: Mapping[str, str] = field(default_factory=dict)


class Write(NamedTuple):
    verb: str
    kind: Kind
    namespace: str
    name: str
    body: Object | list[Object] | None
    priority: int = STATUSES
    # If it fails, the plan's later writes are not made.
    essential: bool = False
    # It is not made if this exists after all, as (kind, namespace, name, UID): one watch can lag behind another.
    unless: tuple[Kind, str, str, str] | None = None


@dataclass
class Plan:
    # The resource, with its apiVersion and kind.
    owner: Object
    workload: Workload | None = None
    pool: LivePool | None = None
    found: Found | None = None
    pods: list[Object] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    # The resource is being deleted, and its target must be left with a pod.
    hand_back: bool = False
    # When the plan would change with time alone.
    again_at: float | None = None

    def patch(self, kind: Kind, current: Object, body: Object, priority: int = STATUSES, part: str = "") -> None:
        """Holds only if the object is still as it was read, so a process with an older view cannot undo a newer one."""
        metadata = current["metadata"]
        guard = body.get("metadata", {}) | {"resourceVersion": metadata["resourceVersion"]}
        name = "/".join(filter(None, (metadata["name"], part)))
        self.writes.append(Write("patch", kind, metadata["namespace"], name, body | {"metadata": guard}, priority))

    def show(self, kind: Kind, fields: Object, conditions: Iterable[Object], now: float) -> None:
        """Writes the owner's status, if that differs."""
        before = self.owner.get("status") or {}
        since = {
            (each["type"], each["status"]): each.get("lastTransitionTime") for each in before.get("conditions", ())
        }
        dated = [
            each | {"lastTransitionTime": since.get((each["type"], each["status"])) or timestamp(now)}
            for each in sorted(conditions, key=lambda each: each["type"])
        ]
        status = fields | {"observedGeneration": self.owner["metadata"]["generation"], "conditions": dated}
        if any(before.get(key) != value for key, value in status.items()):
            self.patch(kind, self.owner, {"status": status}, part="status")


@dataclass
class Context:
    """What a kind of resource is handed to make its plans."""

    settings: ClusterSettings
    cache: Cache
    targets: Targets
    # The last settings of each workload that could be read.
    last_good: dict[str, Settings] = field(default_factory=dict)
    # Why a plan's last writes failed, where this process made them.
    failures: dict[str, str] = field(default_factory=dict)

    def ready_pods(self, found: Iterable[Object], port: int, metrics_port: int) -> tuple[Pod, ...]:
        def metrics_address(pod: Object) -> str:
            through_api = "{namespace}/{name}:{port}".format(**pod["metadata"], port=metrics_port)
            return through_api if self.settings.scrape_through_api else pods.address(pod["ip"], metrics_port)

        return tuple(
            Pod(
                "{namespace}/{name}".format(**pod["metadata"]),
                pods.address(pod["ip"], port),
                metrics_address(pod),
                pod["started_at"],
            )
            for pod in found
            if pod["ready"]
        )


def problems(found: Found, its_pods: Iterable[Object]) -> dict[str, str]:
    return dict(
        [(each["metadata"]["name"], each["problem"]) for each in (found.object, *its_pods) if each["problem"]][:16]
    )


def condition(name: str, status: bool | None, reason: str = "", message: str = "") -> Object:
    said = {"type": name, "status": {True: "True", False: "False", None: "Unknown"}[status]}
    return said | {key: text for key, text in (("reason", reason), ("message", message)) if text}


def timestamp(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"


def reference(owner: Object) -> dict[str, Any]:
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"]} | {
        key: owner["metadata"][key] for key in ("name", "uid")
    }


def event(about: Object, unique: str, reason: str, message: str, now: float, warning: bool = False) -> Write:
    """Its name is made from what it tells of, so that several processes tell it once."""
    namespace = about["metadata"]["namespace"]
    body = {
        "metadata": {"name": f"{about['metadata']['name'][:200]}.{about['metadata']['uid'][:8]}.{unique}"},
        "involvedObject": reference(about) | {"namespace": namespace},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1000],
        "source": {"component": "tidebook"},
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    }
    return Write("create", EVENTS, namespace, "", body)
