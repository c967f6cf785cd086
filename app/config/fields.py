"""Reading YAML strictly, with errors that name the place."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.setting_syntax import Form
from tidebook.domain.errors import BadInput, did_you_mean


class Limits(NamedTuple):
    file_bytes: int
    # These two are of the file with every alias expanded. A few lines of aliases can stand for billions of values.
    values: int
    characters: int
    value_characters: int
    remedy: str


# Linux takes no argument or variable that is longer than 128 KiB.
LIMITS = Limits(2**20, 250_000, 4 * 2**20, 128 * 1024, "Settings that all workloads share can go under `defaults:`")
MAX_DEPTH = 50
SMALLEST = "The smallest is `workloads: {hello: {command: python3 server.py $PORT}}`."

# libyaml parses ten times as fast. PyYAML lacks it only where it was installed without a wheel.
_Base: Any = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


class _Loader(_Base):  # type: ignore[misc]
    """Every value stays text, so `010`, `no` and `1:30` mean what they say. A repeated key is an error."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key.value, str):
                raise yaml.MarkedYAMLError(problem="a key must be a single word", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        own = super().construct_mapping(node, deep=True)
        merged = own.pop("<<", {})
        inherited: dict[str, Any] = {}
        # Of several mappings, the first that has a key gives its value.
        for other in reversed(merged) if isinstance(merged, list) else [merged]:
            inherited.update(mapping_of("<<", other))
        return inherited | own


def _check_size(data: bytes, limits: Limits) -> None:
    """Measures the document in one pass, before anything is built from it."""
    if len(data) > limits.file_bytes:
        raise BadInput(f"it is larger than {limits.file_bytes // 2**20} MiB. {limits.remedy}.")
    values = characters = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    # The anchor of each list or mapping that has begun, and the two counts before it.
    unfinished: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(data, _Base):
        problem = None
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, values, characters))
            values += 1
            if len(unfinished) > MAX_DEPTH:
                problem = "it is nested too deeply"
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = unfinished.pop()
            anchored[anchor] = values - values_before, characters - characters_before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = 1, len(event.value)
            values += 1
            characters += len(event.value)
            if len(event.value) > limits.value_characters:
                problem = f"a value is longer than {limits.value_characters:,} characters"
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                problem = f"*{event.anchor} is an alias, but no &{event.anchor} ends before it. If it is text, quote it"
            aliased_values, aliased_characters = anchored.get(event.anchor, (0, 0))
            values += aliased_values
            characters += aliased_characters
        if values > limits.values or characters > limits.characters:
            problem = (
                f"with its aliases and merges written out, the file has more than {limits.values:,} values "
                f"or {limits.characters // 2**20} MiB of text. {limits.remedy}"
            )
        if problem:
            raise BadInput(f"line {event.start_mark.line + 1 if event.start_mark else 1}: {problem}.")


def read(path: Path, remedy: str) -> Any:
    """The remedy is for a file that cannot be opened."""
    try:
        with path.open("rb") as file:
            data = file.read(LIMITS.file_bytes + 1)
    except OSError as error:
        raise BadInput(f"cannot read it: {error.strerror}. {remedy}") from None
    with _explaining_errors(data):
        _check_size(data, LIMITS)
        return yaml.load(data, _Loader)


def documents(data: bytes, limits: Limits) -> list[Any]:
    with _explaining_errors(data):
        _check_size(data, limits)
        return list(yaml.load_all(data, _Loader))


@contextmanager
def _explaining_errors(data: bytes) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        raise BadInput(_describe_syntax_error(error, data)) from None
    except yaml.YAMLError:
        raise BadInput("it is not text in UTF-8 or UTF-16.") from None


def _describe_syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> str:
    mark = error.problem_mark
    line = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
    hint = " YAML is indented with spaces, not tabs." if re.search(rb"(?m)^ *\t", data) else ""
    if re.search("alias|anchor", str(error.context)):
        hint += " A value that begins with * or & needs quotes."
    if re.search(rb"(?m)^```", data):
        hint += " Remove the lines of backticks, which are Markdown's."
    if "\xa0".encode() in data:
        hint += " The file has no-break spaces, as text from a web page can. YAML takes them for letters."
    return f"{line}{error.problem}.{hint}"


def mapping_of(name: str, value: Any, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
    """An empty value is an empty mapping. With `keys`, any other key is refused."""
    value = value or {}
    if not isinstance(value, dict):
        with_keys = f", with {', '.join(keys)}" if keys else ""
        raise BadInput(f"{name} must be a mapping of `key: value` lines{with_keys}.")
    for key in value:
        if keys and key not in keys:
            hint = " It belongs under `settings:`." if key in setting_keys.KEYS else did_you_mean(key, keys)
            raise BadInput(f"{key!r} is not a key here.{hint} The keys are {', '.join(keys)}.")
    return value


def text_of(name: str, value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise BadInput(f"{name} must be a single value.")
    return value


def path_of(name: str, value: Any, folder: Path) -> Path:
    try:
        return folder / Path(text_of(name, value)).expanduser()
    except RuntimeError:
        raise BadInput(f"{name} is {value!r}, but that home folder is not known.") from None


def texts_of(name: str, value: Any) -> dict[str, str]:
    return {key: text_of(key, text) for key, text in mapping_of(name, value).items()}


def list_of(name: str, value: Any) -> list[str]:
    return [text_of(f"each of {name}", item) for item in (value if isinstance(value, list) else [value])]


def value_of(name: str, value: Any, form: Form) -> Any:
    return form.read(name, text_of(name, value))
