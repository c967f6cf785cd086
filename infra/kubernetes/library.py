"""Imports the part of kubernetes-asyncio that Tidebook uses: its credentials and its HTTP client.

The library's packages import a class for every Kubernetes kind and API, which takes 35 MB and a third of a second.
Tidebook reads plain JSON, and uses none of them.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from tidebook.domain.errors import BadInput

_ROOT = "kubernetes_asyncio"
_CLIENT = f"{_ROOT}.client"


def import_without_models() -> None:
    """After this, `client` and `config` can be imported as usual. The rest is loaded if someone asks for it."""
    if _ROOT in sys.modules:
        return
    for package in _ROOT, _CLIENT, f"{_CLIENT}.models":
        _import_on_first_use(package)
    import_module(f"{_CLIENT}.rest")
    client = vars(sys.modules[_CLIENT])
    client["Configuration"] = import_module(f"{_CLIENT}.configuration").Configuration
    client["ApiClient"] = import_module(f"{_CLIENT}.api_client").ApiClient
    import_module(f"{_ROOT}.config")


def kubeconfig_file() -> str:
    """The one that kubectl would read."""
    return os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")


async def load_credentials(configuration: Any, file: str | None) -> None:
    """From that kubeconfig, or with None from this pod's account. Call `import_without_models` first."""
    from kubernetes_asyncio import config

    try:
        if file:
            await config.load_kube_config(file, client_configuration=configuration, persist_config=False)
        else:
            config.load_incluster_config(client_configuration=configuration)
    except Exception as error:
        cause = str(error) if isinstance(error, config.ConfigException) else type(error).__name__
        raise BadInput(f"Cannot use the kubeconfig {file or 'of this pod'}: {cause}") from None


def _import_on_first_use(name: str) -> None:
    """The package's modules can be imported at once. Its `__init__` runs when a name is missing from it."""
    spec = find_spec(name)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}")
    loader = spec.loader
    package = sys.modules[name] = module_from_spec(spec)

    def run_init(missing: str) -> Any:
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, missing)

    vars(package)["__getattr__"] = run_init
    parent, _, short_name = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], short_name, package)
