"""The options that several commands take, and how they open the log and print an answer."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO, TypeVar

import typer
from typer import Argument, Option

from tidebook.domain.errors import BadInput

if TYPE_CHECKING:
    from tidebook.infra.store.reader import Reader

Answer = TypeVar("Answer")

DEFAULT_DB = "tidebook.db"
TIME = "14:05, 'yesterday 23:00', '10m ago', ISO 8601 or epoch seconds. UTC unless it has a zone."

Db = Annotated[str, Option("--db", envvar="TIDEBOOK_DB", metavar="URL", help="A postgresql:// URL, or an SQLite file.")]
Kafka = Annotated[str | None, Option("--kafka", envvar="TIDEBOOK_KAFKA", metavar="HOSTS", help="HOST:PORT of brokers.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Name = Annotated[str, Argument(metavar="WORKLOAD", help="NAMESPACE/NAME, or a NAME in `default`.")]
From = Annotated[str | None, Option("--from", metavar="TIME", help=TIME)]
Jobs = Annotated[int | None, Option(metavar="N", min=1, max=1024, help="How many processes. [one for each core]")]
To = Annotated[str | None, Option("--to", metavar="TIME", help=TIME)]


@contextmanager
def open_log(url: str) -> Iterator["Reader"]:
    from msgspec import DecodeError

    from tidebook.infra.store.database import Database
    from tidebook.infra.store.packing import Damaged
    from tidebook.infra.store.reader import reading

    database = Database(url)
    database.check()
    try:
        with reading(database) as reader:
            yield reader
    except (DecodeError, Damaged) as error:
        raise BadInput(f"A record in {database.name} is damaged ({error}). `tidebook replay` names it.") from None
    finally:
        database.close()


def show(answer: Answer, print_text: Callable[[Answer], None], as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        print_text(answer)


def print_json(value: object) -> None:
    from msgspec import json

    print(json.encode(value).decode())


@contextmanager
def writing(path: Path | None) -> Iterator[TextIO]:
    try:
        with open(path or os.dup(sys.stdout.fileno()), "w", encoding="utf-8", newline="") as out:  # noqa: PTH123
            yield out
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe.
        raise typer.Exit from None
    except OSError as error:
        raise BadInput(f"Cannot write to {path or 'stdout'}: {error.strerror}.") from None


def read_seconds(option: str, text: str | None) -> float | None:
    from tidebook.domain.autoscaler.setting_syntax import duration

    if text is None:
        return None
    is_bare_number = text.replace(".", "", 1).isdecimal()
    unit = "s" if is_bare_number else ""
    return float(duration("from 0s to 1h", lambda seconds: 0 <= seconds <= 3600).read(option, text + unit))
