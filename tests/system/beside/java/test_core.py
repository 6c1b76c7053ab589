"""tests/java/hosted/Core.java: groupings, acking, shell components, Kryo, hooks and the JVM."""

import json
from collections import Counter

import pytest

import jars
from hosted.expected import task_for, task_ids
from hosted.systems import started, total
from topologies import zipped
from waiting import until, until_gone

_OLDER = "2.1.1", "2.2.1", "2.3.0", "2.4.0", "2.5.0", "2.6.4", "2.7.1"
_HEAVY = [
    ("storm", "own-jar"),
    *((f"squall-{version}", "own-jar") for version in _OLDER),
    (f"squall-{_OLDER[0]}", "jar-for-1.2"),
    ("squall", "jar-for-1.2"),
]
pytestmark = pytest.mark.parametrize(
    ("system", "core"),
    [*(pytest.param(*each, marks=pytest.mark.heavy) for each in _HEAVY), ("squall", "own-jar")],
    indirect=True,
)

NUMBERS = list(range(60))
FAILED = [0, 10, 20, 30, 40, 42, 43, 50]
_SIZES = {
    1: "spout squares pairs relay even counted tally json python sender inspector "
    "__metrics_SumConsumer",
    2: "all global custom shuffle local none picky judge __acker",
    3: "fields direct partial meeting",
    4: "receiver",
}
TASKS = task_ids({name: size for size, names in _SIZES.items() for name in names.split()})


def key(number):
    return f"clé {number % 7}"


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def core(request, system, code, reports, tmp_path_factory):
    """The topology, once its spout has heard of every number."""
    lib = jars.old_storm() if request.param == "jar-for-1.2" else system.lib
    folder = tmp_path_factory.mktemp("libraries")
    for name in "jar", "artifact", "classpath":
        (folder / f"{name}.jar").write_bytes(zipped({f"{name}.txt": name}))
    artifacts = {"squall.tests:artifact:1": str(folder / "artifact.jar")}
    reporter = {
        "class": "org.apache.storm.metrics2.reporters.CsvStormReporter",
        "daemons": ["worker"],
        "csv.log.dir": str(reports),
        "report.period": 1,
        "filter": {
            "class": "org.apache.storm.metrics2.filters.RegexFilter",
            "expression": ".*-total",
        },
    }
    reporters = f"{'topology' if system.version >= (2, 3) else 'storm'}.metrics.reporters"
    with system.running(
        code("Core", lib=lib),
        "Core",
        conf={"topology.classpath": str(folder / "classpath.jar"), reporters: [reporter]},
        uploads=[folder / "jar.jar"],
        properties={"storm.dependency.artifacts": json.dumps(artifacts)},
    ) as topology:
        started(topology, "spout", "receiver")
        until(lambda: len(topology.acked() + topology.failed()) >= len(NUMBERS), 120)
        yield topology


def received(core, component, count):
    core.notes(component, "got", count)
    return core.by_task(component, "got")


def test_a_tree_is_acked_unless_a_basic_bolt_throws_or_a_tuple_anchored_to_it_fails(core):
    assert sorted(core.failed()) == FAILED
    assert sorted(core.acked()) == [n for n in NUMBERS if n not in FAILED]
    assert sorted(core.notes("squares", "got", 54)) == [[n, n * n] for n in NUMBERS if n % 10]
    assert sorted(core.notes("judge", "got", 29)) == [[n, n + 1] for n in NUMBERS[::2] if n != 42]


def test_tasks_have_storms_ids(core):
    [names] = core.notes("spout", "tasks")
    own = {name: tasks for name, tasks in TASKS.items() if not name.startswith("__")}
    assert {name: sorted(int(t) for t in names if names[t] == name) for name in own} == own


