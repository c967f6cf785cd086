"""The error for input that Tidebook turns down, and help in wording it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher


class BadInput(Exception):
    """The message names the cause and is fit to show to an operator."""


@contextmanager
def within(place: object) -> Iterator[None]:
    """Puts the place before the message of any BadInput. Nested uses spell out the path to the mistake."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    def likeness(name: str) -> tuple[float, float]:
        # The name without its namespace counts first, and the whole name only breaks a tie.
        short = SequenceMatcher(None, name.rpartition("/")[2], typed.lower().rpartition("/")[2])
        whole = SequenceMatcher(None, name, typed.lower())
        return short.ratio(), whole.ratio()

    nearest = max(sorted(known, reverse=True), key=likeness, default=None)
    return f" Did you mean {nearest!r}?" if nearest else ""


def key_hint(key: str, value: object, known: Iterable[str]) -> str:
    """What may have led to an unknown key. In braces, YAML takes what follows a comma for a key with no value."""
    return " A value with a comma needs quotes." if value in (None, "") else did_you_mean(key, known)
