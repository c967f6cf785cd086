"""Keeps each role running, says once when a service goes and comes back, and answers health checks."""

import asyncio
from dataclasses import dataclass

from aiohttp import web

from tidebook.consumers.role import Beat, Role, log
from tidebook.domain.errors import BadInput
from tidebook.infra.runtime import telemetry
from tidebook.infra.runtime.outage import Unavailable

RETRY_S = 1
# A role that has shown no sign of work for this long is not ready. After the second it is started again, and if
# even that does not end it, after the third the process is not alive.
STALLED_S, RESTART_S, STUCK_S = 10, 90, 120
# If the process has one of these, they alone decide its health: taking it away would lose requests.
TRAFFIC = ("gateway", "stats", "pools")
# Starting one of these again would cut the requests that it has.
_CARRY_REQUESTS = ("pods", *TRAFFIC)


def _now() -> float:
    return asyncio.get_running_loop().time()


@dataclass
class _Standing:
    heard_at: float
    running: bool = False
    problem: str = "starting"
    # The service that it is waiting for.
    waits_for: str | None = None

    @property
    def state(self) -> str:
        if self.running and _now() - self.heard_at >= STALLED_S:
            return "stalled"
        return self.problem or "ok"


async def _while_heard(role: Role, beat: Beat) -> None:
    """Ends a role that has long shown no sign of work, whatever it waits for."""

    def beat_in_time(problem: str = "", /) -> None:
        beat(problem)
        if (deadline.when() or 0) < _now() + RESTART_S - 1 and not deadline.expired():
            deadline.reschedule(_now() + RESTART_S)

    async with asyncio.timeout(RESTART_S) as deadline:
        await role(beat_in_time)


class Health:
    def __init__(self) -> None:
        self._roles: dict[str, _Standing] = {}
        self.stopping = False

    async def keep_running(self, name: str, role: Role) -> None:
        """Raises BadInput only from the first attempt. Later, traffic may depend on this process."""
        standing = self._roles[name] = _Standing(_now())
        telemetry.ROLE_WORKING.labels(name).set_function(lambda: standing.state == "ok")
        first_attempt = True

        def beat(problem: str = "", /) -> None:
            nonlocal first_attempt
            if problem and not standing.problem:
                log.warning("A role is not doing its job", role=name, cause=problem)
            service, standing.waits_for = standing.waits_for, None
            standing.heard_at, standing.running, standing.problem, first_attempt = _now(), True, problem, False
            if service and not self._is_awaited(service):
                log.info(f"{service} is back; resuming")

        while True:
            try:
                await (role(beat) if name in _CARRY_REQUESTS else _while_heard(role, beat))
            except (Unavailable, BadInput) as error:
                if first_attempt and isinstance(error, BadInput):
                    raise
                service = error.service if isinstance(error, Unavailable) else None
                if not self._is_awaited(service) if service else str(error) != standing.problem:
                    log.warning(f"{str(error).rstrip('.')}. Waiting; pods that are ready keep serving.")
                standing.heard_at, standing.problem, standing.waits_for = _now(), str(error), service
            except (Exception, asyncio.CancelledError) as error:
                # A client that closes can cancel what a role waits for. That is no order to stop the process.
                if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                    raise
                if (problem := f"failed: {error!r}") != standing.problem:
                    log.exception("A role failed, and starts again", role=name)
                standing.problem = problem
            standing.running = first_attempt = False
            await asyncio.sleep(RETRY_S)

    def _is_awaited(self, service: str) -> bool:
        return any(standing.waits_for == service for standing in self._roles.values())

    def states(self) -> dict[str, str]:
        """For each role, `ok` or what keeps it from working."""
        return {name: role.state for name, role in self._roles.items()} or {"all": "starting"}

    def _answer(self, good: dict[str, bool], every_role: bool = False) -> web.Response:
        counted = _CARRY_REQUESTS if good.keys() & TRAFFIC and not every_role else good
        ok = all(good.get(name, True) for name in counted)
        return web.json_response({"ok": ok, "roles": self.states()}, status=200 if ok else 503)

    async def alive(self, _: web.Request) -> web.Response:
        """Waiting for a service is no reason to be restarted."""
        return self._answer({name: _now() - role.heard_at < STUCK_S for name, role in self._roles.items()})

    async def ready(self, request: web.Request) -> web.Response:
        working = {name: state == "ok" for name, state in self.states().items()}
        return self._answer({"stopping": False} if self.stopping else working, every_role="all" in request.query)
