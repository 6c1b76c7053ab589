"""Judges a candidate with the functions that Nimbus calls at a submit, and prints the result."""

import json
from collections import Counter

import msgspec
from msgspec import Struct

from squall.cli.app import print_json, print_table
from squall.cli.check.sources import Candidate
from squall.cli.terminal import say
from squall.cluster.host import archive
from squall.cluster.host.java.jvm import JavaError
from squall.cluster.host.java.storm_jars import inventory, numbers
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.effects import without_effect
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.settings.masking import shown_command
from squall.cluster.store.records import Program
from squall.nimbus import submission
from squall.stream.errors import SquallError
from squall.stream.layout import components_by_task
from squall.stream.topology import PYTHON_COMMAND, Component


class ComponentVerdict(Struct):
    id: str
    role: str
    tasks: int
    runs_as: str  # java, stock, python or shell
    code: str  # its class or command


class Unused(Struct):
    key: str
    component: str | None  # None for the topology's own conf
    reason: str


class Verdict(Struct, kw_only=True):
    name: str
    refusal: str | None = None  # why no Squall cluster would take it
    workers: int | None = None
    guarantee: str | None = None
    components: list[ComponentVerdict] = []
    needs: list[str] = []  # what the cluster must have first
    without_effect: list[Unused] = []


def judge(candidate: Candidate) -> Verdict:
    try:
        submission.check_name(candidate.name)
        conf = submission.topology_conf({}, json.dumps(candidate.conf))
        program = submission.examine(candidate.topology, conf, candidate.archive)
        if candidate.archive:
            limit = ClusterSettings().max_code_bytes
            submission.check_files(program, archive.check(candidate.archive, limit))
    except SquallError as error:
        return Verdict(name=candidate.name, refusal=str(error))
    components = program.topology.components
    tasks = Counter(components_by_task(program.executors).values())
    confs = {None: conf} | {each.id: parse_json_conf(each.json_conf) for each in components}
    blobs = [f"The blob {key}." for key in program.settings.blobs or ()]
    return Verdict(
        name=candidate.name,
        workers=program.workers_usable,
        guarantee=program.guarantee.level.value,
        components=[
            ComponentVerdict(each.id, each.role, tasks[each.id], *_how_it_runs(each))
            for each in components
        ],
        needs=[*blobs, *_java_needed(program)],
        without_effect=[
            Unused(key, component, reason)
            for component, each in confs.items()
            for key, reason in without_effect(each, program.java is not None).items()
        ],
    )


def _how_it_runs(component: Component) -> tuple[str, str]:
    if component.java:
        return "java", component.java
    if component.stock:
        return "stock", component.stock
    if component.argv[0] == PYTHON_COMMAND:
        return "python", component.argv[-1]
    return "shell", shown_command(component.argv)


def _java_needed(program: Program) -> list[str]:
    """Nimbus asks its supervisors for Java. This can only say what they need, and try this host."""
    if not program.java:
        return []
    version = program.java.storm_version or ""
    try:
        if program.topology.is_trident:
            inventory().check_trident(version)
        here = f"This host has Storm {inventory().for_topology(version).version}."
    except JavaError as error:
        here = f"On this host: {error}"
    wanted = "Storm {}.{}".format(*numbers(version)) if numbers(version) else "Storm"
    return [f"Java and the jars of {wanted}, on each supervisor. {here}"]


def show(verdicts: list[Verdict], as_json: bool) -> None:
    if as_json:
        print_json(msgspec.to_builtins(verdicts))
    elif not verdicts:
        say("No topologies running.")
    for index, verdict in enumerate([] if as_json else verdicts):
        if index:
            say("")
        _show(verdict)


def _show(verdict: Verdict) -> None:
    if verdict.refusal:
        say(f"{verdict.name} would be refused. {verdict.refusal}")
    else:
        say(f"{verdict.name} would run on {verdict.workers} worker(s), {verdict.guarantee}.")
    if verdict.components:
        rows = [(e.id, e.role, e.tasks, e.runs_as, e.code) for e in verdict.components]
        print_table(["Component", "Role", "Tasks", "Runs as", "Code"], rows)
    for need in verdict.needs:
        say(f"Needs: {need}")
    for each in verdict.without_effect:
        where = "" if each.component is None else f" in [{each.component}]"
        say(f"No effect: {each.key}{where}. {each.reason}")
