"""Collects log lines from the daemons that hold them."""

import asyncio
from collections.abc import Awaitable
from contextlib import closing
from itertools import count
from ssl import SSLContext

from msgspec.structs import replace

from squall.cluster.host.background import within
from squall.cluster.host.log_query import LogPage, LogQuery, Positions
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.messages import LogReply, LogRequest
from squall.cluster.protocol.questions import Logs
from squall.cluster.store.records import NimbusAddress
from squall.nimbus.supervisors import Registration

_REPLY_SECS = 5.0


class SupervisorLogs:
    """Requests logs over each supervisor's existing connection, so supervisors need no port."""

    def __init__(self) -> None:
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[LogPage]] = {}

    async def ask(
        self, registration: Registration, query: LogQuery, positions: Positions | None
    ) -> LogPage:
        if registration.send is None:
            raise ConnectionError
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            registration.send(LogRequest(number, query, positions))
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    def on_reply(self, reply: LogReply) -> None:
        if (waiting := self._waiting.get(reply.number)) and not waiting.done():
            waiting.set_result(reply.page)


async def ask_nimbus(
    nimbus: NimbusAddress, query: LogQuery, since: Positions | None, tls: SSLContext | None
) -> LogPage:
    channel: Channel[LogReply] = await Channel.to_nimbus(nimbus, LogReply, tls)
    with closing(channel):
        channel.send(LogRequest(0, query, since))
        return (await channel.receive()).page


async def collect(
    asked: dict[tuple[str, str], Awaitable[LogPage]], positions: dict[str, Positions], most: int
) -> Logs:
    """Merge the daemons' answers. `asked` is keyed by each daemon's id and host.

    If a daemon does not answer, the result has a note in place of its lines.
    """
    logs, earlier = Logs([], dict(positions), []), set()

    async def add(daemon: str, host: str, answer: Awaitable[LogPage]) -> None:
        try:
            page = await within(_REPLY_SECS, answer)
        except OSError:
            logs.notes.append(f"{host}: No answer, so its lines are missing")
        else:
            logs.lines.extend(page.lines)
            logs.files.extend(page.files)
            logs.notes.extend(f"{host}: {note}" for note in page.notes)
            logs.positions[daemon] = page.positions
            earlier.add(page.has_earlier)

    await asyncio.gather(*(add(*source, answer) for source, answer in asked.items()))
    # By location too, so that the order does not depend on which host has answered first.
    logs.lines.sort(key=lambda line: (line.time, line.location))
    # When following, each host applies the limit itself, and adds a note if it does.
    surplus = 0 if positions else max(0, len(logs.lines) - most)
    return replace(logs, lines=logs.lines[surplus:], has_earlier=any(earlier) or surplus > 0)
