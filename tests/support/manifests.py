"""Short ways to write pods, namespaces and NetworkPolicies."""

from tests.kubernetes.rig import autoscaler, deployment
from tidebook.infra.kubernetes.admission import FINALIZER

NAME = "kubernetes.io/metadata.name"


def labelled(**labels):
    return {"matchLabels": labels}


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator} | ({"values": values} if values else {})]}


def in_namespace(name):
    return {"namespaceSelector": {"matchLabels": {NAME: name}}}


def block(cidr, *exceptions):
    return {"ipBlock": {"cidr": cidr, "except": exceptions}}


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels | {NAME: name}}}


def pod(full_name, *ips, phase="Running", ready=False, ending=False, spec=(), **labels):
    where, name = full_name.split("/")
    metadata = {"namespace": where, "name": name, "labels": labels}
    metadata |= {"deletionTimestamp": "2026-01-02"} if ending else {}
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
    status |= {"podIP": ips[0], "podIPs": [{"ip": ip} for ip in ips]} if ips else {}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": dict(spec), "status": status}


def policy(*ingress, name="limits", where=None, **spec):
    metadata = {"name": name} | ({"namespace": where} if where else {})
    spec = {"podSelector": labelled(app="cart"), "ingress": ingress} | spec
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}


def admitting(*peers, **more):
    return policy({"from": peers}, **more)


def served(full_name, created="2026-01-01", **spec):
    """A Deployment at zero, and its resource as it is once Tidebook has taken it on."""
    where, name = full_name.split("/")
    target = deployment(name, 0, ports=[{"containerPort": 8012, "name": "web"}])
    target["metadata"]["namespace"] = where
    resource = autoscaler(name, target={"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, **spec)
    resource["metadata"] |= {"namespace": where, "finalizers": [FINALIZER], "creationTimestamp": created}
    return target, resource
