"""The public names, as the code has them now. `python -m tests.app.surface` adds the new ones to the record."""

import gzip
import inspect
import json
import re
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from typing import get_type_hints
from unittest import mock

import msgspec.inspect
import sqlalchemy
import yaml
from prometheus_client.metrics import MetricWrapperBase
from typer.main import get_command
from typer.testing import CliRunner

from tests.support.live import ROOT, TIDEBOOK
from tidebook.app.cli import main
from tidebook.app.config.file import load
from tidebook.app.config.kafka_settings import kafka_settings
from tidebook.app.demo import demo, pool, worker
from tidebook.app.service.options import roles_for
from tidebook.app.web import answers, events, openapi, routes
from tidebook.audit.explain import period, workload
from tidebook.audit.history import compare, export
from tidebook.audit.pools.explanation import PoolExplanation
from tidebook.audit.replay import verify
from tidebook.audit.simulation import fleet, tune, whatif
from tidebook.consumers.decider import workload_metrics
from tidebook.domain.autoscaler import policy, setting_keys, signal_keys
from tidebook.domain.autoscaler.registry import POLICIES
from tidebook.domain.chain import EVENT_TYPES
from tidebook.domain.commands import Scale
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import CommandResult, PodsReport, Sample
from tidebook.domain.overrides import Override
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import TOPICS
from tidebook.infra.fission import settings as fission
from tidebook.infra.local.process import free_port
from tidebook.infra.platform import schedules
from tidebook.infra.runtime import telemetry
from tidebook.infra.signals import sources
from tidebook.infra.store import schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.rows import DeadLetter, Notice
from tidebook.infra.store.writer import Writer

RECORD, CHART = ROOT / "docs/kept.yaml", ROOT / "deploy/helm/tidebook"
HEADING = "# What stability.md promises, by place. Add with `python -m tests.app.surface`, and never remove.\n"
# It has workloads and a pool, and ends before that time.
SAVED_LOG, NOW = ROOT / "tests/releases/0.1.0/faults.sqlite.gz", 1_800_010_000
# The commands whose JSON has a type. The others are run.
ANSWERS = {
    "demo": demo.DemoResult,
    "demo --pool": pool.PoolDemoResult,
    "demo --worker": worker.WorkerDemoResult,
    "explain": workload.Explanation,
    "explain --from": period.PeriodExplanation,
    "explain POOL": PoolExplanation,
    "replay": verify.ReplayReport,
    "compare": compare.ComparisonReport,
    "simulate": fleet.SimulationReport,
    "whatif": whatif.WhatIf,
    "tune": tune.Tuning,
}


def surface(folder):
    """The names in each place. It makes its files in that folder."""
    (log := folder / "log.db").write_bytes(gzip.decompress(SAVED_LOG.read_bytes()))
    parts = commands(get_command(main.app), "tidebook"), printed(log), variables(), python(), api(), metrics()
    parts += topics(), tables(log), files(folder), kubernetes()
    return {place: list(dict.fromkeys(names)) for part in parts for place, names in part}


def fields(kind):
    """The JSON keys of a type, with the nested ones as `outer.inner`."""

    def walk(info, path):
        if isinstance(info, msgspec.inspect.StructType):
            for field in info.fields:
                yield path + field.encode_name
                yield from walk(field.type, f"{path}{field.encode_name}.")
        for inner in getattr(info, "types", ()) or [getattr(info, "item_type", getattr(info, "value_type", None))]:
            yield from walk(inner, path) if inner else ()

    return list(walk(msgspec.inspect.type_info(kind), ""))


def commands(group, prefix):
    for word, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {word}")
        else:
            names = [
                [each.metavar] if each.param_type_name == "argument" else each.opts + each.secondary_opts
                for each in command.params
            ]
            yield f"{prefix} {word}", [name.strip("[].") for each in names for name in each]