@pytest.mark.parametrize(
    ("grouping", "choose"),
    [
        ("fields", lambda number, tasks: [task_for(key(number), tasks)]),
        ("all", lambda number, tasks: tasks),
        ("global", lambda number, tasks: tasks[:1]),
        ("direct", lambda number, tasks: [tasks[number // 20]]),
        ("custom", lambda number, tasks: tasks[: number % 3]),
    ],
)
def test_each_task_gets_just_its_own_tuples_in_order(core, grouping, choose):
    expected = {}
    for number in NUMBERS:
        for task in choose(number, TASKS[grouping]):
            expected.setdefault(task, []).append(number)
    assert received(core, grouping, sum(map(len, expected.values()))) == expected


@pytest.mark.parametrize("grouping", ["partial", "shuffle", "local", "none"])
def test_each_tuple_goes_to_the_one_task_that_emit_returned(core, grouping):
    by_task = received(core, grouping, len(NUMBERS))
    told = [(n, t) for n, tasks in core.notes("spout", "sent to") for t in tasks]
    got = sorted((number, task) for task, numbers in by_task.items() for number in numbers)
    assert got == [each for each in told if each[1] in TASKS[grouping]]
    assert [number for number, _ in got] == NUMBERS


def test_a_partial_key_grouping_gives_a_key_at_most_two_tasks(core):
    by_task = received(core, "partial", len(NUMBERS))
    assert max(Counter(k for own in by_task.values() for k in set(map(key, own))).values()) == 2


def test_a_tick_has_storms_form(core):
    assert core.notes("pairs", "tick", 1)[0] == ["__system", -1, [1]]


def test_equal_keys_from_java_and_from_shell_bolts_meet_at_one_task(system, core):
    parsed = "Integer" if system.version >= (2, 6) else "Long"  # Storm changed its JSON parser.
    types = {"spout": "Integer", "relay": parsed, "even": parsed}
    sent = {"spout": NUMBERS, "relay": NUMBERS, "even": NUMBERS[::2]}
    rows = [[source, n, types[source]] for source, numbers in sent.items() for n in numbers]
    by_task = received(core, "meeting", len(rows))
    assert sorted([task, row] for task, own in by_task.items() for row in own) == sorted(
        [task_for(key(row[1]), TASKS["meeting"]), row] for row in rows
    )


def test_a_shell_spout_runs_under_the_logic_of_its_subclass(core):
    assert sorted(core.notes("counted", "ack in Java", 5)) == [0, 1, 2, 3, 4]
    assert sorted(core.notes("counted", "ack", 5)) == [0, 1, 2, 3, 4]
    assert core.notes("tally", "got") == [[0], [1], [2], [3], [4]]


def test_a_shell_bolt_gets_java_values_as_json(core):
    assert core.notes("python", "got", 1) == [["hé 🌀", 1, 2**63 - 1, 1.5, True, None, {"k": [2]}]]


def test_values_go_by_reference_within_a_worker_and_by_kryo_between_workers(core):
    values = ["Integer 1", "Long 2", "Float 3.5", "byte[] [0, -1]", f"BigInteger {10**20}"]
    values += ["HashSet [x]", "Letter letter", "Card letter"]
    [home] = core.notes("sender", "start")
    seen = {(pid == home, is_same, *own) for pid, is_same, own in core.notes("receiver", "got", 4)}
    assert seen == {
        (True, True, *values, "Parcel parcel"),
        (False, False, *values, "Parcel stamped parcel"),
    }


def test_hooks_from_the_conf_see_each_emit_ack_and_fail(core):
    passed = [n for n in NUMBERS if n % 10]
    expected = {
        ("spout", "emit"): NUMBERS,
        ("spout", "ack"): [f"Ticket[number={n}]" for n in NUMBERS if n not in FAILED],
        ("spout", "fail"): [f"Ticket[number={n}]" for n in FAILED],
        ("picky", "execute"): NUMBERS,
        ("picky", "emit"): passed,
        ("picky", "ack"): passed,
        ("picky", "fail"): NUMBERS[::10],
    }
    for (component, event), values in expected.items():
        assert sorted(core.notes(component, f"hook {event}", len(values))) == sorted(values)


def test_a_bolt_can_add_a_hook_to_itself(core):
    assert core.notes("inspector", "own hook", len(NUMBERS)) == NUMBERS


def test_a_consumer_gets_a_bolts_metric(core):
    until(lambda: sum(core.notes("consumer", "inspector")) >= sum(NUMBERS), 60)
    assert sum(core.notes("consumer", "inspector")) == sum(NUMBERS)


def test_a_reporter_gets_a_bolts_counter(core, reports):
    path = until(lambda: next(reports.glob(f"*{core.id}*inspector*-total.csv"), None), 60)
    until(lambda: path.read_text().endswith(f",{sum(NUMBERS)}\n"), 60)


def test_the_jvm_has_its_blobs_libraries_options_and_settings(core):
    [given] = core.notes("inspector", "given")
    [task] = TASKS["inspector"]
    _, port = core.places()[task]
    assert 180 < given.pop("heap") <= 200
    assert given == {
        "blob": "from a blob",
        "libraries": ["jar", "artifact", "classpath"],
        "option": f"{core.id}:{port}",
        "variable": "set",
        "hook has started": True,
        "own setting": "own",
        "default setting": 500,
        "id": core.id,
        "port": port,
    }


def test_a_reported_error_has_its_stack(core):
    error = core.error("picky", "java.lang.IllegalStateException: a complaint")
    assert "\tat Routing$Picky.execute(Routing.java:" in error


def test_counters_are_exact(core):
    expected = {("spout", "acked"): 52, ("spout", "failed"): 8, ("squares", "executed"): 54}
    expected |= {("all", "executed"): 120, ("picky", "failed"): 6}
    until(lambda: {each: total(core, *each) for each in expected} == expected, 120)


def test_a_kill_ends_each_task_and_hook_in_order_and_leaves_no_process(core):
    """It must be the last test of this topology."""
    processes = core.notes("receiver", "start") + core.notes("even", "start")
    core.kill(15)
    assert core.notes("spout", "life", 4) == ["open", "activate", "deactivate", "close"]
    assert core.notes("all", "life", 2) == ["cleanup"] * 2
    core.notes("worker", "life", 4)
    assert list(core.by_task("worker", "life").values()) == [["start", "shutdown"]] * 2
    until_gone(*processes)
