"""Builds what an update needs while the old version is still running.

The results are kept in memory only. A new supervisor builds again, which is quick if the files are
there, and a new leader is told the results when it first sends this host's topologies.
"""

import asyncio
from collections.abc import Callable, Iterable

from squall.cluster.protocol.messages import Built
from squall.cluster.settings.conf import layered
from squall.cluster.settings.masking import Scrubber, redact
from squall.cluster.store.records import Deployment, Staged
from squall.supervisor.code import CodeCache


class Builds:
    def __init__(self, code: CodeCache, cluster_conf: str, send: Callable[[Built], None]) -> None:
        self._code, self._cluster_conf, self._send = code, cluster_conf, send
        self._tasks: dict[tuple[str, float], asyncio.Task[Built]] = {}

    def follow(self, deployments: Iterable[Deployment], group: asyncio.TaskGroup) -> None:
        """Build each staged update once, and stop building those that have been given up."""
        wanted = {(e.id, e.staged.staged_at): (e, e.staged) for e in deployments if e.staged}
        for key in self._tasks.keys() - wanted.keys():
            self._tasks.pop(key).cancel()
        for key, update in wanted.items():
            if key not in self._tasks:
                self._tasks[key] = group.create_task(self._build(*update))
            elif self._tasks[key].done():
                self._send(self._tasks[key].result())

    async def _build(self, deployment: Deployment, staged: Staged) -> Built:
        problem = None
        try:
            await self._code.build(deployment, staged.program)
        except Exception as error:  # no error here may affect the workers
            scrubber = Scrubber(layered(self._cluster_conf, staged.program.json_conf))
            text = scrubber.scrub(str(error).encode(errors="backslashreplace")).decode()
            problem = str(redact(text)) or repr(error)
        built = Built(deployment.id, staged.staged_at, problem)
        self._send(built)
        return built
