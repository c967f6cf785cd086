"""The API's OpenAPI document, made from its routes and their types."""

import inspect
from typing import Any, get_type_hints

from msgspec import Struct, json

from tidebook.app.web import answers, queries, routes
from tidebook.app.web.events import ApiEvent
from tidebook.app.web.routes import Accepted, Service
from tidebook.domain.observations import Sample
from tidebook.domain.overrides import Override

_REFUSALS = {
    "400": "Bad input. The message names the cause.",
    "401": "A token is needed, and is missing, wrong or expired.",
    "403": "The caller lacks the right. The message names it.",
    "404": "No such workload, pool, function or pod. The message gives the nearest names.",
    "409": "This process sees no workloads, so it takes no overrides or samples.",
    "413": "The body is too long.",
    "422": "The answer would take too long.",
    "429": "Too many questions are waiting.",
    "503": "This process has no log, or the database, the platform or Kafka is away.",
}
_READ_REFUSALS = "400", "401", "403", "404", "422", "429", "503"
_WRITE_REFUSALS = "400", "401", "403", "404", "409", "413", "503"
_OPEN = {
    "/healthz": "200 while no role is stuck.",
    "/readyz": "200 while every role works.",
    "/metrics": "Metrics, in Prometheus's text format. On Kubernetes it needs a token that reads every namespace.",
}


class ErrorBody(Struct):
    error: str


def document() -> dict[str, Any]:
    functions = {path: getattr(answers, name) for path, (name, _) in routes.READS.items()}
    returned = {path: get_type_hints(function)["return"] for path, function in functions.items()}
    kinds = [*returned.values(), ErrorBody, Override, Service, ApiEvent, Sample, Accepted]
    schemas, components = json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    content = {kind: {"application/json": {"schema": schema}} for kind, schema in zip(kinds, schemas, strict=True)}

    def operation(name: str, text: str, path: str, answer: Any, *refusals: str, query: Any = None) -> dict[str, Any]:
        summary, _, more = inspect.cleandoc(text).partition("\n\n")
        refused: dict[str, Any] = {
            code: {"description": _REFUSALS[code], "content": content[ErrorBody]} for code in refusals
        }
        if "400" in refused:
            # aiohttp itself refuses a URL that is too long, in plain text.
            refused["400"]["content"] = content[ErrorBody] | {"text/plain": {}}
        return {
            "operationId": name,
            "summary": summary,
            **({"description": more} if more else {}),
            "parameters": _parameters(path, query),
            "responses": {"200": {"description": "The answer.", "content": answer}} | refused,
        }

    def read(path: str, function: Any, answer: Any) -> dict[str, Any]:
        query = queries.query_type(function)
        return {"get": operation(function.__name__, function.__doc__, path, answer, *_READ_REFUSALS, query=query)}

    paths = {path: read(path, function, content[returned[path]]) for path, function in functions.items()}
    paths[routes.EVENTS] = read(routes.EVENTS, answers.feed, {"text/event-stream": {}})
    text = "Pin, pause, resume or schedule a workload."
    override = operation("override", text, routes.OVERRIDES, content[Override], *_WRITE_REFUSALS)
    body = {"required": True, "content": content[Override]}
    paths[routes.OVERRIDES] = {"post": override | {"requestBody": body, "security": [{"token": []}]}}
    text = "Send the value of a signal, or the load of requests.\n\nOf an array, either all are taken or none."
    samples = operation("samples", text, "", content[Accepted], *_WRITE_REFUSALS)
    body = {"required": True, "content": _samples(components["Sample"], content[Sample]["application/json"]["schema"])}
    paths[routes.SAMPLES] = {"post": samples | {"requestBody": body, "security": [{"token": []}]}}
    text = "What this process offers, and who the caller is."
    service = operation("service", text, "", content[Service], "401", "503", query=queries.ServiceQuery)
    paths[routes.SERVICE] = {"get": service}
    this = operation("openapi", "This document.", "", {"application/json": {}}, "401", "429", "503")
    paths[routes.OPENAPI] = {"get": this}
    unguarded = {
        path: {"get": {"summary": text, "security": [], "responses": {"default": {"description": "The state."}}}}
        for path, text in _OPEN.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Tidebook",
            "version": "1",
            "description": "Times in answers are Unix seconds. Writes need a token, and so do reads beyond loopback.",
        },
        "paths": {routes.PREFIX + path: item for path, item in paths.items()} | unguarded,
        "security": [{}, {"token": []}],
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _samples(sample: dict[str, Any], reference: dict[str, str]) -> dict[str, Any]:
    """The body's content. It also changes the topic's schema of a sample, as more may be left out here."""
    sample["required"] = ["workload"]
    fields = sample["properties"]
    fields["workload"]["description"] = "namespace/name, or the name alone in the namespace `default`"
    fields["at"]["description"] = "Unix time, in seconds. Left out, it is now"
    fields["source"]["default"] = routes.SENDER
    array = {"type": "array", "items": reference, "minItems": 1, "maxItems": routes.MAX_SAMPLES}
    return {"application/json": {"schema": {"anyOf": [reference, array]}}}


def _parameters(path: str, query: Any) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in ("namespace", "name")
        if f"{{{name}}}" in path
    ]
    schema = json.schema(query)["$defs"][query.__name__] if query else {}
    for name, part in schema.get("properties", {}).items():
        described = {"description": part.pop("description")} if "description" in part else {}
        parameters.append(
            {"name": name, "in": "query", "required": name in schema["required"], "schema": part} | described
        )
    return parameters
