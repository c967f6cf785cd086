"""Warm pools of local processes. There is no fetcher: the code is on this machine, and the runtime is told its path."""

import math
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
from tidebook.infra.local.files import Files, PodMarks, PodRecord, PodSet, PoolMarks
from tidebook.infra.local.logs import Logs
from tidebook.infra.local.process import HOST
from tidebook.infra.platform.pools import LivePool, LoadFailed, PoolPod
from tidebook.infra.runtime.outage import Unavailable

# The functions' files are looked at this often for edits.
RESCAN_S = 1
# The pods of earlier shutdowns are remembered too, since a run that could not reach the log has not reported them.
KEPT_STOPS = 100


class Code(NamedTuple):
    # A file or a folder.
    path: Path
    entry: str

    def version(self) -> str:
        """From the files' times and sizes, so that every process finds the same one, and an edit gives a new one."""
        files = [self.path]
        stamps = []
        for folder, folders, names in os.walk(self.path):
            folders[:] = [name for name in folders if name != "__pycache__" and not name.startswith(".")]
            files += [Path(folder, name) for name in names if not name.startswith(".")]
        for file in sorted(files):
            with suppress(OSError):
                if file.is_file():
                    stat = file.stat()
                    stamps.append((str(file), stat.st_mtime_ns, stat.st_size))
        return sha256(repr((self.entry, stamps)).encode()).hexdigest()[:12]


class LocalPools:
    """The `PoolPods` of one machine. The marks on the pods are kept in `Files`, where every process sees them."""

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
        self._scanned_at = -math.inf

    def take_up(self, declared: Sequence[LivePool], code: Mapping[str, Code]) -> None:
        self._declared, self._code = declared, code
        self._scanned_at = -math.inf

    def live_pools(self, targets: Mapping[str, Target], pod_sets: Mapping[str, PodSet]) -> list[LivePool]:
        if not 0 <= self._clock() - self._scanned_at < RESCAN_S:
            self._scanned_at = self._clock()
            self._functions = {pool.name: self._with_versions(pool.functions) for pool in self._declared}
        all_marks = self._files.pool_marks() if self._declared else {}
        return [
            self._live_pool(
                pool, targets[pool.name], pod_sets.get(pool.name, PodSet()), all_marks.get(pool.name, PoolMarks())
            )
            for pool in self._declared
        ]

    def _with_versions(self, functions: Mapping[str, Function]) -> dict[str, Function]:
        return {name: replace(function, version=self._code[name].version()) for name, function in functions.items()}

    def _live_pool(self, pool: LivePool, target: Target, pod_set: PodSet, marks: PoolMarks) -> LivePool:
        pods = {}
        for pod in pod_set.pods:
            if view := _view(pod, marks, pod_set.problems):
                pods[pod.name] = PoolPod(view, f"{HOST}:{pod.port}")
        return replace(
            pool,
            target=target,
            functions=self._functions[pool.name],
            pods=pods,
            problems={name: cause for name, cause in pod_set.problems.items() if name not in pods},
            leader=marks.leader,
            stopped=marks.stopped,
        )

    def taken(self) -> dict[str, dict[str, bool]]:
        """For each pool, the pods that no longer count towards its size, and whether each is to stay."""
        all_marks = self._files.pool_marks() if self._declared else {}
        return {
            pool.name: {
                name: not pod_marks.deleted
                for name, pod_marks in all_marks.get(pool.name, PoolMarks()).pods.items()
                if pod_marks.retired or pod_marks.deleted or not pool.settings.shared
            }
            for pool in self._declared
        }

    async def edit(self, pool: LivePool, pod: str, change: Callable[[PodView], PodView]) -> PodView | None:
        async with self._files.editing_pool_marks() as all_marks:
            marks = all_marks.setdefault(pool.name, PoolMarks())
            records = self._records(pool)
            marks.pods = {name: pod_marks for name, pod_marks in marks.pods.items() if name in records}
            before = _view(records[pod], marks, {}) if pod in records else None
            view = change(before) if before else None
            if view and view != before:
                marks.pods[pod] = PodMarks(view.loads, view.retired, retired_for=view.retired_for)
        self._changed()
        return view

    async def read(self, pool: LivePool, function: str) -> list[PodView]:
        marks = self._files.pool_marks().get(pool.name, PoolMarks())
        views = (_view(pod, marks, {}) for pod in self._records(pool).values())
        return [view for view in views if view and view.load_of(function)]

    async def note_shutdown(self) -> None:
        """Records the pods that are about to be stopped. The log is closed by then, so the next start reports them."""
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
        record = self._records(pool).get(pod)
        if record is None:
            raise LoadFailed("the pod has gone")
        code = self._code.get(function)
        if code is None:
            raise LoadFailed("the function is not in tidebook.yaml as this process last read it")
        namespace, _, name = function.partition("/")
        body = json.encode(fetcher.load_request(str(code.path), code.entry, {"name": name, "namespace": namespace}))
        status, answer_text = await fetcher.post(self._session, f"http://{HOST}:{record.port}/v2/specialize", body, {})
        if not 200 <= status < 300:
            failure = f"the runtime answered {status}" if status else "the runtime did not answer"
            # The runtime's answer can hold secrets, so the log is only told where to find the output.
            output = Logs(self._files.folder / "logs" / pool.name).path(pod)
            raise LoadFailed(printable(f"{failure}; its output is in {output}", 1000), answer_text)

    async def delete(self, pool: LivePool, pod: str) -> None:
        async with self._files.editing_pool_marks() as all_marks:
            all_marks.setdefault(pool.name, PoolMarks()).pods[pod] = PodMarks(retired=True, deleted=True)
        self._changed()

    async def set_leader(self, pool: LivePool, address: str) -> None:
        async with self._files.editing_pool_marks() as all_marks:
            all_marks.setdefault(pool.name, PoolMarks()).leader = address
        self._changed()

    def _records(self, pool: LivePool) -> dict[str, PodRecord]:
        return {pod.name: pod for pod in self._files.pod_sets().get(pool.name, PodSet()).pods}


def _view(pod: PodRecord, marks: PoolMarks, problems: Mapping[str, str]) -> PodView | None:
    pod_marks = marks.pods.get(pod.name, PodMarks())
    if pod_marks.deleted or pod.state in ("draining", "stopping"):
        return None
    ready = pod.state == "ready"
    problem = problems.get(pod.name, "")
    return PodView(pod.spec_digest, ready, problem, pod_marks.loads, pod_marks.retired, pod_marks.retired_for)
