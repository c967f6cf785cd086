"""Helps to declare a command that has many flags."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

from typer import Option


def option(metavar: str, text: str, *names: str, envvar: str | None = None) -> Any:
    return Option(*names, metavar=metavar, help=text, envvar=envvar)


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Where a parameter of the command is a dataclass, each of its fields becomes a flag.

    Typer reads the flags from a signature, so without this they would all have to be in one file.
    """
    groups: dict[str, type] = {}
    flags: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        kind = parameter.annotation
        if isinstance(kind, type) and is_dataclass(kind):
            groups[name] = kind
            flags += inspect.signature(kind).parameters.values()
        else:
            flags.append(parameter)

    @wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            fields = {field: values.pop(field) for field in inspect.signature(group).parameters}
            values[name] = group(**fields)
        command(**values)

    signature = inspect.Signature([flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags])
    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return call
