"""The query parameters of each route, and how they are read."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, get_origin, get_type_hints

from msgspec import Meta, Struct, ValidationError, convert, structs

from tidebook.app.cli.options import TIME
from tidebook.app.times import parse_range, parse_time
from tidebook.audit.units import moment
from tidebook.domain.chain import EVENT_TYPES
from tidebook.domain.errors import BadInput, did_you_mean

Time = Annotated[str, Meta(max_length=100, description=TIME, examples=["10m ago"])]
Name = Annotated[str, Meta(max_length=400)]
_Type = Annotated[str, Meta(extra_json_schema={"enum": sorted(EVENT_TYPES)})]
Types = Annotated[list[_Type], Meta(max_length=100, description="Only events of these types.")]
Limit = Annotated[int, Meta(ge=1, le=1000)]


class Query(Struct, rename={"since": "from", "until": "to"}):
    """The base of all queries. A route that takes it has no parameters."""


class ListQuery(Query):
    search: Annotated[Name, Meta(description="Words that the name must have.")] = ""
    show: Literal["all", "attention", "running", "asleep", "removed"] = "all"
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0
    limit: Limit = 100


class RangeQuery(Query, kw_only=True):
    since: Time = ""
    until: Time = ""

    def times(self, now: float) -> tuple[float | None, float | None]:
        since = parse_time("from", self.since, now) if self.since else None
        until = parse_time("to", self.until, now) if self.until else None
        if since is None or until is None:
            return since, until
        try:
            return parse_range(self.since, self.until, now)
        except BadInput:
            # Its own message names the command line's flags.
            raise BadInput(f"`from` is later than `to`: {moment(since)} and {moment(until)}.") from None


class ChartQuery(RangeQuery):
    points: Annotated[int, Meta(ge=10, le=4000, description="How many points wide the chart is.")] = 600


class HistoryQuery(RangeQuery):
    type: Types = []
    before: Annotated[int, Meta(ge=1, le=2**53, description="The `next` of the page before.")] = 2**53
    limit: Limit = 100


class WhatIfQuery(RangeQuery):
    set: Annotated[list[Name], Meta(min_length=1, max_length=64, description="KEY=VALUE.", examples=[["window=30s"]])]


class ReportQuery(RangeQuery):
    by: Annotated[Name, Meta(description="workload, namespace or label=KEY.", examples=["namespace"])] = "workload"
    price: Annotated[
        list[Name], Meta(max_length=4, description="For an hour of cpu, memory, gpu or pod.", examples=[["cpu=0.04"]])
    ] = []


class MomentQuery(Query):
    at: Time = ""


Function = Annotated[Name, Meta(description="Only this function, as NAMESPACE/NAME.")]
Pod = Annotated[Name, Meta(description="Only this pod.")]


class PoolHistoryQuery(HistoryQuery):
    function: Function = ""
    pod: Pod = ""


class PoolMomentQuery(MomentQuery):
    function: Function = ""
    pod: Pod = ""


class ServiceQuery(Query):
    workload: Annotated[Name, Meta(description="Also say whether the caller may override NAMESPACE/NAME.")] = ""


class FeedQuery(Query):
    after: Annotated[
        str,
        Meta(
            max_length=8000,
            pattern=r"^(start|now|[0-9]{1,16}(\.[0-9]{1,16})*)$",
            description="The id of the last event received, `start` or `now`. The header Last-Event-ID wins over it.",
        ),
    ] = "now"
    workload: Annotated[Name, Meta(description="Only NAMESPACE/NAME, or pool:NAMESPACE/NAME.")] = ""
    type: Types = []


def query_type(function: Callable[..., object]) -> Any:
    """The query that a function in `answers` takes."""
    return get_type_hints(function)["query"]


def read(pairs: Sequence[tuple[str, str]], kind: Any) -> Any:
    """A mistyped name is refused, since an answer that ignored it would mislead."""
    fields = {field.encode_name: field for field in structs.fields(kind)}
    hints = get_type_hints(kind)
    values: dict[str, Any] = {}
    for name, text in pairs:
        if name not in fields:
            raise BadInput(f"{name!r} is not a parameter here.{did_you_mean(name, fields)}")
        if not text.isprintable():
            raise BadInput(f"`{name}` has a character that cannot be printed.")
        if name == "type" and text not in EVENT_TYPES:
            raise BadInput(f"{text!r} is not a type of event.{did_you_mean(text, EVENT_TYPES)}")
        if get_origin(hints[fields[name].name]) is list:
            values.setdefault(name, []).append(text)
        elif name in values:
            raise BadInput(f"`{name}` is given twice.")
        else:
            values[name] = text
    try:
        return convert(values, kind, strict=False)
    except ValidationError as error:
        raise BadInput(re.sub(r"(.*) - at `\$\.(.*)`", r"`\2` is wrong. \1.", str(error))) from None
