"""The workloads of tidebook.yaml."""

import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tidebook.app.config.address import Address
from tidebook.app.config.fields import list_of, mapping_of, path_of, texts_of, value_of
from tidebook.app.config.gateway import ProxySettings, needs_haproxy
from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.setting_syntax import BOOLEAN, Form, one_of, quantity
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import MAX_VALUE
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import MAX_LABELS, NAME_PATTERN, LoadSource, PodTemplate
from tidebook.infra.local.declared import Declared
from tidebook.infra.local.pools import Code
from tidebook.infra.local.process import Program
from tidebook.infra.platform import schedules
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.workloads import MetricSource, Workload
from tidebook.infra.signals.sources import Source, check_signals

_WORKLOAD_KEYS = (
    *("command", "directory", "env", "protocol", "ready-path", "hosts"),
    *("metrics", "signals", "schedules", "executor", "settings", "labels", "requests"),
)
# The keys that only concern requests.
_REQUEST_KEYS = ("ready-path", "hosts", "metrics")
_METRICS_KEYS = ("format", "path", "concurrency", "requests", "separate-port")
_SHELL_OPERATOR = re.compile(r"&&?|\|\|?|;|<|[12&]?>\S*")
_RESOURCES = "cpu", "memory", "gpu"
_AMOUNT = Form(quantity, lambda amount: 0 <= amount <= MAX_VALUE, "a quantity, such as 500m or 256Mi")
_LABEL = re.compile(r"[\w./-]{1,317}", re.ASCII)
_PATH = Form(str, lambda path: bool(re.fullmatch(r"/[!-~]*", path)), "a path that begins with /")


@dataclass(frozen=True)
class Config:
    listen: Address
    state_folder: Path
    sources: Mapping[str, Source] = field(default_factory=dict)
    proxy: ProxySettings = field(default_factory=ProxySettings)
    workloads: list[Workload] = field(default_factory=list)
    pools: dict[str, LivePool] = field(default_factory=dict)
    # By the name of a workload or pool.
    programs: dict[str, Program] = field(default_factory=dict)
    # By the name of a function.
    code: dict[str, Code] = field(default_factory=dict)
    # The workload or function that answers for each host.
    hosts: dict[str, str] = field(default_factory=dict)

    @property
    def declared(self) -> Declared:
        return Declared(self.workloads, self.programs, list(self.pools.values()), self.code, self.sources)

    @property
    def needs_gateway(self) -> bool:
        return bool(self.pools) or any(workload.settings.serves for workload in self.workloads)

    def refuse_h2c(self) -> None:
        """Is called if the gateway has the built-in proxy."""
        for workload in self.workloads:
            if workload.protocol == "h2c":
                raise needs_haproxy(f"{workload.name} has `protocol: h2c`")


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


def is_worker(raw: Any) -> bool:
    """Whether the entry, which has not been checked yet, is of a workload with no port."""
    return isinstance(raw, dict) and raw.get("protocol") == "none"


def add(config: Config, key: str, raw: Any, defaults: dict[str, str], folder: Path, alone: bool) -> None:
    name = full_name(key)
    entry = mapping_of("it", raw, _WORKLOAD_KEYS)
    protocol = value_of("protocol", entry.get("protocol", "http"), one_of("http", "h2c", "none"))
    serves = protocol != "none"
    external = value_of("executor", entry.get("executor", "local"), one_of("local", "external")) == "external"
    pushed = entry.get("metrics") == "external"
    if not serves:
        _refuse_keys(entry, _REQUEST_KEYS, "`protocol: none`: it takes no requests")
    weekly = schedules.read(entry.get("schedules"))
    settings = _settings(entry, defaults, serves, scheduled=bool(weekly))
    check_signals(settings, config.sources)
    metrics = {} if pushed else mapping_of("metrics", entry.get("metrics"), _METRICS_KEYS)
    if external:
        _check_external(entry, settings)
    else:
        config.programs[name] = program(entry, metrics, folder)
    load_from: LoadSource = "gateway"
    if not serves:
        load_from = "none"
    elif pushed or external:
        load_from = "external"
    elif metrics:
        load_from = "pods"
    workload = Workload(
        name=name,
        settings=settings,
        protocol="h2c" if protocol == "h2c" else "http",
        hosts=claim_hosts(config, name, entry, alone) if serves and not external else (),
        executor="external" if external else "local",
        load_from=load_from,
        metrics=_metric_source(metrics, settings) if metrics else None,
        schedules=weekly,
        template=_template(entry),
        service_address=str(config.listen.reachable) if serves else None,
    )
    config.workloads.append(workload)


