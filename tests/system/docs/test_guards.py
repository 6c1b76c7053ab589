"""No program in the docs or in examples/ is without a test."""

import ast
import re
from pathlib import Path

from jars import ROOT

OTHER_LANGUAGES = {"sh", "console", "text", "json"}
NOT_PROGRAMS = [
    # A diagram and a message, which have no language.
    ("docs/architecture.md", "--Thrift-->"),
    ("docs/limits.md", "(topology.task.max.memory.mb)"),
    # YAML that configures a daemon or Prometheus.
    ("docs/deployment.md", "storm.zookeeper.servers:"),
    ("docs/monitoring.md", "scrape_configs:"),
    ("docs/security.md", "squall.tls.dir:"),
    ("docs/security.md", "ui.token:"),
]
RUN_ELSEWHERE = {
    ("docs/sql.md", "CREATE TABLE squall_sink_markers"): (
        "test_without_the_right_to_its_markers_it_does_not_start"
    ),
    ("docs/tutorial.md", "flow = Flow()"): "test_the_tutorial",
    ("docs/tutorial.md", "def test_only_errors_count("): "test_the_tutorial",
    ("docs/tutorial-bolts.md", "class Errors("): "test_the_tutorial",
    ("docs/tutorial-bolts.md", "def test_only_errors_pass("): "test_the_tutorial",
    ("docs/tutorial-bolts.md", "class Phrases("): "test_the_tutorial",
}
EXAMPLES = {
    "access-log": "test_the_example_runs_as_it_is",
    "click-stream": "test_the_click_stream_example_runs_as_it_is",
    "kafka-count": "test_the_kafka_example_counts_each_key",
    "node-drpc": "test_the_node_example_and_drpc_client",
    "node-wordcount": "test_run_ends_on_ctrl_c_with_every_tuple_acked_and_no_process_left",
    "compose": "test_the_compose_file_runs",
    "kubernetes": "test_the_kubernetes_pods_run",
    "reach": "test_the_reach_example_by_the_command_that_run_prints",
    "wordcount": "test_run_counts_the_words_of_a_real_text",
}


def block_calls():
    """Read from the source, so that it does not matter which tests are selected."""
    for path in Path(__file__).parent.glob("test_*.py"):
        for test in ast.parse(path.read_text()).body:
            if isinstance(test, ast.FunctionDef) and test.name.startswith("test_"):
                for node in ast.walk(test):
                    match node:
                        case ast.Call(ast.Name("block"), [ast.Constant(page), ast.Constant(code)]):
                            yield page, code


def test_every_block_has_a_test(blocks, block):
    known = {block(*each) for each in [*block_calls(), *RUN_ELSEWHERE, *NOT_PROGRAMS]}
    programs = [each for each in blocks if each.language not in OTHER_LANGUAGES]
    assert [f"{each.page}:{each.line}" for each in programs if each not in known] == []


def test_every_example_has_a_test():
    folders = {path.parent.name for path in ROOT.glob("examples/*/*") if path.is_file()}
    assert folders - {"systemd"} == set(EXAMPLES)


def test_the_tests_named_here_exist_and_name_their_programs():
    sources = [path.read_text() for path in ROOT.glob("tests/**/test_*.py")]
    paths = [(page, test) for (page, _), test in RUN_ELSEWHERE.items()]
    paths += [(f"examples/{name}", test) for name, test in EXAMPLES.items()]
    for path, test in paths:
        defining = [each for each in sources if re.search(rf"^def {test}\(", each, re.M)]
        assert any(path in each for each in defining), f"{test} does not run {path}"
