"""The pods of an Environment's pool: its runtime, and Fission's fetcher beside it."""

from hashlib import sha256

from msgspec import json

from tidebook.infra.fission import merge
from tidebook.infra.fission.settings import INSECURE_REGISTRIES, OLD_SECRET, SECRET, FissionSettings
from tidebook.infra.kubernetes.api import Object

FETCHER = "fetcher"
ACCOUNT, BUILDER_ACCOUNT = "fission-fetcher", "fission-builder"
# The folder in which the fetcher puts a function's code.
CODE = "/userfunc"
FETCHER_PORT, RUNTIME_PORT = 8000, 8888
RUNTIME = "fission.io/env-runtime-hash"
# The same for every Tidebook, so that each adopts what another made. Fission's own executor deletes what has it.
INSTANCE = {"executorInstanceId": "tidebook"}
GRACE_S, MAX_SLEEP_S = 90, 30
_TOKEN = "fission-fetcher-sa-token"
_SHARED = {"userfunc": CODE, "secrets": "/secrets", "configmaps": "/configs"}
_MOUNTS = [{"name": name, "mountPath": path} for name, path in (_SHARED | {"podinfo": "/etc/podinfo"}).items()]
_NAMESPACE_KEYS = {
    "FISSION_FETCHER_KEY": "fetcherKey",
    "FISSION_FETCHER_KEY_OLD": "fetcherKeyOld",
    "FISSION_STORAGE_KEY": "storageKey",
    "FISSION_STORAGE_KEY_OLD": "storageKeyOld",
}


def digest(value: object) -> str:
    return sha256(json.encode(value, order="sorted")).hexdigest()[:16]


def short_name(name: str, unique: str, max_length: int) -> str:
    """A name that fits, and that is the same in every process. A dash and 8 characters of a digest end it."""
    return f"{name.replace('.', '-')[: max_length - 9].rstrip('-')}-{digest(unique)[:8]}"


def environment_labels(environment: Object) -> dict[str, str]:
    metadata = environment["metadata"]
    names = {"environmentName": "name", "environmentNamespace": "namespace", "environmentUid": "uid"}
    return {"executorType": "poolmgr"} | {label: metadata[key] for label, key in names.items()}


def selector(environment: Object) -> dict[str, str]:
    return environment_labels(environment) | {"managed": "true"}


def _inherited_metadata(environment: Object) -> Object:
    """The labels and annotations that pods inherit. Ours are left out, so that a new pool size replaces no pod."""
    annotations = environment["metadata"].get("annotations") or {}
    kept = {key: text for key, text in annotations.items() if not key.startswith(("tidebook.dev/", "kubectl."))}
    return {"labels": environment["metadata"].get("labels") or {}, "annotations": kept}


def runtime_of(environment: Object) -> str:
    """A digest of all that a specialised pod must be replaced for. The pool's size and the fetcher are not in it."""
    spec = {key: value for key, value in environment["spec"].items() if key not in ("poolsize", "builder")}
    return digest([environment["metadata"]["uid"], spec, _inherited_metadata(environment)])


def pod_template(environment: Object, settings: FissionSettings) -> Object:
    """Raises BadInput if the Environment's parts cannot be merged."""
    environment_spec = environment["spec"]
    runtime = {
        "name": environment["metadata"]["name"],
        "image": environment_spec["runtime"].get("image", ""),
        "imagePullPolicy": settings.runtime_pull_policy,
        "terminationMessagePath": "/dev/termination-log",
        "resources": environment_spec.get("resources") or {},
        "ports": [
            {"name": "http-fetcher", "containerPort": FETCHER_PORT},
            {"name": "http-env", "containerPort": RUNTIME_PORT},
        ],
        "volumeMounts": _MOUNTS,
    }
    grace = environment_spec.get("terminationGracePeriod")
    spec = {
        "containers": [merge.container(runtime, environment_spec["runtime"].get("container") or {})],
        "serviceAccountName": ACCOUNT,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": GRACE_S if grace is None or grace < 0 else grace,
        "volumes": _volumes(),
    }
    secrets = [{"name": environment_spec["imagepullsecret"]}] if environment_spec.get("imagepullsecret") else []
    spec = merge.pod_spec(spec, settings.pod_spec_patch)
    spec = merge.pod_spec(spec, {"imagePullSecrets": secrets, "containers": [_fetcher(settings)]})
    spec = merge.confined(merge.pod_spec(spec, environment_spec["runtime"].get("podspec") or {}), _TOKEN, FETCHER)
    # Fission probes only the fetcher, so a runtime that has stopped listening would be offered for good.
    listens = {"tcpSocket": {"port": RUNTIME_PORT}, "periodSeconds": 1, "failureThreshold": 30}
    spec["containers"][0].setdefault("readinessProbe", listens)
    _add_pre_stop_sleep(spec)
    metadata = _inherited_metadata(environment)
    annotations = metadata["annotations"] | INSTANCE
    if settings.istio and environment_spec.get("allowAccessToExternalNetwork"):
        annotations["sidecar.istio.io/inject"] = "false"
    labels = metadata["labels"] | selector(environment) | {RUNTIME: runtime_of(environment)}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def _add_pre_stop_sleep(spec: Object) -> None:
    """Answers that are still being sent get up to half of the grace period to end, and SIGTERM gets the rest."""
    sleep_s = min(spec["terminationGracePeriodSeconds"] // 2, MAX_SLEEP_S)
    if not sleep_s:
        return
    for index, container in enumerate(spec["containers"]):
        if index == 0 or container["name"] == FETCHER:
            container["lifecycle"] = {"preStop": {"sleep": {"seconds": sleep_s}}} | container.get("lifecycle", {})


def _downward_api(*fields: str) -> Object:
    items = [{"path": field, "fieldRef": {"fieldPath": f"metadata.{field}"}} for field in fields]
    return {"downwardAPI": {"items": items}}


def _volumes() -> list[Object]:
    token = [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3600}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        _downward_api("namespace"),
    ]
    return [
        *({"name": name, "emptyDir": {}} for name in _SHARED),
        {"name": "podinfo"} | _downward_api("name", "namespace"),
        {"name": _TOKEN, "projected": {"sources": token}},
    ]


def _fetcher(settings: FissionSettings) -> Object:
    def probe(path: str, **more: int) -> Object:
        return {"httpGet": {"path": path, "port": FETCHER_PORT}, "initialDelaySeconds": 1} | more

    keys = {
        settings.secret_name: {SECRET: "secret", OLD_SECRET: "oldSecret"},
        "fission-internal-auth-keys": _NAMESPACE_KEYS,
    }
    variables: list[Object] = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key, "optional": True}}}
        for secret, names in keys.items()
        for name, key in names.items()
    ]
    if settings.insecure_registries:
        variables.append({"name": INSECURE_REGISTRIES, "value": settings.insecure_registries})
    token = {"name": _TOKEN, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
    return {
        "name": FETCHER,
        "image": settings.fetcher_image,
        "imagePullPolicy": settings.fetcher_pull_policy,
        "command": ["/fetcher", "-secret-dir", _SHARED["secrets"], "-cfgmap-dir", _SHARED["configmaps"], CODE],
        "terminationMessagePath": "/dev/termination-log",
        "resources": settings.fetcher_resources,
        "volumeMounts": [*_MOUNTS, token],
        "readinessProbe": probe("/readiness-healthz", periodSeconds=1, failureThreshold=30),
        "livenessProbe": probe("/healthz", periodSeconds=5),
        "env": variables,
    }