def _template(entry: Mapping[str, Any]) -> PodTemplate | None:
    labels = texts_of("labels", entry.get("labels"))
    if len(labels) > MAX_LABELS or not all(
        _LABEL.fullmatch(key) and _LABEL.fullmatch(text) for key, text in labels.items()
    ):
        raise BadInput(
            f"labels may have {MAX_LABELS} keys, each of which and its value is letters, digits, and . / _ or -."
        )
    written = mapping_of("requests", entry.get("requests"), _RESOURCES)
    if not written:
        return PodTemplate(labels=labels) if labels else None
    cpu, memory, gpu = (value_of(f"requests.{name}", written.get(name, "0"), _AMOUNT) for name in _RESOURCES)
    return PodTemplate(cpu, memory, gpu, labels)


def _settings(entry: Mapping[str, Any], defaults: dict[str, str], serves: bool, scheduled: bool) -> Settings:
    own = texts_of("settings", entry.get("settings"))
    settings = setting_keys.parse(defaults | own)
    policy_named(settings.policy)
    if not serves:
        _refuse_keys(own, signal_keys.REQUEST_SETTINGS, "`protocol: none`: it takes no requests")
    # `defaults` may hold a target for the file's other workloads, so only its own keys count.
    by_metric = bool(entry.get("metrics")) or not signal_keys.METRIC_KEYS.isdisjoint(own)
    return signal_keys.add(
        settings, entry.get("signals"), serves=serves, by_metric=by_metric, in_cluster=False, scheduled=scheduled
    )


def _check_external(entry: Mapping[str, Any], settings: Settings) -> None:
    cause = "`executor: external`: Tidebook does not see its pods"
    _refuse_keys(entry, ("command", "directory", "env", "ready-path", "hosts"), cause)
    if entry.get("metrics") != "external":
        _refuse_keys(entry, ("metrics",), cause)
    for signal in settings.all_signals:
        if signal.from_pods:
            raise BadInput(f"the signal {signal.name} has no use with {cause}. Use `query`, `group` or `sent`.")
    if any(signal.kind == "requests" for signal in settings.all_signals):
        raise BadInput(
            "with `executor: external`, Tidebook does not see its requests. To scale it on its signals alone, "
            "add `protocol: none`. If you also send samples of its requests, add `metrics: external`."
        )


def _refuse_keys(given: Mapping[str, Any], useless: tuple[str, ...], cause: str) -> None:
    for key in given:
        if key in useless:
            raise BadInput(f"{key} has no use with {cause}.")


def program(entry: Mapping[str, Any], metrics: Mapping[str, Any], folder: Path) -> Program:
    raw = entry.get("command", "")
    try:
        command = shlex.split(raw) if isinstance(raw, str) else list_of("command", raw)
    except ValueError as error:
        raise BadInput(f"command cannot be split into words: {error}.") from None
    if not command:
        what = "the program to run" if is_worker(entry) else "the server to run, which must listen on $PORT"
        raise BadInput(f"it needs a command: {what}.")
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
    if not re.fullmatch(r"\*|\*\.\w[\w.-]*|[\w.-]+|\[[0-9a-fA-F:]+\]", text, re.ASCII):
        raise BadInput(
            f"hosts has {text!r}, but each must be a host name with no scheme or port, *.DOMAIN, or * for any."
        )
    return text.lower().rstrip(".")
