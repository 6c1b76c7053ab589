"""What a flow leaves to the conf, and what a test of it reads."""

from squall.flow import Files, Flow
from squall.testing import FlowTester, collect


def test_the_conf_gives_a_path_that_is_left_out(tmp_path):
    for name in "default", "given":
        (tmp_path / name).write_text(f"{name}\n")
    flow = Flow(config={"file.path": str(tmp_path / "default")})
    lines = flow.read(Files(format="text"))
    with FlowTester(flow, lines, real=[lines], conf={"file.path": str(tmp_path / "given")}) as own:
        own.end_input()
        assert own.results(lines) == ["given"]


def test_a_generator_that_the_test_replaces_is_not_started():
    started = []

    def numbers():
        started.append(True)
        yield 1

    flow = Flow()
    source = flow.read(numbers)
    assert collect(source, {source: [2]}) == [2]
    with FlowTester(flow, source) as tester:
        tester.feed(source, [3])
        assert tester.results(source) == [3]
    assert not started and collect(source) == [1]
