"""Which workloads and pools one caller may see."""

from msgspec import Struct


def area_of(name: str) -> str:
    """Rights are given by area: `shop/` is the workloads of that namespace, and `pool:shop/` its pools."""
    return name.partition("/")[0] + "/"


class Visible(Struct, frozen=True, kw_only=True):
    everything: bool = False
    # Areas, and whole names.
    allowed: frozenset[str] = frozenset()
    # For a list, the areas that were reviewed. One that the log has gained since must be reviewed too, or a stream
    # would pass over its first events.
    reviewed: frozenset[str] | None = None

    def shows(self, name: str) -> bool:
        return self.everything or area_of(name) in self.allowed or name in self.allowed


EVERYTHING = Visible(everything=True)
NOTHING = Visible()
