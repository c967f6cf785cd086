"""What the cluster shows of an HPA, and of the ScaledObject that owns it. As an input, it keeps its fields' order."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tidebook.domain.autoscaler.signal import MAX_METRICS
from tidebook.domain.observations import Count, Observed, Seconds, Text, Value

KedaState = Literal["active", "cooldown", "idle", "paused", "failing"]


class HpaStatus(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    current: Count
    desired: Count
    # In the order of its signals, and for one pod, as the status has them. Null where one could not be read. There are
    # none if the controller did not get as far as writing them.
    values: Annotated[tuple[Value | None, ...], Meta(max_length=MAX_METRICS)] = ()
    # The reasons of the conditions AbleToScale, ScalingActive and ScalingLimited.
    able: Text
    active: Text = ""
    limited: Text = ""
    # The controller's words for the metric that it went by, and for what went wrong.
    chosen: Text = ""
    problem: Text = ""
    scaled_at: Seconds = 0.0

    @property
    def rescaled(self) -> bool:
        return self.able == "SucceededRescale" and self.desired != self.current

    @property
    def replicas(self) -> int | None:
        """The count that this sync left. After a failure, `desired` is still that of an earlier one."""
        if self.able == "FailedGetScale":
            return None
        return self.desired if self.rescaled else self.current


class KedaStatus(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    state: KedaState
    # Whether KEDA makes up the value of a trigger that fails, so that the HPA arrives at the fallback count.
    fallback: bool = False
    problem: Text = ""
    # During the cooldown: when a trigger was last active.
    active_at: Seconds = 0.0


class HpaReport(Observed, kw_only=True, tag="hpa"):
    """An HPA as it is now, sent whenever that changes. The controller writes a status only if it differs."""

    uid: Text = ""
    # None until the controller has written one, and while a ScaledObject has no HPA.
    status: HpaStatus | None = None
    keda: KedaStatus | None = None
    # The watch has failed, so the rest may be out of date.
    unwatched: bool = False
