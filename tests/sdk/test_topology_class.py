"""A mistake in a `Topology` class is reported with its line."""

import pytest

import squall
from squall import Bolt, Spout, Stream
from squall.sdk.topology import model_of
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import Grouping, Input


class Words(Spout):
    outputs = ["word", Stream(["word"], "aimed", direct=True)]

    def next_tuple(self):
        pass


class Sink(Bolt):
    par = 3

    def process(self, tup):
        pass


class Lazy(Bolt):
    pass


class Vague(Sink):
    outputs = "word"


def define(*lines):
    names = globals() | {name: getattr(squall, name) for name in squall.__all__}
    source = "class Job(Topology):\n    words = Words.spec()\n    " + "\n    ".join(lines)
    exec(compile(source, "/somewhere/job.py", "exec"), names)
    return names["Job"]


@pytest.mark.parametrize(
    ("line", "number", "problem"),
    [
        ("s = Sink.spec(inputs={words: Grouping.fields('wrod')})", 3, r"fields \['wrod'\]"),
        ("s = Sink.spec(inputs=[words['other']])", 3, r"no stream \[other\]"),
        ("s = Sink.spec()", 3, "has no inputs"),
        ("s = Sink.spec(inputs=[Words])", 3, "what .spec"),
        ("s = Sink.spec(inputs=[Words.spec()])", 3, "not in this topology"),
        ("s = Sink.spec(inputs={words: 'shuffle'})", 3, "expected a Grouping"),
        ("s = Sink.spec(inputs=words, par=0)", 3, "par must be"),
        ("s = Sink.spec(inputs=words, config={'a': {1}})", 3, "what JSON can carry"),
        ("s = Sink.spec('words', inputs=words)", 3, "twice"),
        ("s = Lazy.spec(inputs=words)", 3, r"Lazy does not define process\(\)"),
        ("s = Vague.spec(inputs=words)", 3, "Vague.outputs must be a list"),
        ("s = JavaBolt.spec(inputs=words)", 3, "needs a full_class_name"),
        ("s = JavaBolt.spec(full_class_name='B', args_list=[[]], inputs=words)", 3, "args_list"),
        ("s = Sink.spec(inputs={words: Grouping.custom(lambda v, t: t)})", 3, "cannot import"),
        ("s = Sink.spec(inputs={words: Grouping.custom(Words().ack)})", 3, "cannot import"),
        ("s = [Sink.spec(inputs=words)]", 1, "list of specs"),
        ("s = Sink", 1, r"must be Sink.spec\(...\)"),
        ("s = Sink.spec(inputs=words),", 1, "comma"),
        ("config = ['a']", 1, "config must be a dict"),
    ],
)
def test_a_mistake_names_its_line(line, number, problem):
    with pytest.raises(InvalidTopologyError, match=f"^job.py, line {number}: .*{problem}"):
        model_of(define(line))


def test_specs_become_components():
    job = define(
        "a = Sink.spec('named', inputs=[words, words['aimed']], config={'key': None})",
        "b = ShellBolt.spec(command='node', script=['-r', 'b.js'], inputs=words, par={'prod': 7})",
    )
    _, named, shell = model_of(job, "prod").components
    assert (named.id, named.parallelism, named.json_conf) == ("named", 3, '{"key": null}')
    assert named.inputs == (Input("words"), Input("words", "aimed", Grouping.DIRECT))
    assert (shell.argv, shell.parallelism) == (("node", "-r", "b.js"), 7)
    with pytest.raises(InvalidTopologyError, match=r"line 4: .* environment beta"):
        model_of(job, "beta")
