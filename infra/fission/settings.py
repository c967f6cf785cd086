"""What Fission's chart tells its executor. The variables keep Fission's names, so that its values carry over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tidebook.domain.autoscaler.setting_syntax import BOOLEAN
from tidebook.domain.errors import BadInput
from tidebook.infra.kubernetes.api import Object

SECRET, OLD_SECRET = "FISSION_INTERNAL_AUTH_SECRET", "FISSION_INTERNAL_AUTH_SECRET_OLD"
POD_SPEC_PATCH = Path("/etc/fission/runtime-podspec-patch.yaml")
INSECURE_REGISTRIES = "FETCHER_ALLOW_INSECURE_REGISTRIES"
_SECRET_NAME = "fission-internal-auth"


@dataclass(frozen=True)
class FissionSettings:
    fetcher_image: str
    fetcher_pull_policy: str = "IfNotPresent"
    fetcher_resources: Object = field(default_factory=dict)
    runtime_pull_policy: str = "IfNotPresent"
    # Where the pods of the namespace `default` run.
    function_namespace: str = "default"
    # Where its builders run.
    builder_namespace: str = "default"
    istio: bool = False
    function_services: bool = False
    pod_spec_patch: Object = field(default_factory=dict)
    insecure_registries: str = ""
    # The Secret from which fetchers take `secrets`.
    secret_name: str = _SECRET_NAME
    secrets: tuple[bytes, ...] = field(default=(), repr=False)

    def pool_namespace(self, namespace: str) -> str:
        return self.function_namespace if namespace == "default" else namespace

    def build_namespace(self, namespace: str) -> str:
        return self.builder_namespace if namespace == "default" else namespace


def read(environment: Mapping[str, str], patch: Path = POD_SPEC_PATCH) -> FissionSettings:
    def pull_policy(name: str) -> str:
        return environment[name] if environment.get(name) in ("Always", "Never") else "IfNotPresent"

    def switch(name: str) -> bool:
        return bool(BOOLEAN.read(name, environment.get(name) or "false"))

    def resources(cpu: str, memory: str) -> dict[str, str]:
        variables = {"cpu": cpu, "memory": memory}
        return {resource: environment[name] for resource, name in variables.items() if environment.get(name)}

    if not environment.get("FETCHER_IMAGE"):
        raise BadInput("--fission needs FETCHER_IMAGE: the image of the fetcher that your Fission release has.")
    try:
        spec = (yaml.safe_load(patch.read_bytes()) if patch.exists() else None) or {}
    except (OSError, yaml.YAMLError) as error:
        raise BadInput(f"Cannot read {patch}: {error}") from None
    if not isinstance(spec, dict):
        raise BadInput(f"{patch} must be a pod spec.")
    return FissionSettings(
        fetcher_image=environment["FETCHER_IMAGE"],
        fetcher_pull_policy=pull_policy("FETCHER_IMAGE_PULL_POLICY"),
        fetcher_resources={
            "requests": resources("FETCHER_MINCPU", "FETCHER_MINMEM"),
            "limits": resources("FETCHER_MAXCPU", "FETCHER_MAXMEM"),
        },
        runtime_pull_policy=pull_policy("RUNTIME_IMAGE_PULL_POLICY"),
        function_namespace=environment.get("FISSION_FUNCTION_NAMESPACE") or "default",
        builder_namespace=environment.get("FISSION_BUILDER_NAMESPACE") or "default",
        istio=switch("ENABLE_ISTIO"),
        function_services=switch("TIDEBOOK_FUNCTION_SERVICES"),
        pod_spec_patch=spec,
        insecure_registries=environment.get(INSECURE_REGISTRIES, ""),
        secret_name=environment.get("FISSION_INTERNAL_AUTH_SECRET_NAME") or _SECRET_NAME,
        secrets=tuple(environment.get(name, "").encode(errors="surrogateescape") for name in (SECRET, OLD_SECRET)),
    )
