"""What a shadow sees of each HPA and ScaledObject. It lists and watches those and their targets, and nothing else."""

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress

from msgspec import convert

from tidebook.domain.autoscaler.setting_syntax import seconds
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.hpa.report import HpaReport
from tidebook.domain.observations import PodsReport
from tidebook.infra.hpa import meaning, statuses
from tidebook.infra.hpa.manifests import HpaSpec, Reference, ScaledObjectSpec
from tidebook.infra.kubernetes import admission, targets
from tidebook.infra.kubernetes.api import Object
from tidebook.infra.kubernetes.cache import Source
from tidebook.infra.kubernetes.plan import Context, problems
from tidebook.infra.platform.hpas import LiveHpa


def _metadata(whole: Object) -> Object:
    return {key: whole["metadata"][key] for key in ("namespace", "name", "uid", "creationTimestamp")}


def _trim_hpa(whole: Object) -> Object:
    owners = whole["metadata"].get("ownerReferences", ())
    return {
        "metadata": _metadata(whole),
        "owner": next((each["name"] for each in owners if each["kind"] == "ScaledObject"), None),
        "spec": convert(whole["spec"], HpaSpec),
        "status": statuses.hpa_status(whole.get("status") or {}),
    }


def _index_hpa(hpa: Object) -> Iterator[Hashable]:
    if hpa["owner"]:
        yield "owner", hpa["metadata"]["namespace"], hpa["owner"]


def _trim_scaled_object(whole: Object) -> Object:
    spec = convert(whole["spec"], ScaledObjectSpec)
    return {"metadata": _metadata(whole), "spec": spec, "status": statuses.keda_status(whole.get("status") or {})}


HPAS = Source(admission.HPAS.kind, _index_hpa, _trim_hpa)
SCALED_OBJECTS = Source(admission.SCALED_OBJECTS.kind, trim=_trim_scaled_object)
# In the order in which they get a name that several have. The others go by that name with this ending.
_ENDINGS = {SCALED_OBJECTS: ".keda", HPAS: ".hpa"}


class Hpas:
    def __init__(
        self, context: Context, sources: Collection[Source], stale: Callable[[str], None], warn: Callable[..., None]
    ) -> None:
        """`sources` are those of the two that the cluster has."""
        self._context, self._cache = context, context.cache
        self._sources = [source for source in _ENDINGS if source in sources]
        self._stale, self._warn = stale, warn
        # By name, the specs that its settings were last worked out from, and those settings. A status changes far more
        # often, and parsing them again would be most of what it costs.
        self._settings: dict[str, tuple[object, Settings]] = {}
        self.is_watching = True
        # Nothing waits for a status, and passing each on alone costs more than all that is done with it. A batch is
        # much shorter than a sync period, so that it never holds two statuses of one HPA.
        self.batch_s = min(0.5, (seconds(context.settings.hpa_controller.get("sync-period", "15s")) or 0) / 30)

    def find(self, name: str, is_taken: bool) -> LiveHpa | None:
        """`is_taken` says that one of Tidebook's or Knative's resources has that name."""
        found = self._named(name)
        for source, _ in found if is_taken else found[1:]:
            if name + _ENDINGS[source] not in self._context.inventory.hpas:
                self._stale(name + _ENDINGS[source])
        if not found:
            found = self._displaced(name)
        entry = None
        if found and not is_taken:
            source, resource = found[0]
            try:
                entry = self._live(name, source, resource)
            except BadInput as error:
                self._warn(resource, f"Not recorded: {error}")
        if entry is None:
            self._settings.pop(name, None)
        return entry

    def _named(self, name: str) -> list[tuple[Source, Object]]:
        namespace, _, short = name.partition("/")
        found = ((source, self._cache.get(source, namespace, short)) for source in self._sources)
        return [(source, resource) for source, resource in found if resource and not self._is_owned(resource)]

    def _is_owned(self, resource: Object) -> bool:
        """KEDA's HPA is recorded as a part of its ScaledObject."""
        owner = SCALED_OBJECTS in self._sources and resource.get("owner")
        return bool(owner and self._cache.get(SCALED_OBJECTS, resource["metadata"]["namespace"], owner))

    def _displaced(self, name: str) -> list[tuple[Source, Object]]:
        """The one that goes by this name because another has its own."""
        own_name, _, ending = name.rpartition(".")
        if f".{ending}" not in _ENDINGS.values():
            return []
        self._cache.depend_on(("planned", own_name))
        found = self._named(own_name)
        found = found if own_name in self._context.inventory.workloads else found[1:]
        return [(source, resource) for source, resource in found if _ENDINGS[source] == f".{ending}"]

    def _live(self, name: str, source: Source, resource: Object) -> LiveHpa:
        namespace = resource["metadata"]["namespace"]
        scaled_object = resource if source is SCALED_OBJECTS else None
        hpa: Object | None = resource
        if scaled_object:
            key = "owner", namespace, resource["metadata"]["name"]
            owned = self._cache.find(HPAS, key) if HPAS in self._sources else []
            hpa = max(owned, key=lambda each: each["metadata"]["creationTimestamp"], default=None)
        report = HpaReport(
            workload=name,
            at=0,
            uid=hpa["metadata"]["uid"] if hpa else "",
            status=hpa["status"] if hpa else None,
            keda=scaled_object["status"] if scaled_object else None,
            unwatched=not self.is_watching,
        )
        specs = hpa["spec"] if hpa else None, scaled_object["spec"] if scaled_object else None
        known = self._settings.get(name)
        if known is None or known[0] != specs:
            known = self._settings[name] = (
                specs,
                meaning.recorded_settings(*specs, self._context.settings.hpa_controller),
            )
        pods = self._pods(name, resource, resource["spec"].scale_target_ref)
        return LiveHpa(name, known[1], "keda" if scaled_object else "hpa", report, pods)

    def _pods(self, name: str, resource: Object, reference: Reference) -> PodsReport | None:
        """None for a target that is not of a built-in kind. To learn how to read one would take further rights."""
        kind = reference.kind or "Deployment"
        version = "v1" if kind == "ReplicationController" else "apps/v1"
        if not targets.is_built_in(version, kind) or reference.api_version not in ("", version):
            return None
        with suppress(BadInput):
            found = self._context.targets.find(resource, {"apiVersion": version, "kind": kind, "name": reference.name})
            replicas, ready = found.object["target"].replicas, found.object["ready"] or 0
            return PodsReport(
                workload=name,
                at=0,
                replicas=replicas,
                ready=ready,
                problems=problems(found, ()),
                template=found.object["template"],
            )
        return None
