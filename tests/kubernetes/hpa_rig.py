"""HPAs under the real controller, and a shadow that has no rights but to list and watch them and their targets."""

from tests.kubernetes.rig import deployment
from tidebook.infra.store.reader import reading

# As `tests/services/kubernetes.py` starts the controller.
FLAGS = "--hpa-sync-period=1s", "--hpa-downscale-stabilization=5s"


def idle_deployment(name, replicas=1, **container):
    """Its pods are ready as soon as they run, and each requests one core and 1Gi."""
    requests = {"requests": {"cpu": "1", "memory": "1Gi"}}
    usual = {"command": ["sleep", "infinity"], "ports": [], "lifecycle": {}, "resources": requests}
    return deployment(name, replicas, **usual | container)


def hpa(name, *metrics, least=1, most=10, **spec):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most, "metrics": list(metrics)} | spec
    return {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": spec}


def utilization(percent, resource="cpu"):
    target = {"type": "Utilization", "averageUtilization": percent}
    return {"type": "Resource", "resource": {"name": resource, "target": target}}


def external(name, average):
    target = {"type": "AverageValue", "averageValue": str(average)}
    return {"type": "External", "external": {"metric": {"name": name}, "target": target}}


def usage(percent, memory="100Mi"):
    """What the stand-in for metrics-server is to say of each pod of `idle_deployment`."""
    return {"containers": {"server": {"cpu": f"{round(10 * percent)}m", "memory": memory}}}


def run_shadow(rig, *options):
    """The account is called `tidebook`, so `rig.requests` has what it asks for."""
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "tidebook"}}
    watched = {"autoscaling": "horizontalpodautoscalers", "apps": "deployments", "keda.sh": "scaledobjects"}
    rules = [{"apiGroups": [group], "resources": [kind], "verbs": ["list", "watch"]} for group, kind in watched.items()]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "tidebook"}
    subjects = [{"kind": "ServiceAccount", "name": "tidebook", "namespace": rig.namespace}]
    rig.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "tidebook"}},
        rbac | {"kind": "Role", "rules": rules},
        rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects},
    )
    rig.env["KUBECONFIG"] = rig.kubeconfig_of("tidebook")
    return rig.wait_for(rig.launch(None, "--shadow", f"--namespace={rig.namespace}", *options))


def messages(rig, name):
    """What the shadow was told of one HPA."""
    with reading(rig.database) as reader:
        inputs = reader.inputs_between(reader.status(f"{rig.namespace}/{name}"))
        return [item.observation for item in inputs if type(item.observation).__name__ not in ("Lag", "Skip")]
