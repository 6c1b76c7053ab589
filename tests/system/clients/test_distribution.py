"""The sdist and the wheel are whole, although src/squall reaches the source through links."""

import shutil
import subprocess
import sys
import tomllib
import zipfile

from packaging.requirements import Requirement

from jars import ROOT


def test_the_wheel_that_is_built_from_the_sdist_has_every_file(tmp_path):
    clone = tmp_path / "clone"
    leftovers = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, clone, symlinks=True, ignore=leftovers)
    # `uv build` makes the sdist, and then the wheel from that.
    command = ["uv", "build", "--quiet", "--python", sys.executable, "--out-dir", tmp_path, clone]
    subprocess.run(command, check=True)
    expected = {"squall/__init__.py", "squall/py.typed"}
    for folder in {init.parent for init in clone.glob("*/__init__.py")}:
        files = [each for each in folder.rglob("*") if each.is_file()]
        expected |= {f"squall/{each.relative_to(clone)}" for each in files}
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_no_extra_names_squall_and_all_agree_on_their_libraries():
    """An installer might look Squall's name up in a public index, where it is not ours."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert "squall" not in {Requirement(e).name.lower() for each in extras.values() for e in each}
    for extra in "avro", "files", "parquet", "postgres", "s3", "sql":
        assert set(extras[extra]) <= set(extras["test"])
    assert [each.replace("[avro]", "") for each in extras["avro"]] == extras["kafka"]
    assert set(extras["files"]) <= set(extras["s3"])
    assert set(extras["postgres"]) <= set(extras["sql"])
