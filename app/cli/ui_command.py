"""`tidebook ui` and `tidebook token`."""

from typing import Annotated

import typer
from typer import Option

from tidebook.app.cli.options import DEFAULT_DB, Db, Json, open_log, print_json
from tidebook.domain.errors import BadInput

DEFAULT_PORT = 9090

app = typer.Typer()


@app.command()
def ui(
    db: Db = DEFAULT_DB,
    address: Annotated[
        str | None, Option("--listen", metavar="HOST:PORT", help=f"127.0.0.1:{DEFAULT_PORT}, or a free port if taken.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Serve the dashboard and the API over any log, until stopped. It only reads."""
    import asyncio
    import signal
    import sys

    from tidebook.app.config.address import Address
    from tidebook.app.web.access import is_loopback
    from tidebook.app.web.server import Server, listen

    wanted = Address.parse("--listen", address) if address else Address("127.0.0.1", DEFAULT_PORT)
    # A wrong --db is reported here, and not in the browser.
    with open_log(db):
        pass
    try:
        listener = listen("dashboard", *wanted)
    except BadInput:
        if address:
            raise
        listener = listen("dashboard", wanted.host, 0)

    async def serve() -> None:
        stopped = asyncio.Event()
        bound = Address.of(listener)
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with Server(db).serving(listener):
            url = f"http://{bound.reachable}/"
            needs_token = not is_loopback(bound.host)
            if as_json:
                print_json({"url": url, "needs_token": needs_token})
            elif needs_token:
                print(f"The dashboard is at {url} and asks for what `tidebook token` prints")
            else:
                print(f"The dashboard is at {url}")
            sys.stdout.flush()
            await stopped.wait()

    with listener:
        asyncio.run(serve())


@app.command()
def token(
    read_only: Annotated[bool, Option("--read-only", help="The one that reads everything, and cannot write.")] = False,
    as_json: Json = False,
) -> None:
    """Print the API's token: TIDEBOOK_TOKEN, or the one made up for this user on this machine."""
    from tidebook.infra.runtime import tokens

    text = tokens.read_token() if read_only else tokens.token()
    if as_json:
        print_json({"token": text})
    else:
        print(text)
