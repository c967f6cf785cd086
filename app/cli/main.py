"""The entry point. Each command imports what it needs, so that the quick ones start quickly."""

import atexit
import gc
import sys
from typing import Annotated

import typer
from typer import Option

from tidebook.app.cli import (
    convert_command,
    cost_commands,
    demo_command,
    log_commands,
    override_commands,
    read_commands,
    run_command,
    simulate_commands,
    ui_command,
)
from tidebook.domain.errors import BadInput
from tidebook.infra.runtime.outage import Unavailable

app = typer.Typer(
    help="A scale-to-zero autoscaler that explains its decisions and replays them exactly.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_GROUPS = (
    *(demo_command, read_commands, run_command, convert_command),
    *(simulate_commands, cost_commands, ui_command),
    *(override_commands, log_commands),
)
for commands in _GROUPS:
    app.add_typer(commands.app)


def main() -> None:
    # Imports make many objects and no garbage. Collecting during them and at exit costs a third of `status`'s time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="tidebook")
    except (BadInput, Unavailable) as error:
        print(f"tidebook: {error}", file=sys.stderr)
        sys.exit(2)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"tidebook {version('tidebook')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    pass
