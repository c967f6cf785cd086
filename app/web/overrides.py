"""`POST .../overrides`: checks an override, and stores it with its workload on the platform."""

from msgspec import DecodeError, Raw, json
from msgspec.structs import replace

from tidebook.app.web.access import Access
from tidebook.app.web.worker_pool import ApiAnswer, refusal
from tidebook.consumers.role import Clock, log
from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.domain.observations import MAX_SKEW_S, printable
from tidebook.domain.overrides import Override, in_force
from tidebook.domain.report_times import ReportTimes
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.schedules import zone_named
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.runtime.outage import Unavailable


class OverrideIntake:
    def __init__(self, platform: Platform, clock: Clock) -> None:
        self._platform = platform
        self._clock = clock

    async def take(self, name: str, body: bytes, access: Access) -> ApiAnswer:
        platform = self._platform
        workload = platform.inventory.workloads.get(name)
        if name in platform.inventory.hpas:
            return refusal(400, f"Tidebook only records {name}, so it takes no overrides.")
        if workload is None or not workload.scaled:
            others = filter(access.visible.shows, platform.inventory.workloads.keys() - {name})
            hint = did_you_mean(name, others, or_nearest=True)
            return refusal(404, f"Tidebook scales no workload {name!r}.{hint}")
        try:
            override = self._checked(_read(body, access.caller.name), workload)
            await platform.add_override(name, override)
        except (DecodeError, UnicodeError, RecursionError, BadInput) as error:
            return refusal(400, str(error))
        except Unavailable as error:
            return refusal(503, str(error))
        log.info("Overridden", workload=name, action=override.action, who=override.who, why=override.why)
        return ApiAnswer(200, json.encode(override))

    def _checked(self, override: Override, workload: Workload) -> Override:
        if workload.executor == "shadow":
            raise BadInput("A shadow changes nothing, so it takes no overrides.")
        at = self._next_time(workload)
        if (override.until > at) != (override.action in ("pin", "pause", "schedule")):
            raise BadInput("A pin, pause or schedule needs an `until` in the future, and the others take none.")
        if bool(override.weekly) != (override.action == "schedule"):
            raise BadInput("A schedule needs `weekly`, and the others take none.")
        if override.action == "resume" and not in_force(workload.overrides, at):
            raise BadInput(f"{workload.name} is neither pinned nor paused.")
        if override.weekly:
            most = workload.settings.max_scale
            if 0 < most < override.replicas:
                raise BadInput(f"A schedule keeps within max-scale, which is {most}. Only a pin can pass it.")
            zone_named(override.weekly.zone)
        return replace(override, at=at)

    def _next_time(self, workload: Workload) -> float:
        """An override is identified by its time, so we choose it, and not the caller."""
        now = round(self._clock(), 3)
        # One that is further ahead was made before the clock was set back, and must not hide the others.
        times = [override.at for override in workload.overrides if override.at <= now + MAX_SKEW_S]
        return ReportTimes(last=max(times, default=0.0), whole_ms=True).next(now)


def _read(body: bytes, user: str | None) -> Override:
    """Decodes strictly: a count that is left out or mistyped would be read as 0, and a pin at 0 stops all traffic."""
    fields = json.decode(body, type=dict[str, Raw])
    if user:
        # The log records who the cluster says it was, whatever the caller says.
        fields["who"] = Raw(json.encode(user))
    override = json.decode(json.encode(fields), type=Override)
    if unknown := fields.keys() - Override.__struct_fields__:
        name = min(unknown)
        raise BadInput(f"{name!r} is not a field of an override.{did_you_mean(name, Override.__struct_fields__)}")
    for name, text in ("who", override.who), ("why", override.why):
        if not printable(text).strip():
            raise BadInput(f"`{name}` is blank. The log keeps who made an override, and why.")
    if override.action == "pin":
        count_is_valid = "replicas" in fields
    elif override.action == "schedule":
        count_is_valid = override.replicas > 0
    else:
        count_is_valid = not override.replicas
    if not count_is_valid:
        raise BadInput("A pin needs `replicas`, a schedule needs 1 or more, and the others take none.")
    return override
