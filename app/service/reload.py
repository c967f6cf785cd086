"""Takes up an edited tidebook.yaml, or a cluster's edited sources, while the process runs."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tidebook.app.config.fields import LIMITS
from tidebook.app.config.file import load, load_sources
from tidebook.app.config.workloads import Config
from tidebook.consumers.role import log
from tidebook.domain.errors import BadInput, within
from tidebook.infra.kubernetes.platform import KubernetesPlatform
from tidebook.infra.local.platform import LocalPlatform
from tidebook.infra.platform.base import Platform

# How often the file of --sources is looked at.
LOOK_S = 1.0


class ConfigFile:
    def __init__(self, path: Path, config: Config, has_gateway: bool, proxy: str | None = None) -> None:
        """`has_gateway` is false if the gateway was left out because the file had no use for one.

        `proxy` is the one that a flag has chosen.
        """
        self._proxy = proxy or config.proxy.name
        self._path, self._config, self._has_gateway = path, config, has_gateway

    async def reload(self, platform: LocalPlatform) -> None:
        # A large file takes seconds to check, and requests must not wait for that.
        new = await asyncio.to_thread(load, self._path)
        with within(self._path):
            self._refuse_what_needs_a_restart(new)
        platform.take_up(new.declared)
        log.info("Reloaded", file=str(self._path), **_differences(_entries(self._config), _entries(new)))
        self._config = new

    def _refuse_what_needs_a_restart(self, new: Config) -> None:
        old = self._config
        if new.listen != old.listen:
            raise BadInput(f"listen has changed from {old.listen} to {new.listen}, which needs a restart.")
        if new.proxy != old.proxy:
            raise BadInput("proxy, tls or access-log has changed, which needs a restart.")
        if self._proxy == "builtin":
            new.refuse_h2c()
        if new.state_folder.resolve() != old.state_folder.resolve():
            raise BadInput(
                f"state-directory has changed from {old.state_folder} to {new.state_folder}, which needs a restart."
            )
        if new.needs_gateway and not self._has_gateway:
            names = [*(workload.name for workload in new.workloads if workload.settings.serves), *new.pools]
            raise BadInput(
                f"{names[0]} takes requests, which needs a restart: the file had only workers, so no gateway runs."
            )


class SourcesFile:
    def __init__(self, path: Path) -> None:
        """It must be made before the sources are first read, so that it cannot miss an edit."""
        self._path = path
        self._first_content = self._content()

    async def reload(self, platform: KubernetesPlatform) -> None:
        old = platform.inventory.sources
        new = await asyncio.to_thread(load_sources, self._path)
        if new != old:
            platform.set_sources(new)
        log.info("Reloaded", file=str(self._path), **_differences(old, new))

    async def watch(self, asked: asyncio.Event) -> None:
        """Nobody can signal a pod, so an edit asks for a reload by itself."""
        taken = previous = self._first_content
        while True:
            await asyncio.sleep(LOOK_S)
            content = await asyncio.to_thread(self._content)
            # A file that is still changing may be half written.
            if content == previous and content != taken:
                taken = content
                asked.set()
            previous = content

    def _content(self) -> bytes | None:
        with suppress(OSError), self._path.open("rb") as file:
            return file.read(LIMITS.file_bytes + 1)
        return None


async def keep_reloading(
    asked: asyncio.Event, file: ConfigFile | SourcesFile | None, platform: Platform | None
) -> None:
    while True:
        await asked.wait()
        asked.clear()
        try:
            match file, platform:
                case ConfigFile() as config, LocalPlatform() as local:
                    await config.reload(local)
                case SourcesFile() as sources, KubernetesPlatform() as cluster:
                    await sources.reload(cluster)
                case _:
                    log.info("This process has no file to reload")
        except BadInput as error:
            log.error("The file is refused, and nothing has changed", cause=str(error))
        except Exception:
            # Traffic depends on this process, so not even a bug in reading the file may end it.
            log.exception("The file could not be reloaded")


def _entries(config: Config) -> dict[str, Any]:
    """All that the file says of each thing that it names."""
    entries: dict[str, Any] = {f"source:{name}": source for name, source in config.sources.items()}
    entries |= {workload.name: (workload, config.programs.get(workload.name)) for workload in config.workloads}
    for pool in config.pools.values():
        entries[pool.name] = pool.settings, config.programs[pool.name]
        for name, function in pool.functions.items():
            hosts = {host for host, owner in pool.hosts.items() if owner == name}
            entries[f"function:{name}"] = pool.name, function, config.code[name], hosts
    return entries


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    names = {
        "added": new.keys() - old.keys(),
        "changed": {name for name in new.keys() & old.keys() if new[name] != old[name]},
        "removed": old.keys() - new.keys(),
    }
    return {what: ",".join(sorted(which)) for what, which in names.items() if which} or {"changed": "nothing"}
