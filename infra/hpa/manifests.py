"""The fields of an HPA (autoscaling/v2) and of a ScaledObject (keda.sh/v1alpha1), with their defaults."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Quantity = str | int | float
Count = Annotated[int, Meta(ge=0, lt=2**31)]


class _Fields(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Reference(_Fields, frozen=True, kw_only=True):
    api_version: str = ""
    kind: str = ""
    name: str


class Requirement(_Fields, frozen=True, kw_only=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class Selector(_Fields, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class MetricName(_Fields, frozen=True, kw_only=True):
    name: str
    selector: Selector = field(default_factory=Selector)


class Amount(_Fields, frozen=True):
    """A metric's target, or in a status its value."""

    type: str = ""
    value: Quantity | None = None
    average_value: Quantity | None = None
    average_utilization: Count | None = None


class Source(_Fields, frozen=True, kw_only=True):
    """What the five types of metric have between them."""

    name: str = ""
    container: str = ""
    metric: MetricName | None = None
    described_object: Reference | None = None
    target: Amount


class Metric(_Fields, frozen=True, kw_only=True):
    type: Literal["Resource", "ContainerResource", "Pods", "Object", "External"]
    resource: Source | None = None
    container_resource: Source | None = None
    pods: Source | None = None
    object: Source | None = None
    external: Source | None = None

    @property
    def source(self) -> Source | None:
        """The field that its type names."""
        return {
            "Resource": self.resource,
            "ContainerResource": self.container_resource,
            "Pods": self.pods,
            "Object": self.object,
            "External": self.external,
        }[self.type]


class ScalingPolicy(_Fields, frozen=True, kw_only=True):
    type: Literal["Pods", "Percent"]
    value: Count
    period_seconds: Count


class Rules(_Fields, frozen=True):
    stabilization_window_seconds: Count | None = None
    select_policy: Literal["Max", "Min", "Disabled"] = "Max"
    policies: tuple[ScalingPolicy, ...] = ()
    tolerance: Quantity | None = None


class Behavior(_Fields, frozen=True):
    scale_up: Rules = field(default_factory=Rules)
    scale_down: Rules = field(default_factory=Rules)


class HpaSpec(_Fields, frozen=True, kw_only=True):
    scale_target_ref: Reference
    min_replicas: Count = 1
    max_replicas: Count
    metrics: tuple[Metric, ...] = ()
    behavior: Behavior | None = None


class KedaTarget(Reference, frozen=True, kw_only=True):
    env_source_container_name: str = ""


class Trigger(_Fields, frozen=True, kw_only=True):
    type: str
    name: str = ""
    metric_type: Literal["", "AverageValue", "Value", "Utilization"] = ""
    metadata: dict[str, str] = {}
    authentication_ref: Reference | None = None
    use_cached_metrics: bool = False


class HpaConfig(_Fields, frozen=True):
    name: str = ""
    behavior: Behavior | None = None


class Advanced(_Fields, frozen=True):
    horizontal_pod_autoscaler_config: HpaConfig = field(default_factory=HpaConfig)
    restore_to_original_replica_count: bool = False
    scaling_modifiers: dict[str, str] = {}


class Fallback(_Fields, frozen=True, kw_only=True):
    failure_threshold: Count
    replicas: Count
    behavior: str = "static"


class ScaledObjectSpec(_Fields, frozen=True, kw_only=True):
    scale_target_ref: KedaTarget
    polling_interval: Count = 30
    initial_cooldown_period: Count = 0
    cooldown_period: Count = 300
    idle_replica_count: Count | None = None
    min_replica_count: Count = 0
    max_replica_count: Count = 100
    advanced: Advanced = field(default_factory=Advanced)
    triggers: tuple[Trigger, ...] = ()
    fallback: Fallback | None = None
