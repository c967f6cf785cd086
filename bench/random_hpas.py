"""An HPA with a random spec, and values for its metrics that wander around their targets."""

from random import Random
from typing import Any

from tests.kubernetes import hpa_rig

# Multiples of the target. Those near 1 are the edges of the tolerances.
_RATIOS = 0, 0.2, 0.45, 0.6, 0.75, 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15, 1.3, 1.6, 2.2, 3.5
_RESOURCES = ("cpu", "cpu value", "container"), ("memory", "memory value")
_OTHERS = "pods", "object", "object value", "external", "external value"


class RandomHpa:
    def __init__(self, name: str, random: Random) -> None:
        self.name, self._random = name, random
        self.least = random.choice([1, 1, 2, 3])
        self.most = self.least + random.choice([2, 5, 8])
        choices = [*map(random.choice, _RESOURCES), *_OTHERS]
        self._targets = {kind: random.choice([30, 50, 70, 80]) for kind in random.sample(choices, random.randint(1, 3))}
        self._ratios = dict.fromkeys(self._targets, 1.0)
        self._failing: str | None = None
        behavior = (
            {"behavior": {"scaleUp": self._rules(), "scaleDown": self._rules()}} if random.random() < 0.75 else {}
        )
        metrics = (self._metric(kind, target) for kind, target in self._targets.items())
        self.manifest = hpa_rig.hpa(name, *metrics, least=self.least, most=self.most, **behavior)

    def _rules(self) -> dict[str, Any]:
        """No time is a multiple of the sync period. There, milliseconds that no status has would decide."""
        random = self._random
        policies = [
            {"type": kind, "value": random.choice(values), "periodSeconds": random.choice([2, 5, 8, 11])}
            for kind, values in random.sample(
                [("Pods", [1, 2, 4]), ("Percent", [10, 30, 50, 100])], random.randint(1, 2)
            )
        ]
        rules = {"policies": policies, "selectPolicy": random.choice(["Max"] * 8 + ["Min"] * 7 + ["Disabled"])}
        optional = {"stabilizationWindowSeconds": [0, 0, 5, 8, 11], "tolerance": ["0", "50m", "0.15", "0.3"]}
        return rules | {key: random.choice(values) for key, values in optional.items() if random.random() < 0.6}

    def _metric(self, kind: str, target: int) -> dict[str, Any]:
        average = {"type": "AverageValue", "averageValue": str(target)}
        amount = {"type": "Value", "value": str(target)} if kind.endswith("value") else average
        named = {"metric": {"name": self._metric_name(kind)}, "target": amount}
        service = {"apiVersion": "v1", "kind": "Service", "name": "front"}
        share = hpa_rig.utilization(target)["resource"]
        source = {
            "cpu": ("Resource", share),
            "memory": ("Resource", share | {"name": "memory"}),
            "cpu value": ("Resource", {"name": "cpu", "target": average | {"averageValue": f"{10 * target}m"}}),
            "memory value": ("Resource", {"name": "memory", "target": average | {"averageValue": f"{10 * target}Mi"}}),
            "container": ("ContainerResource", share | {"container": "server"}),
            "pods": ("Pods", named),
        }.get(kind) or (("Object", named | {"describedObject": service}) if "object" in kind else ("External", named))
        return {"type": source[0], source[0][0].lower() + source[0][1:]: source[1]}

    def _metric_name(self, kind: str) -> str:
        return f"{self.name}-{kind.replace(' ', '-')}"

    def feed(self, feed: dict[str, Any], namespace: str) -> None:
        """Adds this second's values to what the stand-in for the metrics APIs is fed."""
        random, values = self._random, {}
        if random.random() < (0.15 if self._failing else 0.02):
            self._failing = None if self._failing else random.choice(list(self._targets))
        for kind, target in self._targets.items():
            if random.random() < 0.12:
                self._ratios[kind] = random.choice(_RATIOS) * (0.8 if self._targets.keys() - {kind} else 1)
            # An exact multiple of the target now and then, and otherwise a value that changes the status.
            noise = random.choice([1, random.uniform(0.97, 1.03)])
            values[kind] = round(target * self._ratios[kind] * noise * (3 if kind in ("object", "external") else 1), 3)
        cpu, memory = (next((values[kind] for kind in kinds if kind in values), 10) for kinds in _RESOURCES)
        has_usage = not any(self._failing in kinds for kinds in _RESOURCES)
        used = hpa_rig.usage(cpu, f"{round(10.24 * memory)}Mi")
        feed["usage"][f"{namespace}/{self.name}-*"] = used if has_usage else None
        for kind in values.keys() & set(_OTHERS) - {self._failing}:
            name, entry = self._metric_name(kind), {"value": str(values[kind])}
            if kind.startswith("external"):
                feed["external"][f"{namespace}/{name}"] = [entry]
            else:
                feed["custom"][f"{namespace}/{'pods/*' if kind == 'pods' else 'services/front'}/{name}"] = entry
