"""A recorded HPA or ScaledObject on a virtual clock. Its statuses are written as the cluster writes them."""

from datetime import UTC, datetime

from msgspec import convert

from tests.kubernetes.hpa_rig import hpa
from tests.support.world import World
from tidebook.domain.hpa.report import HpaReport
from tidebook.domain.observations import Declaration, PodsReport
from tidebook.infra.hpa import meaning, statuses
from tidebook.infra.hpa.manifests import HpaSpec, ScaledObjectSpec

_CHOSEN = "the HPA was able to successfully calculate a replica count from "
CPU = "cpu resource utilization (percentage of request)"


def stamp(at):
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"


def condition(kind, reason, message="", status="True"):
    return {"type": kind, "status": status, "reason": reason, "message": message}


class HpaWorld(World):
    def __init__(self, url, *metrics, replicas=2, keda=None, watches_pods=True, **spec):
        self._keda, self._watches_pods = keda, watches_pods
        self._report, self._scaled_at, self.count = {"uid": "hpa-1"}, None, replicas
        super().__init__(hpa("cart", *metrics, **spec)["spec"], url)
        self.tell(HpaReport, **self._report)

    def configure(self, spec):
        self.spec = spec
        keda = self._keda and convert({"scaleTargetRef": {"name": "cart"}} | self._keda, ScaledObjectSpec)
        settings = meaning.recorded_settings(convert(spec, HpaSpec), keda, {})
        self.tell(Declaration, settings=settings, load_from="none", executor="keda" if keda else "hpa")

    def report_pods(self, count=None, ready=None):
        self.count = self.count if count is None else count
        if self._watches_pods:
            self.tell(PodsReport, replicas=self.count, ready=self.count if ready is None else ready)

    def report(self, **fields):
        self._report |= fields
        self.tell(HpaReport, **self._report)

    def sync(self, *values, to=None, able="ReadyForNewScale", limited="DesiredWithinRange", chosen="", **conditions):
        """One sync period later, a status with these values for one pod. None is a metric that failed."""
        self.wait(15)
        current = self.count
        if to is not None:
            able, self._scaled_at = "SucceededRescale", stamp(self.now)
            self.report_pods(to, ready=min(to, current))
        metrics = [
            {"type": "Pods", "pods": {"current": {"averageValue": str(value)}}} if value is not None else {"type": ""}
            for value in values
        ]
        status = {"currentReplicas": current, "desiredReplicas": self.count, "lastScaleTime": self._scaled_at}
        status["currentMetrics"] = metrics
        status["conditions"] = [
            conditions.get("able_to_scale") or condition("AbleToScale", able),
            conditions.get("active") or condition("ScalingActive", "ValidMetricFound", _CHOSEN + chosen),
            condition("ScalingLimited", limited),
        ]
        self.report(status=statuses.hpa_status(status))
        if to is not None and to > current:
            self.wait(2)
            self.report_pods()

    def keda_says(self, reason, active_at=None, *others):
        active = condition("Active", reason, status=str(reason == "ScalerActive"))
        status = {"conditions": [active, *others], "lastActiveTime": active_at and stamp(active_at)}
        self.report(keda=statuses.keda_status(status))
