"""The result of reconciling one autoscaler resource: its workload, and the writes that the cluster still needs."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from tidebook.domain.autoscaler.settings import Settings
from tidebook.infra.fission.settings import FissionSettings
from tidebook.infra.http.addresses import host_port
from tidebook.infra.kubernetes.api import STATUSES, Kind, Object, full_name
from tidebook.infra.kubernetes.cache import Cache, Source
from tidebook.infra.kubernetes.network_policies import Isolation
from tidebook.infra.kubernetes.scaling_spec import ScalingSpec
from tidebook.infra.kubernetes.targets import ScaleTarget, Targets
from tidebook.infra.platform.inventory import Inventory
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.workloads import Pod, Workload
from tidebook.infra.signals.sources import Source as SignalSource


def _trim_service(service: Object) -> Object:
    service["metadata"].pop("annotations", None)
    return {"metadata": service["metadata"], "spec": service["spec"]}


def _index_service(service: Object) -> Iterator[Hashable]:
    """The hosts that lead to it, and that a resource's schema would let it list."""
    yield "host", "{name}.{namespace}".format(**service["metadata"]), ""
    if service["spec"].get("clusterIP", "None") != "None":
        yield "host", service["spec"]["clusterIP"], ""


SERVICES = Source(Kind("v1", "services"), _index_service, _trim_service)
EVENTS = Kind("v1", "events")


@dataclass(frozen=True)
class ClusterSettings:
    kubeconfig: str | None = None
    # None for all of them.
    namespace: str | None = None
    # Whether Tidebook's own PodAutoscalers are served. The chart's value has the same name.
    plain: bool = True
    # "replace" serves Knative's own class too, "class" only ours.
    knative: str | None = None
    knative_namespace: str = "knative-serving"
    fission: FissionSettings | None = None
    cluster_domain: str = "cluster.local"
    # NAMESPACE/NAME of the Service in front of the gateways.
    gateway_service: str = "tidebook/tidebook-gateway"
    # Whether this process has a gateway. Only then does it keep track of who may call each workload.
    gateway: bool = True
    # A gateway on its own only keeps existing EndpointSlices up to date. Other writes are left to the executor.
    slices_only: bool = False
    # Whether the gateways' proxy speaks it.
    h2c: bool = False
    api_rate: float = 50
    shadow: bool = False
    # The settings that stand for the flags of the HPA controller.
    hpa_controller: Mapping[str, str] = field(default_factory=dict)
    scrape_through_api: bool = False
    defaults: Mapping[str, str] = field(default_factory=dict)
    # The operator's sources at start. `KubernetesPlatform.set_sources` replaces them.
    sources: Mapping[str, SignalSource] = field(default_factory=dict)


class Write(NamedTuple):
    verb: str
    kind: Kind
    namespace: str
    name: str
    body: Object | list[Object] | None
    priority: int = STATUSES
    # If it fails, the plan's later writes are not made.
    essential: bool = False
    # The write is skipped if the server has this (kind, namespace, name, UID), since one watch can lag behind another.
    unless: tuple[Kind, str, str, str] | None = None


@dataclass
class Plan:
    # The resource, with its apiVersion and kind.
    owner: Object
    workload: Workload | None = None
    pool: LivePool | None = None
    scale_target: ScaleTarget | None = None
    pods: list[Object] = field(default_factory=list)
    # Set if NetworkPolicies limit who may call the workload.
    isolation: Isolation | None = None
    writes: list[Write] = field(default_factory=list)
    # The resource is being deleted, and its target must be left with a pod.
    hand_back: bool = False
    # When the plan would change with time alone.
    requeue_at: float | None = None

    def create(self, kind: Kind, namespace: str, body: Object, priority: int = STATUSES) -> None:
        self.writes.append(Write("create", kind, namespace, "", body, priority))

    def patch(self, kind: Kind, current: Object, body: Object, priority: int = STATUSES, subresource: str = "") -> None:
        """Guarded by the resource version, so that a process with an older view cannot undo a newer write."""
        metadata = current["metadata"]
        guard = body.get("metadata", {}) | {"resourceVersion": metadata["resourceVersion"]}
        name = "/".join(filter(None, (metadata["name"], subresource)))
        self.writes.append(Write("patch", kind, metadata["namespace"], name, body | {"metadata": guard}, priority))

    def set_status(self, kind: Kind, fields: Object, conditions: Iterable[Object], now: float) -> None:
        """Plans a write of the owner's status, unless it has that status already."""
        before = self.owner.get("status") or {}
        since = {(old["type"], old["status"]): old.get("lastTransitionTime") for old in before.get("conditions", ())}
        dated = []
        for new in sorted(conditions, key=lambda new: new["type"]):
            changed_at = since.get((new["type"], new["status"])) or timestamp(now)
            dated.append(new | {"lastTransitionTime": changed_at})
        status = fields | {"observedGeneration": self.owner["metadata"]["generation"], "conditions": dated}
        if any(before.get(key) != value for key, value in status.items()):
            self.patch(kind, self.owner, {"status": status}, subresource="status")


@dataclass
class Context:
    """What every planner reads from."""

    settings: ClusterSettings
    cache: Cache
    targets: Targets
    inventory: Inventory
    # The last valid settings of each Knative revision, and the last valid spec of each of Tidebook's own resources.
    last_good: dict[str, Settings] = field(default_factory=dict)
    last_good_specs: dict[str, ScalingSpec] = field(default_factory=dict)
    # The kinds of the other autoscalers that a resource must not fight with.
    rivals: list[Source] = field(default_factory=list)
    # Why a plan's last writes failed, where this process made them.
    failures: dict[str, str] = field(default_factory=dict)

    def ready_pods(self, pod_objects: Iterable[Object], port: int, metrics_port: int) -> tuple[Pod, ...]:
        return tuple(self._pod(pod, port, metrics_port) for pod in pod_objects if pod["ready"])

    def _pod(self, pod: Object, port: int, metrics_port: int) -> Pod:
        name = full_name(pod)
        if self.settings.scrape_through_api:
            metrics_address = f"{name}:{metrics_port}"
        else:
            metrics_address = host_port(pod["ip"], metrics_port)
        return Pod(name, host_port(pod["ip"], port), metrics_address, pod["started_at"])


def problems(scale_target: ScaleTarget, pod_objects: Iterable[Object]) -> dict[str, str]:
    """What is wrong with the target and its pods, by object name. A report has room for 16."""
    failing = [item for item in (scale_target.object, *pod_objects) if item["problem"]]
    return {item["metadata"]["name"]: item["problem"] for item in failing[:16]}


def condition(name: str, status: bool | None, reason: str = "", message: str = "") -> Object:
    required = {"type": name, "status": {True: "True", False: "False", None: "Unknown"}[status]}
    return required | {key: text for key, text in (("reason", reason), ("message", message)) if text}


def timestamp(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"


def reference(owner: Object) -> dict[str, Any]:
    metadata = owner["metadata"]
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}


def event(about: Object, unique: str, reason: str, message: str, now: float, warning: bool = False) -> Write:
    """A Kubernetes Event. Its name is derived from `unique`, so that several processes create only one."""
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
