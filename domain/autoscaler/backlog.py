"""How an autoscaler takes its inputs while the decider is behind them, and when it catches up."""

from typing import TYPE_CHECKING

from tidebook.domain.autoscaler.parts import Evidence
from tidebook.domain.machine import RESEND_S, whole_ms
from tidebook.domain.observations import Lag, Sample

if TYPE_CHECKING:
    from tidebook.domain.autoscaler.state import Autoscaler

# A backlog's sample expires at the first share of the window, and the next then counts only from the second. In the
# window's last seconds no leap is possible, so a decider that cannot afford the full step for all would stay there.
_EXPIRES, _COUNTS_AGAIN = 0.9, 0.5


def expiry_s(state: "Autoscaler") -> float:
    """The age beyond which the backlog's next sample is passed over."""
    return state.settings.stable_window * (_COUNTS_AGAIN if state.evidence.expired else _EXPIRES)


def pass_over(state: "Autoscaler", sample: Sample, now: float) -> bool:
    """Returns whether the sample is only stored, as it is about to leave the window. Those that follow it fill it."""
    refusals = sample.timed_out or sample.overflowed
    if state.config.logic >= 2 and now - sample.at > expiry_s(state) and not refusals:
        state.evidence.expired = True
        return True
    _count_again(state.evidence, min(sample.at, now))
    return False


def take_lag(state: "Autoscaler", lag: Lag, now: float) -> None:
    evidence, order = state.evidence, state.order
    told_again = lag.behind and evidence.behind
    evidence.behind = lag.behind
    if not lag.behind:
        _count_again(evidence, now)
    if state.config.logic < 2:
        return
    if told_again and order.is_unconfirmed(by=now + RESEND_S):
        # Its result may be among the inputs that wait, and a repeat would only add to those.
        order.resend_at = whole_ms(now + RESEND_S)
    evidence.caught_up_at = now
    state.assessment.await_readings(now)
    if not lag.behind and (order.at_least or order.in_doubt):
        order.resend(now, "caught_up")


def _count_again(evidence: Evidence, at: float) -> None:
    if evidence.expired:
        evidence.expired = False
        evidence.passed_over_to = at