def printed(log):
    def keys(answer):
        """Down to the keys of listed objects. Deeper ones are those of a type or of an event."""
        rows = {key: value[0] for key, value in answer.items() if value and isinstance(value, list)}
        return [*answer, *(f"{key}.{inner}" for key, row in rows.items() for inner in row)]

    def run(*words):
        with mock.patch("time.time", return_value=NOW):
            result = CliRunner().invoke(main.app, [*words, "--json"], env={"TIDEBOOK_DB": str(log)})
        assert result.exit_code == 0, result.exception
        return keys(json.loads(result.stdout))

    with closing(Database(str(log))) as database:
        database.upgrade()
        Writer(database).note(Notice(NOW, 0, "kind", "detail"))
        with database.write() as connection:
            connection.execute(schema.dead_letters.insert(), DeadLetter(1, "scrapes", 0, 0, "", "", b"")._asdict())
    yield from ((f"tidebook {name} --json", fields(kind)) for name, kind in ANSWERS.items())
    for name, *arguments in (
        ["status"],
        ["history", "shop/cart"],
        ["dead-letters"],
        ["export", "events", "--output", f"{log}.csv"],
        ["token"],
        ["db upgrade"],
        ["db compact"],
    ):
        yield f"tidebook {name} --json", run(*name.split(), *arguments)
    # These two need a server to do their work, but not to say what came of it.
    with mock.patch("tidebook.infra.store.grants.grant_reading", return_value=(False, [])):
        yield "tidebook db grant --json", run("db", "grant")
    with mock.patch(
        "urllib.request.OpenerDirector.open", mock.mock_open(read_data=wire.encode(Override("resume", "ada", "why")))
    ):
        yield "tidebook pin|pause|resume|schedule|unschedule --json", run("resume", "shop/cart")
    with subprocess.Popen(
        [*TIDEBOOK, "ui", "--db", log, "--json", "--listen", str(free_port())], stdout=subprocess.PIPE
    ) as ui:
        line = ui.stdout.readline()
        ui.terminate()
    yield "tidebook ui --json", keys(json.loads(line))


def in_source(pattern):
    source = "".join(path.read_text() for top in ("app", "consumers", "infra") for path in (ROOT / top).rglob("*.py"))
    return re.findall(pattern, source)


def variables():
    environment = mock.MagicMock(**{"get.side_effect": {"FETCHER_IMAGE": "image"}.get})
    kafka_settings("broker:9092", environment)
    fission.read(environment)
    asked = [call.args[0] for call in environment.get.call_args_list]
    yield "variables", sorted({*asked, *in_source(r'"(TIDEBOOK_\w*[A-Z])"')})


def python():
    yield "entry point groups", in_source(r'entry_points\(group="(.*?)"')
    yield policy.__name__, policy.__all__
    for name in policy.__all__:
        kind = getattr(policy, name)
        members = {*getattr(kind, "__struct_fields__", ()), *(each for each in vars(kind) if not each.startswith("_"))}
        # A policy is given the settings of one signal, so it has no use for those that tell of the others.
        members -= {"all_signals", "for_signal", "metric_signal", "names_signals", "request_metrics"}
        yield f"Python {name}", sorted(each + parameters(getattr(kind, each)) for each in members)


def parameters(member):
    names = inspect.signature(member).parameters if inspect.isroutine(member) else None
    return "" if names is None else f"({','.join(name for name in names if name != 'self')})"


def api():
    # The answers that the commands give too stand with those.
    kinds = {path: get_type_hints(getattr(answers, name))["return"] for path, (name, _) in routes.READS.items()}
    kinds |= {routes.EVENTS: events.ApiEvent, routes.OVERRIDES: Override, routes.SERVICE: routes.Service}
    shared = {kind: [f"as {name} --json"] for name, kind in ANSWERS.items()}
    for path, operations in openapi.document()["paths"].items():
        for method, operation in operations.items() if not path.endswith("/timeline") else ():
            asked = [f"?{each['name']}" for each in operation.get("parameters", ()) if each["in"] == "query"]
            kind = kinds.get(path.removeprefix(routes.PREFIX))
            yield f"{method.upper()} {path}", asked + (shared.get(kind) or fields(kind))


