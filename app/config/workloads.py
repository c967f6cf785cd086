"""The workloads of tidebook.yaml."""

import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tidebook.app.config.address import Address
from tidebook.app.config.fields import list_of, mapping_of, path_of, texts_of, value_of
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.setting_syntax import BOOLEAN, Form, one_of
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import NAME_PATTERN
from tidebook.infra.local.pools import Code
from tidebook.infra.local.process import Program
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.workloads import MetricSource, Workload

_WORKLOAD_KEYS = ("command", "directory", "env", "ready-path", "hosts", "metrics", "executor", "settings")
_METRICS_KEYS = ("format", "path", "concurrency", "requests", "separate-port")
_SHELL_OPERATOR = re.compile(r"&&?|\|\|?|;|<|[12&]?>\S*")
_PATH = Form(str, lambda path: bool(re.fullmatch(r"/[!-~]*", path)), "a path that begins with /")


@dataclass(frozen=True)
class Config:
    listen: Address
    state_folder: Path
    workloads: list[Workload] = field(default_factory=list)
    pools: dict[str, LivePool] = field(default_factory=dict)
    # By the name of a workload or pool.
    programs: dict[str, Program] = field(default_factory=dict)
    # By the name of a function.
    code: dict[str, Code] = field(default_factory=dict)
    # The workload or function that answers for each host.
    hosts: dict[str, str] = field(default_factory=dict)


def full_name(key: str) -> str:
    name = key if "/" in key else f"default/{key}"
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadInput("its name must be NAME or NAMESPACE/NAME, in lower-case letters, digits and dashes.")
    return name


def claim_hosts(config: Config, name: str, entry: Mapping[str, Any], alone: bool) -> tuple[str, ...]:
    namespace, _, short = name.partition("/")
    default = [f"{short}.{namespace}", f"{short}.{namespace}.localhost"]
    if alone:
        default.append("*")
    hosts = tuple(map(_host, list_of("hosts", entry.get("hosts", default))))
    if taken := config.hosts.keys() & hosts:
        host = min(taken)
        raise BadInput(f"{config.hosts[host]} already has the host {host}.")
    config.hosts.update(dict.fromkeys(hosts, name))
    return hosts


def add(config: Config, key: str, raw: Any, defaults: dict[str, str], folder: Path, alone: bool) -> None:
    name = full_name(key)
    entry = mapping_of("it", raw, _WORKLOAD_KEYS)
    settings = setting_keys.parse(defaults | texts_of("settings", entry.get("settings")))
    policy_named(settings.policy)
    hosts: tuple[str, ...] = ()
    external = value_of("executor", entry.get("executor", "local"), one_of("local", "external")) == "external"
    pushed = entry.get("metrics") == "external"
    metrics = {} if pushed else mapping_of("metrics", entry.get("metrics"), _METRICS_KEYS)
    if external:
        allowed = ("executor", "settings", "metrics") if pushed else ("executor", "settings")
        if extra := [key for key in entry if key not in allowed]:
            raise BadInput(f"{extra[0]} has no use with `executor: external`: Tidebook does not see its pods.")
    else:
        config.programs[name] = program(entry, metrics, folder)
        hosts = claim_hosts(config, name, entry, alone)
    load_from: Literal["external", "pods", "gateway"] = "gateway"
    if pushed or external:
        load_from = "external"
    elif metrics:
        load_from = "pods"
    workload = Workload(
        name=name,
        settings=settings,
        hosts=hosts,
        executor="external" if external else "local",
        load_from=load_from,
        metrics=_metric_source(metrics, settings) if metrics else None,
        service_address=str(config.listen.reachable),
    )
    config.workloads.append(workload)


def program(entry: Mapping[str, Any], metrics: Mapping[str, Any], folder: Path) -> Program:
    raw = entry.get("command", "")
    try:
        command = shlex.split(raw) if isinstance(raw, str) else list_of("command", raw)
    except ValueError as error:
        raise BadInput(f"command cannot be split into words: {error}.") from None
    if not command:
        raise BadInput("it needs a command: the server to run, which must listen on $PORT.")
    operator = next(filter(_SHELL_OPERATOR.fullmatch, command), None)
    if operator and isinstance(raw, str):
        raise BadInput(f"command has {operator!r}, but no shell runs it. Write sh -c '...', or give a list of words.")
    directory = path_of("directory", entry.get("directory", "."), folder)
    env = texts_of("env", entry.get("env"))
    if not directory.is_dir():
        raise BadInput(f"directory is {str(directory)!r}, which is not a folder.")
    if bad := [key for key in env if not key or "=" in key]:
        raise BadInput(f"env has the name {bad[0]!r}, which no variable can have.")
    if not shutil.which(directory / command[0] if "/" in command[0] else command[0], path=env.get("PATH")):
        raise BadInput(f"command begins with {command[0]!r}, which is not a program that can be found and run.")
    return Program(
        tuple(command),
        str(directory),
        env,
        value_of("ready-path", entry["ready-path"], _PATH) if "ready-path" in entry else None,
        value_of("separate-port", metrics.get("separate-port", "false"), BOOLEAN),
    )


def _metric_source(metrics: Mapping[str, Any], settings: Settings) -> MetricSource:
    series = {key: tuple(list_of(key, metrics.get(key, []))) for key in ("concurrency", "requests")}
    kind = value_of("metrics.format", metrics.get("format", "prometheus"), one_of("prometheus", "knative"))
    path = value_of("metrics.path", metrics.get("path", "/metrics"), _PATH)
    source = MetricSource(format=kind, path=path, concurrency=series["concurrency"], requests=series["requests"])
    source.check(settings)
    return source


def _host(text: str) -> str:
    if not re.fullmatch(r"\*|[\w.-]+|\[[0-9a-fA-F:]+\]", text, re.ASCII):
        raise BadInput(f"hosts has {text!r}, but each must be a host name with no scheme or port, or * for any.")
    return text.lower().rstrip(".")
