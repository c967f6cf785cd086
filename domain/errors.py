"""The error for input that Tidebook turns down, and help in wording it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher

# The share of their letters that two names must have in common. It is difflib's own limit for a close match.
_ALIKE = 0.6


class BadInput(Exception):
    """The message names the cause and is fit to show to an operator."""


@contextmanager
def within(place: object) -> Iterator[None]:
    """Puts the place before the message of any BadInput. Nested uses spell out the path to the mistake."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


def did_you_mean(typed: str, known: Iterable[str], or_nearest: bool = False) -> str:
    """Empty if no name is alike. With `or_nearest`, it then gives the nearest names, and claims no likeness."""

    def likeness(name: str) -> tuple[float, float]:
        # The name without its namespace counts first, and the whole name only breaks a tie.
        return _likeness(name, typed), SequenceMatcher(None, name.lower(), typed.lower()).ratio()

    nearest = sorted(sorted(known, reverse=True), key=likeness, reverse=True)[:3]
    if nearest and _likeness(nearest[0], typed) >= _ALIKE:
        return f" Did you mean {nearest[0]!r}?"
    return f" The nearest names: {', '.join(nearest)}." if nearest and or_nearest else ""


def _likeness(one: str, other: str) -> float:
    """From 0 to 1, without their namespaces. A name is like any that holds it, as cart-00001 holds cart."""
    shorter, longer = sorted((name.lower().rpartition("/")[2] for name in (one, other)), key=len)
    ratio = SequenceMatcher(None, shorter, longer).ratio()
    return max(ratio, _ALIKE) if len(shorter) >= 3 and shorter in longer else ratio


def key_hint(key: str, value: object, known: Iterable[str]) -> str:
    """What may have led to an unknown key. In braces, YAML takes what follows a comma for a key with no value."""
    return " A value with a comma needs quotes." if value in (None, "") else did_you_mean(key, known)
