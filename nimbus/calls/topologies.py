"""The Thrift calls that submit, change and kill topologies, named as they are in the IDL."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import count
from typing import Any

import psutil
from msgspec.structs import replace

from squall.checkpoints.layout import StateRefusedError
from squall.cluster.host import archive
from squall.cluster.host.state_location import state_location_in
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import Conf, SettingError
from squall.cluster.store.records import RELEASE, Controls, Deployment, JavaProgram, Program, Status
from squall.nimbus import java, lifecycle, programs, state_guard, submission
from squall.nimbus.autoscaling.autoscaler import keeping_counts
from squall.nimbus.election import Candidate
from squall.nimbus.files.uploads import Uploads
from squall.nimbus.master import Master, NotAliveError
from squall.stream.errors import InvalidTopologyError, SquallError
from squall.thrift.codec import serialized
from squall.thrift.idl import storm


class AlreadyAliveError(SquallError):
    pass


EXCEPTIONS: dict[type[Exception], Any] = {
    NotAliveError: storm.NotAliveException,
    AlreadyAliveError: storm.AlreadyAliveException,
    InvalidTopologyError: storm.InvalidTopologyException,
    SettingError: storm.InvalidTopologyException,
    StateRefusedError: storm.InvalidTopologyException,
}


class TopologyCalls:
    """Checks each request, and saves the topology's new record. `reconcile` does the rest."""

    def __init__(self, nimbus: Candidate, uploads: Uploads) -> None:
        self._nimbus = nimbus
        self._uploads = uploads
        self._counter = count(1)
        self._state_location = state_location_in(nimbus.context.settings)
        self._owner = psutil.Process().username()  # as on a Storm without authentication

    def beginFileUpload(self) -> str:
        return self._uploads.begin(time.monotonic())

    def uploadChunk(self, location: str, chunk: bytes) -> None:
        self._uploads.append(location, chunk, time.monotonic())

    def finishFileUpload(self, location: str) -> None:
        self._uploads.finish(location, time.monotonic())

    def isTopologyNameAllowed(self, name: str) -> bool:
        return submission.is_valid_name(name) and not self._nimbus.master.find(name)

    async def submitTopology(self, name: str, location: str, conf: str, topology: Any) -> None:
        await self.submitTopologyWithOpts(name, location, conf, topology, None)

    async def submitTopologyWithOpts(
        self, name: str, location: str, conf: str, topology: Any, options: Any
    ) -> None:
        master = self._nimbus.master
        submission.check_name(name)
        _check_free(master, name)
        topology_id = self._new_id(master, name)
        inactive = options and options.initial_status == storm.TopologyInitialStatus.INACTIVE
        labels = submission.labels(topology_id, name, self._owner)
        check = partial(state_guard.check_submit, self._state_location, name, topology_id)
        async with self._accepted(master, location, conf, labels, topology, check) as program:
            _check_free(master, name)
            await master.save(
                Deployment(
                    id=topology_id,
                    name=name,
                    owner=self._owner,
                    submitted_at=time.time(),
                    secret=secrets.token_hex(16),
                    program=program,
                    release=RELEASE,
                    status=Status.INACTIVE if inactive else Status.ACTIVE,
                    controls=Controls(
                        credentials=options.creds.creds if options and options.creds else {}
                    ),
                )
            )

    def _new_id(self, master: Master, name: str) -> str:
        """Skip ids in the history: a new Nimbus restarts the counter, maybe in the same second."""
        ids = (f"{name}-{number}-{int(time.time())}" for number in self._counter)
        used = {each.id for each in master.history}
        return next(each for each in ids if each not in used)

    @asynccontextmanager
    async def _accepted(
        self,
        master: Master,
        location: str,
        json_conf: str,
        labels: Conf,
        topology: Any,
        check_state: Callable[[Program], Awaitable[None]],
    ) -> AsyncIterator[Program]:
        """Check a submission, replicate its code, and yield its program.

        The block runs under the write lock, and must save a record that refers to the program.
        """
        conf = submission.topology_conf(master.context.conf, json_conf) | labels
        upload = self._uploads.finished(location)
        program = await asyncio.to_thread(submission.examine, topology, conf, upload)
        if program.java:
            await master.java_checks.check(program.topology, program.java.storm_version)
        limit = master.context.settings.max_code_bytes
        resources = await asyncio.to_thread(archive.check, upload, limit)
        submission.check_files(program, resources)
        name = labels["topology.name"]
        state_guard.check_alone(name, program, master.deployments.values())
        await check_state(program)
        async with AsyncExitStack() as stack:
            code = await stack.enter_async_context(master.replicating(upload, program.settings))
            if program.java:
                own = await self._keep_java(master, program, topology, stack)
                program = replace(program, java=own)
            await stack.enter_async_context(master.writing())
            state_guard.check_alone(name, program, master.deployments.values())  # one may have come
            submission.check_blobs(program, master.blobs)
            yield replace(program, code=code)
            # The program refers to these files by their digests, so it does not need their keys.
            for key in java.single_use_blobs(topology) & master.blobs.keys():
                await master.remove_blob(key)

    async def _keep_java(
        self, master: Master, program: Program, topology: Any, stack: AsyncExitStack
    ) -> JavaProgram:
        """Store the StormTopology as a file, since the store is no place for serialized code."""
        assert program.java
        path = stack.enter_context(master.context.blob_files.draft(serialized(topology)))
        digest = await stack.enter_async_context(master.replicating(path, program.settings))
        blobs = {key: master.blobs.get(key) for key in program.java.dependencies}
        digests = {key: blob.digest if blob else "" for key, blob in blobs.items()}
        return replace(program.java, topology=digest, dependencies=digests)

    async def updateTopology(
        self, name: str, location: str, conf: str, topology: Any, wait_secs: int | None
    ) -> None:
        master = self._nimbus.master
        old = master.by_name(name)
        lifecycle.check_can_change(old)
        labels = submission.labels(old.id, name, old.owner)
        conf = programs.keeping_job_settings(old.program, conf)
        progress = master.stats[old.id].checkpoints(old.assignment)
        is_locked_out = bool(progress and progress.problem and not progress.attempt)
        check = partial(
            state_guard.check_update, self._state_location, old, has_recovered=not is_locked_out
        )
        async with self._accepted(master, location, conf, labels, topology, check) as program:
            old = master.by_id(old.id)
            program = keeping_counts(old.program, program)
            await master.save(lifecycle.stage(old, program, wait_secs, time.time()))

    async def restartTopology(
        self, name: str, overrides: str | None, wait_secs: int | None
    ) -> None:
        options = storm.RebalanceOptions(wait_secs, topology_conf_overrides=overrides)
        await self._rebalance(name, options, {}, lifecycle.restart)

    async def rebalance(self, name: str, options: Any) -> None:
        await self.rebalanceTasks(name, options, {})

    async def rebalanceTasks(self, name: str, options: Any, tasks: dict[str, int] | None) -> None:
        await self._rebalance(
            name, options or storm.RebalanceOptions(), tasks or {}, lifecycle.change
        )

    async def _rebalance(
        self, name: str, options: Any, tasks: dict[str, int], begin: Callable[..., Deployment]
    ) -> None:
        master = self._nimbus.master

        def step(deployment: Deployment) -> Deployment:
            program = programs.rebalanced(
                deployment.program,
                options.num_workers,
                options.num_executors or {},
                tasks,
                parse_json_conf(options.topology_conf_overrides),
                options.topology_resources_overrides,
            )
            submission.check_blobs(program, master.blobs)
            if program.json_conf != deployment.program.json_conf:
                state_guard.check_alone(name, program, master.deployments.values())
            if not program.is_checkpointed:
                state_guard.check_fit(state_guard.state_of(deployment), program, deployment.id)
            return begin(deployment, program, options.wait_secs, time.time())

        await master.change(name, step)

    async def killTopology(self, name: str) -> None:
        await self.killTopologyWithOpts(name, None)

    async def killTopologyWithOpts(self, name: str, options: Any) -> None:
        wait = options.wait_secs if options else None
        await self._nimbus.master.change(name, lambda each: lifecycle.kill(each, wait, time.time()))

    async def activate(self, name: str) -> None:
        await self._nimbus.master.change(name, lambda each: lifecycle.set_active(each, True))

    async def deactivate(self, name: str) -> None:
        await self._nimbus.master.change(name, lambda each: lifecycle.set_active(each, False))


def _check_free(master: Master, name: str) -> None:
    if master.find(name):
        raise AlreadyAliveError(f"{name} is already alive")
