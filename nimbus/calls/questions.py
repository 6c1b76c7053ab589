"""The Thrift call that answers the UI's and the CLI's own questions."""

import time
from collections.abc import Awaitable

import msgspec
from msgspec.structs import replace

from squall.cluster.host.log_query import LogPage, LogQuery
from squall.cluster.net.frames import UNDECODABLE
from squall.cluster.net.tls import client_tls
from squall.cluster.protocol.questions import (
    AskAbsent,
    AskHistory,
    AskJob,
    AskLogs,
    AskPastState,
    AskScaling,
    AskTap,
    BoltScaling,
    ClusterState,
    JobState,
    Logs,
    Look,
    Question,
    Samples,
    Scaling,
)
from squall.cluster.protocol.stored import AskLetters, AskState, ChangeLetters
from squall.cluster.store.records import Deployment
from squall.nimbus import logs
from squall.nimbus.autoscaling.limits import limits_of
from squall.nimbus.election import Candidate
from squall.nimbus.master import Master, NotAliveError
from squall.nimbus.stats.topology import tasks_by_component
from squall.nimbus.stored import access
from squall.nimbus.views.states import topology_state
from squall.nimbus.views.summaries import component_of, view_of
from squall.stream.errors import SquallError

_QUESTIONS: msgspec.msgpack.Decoder[Question] = msgspec.msgpack.Decoder(Question)


class QuestionCalls:
    """Answers `ask`, whose argument and result are defined in `cluster/protocol/questions.py`."""

    def __init__(self, nimbus: Candidate) -> None:
        self._nimbus = nimbus

    async def ask(self, encoded: bytes) -> bytes:
        try:
            question = _QUESTIONS.decode(encoded or b"")
        except UNDECODABLE as error:
            raise SquallError(f"Nimbus cannot take this question: {error}") from None
        return msgspec.msgpack.encode(await self._answer(question))

    async def _answer(self, question: Question) -> object:
        master = self._nimbus.master
        match question:
            case Look(topology):
                every = master.deployments.values()
                chosen = every if topology is None else [master.by_id_or_name(topology)]
                states = [topology_state(view_of(master, each)) for each in chosen]
                return ClusterState(states, master.drpc_servers)
            case AskAbsent():
                return master.supervisors.absent(time.monotonic())
            case AskHistory(topology, component, seconds):
                history = master.stats[master.by_id_or_name(topology).id].histories.get(component)
                return history.points(seconds, time.time()) if history else []
            case AskTap():
                return _tap(master, master.by_id_or_name(question.topology), question)
            case AskJob(id_):
                if live := master.deployments.get(id_):
                    return JobState(False, master.stats[id_].checkpoints(live.assignment), None)
                return JobState(True, None, master.past(id_).outcome)
            case AskPastState(namespace):
                places = filter(None, (each.state for each in reversed(master.history)))
                return next((each for each in places if each.namespace == namespace), None)
            case AskScaling(topology):
                return _scaling(master, master.by_id_or_name(topology))
            case AskLogs():
                return await self._logs(master, question)
            case AskState() | AskLetters() | ChangeLetters():
                deployment = master.by_id_or_name(question.topology)
                return await access.answer(question, deployment, master.context.settings)

    async def _logs(self, master: Master, question: AskLogs) -> Logs:
        query, since = question.query, question.positions
        if query.daemon is None:
            query = replace(query, topology=_logged_topology(master, query))
        asked: dict[tuple[str, str], Awaitable[LogPage]]
        if query.daemon == "nimbus":
            tls = client_tls(master.context.settings)
            asked = {
                (str(each), each.host): logs.ask_nimbus(each, query, since.get(str(each)), tls)
                for each in {master.context.address, *self._nimbus.nimbuses}
                if query.host in (None, each.host)
            }
        else:
            asked = {
                (hello.id, hello.host): master.supervisor_logs.ask(each, query, since.get(hello.id))
                for each in master.supervisors.live(time.monotonic())
                if query.host in (None, (hello := each.hello).host)
            }
        answer = await logs.collect(asked, since, query.most)
        if not asked:
            where = f" on {query.host}" if query.host else ""
            answer.notes.append(f"No {query.daemon or 'supervisor'} is running{where}")
        return answer


def _logged_topology(master: Master, query: LogQuery) -> str:
    """The id of the topology that `query` names. It may be a removed one, whose logs remain."""
    if not query.topology:
        raise SquallError("Name the topology or the daemon whose logs to show")
    try:
        deployment = master.by_id_or_name(query.topology)
    except NotAliveError:
        return master.past(query.topology).id
    if query.component is not None:
        component_of(deployment, query.component)
    return deployment.id


def _scaling(master: Master, deployment: Deployment) -> Scaling:
    tasks, advice = tasks_by_component(deployment.program), master.autoscalers[deployment.id].advice
    bolts = [
        BoltScaling(
            name, len(tasks[name]), (e.least, e.most) if e.is_automatic else None, advice.get(name)
        )
        for name, e in limits_of(deployment.program).items()
    ]
    return Scaling(bolts, deployment.decisions)


def _tap(master: Master, deployment: Deployment, question: AskTap) -> Samples:
    component = component_of(deployment, question.component)
    fields = {name: stream.fields for name, stream in component.streams.items()}
    if not fields:
        raise SquallError(f"{component.id} declares no stream. Tap a component that sends to it.")
    if question.stream is not None and question.stream not in fields:
        raise SquallError(
            f"{component.id} has no stream {question.stream}. It has {', '.join(fields)}."
        )
    streams, now = fields if question.stream is None else [question.stream], time.time()
    tap_leases = master.stats[deployment.id].tap_leases
    before = tap_leases.taps(now)
    samples = tap_leases.watch(component.id, streams, question.after or now, now)
    if tap_leases.taps(now) != before:
        master.changed.set()
    return Samples(samples, fields, now)
