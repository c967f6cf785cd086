"""Warm pools of local processes. There is no fetcher: the code is on this machine, and the runtime is told its path."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import aiohttp
from msgspec import json
from msgspec.structs import replace

from tidebook.domain.observations import printable
from tidebook.domain.pool.observations import Function, PodView
from tidebook.domain.target import Target
from tidebook.infra.fission import fetcher
from tidebook.infra.local.files import Files, Given, PodRecord, PodSet, PoolMarks
from tidebook.infra.local.logs import Logs
from tidebook.infra.local.process import HOST
from tidebook.infra.platform.pools import LivePool, LoadFailed, PoolPod
from tidebook.infra.runtime.outage import Unavailable

LOOK_S = 1
# Earlier shutdowns are remembered too, as a run that could not reach the log has not told of them.
KEPT_STOPS = 100


class Code(NamedTuple):
    # A file or a folder.
    path: Path
    entry: str

    def version(self) -> str:
        """From the files' times and sizes, so that every process finds the same one, and an edit gives a new one."""
        files, stamps = [self.path], []
        for folder, folders, names in os.walk(self.path):
            folders[:] = [name for name in folders if name != "__pycache__" and not name.startswith(".")]
            files += [Path(folder, name) for name in names if not name.startswith(".")]
        for file in sorted(files):
            with suppress(OSError):
                stamps += [(str(file), (stat := file.stat()).st_mtime_ns, stat.st_size)] if file.is_file() else []
        return sha256(repr((self.entry, stamps)).encode()).hexdigest()[:12]


class LocalPools:
    def __init__(
        self,
        declared: Sequence[LivePool],
        code: Mapping[str, Code],
        files: Files,
        session: aiohttp.ClientSession,
        clock: Callable[[], float],
        changed: Callable[[], None],
    ) -> None:
        self._declared, self._code, self._files = declared, code, files
        self._session, self._clock, self._changed = session, clock, changed
        self._functions: dict[str, dict[str, Function]] = {}
        self._looked_at = 0.0

    def show(self, targets: Mapping[str, Target], pod_sets: Mapping[str, PodSet]) -> list[LivePool]:
        if not 0 <= self._clock() - self._looked_at < LOOK_S:
            self._looked_at = self._clock()
            self._functions = {
                pool.name: {
                    name: replace(it, version=self._code[name].version()) for name, it in pool.functions.items()
                }
                for pool in self._declared
            }
        pools, all_marks = [], self._files.pool_marks() if self._declared else {}
        for pool in self._declared:
            pod_set, marks = pod_sets.get(pool.name, PodSet()), all_marks.get(pool.name, PoolMarks())
            pods = {
                pod.name: PoolPod(view, f"{HOST}:{pod.port}")
                for pod in pod_set.pods
                if (view := _view(pod, marks, pod_set.problems))
            }
            problems = {name: cause for name, cause in pod_set.problems.items() if name not in pods}
            live = {"target": targets[pool.name], "functions": self._functions[pool.name], "leader": marks.leader}
            pools.append(replace(pool, pods=pods, problems=problems, stopped=marks.stopped, **live))
        return pools

    def taken(self) -> dict[str, dict[str, bool]]:
        """For each pool, the pods that no longer count towards its size, and whether each is to stay."""
        all_marks = self._files.pool_marks() if self._declared else {}
        return {
            pool.name: {
                name: not given.deleted
                for name, given in all_marks.get(pool.name, PoolMarks()).pods.items()
                if given.retired or given.deleted or not pool.settings.shared
            }
            for pool in self._declared
        }

    async def edit(self, pool: LivePool, pod: str, change: Callable[[PodView], PodView]) -> PodView | None:
        async with self._files.editing_pool_marks() as all_marks:
            marks, records = all_marks.setdefault(pool.name, PoolMarks()), self._records(pool)
            marks.pods = {name: given for name, given in marks.pods.items() if name in records}
            view = _view(records[pod], marks, {}) if pod in records else None
            if view and view != (view := change(view)):
                marks.pods[pod] = Given(view.loads, view.retired, retired_for=view.retired_for)
        self._changed()
        return view

    async def read(self, pool: LivePool, function: str) -> list[PodView]:
        marks = self._files.pool_marks().get(pool.name, PoolMarks())
        views = (_view(pod, marks, {}) for pod in self._records(pool).values())
        return [view for view in views if view and view.load_of(function)]

    async def note_shutdown(self) -> None:
        """Comes before the pods are stopped. The log is closed by then, so the next start tells it from this note."""
        if not self._declared:
            return
        # A full disk must not keep the pods running.
        with suppress(OSError, Unavailable):
            async with self._files.editing_pool_marks() as all_marks:
                for pool in self._declared:
                    marks = all_marks.setdefault(pool.name, PoolMarks())
                    living = [name for name, pod in self._records(pool).items() if _view(pod, marks, {})]
                    stopped = marks.stopped | dict.fromkeys(living, round(self._clock(), 3))
                    marks.stopped = dict(list(stopped.items())[-max(len(living), KEPT_STOPS) :])

    async def load(self, pool: LivePool, pod: str, function: str) -> None:
        if (record := self._records(pool).get(pod)) is None:
            raise LoadFailed("the pod has gone")
        code, (namespace, _, name) = self._code[function], function.partition("/")
        body = json.encode(fetcher.load_request(str(code.path), code.entry, {"name": name, "namespace": namespace}))
        status, said = await fetcher.post(self._session, f"http://{HOST}:{record.port}/v2/specialize", body, {})
        if not 200 <= status < 300:
            failure = f"the runtime answered {status}" if status else "the runtime did not answer"
            # What it said can hold secrets, so the log is only told where to find that.
            output = Logs(self._files.folder / "logs" / pool.name).path(pod)
            raise LoadFailed(printable(f"{failure}; its output is in {output}", 1000), said)

    async def delete(self, pool: LivePool, pod: str) -> None:
        async with self._files.editing_pool_marks() as all_marks:
            all_marks.setdefault(pool.name, PoolMarks()).pods[pod] = Given(retired=True, deleted=True)
        self._changed()

    async def set_leader(self, pool: LivePool, address: str) -> None:
        async with self._files.editing_pool_marks() as all_marks:
            all_marks.setdefault(pool.name, PoolMarks()).leader = address
        self._changed()

    def _records(self, pool: LivePool) -> dict[str, PodRecord]:
        return {pod.name: pod for pod in self._files.pod_sets().get(pool.name, PodSet()).pods}


def _view(pod: PodRecord, marks: PoolMarks, problems: Mapping[str, str]) -> PodView | None:
    given = marks.pods.get(pod.name, Given())
    if given.deleted or pod.state in ("draining", "stopping"):
        return None
    ready, problem = pod.state == "ready", problems.get(pod.name, "")
    return PodView(pod.spec_digest, ready, problem, given.loads, given.retired, given.retired_for)
