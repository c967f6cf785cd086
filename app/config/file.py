"""The file as a whole."""

from pathlib import Path

from tidebook.app.config import pools, workloads
from tidebook.app.config.address import Address
from tidebook.app.config.fields import SMALLEST, mapping_of, path_of, read, text_of, texts_of, within
from tidebook.app.config.workloads import Config
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.errors import BadInput

_KEYS = ("listen", "state-directory", "defaults", "workloads", "pools", "functions")
MAX_ENTRIES = 10_000


def load(path: Path) -> Config:
    with within(path):
        top = mapping_of("the file", read(path), _KEYS)
        listen = Address.parse("listen", text_of("listen", top.get("listen", "8080")))
        defaults = texts_of("defaults", top.get("defaults"))
        with within("defaults"):
            setting_keys.check_each(defaults)
        parts = {part: mapping_of(part, top.get(part)) for part in ("workloads", "pools", "functions")}
        if not any(parts.values()):
            raise BadInput(f"it names no workloads. {SMALLEST}")
        if (count := sum(map(len, parts.values()))) > MAX_ENTRIES:
            raise BadInput(f"it names {count:,} workloads, pools and functions, but may name at most {MAX_ENTRIES:,}.")
        folder, alone = path.resolve().parent, len(parts["workloads"]) + len(parts["functions"]) == 1
        state = path_of("state-directory", top.get("state-directory", f".tidebook/{path.stem}"), folder)
        config = Config(listen, state)
        for key, entry in parts["workloads"].items():
            with within(f"workload {key}"):
                # YAML has refused a key that is given twice, which leaves the two spellings of one name.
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
