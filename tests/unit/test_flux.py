"""Reading Flux files, and packaging the code beside them."""

import io
import json
import zipfile

import pytest

from squall.cli.flux import read_flux
from squall.cli.package import package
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


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "flux.yaml").write_bytes(text.encode(encoding))
    return read_flux(tmp_path / "flux.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_whole(tmp_path, encoding):
    name, conf, topology, left_out = read(tmp_path, FLUX.replace("\n", "\r\n"), encoding)
    source, sink = topology.components
    assert (name, conf, left_out) == ("sample", {"when": "2027-01-01", "8080": "port"}, ["unused"])
    assert source.argv == ("python3", "-u", "source.py", "3.10", "0755", "no")
    assert source.streams == {"default": Stream(("word",)), "side": Stream(("a", "b"))}
    assert sink.inputs == (Input("source", "side", Grouping.FIELDS, ("b",)),)
    assert (sink.parallelism, json.loads(sink.json_conf)) == (
        2,
        {"mine": [None, 1.5], "topology.tasks": 4},
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("parallelism", "paralelism", "unknown field `paralelism` - at `bolts[0]`"),
        ("name: sample", "", "missing required field `name`"),
        ("to: sink", "to: snk", "non-existent component [snk]"),
        ("type: fields", "type: CUSTOM", "has grouping CUSTOM"),
        (", args: [b]", "", "names none in `args`"),
        ("args: [b]", "args: [z]", "bolt [sink] groups by non-existent fields ['z']"),
        ("spouts.FluxShellSpout", "Mine", "spout [source] is the Java class"),
        ("[[./sink]]", "[./sink]", "bolt [sink], constructorArgs: Expected `array`"),
        ("setNamedStream", "setColour", "spout [source], setColour: expected"),
        ("8080: port", "a: &x [*x]", "not valid YAML"),
        ("8080: port", "a: !!int x", "not valid YAML"),
        ("parallelism: 2", "parallelism:\xa02", "non-breaking space"),
        ("spouts:", "\tspouts:", "line 4: not valid YAML"),
        ("name: sample", "name: !!python/name:os.system ''", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(SquallError) as caught:
        read(tmp_path, FLUX.replace(old, new))
    assert "flux.yaml" in str(caught.value) and message in str(caught.value)


def packaged(folder, files, limit=1000):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    output = io.BytesIO()
    package(folder / "flux.yaml", output, limit)
    return [name for name in zipfile.ZipFile(output).namelist() if not name.endswith("/")]


def test_a_resources_folder_is_taken_alone(tmp_path):
    assert packaged(tmp_path, ["other.py", "resources/lib/a.py"]) == ["resources/lib/a.py"]


def test_a_projects_folder_is_taken_without_its_private_parts(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    files = ["a.py", ".env", ".env.local", ".git/config", "venv/pyvenv.cfg", "__pycache__/a.pyc"]
    assert packaged(tmp_path, files) == ["resources/a.py"]


def test_a_folder_that_is_too_large_is_refused(tmp_path):
    with pytest.raises(SquallError, match=r"nimbus\.max\.code\.bytes"):
        packaged(tmp_path, ["large.bin"], limit=5)


def test_a_name_that_a_zip_cannot_hold_is_refused(tmp_path):
    (tmp_path / "caf\udce9").touch()
    with pytest.raises(SquallError, match="not UTF-8"):
        packaged(tmp_path, [])
