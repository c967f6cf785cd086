"""The lines of a proxy's access log, in each proxy's default format. A line may have a prefix, as syslog adds."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from tidebook.domain.errors import BadInput

# No proxy writes a longer line, and on one the patterns would be slow.
_LONGEST = 32_000

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_COMMON = rf"\[(?P<time>\d\d/\w{{3}}/\d{{4}}:[\d:.]+ [-+]\d{{4}})\] {_QUOTED} \d{{3}} (?:\d+|-)"
_COMBINED = rf"{_COMMON} {_QUOTED} {_QUOTED}"


class LogFormat(NamedTuple):
    name: str
    # Whether a request's time is when it began or when it ended.
    time_is: Literal["start", "end"]
    pattern: re.Pattern[str] | None = None
    duration_column: Literal["durationseconds", "durationms"] = "durationseconds"


NGINX_JSON, ENVOY_JSON = LogFormat("nginx's log in JSON", "end"), LogFormat("Envoy's log in JSON", "start")
# The first that fits is taken, so the more exact ones come first.
_FORMATS = (
    LogFormat(
        "ingress-nginx's log", "end", re.compile(rf"{_COMBINED} \d+ (?P<duration>[\d.]+) \[(?P<workload>[^]]*)\]")
    ),
    # Apache's vhost_combined begins with the host and its port.
    LogFormat(
        "Apache's log of virtual hosts",
        "start",
        re.compile(rf"^(?P<workload>[a-zA-Z][\w.-]*):\d+ \S+ \S+ \S+ {_COMBINED}(?P<rest>.*)"),
    ),
    LogFormat(
        "nginx's or Apache's log",
        "end",
        re.compile(
            rf"{_COMMON}(?: {_QUOTED} {_QUOTED})?"
            r'(?:.* (?:rt|request_time)="?(?P<duration>[\d.]+)|(?: "[-\da-fA-F.:, ]*")?(?P<rest>.*))'
        ),
    ),
    # Istio's has three more fields after the flags, and several at the end.
    LogFormat(
        "Envoy's or Istio's log",
        "start",
        re.compile(
            r'\[(?P<time>\d{4}-[\d:.T-]+Z)\] "[^"]*" \d+ \S+ (?:\S+ \S+ "[^"]*" )?\d+ \d+ (?P<duration>\d+|-) \S+ '
            r'".*" "(?P<workload>[^"]*)" "[^"]*"[^"]*$'
        ),
        "durationms",
    ),
    LogFormat(
        "HAProxy's log",
        "start",
        re.compile(
            r"\[(?P<time>\d\d/\w{3}/\d{4}:[\d:.]+)\] \S+ (?P<workload>[^\s/]+)/\S+ "
            r"(?:-?\d+/){4}\+?(?P<duration>\d+) -?\d+ "
        ),
        "durationms",
    ),
)


def format_of(lines: Sequence[str]) -> LogFormat | None:
    return next((each for each in _FORMATS if any(_match(each, line) for line in lines)), None)


def _match(log: LogFormat, line: str) -> re.Match[str] | None:
    return log.pattern.search(line) if log.pattern and len(line) < _LONGEST else None


def rows(log: LogFormat, lines: Iterable[str], notes: list[str]) -> Iterator[tuple[str, list[str]]]:
    """A proxy writes other things among its requests. `notes` tells of those once the last row has been read."""
    requests = others = first_other = 0
    unread = ""
    for number, line in enumerate(lines, 1):
        match = _match(log, line)
        if match:
            requests += 1
            fields = match.groupdict("")
            unread = unread or fields.get("rest", "").strip()
            yield f"line {number}", [fields["time"], fields.get("workload", ""), fields.get("duration", "")]
        elif line.strip():
            others += 1
            first_other = first_other or number
    if others > requests:
        raise BadInput(
            f"only {requests:,} of its lines are requests in {log.name}, and {others:,} are not, such as line "
            f"{first_other}. Keep only the lines of requests, in one format."
        )
    if others:
        notes.append(f"Left out as no request in that format: {others:,} of its lines, such as line {first_other}.")
    if unread:
        notes.append(
            f"Its lines end in fields that are not read, such as {unread[:40]!r}. A duration is read as rt=SECONDS."
        )


def workload_of(host: str) -> str:
    """Without its port. The name of a Service in the cluster becomes NAMESPACE/NAME."""
    host = re.sub(r"(?<=[^:]):\d+$", "", host)
    service = re.fullmatch(r"([^.]+)\.([^.]+)\.svc(\..*)?", host)
    return f"{service[2]}/{service[1]}" if service else host
