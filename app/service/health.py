"""Keeps each role running, logs each outage once, and answers health checks."""

import asyncio
from dataclasses import dataclass

from aiohttp import web

from tidebook.consumers.role import Beat, Role, log
from tidebook.domain.errors import BadInput
from tidebook.infra.runtime import telemetry
from tidebook.infra.runtime.outage import Unavailable

RETRY_S = 1
# A role calls `beat` to show that it works. Silent for this long, it is not ready.
STALLED_S = 10
# Silent for this long, it is cancelled and started again.
RESTART_S = 90
# Silent for this long, even cancelling has not ended it, and the liveness check fails.
STUCK_S = 120
# A process with one of these is judged only by the roles that carry requests, since taking it out would lose some.
_TRAFFIC_ROLES = {"gateway", "stats", "pools"}
# These are never cancelled for being silent, which would cut their requests.
_CARRY_REQUESTS = ("pods", "collector", *_TRAFFIC_ROLES)


def _now() -> float:
    return asyncio.get_running_loop().time()


@dataclass
class _RoleHealth:
    last_beat_at: float
    running: bool = False
    problem: str = "starting"
    # The service that it is waiting for.
    waits_for: str | None = None

    @property
    def state(self) -> str:
        if self.running and _now() - self.last_beat_at >= STALLED_S:
            return "stalled"
        return self.problem or "ok"


async def _run_with_watchdog(role: Role, beat: Beat) -> None:
    """Cancels the role after RESTART_S without a beat, whatever it is waiting for."""

    def beat_in_time(problem: str = "", /) -> None:
        beat(problem)
        # Roles beat often, so the timer is moved at most once a second.
        if (deadline.when() or 0) < _now() + RESTART_S - 1 and not deadline.expired():
            deadline.reschedule(_now() + RESTART_S)

    async with asyncio.timeout(RESTART_S) as deadline:
        await role(beat_in_time)


class Health:
    def __init__(self) -> None:
        self._roles: dict[str, _RoleHealth] = {}
        self.stopping = False

    async def keep_running(self, name: str, role: Role) -> None:
        """Restarts the role whenever it ends. Only a BadInput at its first start is raised, to stop the process.

        After that, traffic may depend on this process.
        """
        health = self._roles[name] = _RoleHealth(_now())
        telemetry.ROLE_WORKING.labels(name).set_function(lambda: health.state == "ok")
        first_attempt = True

        def beat(problem: str = "", /) -> None:
            nonlocal first_attempt
            if problem and not health.problem:
                log.warning("A role is not doing its job", role=name, cause=problem)
            service = health.waits_for
            health.waits_for = None
            health.last_beat_at = _now()
            health.running = True
            health.problem = problem
            first_attempt = False
            if service and not self._is_awaited(service):
                log.info(f"{service} is back; resuming")

        while True:
            try:
                await (role(beat) if name in _CARRY_REQUESTS else _run_with_watchdog(role, beat))
            except (Unavailable, BadInput) as error:
                if first_attempt and isinstance(error, BadInput):
                    raise
                self._note_outage(health, error)
            except (Exception, asyncio.CancelledError) as error:
                # A client library that closes can cancel what a role awaits. Only cancelling this task means stop.
                task = asyncio.current_task()
                if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                    raise
                problem = f"failed: {error!r}"
                if problem != health.problem:
                    log.exception("A role failed, and starts again", role=name)
                health.problem = problem
            health.running = first_attempt = False
            await asyncio.sleep(RETRY_S)

    def _note_outage(self, health: _RoleHealth, error: Unavailable | BadInput) -> None:
        """A service that is down is logged once, however many roles wait for it."""
        service = error.service if isinstance(error, Unavailable) else None
        already_logged = self._is_awaited(service) if service else str(error) == health.problem
        if not already_logged:
            log.warning(f"{str(error).rstrip('.')}. Waiting; pods that are ready keep serving.")
        health.last_beat_at = _now()
        health.problem = str(error)
        health.waits_for = service

    def _is_awaited(self, service: str) -> bool:
        return any(health.waits_for == service for health in self._roles.values())

    def states(self) -> dict[str, str]:
        """For each role, `ok` or what keeps it from working."""
        return {name: role.state for name, role in self._roles.items()} or {"all": "starting"}

    def _answer(self, good: dict[str, bool], spared_by: set[str]) -> web.Response:
        counted = _CARRY_REQUESTS if good.keys() & spared_by else good
        ok = all(good.get(name, True) for name in counted)
        return web.json_response({"ok": ok, "roles": self.states()}, status=200 if ok else 503)

    async def alive(self, _: web.Request) -> web.Response:
        """Waiting for a service is no reason to be restarted."""
        moving = {name: _now() - role.last_beat_at < STUCK_S for name, role in self._roles.items()}
        return self._answer(moving, spared_by=_TRAFFIC_ROLES)

    async def ready(self, request: web.Request) -> web.Response:
        working = {name: state == "ok" for name, state in self.states().items()}
        # Gateways find a collector only while it is ready, but keep their samples while it restarts.
        spared_by = set() if "all" in request.query else _TRAFFIC_ROLES | {"collector"}
        return self._answer({"stopping": False} if self.stopping else working, spared_by)
