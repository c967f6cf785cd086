"""`tidebook pin`, `pause`, `resume`, `schedule` and `unschedule`. They write through the running service."""

import getpass
import os
import re
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tidebook.app.cli.options import Json, Name, print_json
from tidebook.domain.errors import BadInput

if TYPE_CHECKING:
    from tidebook.domain.overrides import Override

app = typer.Typer()

Count = Annotated[int, Argument(metavar="N", min=0, max=2**31 - 1)]
For = Annotated[str, Option("--for", metavar="DURATION", help="How long it lasts, such as 30m, 2h or 7d.")]
Reason = Annotated[str, Option("--reason", metavar="TEXT", help="Why. It goes into the log.")]
By = Annotated[str | None, Option("--by", metavar="NAME", help="Who, if the token does not say. Or else, you.")]
Url = Annotated[str, Option("--url", envvar="TIDEBOOK_URL", metavar="URL", help="The service's --admin address.")]
Kubernetes = Annotated[bool, Option("--kubernetes", help="Sign in with the token in your kubeconfig.")]
_URL = "http://127.0.0.1:9091"


@app.command()
def pin(
    workload: Name,
    count: Count,
    length: For,
    reason: Reason,
    by: By = None,
    url: Url = _URL,
    kubernetes: Kubernetes = False,
    as_json: Json = False,
) -> None:
    """Hold a workload at N pods for a while, whatever its load and its bounds."""
    _send(url, kubernetes, workload, as_json, "pin", by, reason, length, replicas=count)


@app.command()
def pause(
    workload: Name,
    reason: Reason,
    length: For = "1h",
    by: By = None,
    url: Url = _URL,
    kubernetes: Kubernetes = False,
    as_json: Json = False,
) -> None:
    """Leave a workload's count alone for a while, so that it can be scaled by hand."""
    _send(url, kubernetes, workload, as_json, "pause", by, reason, length)


@app.command()
def resume(
    workload: Name,
    reason: Reason = "no reason given",
    by: By = None,
    url: Url = _URL,
    kubernetes: Kubernetes = False,
    as_json: Json = False,
) -> None:
    """End a pin or a pause."""
    _send(url, kubernetes, workload, as_json, "resume", by, reason)


@app.command()
def schedule(
    workload: Name,
    count: Annotated[int, Argument(metavar="N", min=1, max=2**31 - 1)],
    hours: Annotated[str, Option(metavar="HH:MM-HH:MM", help="It may run past midnight.")],
    zone: Annotated[str, Option(metavar="NAME", help="Such as Europe/Berlin.")],
    length: For,
    reason: Reason,
    days: Annotated[str, Option(metavar="LIST", help="Such as Mon-Fri, or Sat,Sun.")] = "Mon-Sun",
    by: By = None,
    url: Url = _URL,
    kubernetes: Kubernetes = False,
    as_json: Json = False,
) -> None:
    """Keep at least N pods at certain hours of the week."""
    from msgspec import to_builtins

    from tidebook.infra.platform.schedules import read_weekly

    weekly = to_builtins(read_weekly(days, hours, zone, prefix="--"))
    _send(url, kubernetes, workload, as_json, "schedule", by, reason, length, replicas=count, weekly=weekly)


@app.command()
def unschedule(
    workload: Name,
    reason: Reason = "no reason given",
    by: By = None,
    url: Url = _URL,
    kubernetes: Kubernetes = False,
    as_json: Json = False,
) -> None:
    """End a workload's schedules, except those in its manifest."""
    _send(url, kubernetes, workload, as_json, "unschedule", by, reason)


def _send(
    url: str,
    kubernetes: bool,
    workload: str,
    as_json: bool,
    action: str,
    by: str | None,
    why: str,
    length: str = "",
    **more: Any,
) -> None:
    from tidebook.app.times import parse_duration
    from tidebook.audit.history import words
    from tidebook.domain.observations import NAME_PATTERN

    name = workload if "/" in workload else f"default/{workload}"
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadInput(f"{workload!r} is not a workload's name. Write NAMESPACE/NAME.")
    if not why.strip() or len(why) > 500 or len(by or "") > 500:
        raise BadInput("--reason must say why, and it and --by can have 500 characters each.")
    until = 0.0
    if length:
        length_s = parse_duration("--for", length)
        if not 0 < length_s <= 3660 * 86400:
            raise BadInput(f"--for is {length!r}, but must be above zero and at most ten years.")
        until = round(time.time() + length_s, 3)
    base = url if "://" in url else f"http://{url}"
    body = {"action": action, "who": by or _user(), "why": why, "until": until} | more
    override = _post(base, _token_for(base, kubernetes), name, body)
    if as_json:
        print_json({"workload": name, "override": override})
    else:
        print(f"{name}: {words.override(override)}")


def _token_for(base: str, kubernetes: bool) -> str:
    from tidebook.infra.runtime.tokens import token

    if not kubernetes:
        return token()
    from urllib.parse import urlsplit

    from tidebook.app.web.access import is_loopback
    from tidebook.infra.kubernetes.own_token import own_token

    try:
        address = urlsplit(base)
    except ValueError as error:
        raise BadInput(f"--url is {base!r}, which is not a URL: {error}.") from None
    if address.scheme != "https" and not is_loopback(address.hostname or ""):
        raise BadInput(
            f"--kubernetes would send your token for the cluster to {base} unencrypted. "
            "Give an https:// address, or one on this machine that `kubectl port-forward` serves."
        )
    return own_token()


def _post(base: str, token: str, workload: str, body: dict[str, Any]) -> "Override":
    """Returns the override as the service stored it."""
    from urllib import error, parse, request

    from msgspec import DecodeError, json

    from tidebook.domain.overrides import Override

    address = f"{base.rstrip('/')}/api/v1/workloads/{parse.quote(workload)}/overrides"
    try:
        post = request.Request(address, json.encode(body), {"Content-Type": "application/json"})
        # The token must reach only the service, so it follows no redirect and goes through no proxy.
        post.add_unredirected_header("Authorization", f"Bearer {token}")
        with request.build_opener(request.ProxyHandler({})).open(post, timeout=30) as answer:
            return json.decode(answer.read(), type=Override)
    except error.HTTPError as refusal:
        try:
            raise BadInput(json.decode(refusal.read(), type=dict[str, str])["error"]) from None
        except (DecodeError, KeyError):
            raise BadInput(f"{base} answers {refusal.code}. Is it Tidebook's --admin address?") from None
    except (OSError, ValueError) as cause:
        why_not = getattr(cause, "reason", cause)
        raise BadInput(f"Cannot reach Tidebook at {base}: {why_not}. Give its --admin address with --url.") from None


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