def metrics():
    for name, family in workload_metrics.FAMILIES.items():
        yield f"{family.type} {name}", ["workload", *family.labels]
    for metric in vars(telemetry).values():
        if isinstance(metric, MetricWrapperBase):
            (family,) = metric.describe()
            yield f"{family.type} {family.name}{'_total' * (family.type == 'counter')}", metric._labelnames
    (family,) = telemetry.InFlight(lambda: {"a-pod": 1}).collect()
    yield f"{family.type} {family.name}", family.samples[0].labels


def topics():
    yield "topics", [f"{kafka_settings('broker:9092', {}).prefix}.{topic}" for topic in TOPICS]
    for kind in Sample, PodsReport, CommandResult, Scale:
        yield f"message {kind.__struct_config__.tag}", fields(kind)
    yield "message of an event", fields(wire.CloudEvent)
    yield "headers of a dead letter", wire.DEAD_LETTER_HEADERS
    yield from ((f"event {wire.event_type(name, kind.schema)}", fields(kind)) for name, kind in EVENT_TYPES.items())


def tables(log):
    with closing(Database(str(log))) as database, database.read() as connection:
        for name in "events", *sqlalchemy.inspect(connection).get_view_names():
            yield f"SQL {name}", connection.exec_driver_sql(f"SELECT * FROM {name}").keys()


def files(folder):
    yield "roles", {*roles_for(stats=True, pools=True), *roles_for(collector=True)}
    yield "settings", setting_keys.KEYS
    yield "policies", [name for name, kind in POLICIES.items() if kind.__module__.startswith("tidebook.")]
    yield from ((f"columns of export {name}", table.columns) for name, table in export.TABLES.items())
    for kind, (needed, optional) in signal_keys._KEYS.items():
        yield f"signal with {kind}", [kind, *needed, *optional, "target", "period", "fallback"]
    yield "schedules", schedules._KEYS
    for kind in "prometheus", "kafka":
        try:
            sources.read({"name": {kind: "", "wrong": "1"}}, folder)
        except BadInput as error:
            yield f"source with {kind}", str(error).partition("The keys are ")[2].rstrip(".").split(", ")
    for place in "", "workloads.NAME", "workloads.NAME.metrics", "pools.NAME", "functions.NAME":
        text = "{wrong: 1}"
        for key in filter(None, place.lower().split(".")[::-1]):
            text = f"{{{key}: {text}}}"
        (path := folder / "tidebook.yaml").write_text(text)
        try:
            load(path)
        except BadInput as error:
            yield f"tidebook.yaml {place}".strip(), str(error).partition("The keys are ")[2].rstrip(".").split(", ")


def kubernetes():
    def paths(mapping, inside):
        for key, value in mapping.items():
            yield key
            yield from (f"{key}.{path}" for path in paths(inside(value), inside))

    spec = yaml.safe_load((CHART / "crds/podautoscalers.yaml").read_text())["spec"]
    for version in spec["versions"]:
        properties = version["schema"]["openAPIV3Schema"]["properties"]
        names = paths(properties, lambda part: part.get("items", part).get("properties", {}))
        yield f"{spec['names']['kind']} {spec['group']}/{version['name']}", [*spec["names"]["shortNames"], *names]
    yield "Kubernetes names", sorted({*in_source(r'"(\w+\.tidebook\.dev|tidebook\.dev/[a-z-]+)"')})
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    yield "chart values", paths(values, lambda value: value if isinstance(value, dict) else {})


def on_record():
    return yaml.safe_load(RECORD.read_text())


if __name__ == "__main__":
    record = on_record()
    with tempfile.TemporaryDirectory() as scratch:
        for place, names in surface(Path(scratch)).items():
            record[place] = list(dict.fromkeys([*record.get(place, ()), *names]))
    RECORD.write_text(HEADING + yaml.safe_dump(record, sort_keys=False, default_flow_style=None, width=110))
