"""A topology's checkpoints inside a test: the real agent and storage, called in turn."""

import time
from collections.abc import Callable

from squall.checkpoints.agent import Agent
from squall.checkpoints.messages import StorageFailed
from squall.checkpoints.plan import Plan
from squall.checkpoints.records import DeadLetter
from squall.cluster.host.state_location import StorageSetup
from squall.state.checkpoints.dead_letters import DeadLetters
from squall.state.checkpoints.storage import Storage
from squall.stream.errors import SquallError
from squall.stream.exchange import Exchange


class LocalCheckpoints:
    def __init__(
        self, plan: Plan, exchange: Exchange, setup: StorageSetup, clock: Callable[[], float]
    ) -> None:
        # The test's clock starts at 0, and its records may have any time up to the real present.
        self.agent = Agent(plan, exchange, lambda: max(time.time(), clock()))
        self.agent.assign(workers=1, me=0, epoch=0)
        self.storage = Storage(setup, clock)
        self.has_input_ended = False
        self._clock = clock

    def turn(self) -> bool:
        """Returns True if anything has happened."""
        has_moved = self.agent.pump(self._clock())
        requests, self.agent.storage_requests = self.agent.storage_requests, []
        for reply in map(self.storage.answer, requests):
            self.agent.on_storage(reply, self._clock())
            if isinstance(reply, StorageFailed):
                raise SquallError(reply.text)
        return has_moved or bool(requests)

    def dead_letters(self) -> list[DeadLetter]:
        return list(DeadLetters(self.storage.checkpoints).read())

    def replay(self, component: str) -> None:
        ids = [each.id for each in self.dead_letters() if each.component == component]
        checkpoints = self.storage.checkpoints
        with checkpoints.database.transaction():
            DeadLetters(checkpoints).set("replay", 1, ids)
        self.agent.pulse(self._clock())  # which looks for replays

    def end_input(self) -> None:
        # A real topology has this setting from its start, so its plan is frozen.
        object.__setattr__(self.agent.plan, "until_done", True)
        self.has_input_ended = True
        for each in self.agent.participants.values():
            each.request_checkpoint()

    @property
    def is_finished(self) -> bool:
        progress = self.agent.progress(self._clock())
        return bool(progress and progress.is_finished)

    def close(self) -> None:
        self.storage.close()
