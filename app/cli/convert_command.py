"""`tidebook convert`. Standard output has only the resources, so that it can be piped to kubectl."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from tidebook.app.cli.options import Json, print_json
from tidebook.domain.observations import printable

if TYPE_CHECKING:
    from tidebook.app.convert.convert import Conversion

app = typer.Typer()


@app.command()
def convert(
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Manifests, folders of them, or - for standard input.")
    ],
    as_json: Json = False,
) -> None:
    """Print a PodAutoscaler for each HPA and ScaledObject. Exits 1 if any is left out."""
    from tidebook.app.convert.convert import convert
    from tidebook.app.convert.files import find

    conversion = convert(find(files))
    if as_json:
        print_json(conversion)
    else:
        _show(conversion)
    raise typer.Exit(1 if conversion.left_out else 0)


def _show(conversion: "Conversion") -> None:
    import yaml

    print(yaml.safe_dump_all(conversion.resources, sort_keys=False, width=120), end="")
    lines = []
    if conversion.sources:
        lines.append("They need these sources. Give them to Tidebook in the chart's values, or with --sources:")
        lines += yaml.safe_dump({"sources": conversion.sources}, sort_keys=False, width=120).splitlines()
    lines += [f"Note on {note.about}: {note.text}" for note in conversion.notes]
    for each in conversion.left_out:
        lines.append(f"Left out the {each.kind} {each.name}, in {each.file}:")
        lines += [f"  - {reason}" for reason in each.reasons]
    lines.append(f"Converted {len(conversion.resources):,}, and left out {len(conversion.left_out):,}.")
    print("\n".join(printable(line, limit=None) for line in lines), file=sys.stderr)
