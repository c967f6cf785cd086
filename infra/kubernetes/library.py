"""Imports the part of kubernetes-asyncio that Tidebook uses: its credentials and its HTTP client.

The library's packages import a class for every Kubernetes kind and API, which takes 35 MB and a third of a second.
Tidebook reads plain JSON, and uses none of them.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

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
