"""Turns the names in a trace into names that the log can hold."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from unicodedata import normalize

from tidebook.domain.observations import NAME_PATTERN
from tidebook.infra.traces.cells import Column

# What tells a workload from the others in its trace, such as its app and its function. The last part is its name.
Key = tuple[str, ...]
_NO_NAME = "", "-"
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
# The labels that name a workload, in order of preference.
_NAMING = "workload", "destination_workload", "deployment", "service", "app", "ingress", "host", "job"


def of_rows(columns: Sequence[Column], rows: int, notes: list[str]) -> list[Key]:
    """Each row's workload, in which letter case makes no difference. It is empty for a row that has none."""
    named = [column for column in columns if any(cell not in _NO_NAME for cell in column.cells)]
    if not named:
        return [("trace",)] * rows
    last = named[-1]
    nameless = [row for row, cell in enumerate(last.cells) if cell in _NO_NAME]
    if 2 * len(nameless) > rows:
        raise last.refuse(nameless[0], "as it is in most rows. Give every row a name, or remove the column")
    if nameless:
        notes.append(
            f"Left out for having no {last.name}: {len(nameless):,} of its rows, such as {last.places[nameless[0]]}."
        )
    folded = {cell: normalize("NFKC", cell).casefold() for column in named for cell in set(column.cells)}
    keys: list[Key] = list(zip(*([folded[cell] for cell in column.cells] for column in named), strict=True))
    for row in nameless:
        keys[row] = ()
    return keys


def of_series(titles: Sequence[str], with_labels: bool) -> dict[str, str]:
    """A name for each title, sorted by name. A series is named by its labels: those that tell it from the others."""
    labels = {title: dict(_LABEL.findall(title[:4000])) if with_labels else {} for title in titles}
    every = sorted({key for each in labels.values() for key in each} - {"namespace"})
    naming = [key for key in _NAMING if key in every][:1]
    differing = [key for key in every if len({each.get(key) for each in labels.values()}) > 1 and key not in naming]
    is_enough = len({(each.get("namespace"), *map(each.get, naming)) for each in labels.values()}) == len(titles)
    used = naming if naming and is_enough else naming + differing or every[:1]

    def key_of(title: str) -> Key:
        own = labels[title]
        name = "-".join(own[key] for key in used if key in own) or (title.removesuffix("{}") if not own else "")
        short = workload_name(name or "trace")
        in_namespace = f"{own.get('namespace')}/{short.partition('/')[2]}"
        return (title,) if not with_labels else (title, in_namespace if "namespace" in own else short)

    keys = {key_of(title): title for title in titles}
    return {keys[key]: name for key, name in unique_names(keys).items()}


def unique_names(keys: Iterable[Key]) -> dict[Key, str]:
    """A name for each workload, sorted by name. The names do not depend on the order of the rows."""
    names = {key: workload_name(key[-1]) for key in keys}
    uses = Counter(names.values())
    for key, name in names.items():
        if uses[name] > 1 and key != (name,):
            names[key] = f"{name}-{blake2b(repr(key).encode(), digest_size=4).hexdigest()}"
    return dict(sorted(names.items(), key=lambda item: item[1]))


def workload_name(text: str) -> str:
    name = text.lower()
    if re.fullmatch(NAME_PATTERN, name):
        return name
    without_accents = re.sub("[\u0300-\u036f]", "", normalize("NFKD", name))
    # Azure's names are SHA-256 hashes, of which 12 digits are enough to read.
    length = 12 if re.fullmatch("[0-9a-f]{64}", without_accents) else 200
    return "default/" + (re.sub("[^a-z0-9.]+", "-", without_accents)[:length].strip("-.") or "workload")
