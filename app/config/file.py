"""Loads tidebook.yaml into a Config."""

from collections.abc import Mapping
from pathlib import Path

from tidebook.app.config import gateway, pools, workloads
from tidebook.app.config.address import Address
from tidebook.app.config.fields import SMALLEST, mapping_of, path_of, read, text_of, texts_of
from tidebook.app.config.workloads import Config
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.errors import BadInput, within
from tidebook.infra.signals import sources

_KEYS = ("listen", *gateway.KEYS, "state-directory", "sources", "defaults", "workloads", "pools", "functions")
MAX_ENTRIES = 10_000


def load(path: Path) -> Config:
    with within(path):
        top = mapping_of("the file", read(path, f"Name another file with --config, or write it. {SMALLEST}"), _KEYS)
        listen = Address.parse("listen", text_of("listen", top.get("listen", "8080")))
        defaults = texts_of("defaults", top.get("defaults"))
        with within("defaults"):
            setting_keys.check_each(defaults)
        parts = {part: mapping_of(part, top.get(part)) for part in ("workloads", "pools", "functions")}
        if not any(parts.values()):
            raise BadInput(f"it names no workloads. {SMALLEST}")
        count = sum(map(len, parts.values()))
        if count > MAX_ENTRIES:
            raise BadInput(f"it names {count:,} workloads, pools and functions, but may name at most {MAX_ENTRIES:,}.")
        folder = path.resolve().parent
        # A file's only workload or function answers for every host, so that a first try needs no Host header.
        servers = sum(not workloads.is_worker(entry) for entry in parts["workloads"].values())
        alone = servers + len(parts["functions"]) == 1
        state = path_of("state-directory", top.get("state-directory", f".tidebook/{path.stem}"), folder)
        config = Config(listen, state, sources.read(top.get("sources"), folder), gateway.read(top, folder))
        sources.check_files(config.sources)
        for key, entry in parts["workloads"].items():
            with within(f"workload {key}"):
                # The loader refuses a repeated key, but NAME and default/NAME are also the same workload.
                if f"default/{key}" in parts["workloads"]:
                    raise BadInput(f"default/{key} already has that name.")
                workloads.add(config, key, entry, defaults, folder, alone)
        for key, entry in parts["pools"].items():
            with within(f"pool {key}"):
                pools.add_pool(config, key, entry, folder)
        for key, entry in parts["functions"].items():
            with within(f"function {key}"):
                pools.add_function(config, key, entry, folder, alone)
        return config


def load_sources(path: Path) -> Mapping[str, sources.Source]:
    """The file of `--sources`."""
    with within(path):
        top = mapping_of("the file", read(path, "Name another file with --sources."), ("sources",))
        if "sources" not in top:
            raise BadInput("it has no `sources`. For none, write `sources: {}`.")
        # A mounted ConfigMap is a link into a folder that goes with each edit, so the link is not followed.
        return sources.read(top.get("sources"), path.absolute().parent)
