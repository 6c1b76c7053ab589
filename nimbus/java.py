"""What Storm's Nimbus does for a topology with Java components. No class is loaded for it."""

import asyncio
import re
from collections import Counter
from itertools import count
from typing import Any

from squall.cluster.host.java.storm_jars import version_problem
from squall.cluster.protocol.messages import JavaReply, JavaRequest
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import Conf, SettingError, TopologySettings, parse
from squall.cluster.store.records import RELEASE
from squall.nimbus.supervisors import Registration, Supervisors
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import Topology

_REGISTER, _DECORATORS = "topology.kryo.register", "topology.kryo.decorators"
_CONSUMERS = "topology.metrics.consumer.register"
_ANSWER_SECS = 10.0
_UUID = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")


def check_version(topology: Topology, storm_version: str | None) -> None:
    if problem := version_problem(storm_version):
        raise _refusal(topology, problem)


def _refusal(topology: Topology, problem: str) -> InvalidTopologyError:
    concerned = ", ".join(f"{each} ({each.java})" for each in topology.components if each.java)
    return InvalidTopologyError(f"These components need a JVM: {concerned}. {problem}")


def single_use_blobs(thrift_topology: Any) -> set[str]:
    """Storm's client uploads `--jars` anew for each submit, under a key with a UUID in it."""
    return set(filter(_UUID.search, thrift_topology.dependency_jars or ()))


def with_kryo_merged(topology: Topology, conf: Conf) -> Conf:
    """Every task needs the same registrations, because their order gives each class its id."""
    registered: dict[str, str | None] = {}
    decorators: list[str] = []
    for each in [*(parse_json_conf(each.json_conf) for each in topology.components), conf]:
        entries = each.get(_REGISTER) or []
        for entry in [entries] if isinstance(entries, dict) else _list(entries, _REGISTER):
            registered |= entry if isinstance(entry, dict) else {_name(entry, _REGISTER): None}
        decorators += [_name(e, _DECORATORS) for e in _list(each.get(_DECORATORS), _DECORATORS)]
    return conf | {_REGISTER: registered, _DECORATORS: sorted(set(decorators))}


def system_tasks(conf: Conf) -> dict[str, int]:
    """The tasks of Storm's own components. Squall runs none of them, but they take up task ids.

    A stateful bolt stores its state under its task id, so the ids must be those that Storm gave.
    """
    settings = parse(TopologySettings, conf)
    ackers = settings.old_ackers if settings.ackers is None else settings.ackers
    loggers = conf.get("topology.eventlogger.executors", 0)
    tasks = {
        "__acker": settings.workers if ackers is None else ackers,
        "__eventlogger": settings.workers if loggers is None else loggers,
    }
    seen: Counter[str] = Counter()
    for consumer in _list(conf.get(_CONSUMERS), _CONSUMERS):
        name = _name(consumer.get("class") if isinstance(consumer, dict) else None, _CONSUMERS)
        seen[name] += 1
        suffix = f"#{seen[name]}" if seen[name] > 1 else ""
        tasks[f"__metrics_{name}{suffix}"] = consumer.get("parallelism.hint", 1)
    if wrong := [name for name, each in tasks.items() if type(each) is not int or each < 0]:
        raise SettingError(f"The number of tasks for Storm's {wrong[0]} is not a whole number")
    return {name: min(each, settings.max_tasks or each) for name, each in tasks.items()}


def _list(value: Any, key: str) -> list[Any]:
    if not isinstance(value, list | None):
        raise SettingError(f"{key} must be a list")
    return value or []


def _name(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise SettingError(f"Each entry of {key} must name a class")
    return value


class JavaChecks:
    """Asks the supervisors whether they have a JVM and Storm's jars. Nimbus needs neither."""

    def __init__(self, supervisors: Supervisors) -> None:
        self._supervisors = supervisors
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[str | None]] = {}

    async def check(self, topology: Topology, storm_version: str | None) -> None:
        """Any supervisor may be given a Java task, so refuse if one says that it cannot run it."""
        asked = [e for e in self._supervisors.connected() if e.slots and not e.hello.is_proxy]
        # A supervisor of another release gets no new program, and may not know the question.
        asked = [each for each in asked if each.hello.release == RELEASE]
        asks = (self._ask(each, storm_version, topology.is_trident) for each in asked)
        answers = await asyncio.gather(*asks)
        hosts: dict[str, list[str]] = {}
        for each, problem in zip(asked, answers, strict=True):
            if problem:
                hosts.setdefault(problem, []).append(each.hello.host)
        if hosts:
            raise _refusal(topology, " ".join(f"On {', '.join(hosts[e])}: {e}" for e in hosts))

    async def _ask(
        self, supervisor: Registration, version: str | None, is_trident: bool
    ) -> str | None:
        """A supervisor that does not answer is no reason to refuse."""
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._supervisors.send(supervisor.hello.id, JavaRequest(number, version, is_trident))
        try:
            return await asyncio.wait_for(self._waiting[number], _ANSWER_SECS)
        except TimeoutError:
            return None
        finally:
            del self._waiting[number]

    def on_reply(self, reply: JavaReply) -> None:
        if (waiting := self._waiting.get(reply.number)) and not waiting.done():
            waiting.set_result(reply.problem)
