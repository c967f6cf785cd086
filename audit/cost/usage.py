"""Pod-hours, the resources that those pods requested, and their price."""

import math
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import astuple

from tidebook.domain.errors import BadInput

GIB = 2**30
# By what it is for: the price of an hour of a pod, a core, a GiB or a GPU.
Prices = dict[str, float]
_PRICED = "pod", "cpu", "memory", "gpu"


class Usage(Struct):
    """A figure is null if what the pods requested is not known. In a sum, those that are known are added up."""

    pod_hours: float = 0.0
    cpu_hours: float | None = None
    memory_gib_hours: float | None = None
    gpu_hours: float | None = None
    # In the currency of the prices. Null without any.
    money: float | None = None

    def priced(self, prices: Prices) -> "Usage":
        hours = dict(zip(_PRICED, astuple(self), strict=False))
        if prices and all(hours[name] is not None for name in prices):
            self.money = sum(price * hours[name] for name, price in prices.items())
        return self

    def times(self, factor: float) -> "Usage":
        pod_hours, *others = astuple(self)
        return Usage(pod_hours * factor, *(figure and figure * factor for figure in others))

    def rounded(self) -> "Usage":
        pod_hours, *others = astuple(self)
        return Usage(round(pod_hours, 6), *(figure and round(figure, 6) for figure in others))


def total(usages: Iterable[Usage]) -> Usage:
    pod_hours, *others = zip(astuple(Usage()), *map(astuple, usages), strict=True)
    known = ([figure for figure in figures if figure is not None] for figures in others)
    return Usage(math.fsum(pod_hours), *(math.fsum(figures) if figures else None for figures in known))


def read_prices(option: str, pairs: Iterable[str]) -> Prices:
    prices: Prices = {}
    for pair in pairs:
        name, _, text = map(str.strip, pair.partition("="))
        try:
            price = float(text)
        except ValueError:
            price = math.nan
        if name not in _PRICED or not 0 <= price <= 1e9:
            raise BadInput(
                f"{option} is {pair!r}, but must be such as cpu=0.04: the price of an hour of a core, "
                "with no currency. The others are memory (a GiB), gpu and pod."
            )
        if prices.setdefault(name, price) != price:
            raise BadInput(f"{option} gives two prices for {name}.")
    return prices
