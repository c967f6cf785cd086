"""Turns the names in a trace into names that the log can hold."""

import re
from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from unicodedata import normalize

from tidebook.domain.observations import NAME_PATTERN

# What tells a workload from the others in its trace, such as its app and its function. The last part is its name.
Key = tuple[str, ...]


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
