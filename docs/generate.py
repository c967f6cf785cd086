"""Writes the parts of the docs that come from the code: `make docs`."""

import json
from collections import defaultdict
from pathlib import Path

import msgspec
import yaml

from tidebook.app.web import openapi
from tidebook.domain.autoscaler import phases
from tidebook.domain.chain import EVENT_TYPES
from tidebook.domain.commands import Command
from tidebook.domain.lifecycle import START
from tidebook.domain.pool import stages
from tidebook.infra.bus import wire

DOCS = Path(__file__).parent
TOPICS = {
    "scrapes": "Load, and the values of signals. One sample, or an array of them.",
    "probes": "Pod readiness, scrape health and probe answers. One report, or an array of them.",
    "control": "Declarations, removals, command results and the decider's digests. One message, or an array of them.",
    "commands": "What the decider asks of executors and probers. The key is the workload.",
    "events": "Every event of the log as a CloudEvent, in order for each workload. The key is the workload.",
}


def topic_schemas(reference):
    """Each topic's schema, and the definitions that they refer to."""
    inputs = {topic: kinds | list[kinds] for topic, kinds in wire.MESSAGES.items()}
    kinds = inputs | {"commands": Command, "events": wire.CloudEvent} | EVENT_TYPES
    listed, definitions = msgspec.json.schema_components(kinds.values(), ref_template=reference + "{name}")
    schemas = dict(zip(kinds, listed, strict=True))
    # The tag may be left out where a topic has only one kind of message.
    definitions["Sample"]["required"].remove("type")
    variants = [
        {"properties": {"type": {"const": wire.event_type(name, kind.schema)}, "data": schemas[name]}}
        for name, kind in EVENT_TYPES.items()
    ]
    schemas["events"] = {"allOf": [schemas["events"], {"oneOf": variants}]}
    return {topic: {"description": text} | schemas[topic] for topic, text in TOPICS.items()}, draft_7(definitions)


def draft_7(part):
    """AsyncAPI's tools know only this draft, which spells a tuple differently."""
    if isinstance(part, list):
        return [draft_7(item) for item in part]
    if not isinstance(part, dict):
        return part
    part = {key: draft_7(value) for key, value in part.items() if key != "discriminator"}
    if "prefixItems" in part:
        part["items"] = part.pop("prefixItems")
    return part


def standalone(schema, definitions):
    """The schema, with every definition that it refers to, directly or through another."""
    used = {}
    while True:
        text = json.dumps([schema, used])
        missing = [name for name in definitions if name not in used and f'/{name}"' in text]
        if not missing:
            break
        used |= {name: definitions[name] for name in missing}
    return {"$schema": "http://json-schema.org/draft-07/schema#", **draft_7(schema), "definitions": used}


def asyncapi():
    schemas, definitions = topic_schemas("#/components/schemas/")
    channels = {
        topic: {"address": f"tidebook.{topic}", "messages": {topic: {"payload": draft_7(schema)}}}
        for topic, schema in schemas.items()
    }
    headers = {name: {"type": "string"} for name in wire.DEAD_LETTER_HEADERS}
    letter = {"contentType": "application/octet-stream", "headers": {"type": "object", "properties": headers}}
    channels["dead-letters"] = {"address": "tidebook.dead-letters", "messages": {"dead-letters": letter}}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Tidebook", "version": "1", "description": "Tidebook's topics on Apache Kafka."},
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": {
            topic: {
                "action": "receive" if topic in wire.MESSAGES else "send",
                "channel": {"$ref": f"#/channels/{topic}"},
            }
            for topic in channels
        },
        "components": {"schemas": definitions},
    }


def diagram(lifecycle, phases_of, guarded):
    """`phases_of` has the sub-states of each phase. Unless the table says where to start, the first of them is it."""
    lines = ["stateDiagram-v2"]
    if not any(START in row.sources for row in lifecycle.table):
        lines.append(f"  [*] --> {next(iter(phases_of.values()))[0]}")
    for phase, states in phases_of.items():
        lines += [f"  state {phase} {{", *(f"    {state}" for state in states), "  }"]
    labels = defaultdict(list)
    for row in lifecycle.table:
        guards = " & ".join(guard.__name__ for guard in row.guards if guarded)
        label = f"{row.reason} [{guards}]" if guards else row.reason
        if row.reason == "Wait":
            label = guards
        for source in row.sources:
            # A row that stays within its phase, and is no step to zero, only renews the reason.
            stays = any(source in states and row.dest == states[0] for states in phases_of.values())
            if not (guarded and stays):
                labels[source, row.dest].append(label)
    lines += [f"  {source} --> {dest}: {' | '.join(names)}" for (source, dest), names in labels.items()]
    return "\n".join(lines)


def pod_phases():
    stages_by_phase = defaultdict(list)
    for stage in stages.Stage:
        stages_by_phase[stage.phase].append(stage)
    return stages_by_phase


def generated():
    """The text of each file, by its path."""
    schemas, definitions = topic_schemas("#/definitions/")
    files = {
        DOCS / "schemas" / f"{topic}.json": json.dumps(standalone(schema, definitions), indent=2) + "\n"
        for topic, schema in schemas.items()
    }
    files[DOCS / "schemas" / "asyncapi.yaml"] = yaml.safe_dump(json.loads(json.dumps(asyncapi())), sort_keys=False)
    files[DOCS / "schemas" / "openapi.json"] = json.dumps(openapi.document(), indent=2) + "\n"
    for page, drawn in (
        (DOCS / "architecture.md", diagram(phases.LIFECYCLE, phases.SUB_STATES, guarded=True)),
        (DOCS / "reference/pool-behaviour.md", diagram(stages.LIFECYCLE, pod_phases(), guarded=False)),
    ):
        before, _, rest = page.read_text().partition("```mermaid\n")
        files[page] = f"{before}```mermaid\n{drawn}\n```{rest.partition('```')[2]}"
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
