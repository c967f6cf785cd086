"""What a benchmark reports."""

from msgspec import Struct


class Figure(Struct):
    name: str
    value: float
    unit: str
    # None for one that only gives context.
    target: float | None = None
    met: bool | None = None


def at_most(name: str, value: float, unit: str, target: float) -> Figure:
    return Figure(name, value, unit, target, value <= target)


def at_least(name: str, value: float, unit: str, target: float) -> Figure:
    return Figure(name, value, unit, target, value >= target)


def against(name: str, ours: float, theirs: float, unit: str, target: float, peer: str = "Knative") -> list[Figure]:
    """Tidebook's value as a ratio to its peer's, which may be at most `target`, and then both values."""
    return [at_most(f"{name}, against {peer}", ours / theirs, "times", target), *both(name, ours, theirs, unit, peer)]


def both(name: str, ours: float, theirs: float, unit: str, peer: str = "Knative") -> list[Figure]:
    return [Figure(f"{name}: Tidebook", ours, unit), Figure(f"{name}: {peer}", theirs, unit)]
