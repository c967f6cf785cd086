"""A digest of what is known of a partition's workloads. While the decider's equals the watcher's, nothing is repeated.

A partition's digest is the exclusive or of those of its workloads and pools, so one change costs one hash.
"""

from hashlib import blake2b
from typing import Annotated

from msgspec import Meta, msgpack
from msgspec.structs import astuple, replace

from tidebook.domain.autoscaler.events import Configured
from tidebook.domain.observations import Count, Observed, OverridesReport, PodsReport

_encode = msgpack.Encoder(order="deterministic").encode


class Digest(Observed, kw_only=True, tag="digest"):
    """From the decider to the watcher: a hash of the declarations, pods and overrides that it has of one partition."""

    workload: str = ""
    partition: Count
    digest: Annotated[int, Meta(ge=0, lt=2**52)]


def digest_of(
    name: str,
    config: Configured | None = None,
    pods: PodsReport | None = None,
    overrides: OverridesReport | None = None,
) -> int:
    """Of one workload, whenever its reports were sent. A pool counts only by its name."""
    if config and config.executor == "external":
        # The watcher does not see its pods.
        pods = None
    overrides = overrides or OverridesReport(workload=name, at=0.0)
    # As tuples, because the encoding of a report leaves out some defaults and not others that are equal.
    known = name, config, pods and astuple(replace(pods, at=0.0)), astuple(replace(overrides, at=0.0))
    # 52 bits are a whole number to any reader of JSON.
    return int.from_bytes(blake2b(_encode(known), digest_size=8).digest()) >> 12
