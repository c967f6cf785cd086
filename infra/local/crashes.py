"""One workload's crashes: how long to wait before the next start, and for how long they are a problem."""

from dataclasses import dataclass, field

from tidebook.infra.runtime.backoff import Backoff

FIRST_DELAY_S, MAX_DELAY_S = 0.1, 30
# A crash is forgotten once no other has followed for this long: twice the crashed pod's life, within these bounds.
MIN_MEMORY_S, MAX_MEMORY_S = 60, 600
# A worker is ready once it has run for this long. One that dies within MAX_START_S has failed to start.
SETTLE_S, MAX_START_S = 1.0, 10.0


@dataclass
class Crashes:
    """Times are monotonic."""

    start_after: float = 0.0
    _in_a_row: int = 0
    _latest_at: float = 0.0
    _forget_at: float = 0.0
    _pod: str = ""
    _cause: str = ""
    _backoff: Backoff = field(default_factory=lambda: Backoff(FIRST_DELAY_S, MAX_DELAY_S))
    _delay_s: float = 0.0
    _life_s: float = 0.0

    def add(self, pod: str, cause: str, started: float, now: float) -> None:
        is_first = now >= self._forget_at
        if is_first:
            self._in_a_row = 0
            self._backoff.reset()
        # Pods that die together are one crash. It is a loop when their replacements die too.
        if is_first or started >= self._latest_at:
            self._in_a_row += 1
            self._delay_s = self._backoff.next_delay()
        self._pod, self._cause, self._latest_at = pod, cause, now
        self._life_s = now - started
        self._forget_at = now + min(max(2 * self._life_s, MIN_MEMORY_S), MAX_MEMORY_S)
        self.start_after = now + self._delay_s

    def settle_s(self, now: float) -> float:
        """How long a new worker must run to be ready. It must outlive one that failed to start, or each would flap."""
        failed_to_start = now < self._forget_at and self._life_s < MAX_START_S
        return SETTLE_S + (self._life_s if failed_to_start else 0)

    def problems(self, all_ready: bool, now: float) -> dict[str, str]:
        """One crash is a problem until its pod is replaced. A loop is one also while the latest process is up."""
        if all_ready and (self._in_a_row < 2 or now >= self._forget_at):
            self._cause = ""
        if not self._cause:
            return {}
        loop = f"crash loop: {self._in_a_row} in a row; the last " if self._in_a_row > 1 else ""
        return {self._pod: loop + self._cause}
