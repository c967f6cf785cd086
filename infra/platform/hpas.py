"""An HPA or a ScaledObject, as the cluster shows it."""

from typing import Literal

from msgspec import Struct

from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.hpa.report import HpaReport
from tidebook.domain.observations import PodsReport


class LiveHpa(Struct, frozen=True):
    name: str
    settings: Settings
    executor: Literal["hpa", "keda"]
    # Their times are filled in as they are sent.
    report: HpaReport
    pods: PodsReport | None
