"""Reading Flux files."""

import json

import pytest

from squall.cluster.settings.resources import CPU, ON_HEAP, requested_in
from squall.projects.flux.reader import read_flux
from squall.stream.errors import SquallError
from squall.stream.topology import Grouping, Input, Stream

FLUX = """
name: sample
config: {when: 2027-01-01, 8080: port}
spouts:
  - id: source
    className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout
    constructorArgs: [[python3, -u, source.py, 3.10, 0755, no], [word]]
    configMethods:
      - {name: setNamedStream, args: [side, [a, b]]}
bolts:
  - id: sink
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[./sink]]
    parallelism: 2
    numTasks: 4
    configMethods:
      - {name: addComponentConfig, args: [mine, [null, 1.5]]}
  - id: unused
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[x]]
streams:
  - {from: source, to: sink, grouping: {type: fields, streamId: side, args: [b]}}
"""
TWICE = "{from: source, to: sink, grouping: {type: ALL, streamId: side}}"
BOMB = "a0: &a0 {k: v}" + "".join(
    f", a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(60)
)
LONG_BOMB = f"a: &a {'x' * 2000}, b: &b [{'*a, ' * 300}], c: [{'*b, ' * 300}]"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "flux.yaml").write_bytes(text.encode(encoding))
    return read_flux(tmp_path / "flux.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_whole(tmp_path, encoding):
    name, conf, topology, left_out, _ = read(tmp_path, FLUX.replace("\n", "\r\n"), encoding)
    source, sink = topology.components
    assert (name, conf, left_out) == ("sample", {"when": "2027-01-01", "8080": "port"}, ["unused"])
    assert source.argv == ("python3", "-u", "source.py", "3.10", "0755", "no")
    assert source.streams == {"default": Stream(("word",)), "side": Stream(("a", "b"))}
    assert sink.inputs == (Input("source", "side", Grouping.FIELDS, ("b",)),)
    assert (sink.parallelism, json.loads(sink.json_conf)) == (
        2,
        {"mine": [None, 1.5], "topology.tasks": 4},
    )


def test_loads_are_requests_unless_they_are_fluxs_value_for_unset(tmp_path):
    loads = "cpuLoad: 50\n    onHeapMemoryLoad: 256\n    offHeapMemoryLoad: -1"
    _, sink = read(tmp_path, FLUX.replace("numTasks: 4", loads)).topology.components
    assert requested_in(json.loads(sink.json_conf)) == {CPU: 50, ON_HEAP: 256}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("parallelism", "paralelism", "unknown field `paralelism` - at `bolts[0]`"),
        ("name: sample", "", "has no `name`"),
        ("to: sink", "to: snk", "non-existent component [snk]"),
        ("type: fields", "type: CUSTOM", "has grouping CUSTOM"),
        (", args: [b]", "", "names none in `args`"),
        ("args: [b]", "args: [z]", "bolt [sink] groups by non-existent fields ['z']"),
        ("spouts.FluxShellSpout", "Mine", "spout [source] is the Java class"),
        ("[[./sink]]", "[./sink]", "bolt [sink] has wrong constructorArgs: Expected `array`"),
        ("setNamedStream", "setColour", "spout [source] calls setColour"),
        ("[[./sink]]", "[{ref: nope}]", "bolt [sink] refers to [nope], which is not among"),
        ("numTasks: 4", "factory: make", "bolt [sink] is made by the Java method make"),
        ("name: sample", "name: a\ntopologySource: {className: T}", "`topologySource` is Java"),
        ("name: sample", "name: a\nincludes: [{file: no.yaml}]", "includes no.yaml, and there is"),
        ("streams:", f"streams:\n  - {TWICE}", "bolt [sink] subscribes twice to stream [side]"),
        ("8080: port", "a: &x [*x]", "not valid YAML"),
        ("8080: port", BOMB, "aliases make more than 1,000,000 values"),
        ("8080: port", LONG_BOMB, "aliases make more than 1,000,000 values"),
        ("8080: port", "a: !!timestamp [x]", "not valid YAML"),
        ("8080: port", r'a: "\ud800"', "line 3: not valid YAML: an escape gives half"),
        ("mine, [null, 1.5]", "mine", "bolt [sink] has wrong args for addComponentConfig"),
        ("8080: port", "a: !!int x", "not valid YAML"),
        ("parallelism: 2", "parallelism:\xa02", "non-breaking space"),
        ("spouts:", "\tspouts:", "line 4: not valid YAML"),
        ("name: sample", "name: !!python/name:os.system ''", "not valid YAML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(SquallError) as caught:
        read(tmp_path, FLUX.replace(old, new))
    assert "flux.yaml" in str(caught.value) and message in str(caught.value)


def test_numbers_are_those_that_storm_reads(tmp_path):
    text = FLUX.replace("8080: port", "n: [1e-3, 1.5e3, 1E5, -.5, 1e, e5, 1.2.3, 09, '1e3']")
    _, conf, topology, *_ = read(tmp_path, text.replace("3.10", "1e3"))
    assert conf["n"] == [0.001, 1500.0, 100_000.0, -0.5, "1e", "e5", "1.2.3", "09", "1e3"]
    assert "1e3" in topology.component("source").argv


def test_a_character_may_be_escaped_as_in_json(tmp_path):
    assert read(tmp_path, FLUX.replace("sample", json.dumps("a🌀"))).name == "a🌀"


def test_a_tab_may_follow_a_value(tmp_path):
    text = FLUX.replace("sample", "sample \t").replace("parallelism: 2", "parallelism: 2\t# two")
    assert read(tmp_path, text) == read(tmp_path, FLUX)


@pytest.mark.parametrize(("word", "name"), [("yes", "sample"), ("Off", "no")])
def test_a_switch_takes_any_of_yamls_booleans(tmp_path, word, name):
    (tmp_path / "common.yaml").write_text(FLUX)
    text = f"name: no\nincludes: [{{file: common.yaml, resource: on, override: {word}}}]"
    assert read(tmp_path, text).name == name


def test_a_file_that_is_not_utf_8_or_is_too_large_is_refused(tmp_path):
    with pytest.raises(SquallError, match="line 2: not UTF-8"):
        read(tmp_path, FLUX.replace("sample", "café"), "latin-1")
    with pytest.raises(SquallError, match="larger than the limit"):
        read(tmp_path, FLUX + "#" * (4 << 20))


def with_components(components, arguments="[{ref: it}]"):
    return FLUX.replace("[[./sink]]", arguments) + f"components: [{components}]"


def test_components_are_built_only_when_referred_to(tmp_path):
    components = """
      {id: java, className: com.example.Mine},
      {id: version, className: java.lang.String, constructorArgs: [3.10]},
      {id: it, className: java.util.ArrayList, constructorArgs: [[./sink]],
       configMethods: [{name: add, args: [{ref: version}]}]}"""
    text = with_components(components, "[{ref: it}, {reflist: [version]}]")
    sink = read(tmp_path, text).topology.component("sink")
    assert (sink.argv, sink.streams) == (("./sink", "3.10"), {"default": Stream(("3.10",))})


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("com.example.Mine", "component [it], which is the Java class com.example.Mine"),
        ("java.util.ArrayList, constructorArgs: [{ref: it}]", "in a circle"),
        ("java.util.ArrayList, configMethods: [{name: clear}]", "calls clear with 0 argument(s)"),
        ("java.lang.Integer, constructorArgs: [ten]", "has wrong constructorArgs: Expected `int`"),
    ],
)
def test_a_component_that_cannot_be_built_is_named(tmp_path, rest, message):
    with pytest.raises(SquallError) as caught:
        read(tmp_path, with_components(f"{{id: it, className: {rest}}}"))
    assert message in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_filters_fill_in_what_they_know(tmp_path, monkeypatch, caplog, encoding):
    monkeypatch.setenv("STAGE", "live")
    properties = 'first = é\\u00e9\r\nlist: ["a", \\\r\n  "b"]\r\n'
    (tmp_path / "my.properties").write_bytes(properties.encode(encoding))
    words = "'${first}-${list[1]}-${ENV-STAGE}', '${HOME}', '${not.given}'"
    (tmp_path / "flux.yaml").write_text(FLUX.replace("./sink", words) + "# ${in.comment}")
    definition = read_flux(tmp_path / "flux.yaml", tmp_path / "my.properties", env_filter=True)
    assert definition.topology.component("sink").argv == ("éé-b-live", "${HOME}", "${not.given}")
    assert caplog.messages[-1].endswith("gives not.given a value")

    (tmp_path / "flux.yaml").write_text("name: ${list[2]}")
    with pytest.raises(SquallError, match=r"\$\{list\[2\]\} is not an item of"):
        read_flux(tmp_path / "flux.yaml", tmp_path / "my.properties")


def test_an_include_is_also_looked_for_beside_the_file(tmp_path, caplog):
    (tmp_path / "common.yaml").write_text(FLUX + "includes: [{file: deeper.yaml}]")
    definition = read(tmp_path, "name: mine\nincludes: [{file: common.yaml}]")
    assert (definition.name, len(definition.topology.components)) == ("mine", 2)
    assert "includes of an included file are ignored" in caplog.text
