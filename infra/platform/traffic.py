"""A gateway's request counts for one pod. They tell the platform whether the pod works and may be stopped."""

from msgspec import Struct


class PodTraffic(Struct, omit_defaults=True):
    # Requests in flight whose caller is still connected.
    callers: int = 0
    # Requests in flight to which the pod has not begun an answer, with or without a caller.
    unanswered: int = 0
    # How many answers it has begun, with any status. Only a change in this number means anything.
    answers: int = 0
    # Requests since its last answer whose caller hung up or whose timeout ran out before an answer began.
    given_up: int = 0
