"""What the pods of a Deployment, or of anything with a pod template, request, and how they are labelled."""

from collections import defaultdict

from tidebook.domain.autoscaler.setting_syntax import quantity
from tidebook.domain.autoscaler.signal import MAX_VALUE
from tidebook.domain.observations import MAX_LABELS, PodTemplate
from tidebook.infra.kubernetes.api import Object
from tidebook.infra.kubernetes.pods import lasting_containers


def template_of(owner: Object, template: object) -> PodTemplate | None:
    """`owner` is the metadata of the object that has the template. Its labels count too, under the template's."""
    if not (isinstance(template, dict) and isinstance(template.get("spec"), dict)):
        return None
    spec = template["spec"]
    requests: dict[str, float] = defaultdict(float)
    for container in lasting_containers(spec):
        for name, amount in _requested(container).items():
            requests[name] += amount
    # What the pod as a whole requests takes the place of its containers' sum.
    amounts = {**requests, **_requested({"resources": {"requests": (spec.get("resources") or {}).get("requests")}})}
    labels = (owner.get("labels") or {}) | ((template.get("metadata") or {}).get("labels") or {})
    gpu = sum(amount for name, amount in amounts.items() if name.endswith("/gpu"))
    cpu, memory, gpu = (
        min(round(each, 6), MAX_VALUE) for each in (amounts.get("cpu", 0), amounts.get("memory", 0), gpu)
    )
    kept = {key[:317]: str(labels[key])[:63] for key in sorted(labels)[:MAX_LABELS]}
    return PodTemplate(float(cpu), float(memory), float(gpu), kept)


def _requested(container: Object) -> dict[str, float]:
    """Kubernetes takes a limit for the request where there is none."""
    resources = container.get("resources") or {}
    written = (resources.get("limits") or {}) | (resources.get("requests") or {})
    return {name: max(0.0, quantity(str(text)) or 0.0) for name, text in written.items()}
