"""The pools and functions of tidebook.yaml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tidebook.app.config.fields import mapping_of, path_of, text_of, value_of
from tidebook.app.config.workloads import Config, claim_hosts, full_name, program
from tidebook.domain.autoscaler.setting_syntax import BOOLEAN, Form, count, duration
from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.domain.pool.observations import PREFIX, Function, PoolSettings
from tidebook.infra.local.pools import Code
from tidebook.infra.local.replica_set import MAX_PODS
from tidebook.infra.platform.pools import LivePool

_SECONDS = duration("from 0s to 24h", lambda seconds: 0 <= seconds <= 86400)
_TIMEOUT = duration("from 1s to 24h", lambda seconds: 1 <= seconds <= 86400)
_POOL = {
    "min-size": count(0, MAX_PODS),
    "max-size": count(1, MAX_PODS),
    "size-window": _SECONDS,
    "keep-failed": _SECONDS,
    "drain-timeout": _SECONDS,
}
_FUNCTION = {
    "requests-per-pod": count(1),
    "max-pods": count(1, MAX_PODS),
    "once-only": BOOLEAN,
    "retain-pods": count(),
    "idle-timeout": _SECONDS,
    "timeout": _TIMEOUT,
    "start-timeout": _TIMEOUT,
}


def _settings(entry: Mapping[str, Any], forms: Mapping[str, Form]) -> dict[str, Any]:
    return {key.replace("-", "_"): value_of(key, entry[key], form) for key, form in forms.items() if key in entry}


def add_pool(config: Config, key: str, raw: Any, folder: Path) -> None:
    name = PREFIX + full_name(key)
    entry = mapping_of("it", raw, ("command", "directory", "env", "ready-path", *_POOL))
    if name in config.pools:
        raise BadInput("another pool already has that name.")
    config.programs[name] = runtime = program(entry, {}, folder)
    settings = _settings(entry, _POOL)
    least = settings.setdefault("min_size", min(3, settings.get("max_size", 3)))
    most = settings.setdefault("max_size", least)
    if most < max(1, least):
        raise BadInput(f"max-size is {most}, but must be at least 1 and at least min-size, which is {least}.")
    config.pools[name] = LivePool(
        name=name,
        settings=PoolSettings(runtime=runtime.digest, **settings),
        executor="local",
        deployment_description=name,
    )


def add_function(config: Config, key: str, raw: Any, folder: Path, alone: bool) -> None:
    name = full_name(key)
    entry = mapping_of("it", raw, ("pool", "code", "entry", "hosts", *_FUNCTION))
    if name in config.code:
        raise BadInput("another function already has that name.")
    for needed, what in ("pool", "the pool that it runs in"), ("code", "its file or folder"):
        if not entry.get(needed):
            raise BadInput(f"it needs `{needed}`: {what}.")
    wanted = text_of("pool", entry["pool"])
    namespace = name.partition("/")[0]
    pool_name = wanted if "/" in wanted else f"{namespace}/{wanted}"
    pool = config.pools.get(PREFIX + pool_name)
    if pool is None:
        known = (other.removeprefix(PREFIX) for other in config.pools)
        raise BadInput(
            f"pool is {wanted!r}, which is not under `pools:` in its namespace.{did_you_mean(wanted, known)}"
        )
    path = path_of("code", entry["code"], folder)
    if not path.exists():
        raise BadInput(f"code is {str(path)!r}, which does not exist.")
    default = "main.main" if path.is_dir() else f"{path.stem}.main"
    config.code[name] = Code(path, text_of("entry", entry.get("entry", default)))
    pool.functions[name] = Function(name=name, version="", **_settings({"max-pods": "20"} | entry, _FUNCTION))
    pool.hosts.update(dict.fromkeys(claim_hosts(config, name, entry, alone), name))
