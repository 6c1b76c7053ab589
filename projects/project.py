"""A topology's file, and the code and requirements that go with it."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from squall.cluster.host import environments, left_out
from squall.cluster.host.archive import RESOURCES, confined
from squall.cluster.host.requirements import UV_CONFIG, lock_of, requirements_in, sources
from squall.cluster.platform import private_file
from squall.cluster.settings.keys import ClusterSettings, Conf, parse
from squall.projects import streamparse as sparse_project
from squall.projects.flux.reader import Definition, read_flux
from squall.projects.package import Contents, Selection, folder_contents, write_zip
from squall.stream.errors import SquallError
from squall.thrift.topology import from_thrift

_USUAL_FILES = "topology.py", "topology.yaml", "topology.yml"
_REQUIREMENTS_KEY = "topology.python.requirements"


@dataclass(frozen=True)
class Choices:
    """What the command line says about which topology to read, and how."""

    file: Path | None
    name: str | None = None
    environment: str | None = None
    filter_file: Path | None = None
    env_filter: bool = False
    jar: Path | None = None  # with the Java classes that the topology names


@dataclass(frozen=True)
class Project:
    choices: Choices
    file: Path
    name: str  # the topology's name, unless the file sets one
    root: Path  # holds the requirements
    code: Path  # becomes the tasks' working directory
    requirements: str | None  # below `root`, and at the same place in the packed code
    conf: Conf = field(default_factory=dict)  # the topology's own conf overrides this
    client_conf: Conf = field(default_factory=dict)  # where its Nimbus is
    environment: str | None = None
    serializer: str | None = None
    overrides: Conf = field(default_factory=dict)  # from the command line

    def load(self) -> Definition:
        definition = self._read_python() if self.file.suffix == ".py" else self._read_flux()
        needs = {_REQUIREMENTS_KEY: self.requirements} if self.requirements else {}
        conf = needs | self.conf | definition.conf
        final = (conf | self.overrides).get(_REQUIREMENTS_KEY)  # the topology may name its own
        if final and isinstance(final, str):
            self._check_requirements(str(confined(final)))
        return definition._replace(name=self.choices.name or definition.name, conf=conf)

    def _check_requirements(self, name: str) -> None:
        """Refuse what would make a supervisor install other packages than the user has."""
        asyncio.run(environments.check_lock(self.root, name))
        is_left_out = (self.root / UV_CONFIG).is_file() and Path(UV_CONFIG) not in self.contents()
        if is_left_out and not lock_of(self.root, name):
            raise SquallError(
                f"A .gitignore file lists {UV_CONFIG}, so it would not be uploaded, and packages "
                "could come from the wrong index. Stop ignoring it, or move it to ~/.config/uv/ "
                "here and on each supervisor."
            )

    def _read_flux(self) -> Definition:
        choices = self.choices
        file = choices.file or self.file
        if choices.jar:
            from squall.projects.java.flux import read_with_jar

            return read_with_jar(file, choices.jar, choices.filter_file, choices.env_filter)
        return read_flux(file, choices.filter_file, choices.env_filter)

    def _read_python(self) -> Definition:
        from squall.projects.python_file import python_for, read_python

        python = sys.executable
        if self.requirements:
            self._check_requirements(self.requirements)
            try:
                python = python_for(self.contents(), self.requirements)
            except SquallError as error:
                notes = self._left_out_sources(self.requirements)
                raise SquallError("\n".join([str(error), *notes])) from None
        conf, original = read_python(self.file, self.code, python, self.environment, self.overrides)
        if self.serializer:
            sparse_project.set_serializer(original, self.serializer)
        topology = from_thrift(original)
        java = [f"{each} ({each.java})" for each in topology.components if each.java]
        if java and not self.choices.jar:
            raise SquallError(
                f"The classes of {', '.join(java)} must come in a jar: add --jar FILE"
            )
        return Definition(conf.pop("topology.name", self.name), conf, topology, [], original)

    def _left_out_sources(self, requirements: str) -> list[str]:
        """A sentence for each left-out file or folder that the requirements refer to."""
        missing = set(sources(self.root, requirements)) - self.contents().keys()
        paths = {str(each) for path in missing for each in (path, *path.parents)}
        reasons = folder_contents(self.root, everything=False).left_out
        return [left_out.describe(path, reasons[path]) for path in sorted(paths & reasons.keys())]

    def contents(self) -> Contents:
        return self._select_files().contents

    def _select_files(self) -> Selection:
        if self.choices.jar and not self.code.is_dir():
            return Selection({}, {})
        # A `resources` folder exists only to be uploaded, so nothing in it is left out.
        everything = self.code == self.file.parent / RESOURCES
        contents, reasons = folder_contents(self.code, everything, self.root)
        if (
            jar := self.choices.jar
        ):  # its files are packed beside these, so leave the jar itself out
            contents = {name: path for name, path in contents.items() if path != jar.absolute()}
        if self.file.suffix == ".py" and self.file.is_relative_to(self.code):
            contents[self.file.relative_to(self.code)] = self.file  # even if git ignores it
        if self.requirements and (self.root / self.requirements).is_file():
            for name in filter(None, [self.requirements, lock_of(self.root, self.requirements)]):
                contents[Path(name)] = self.root / name  # even if git ignores it
            if self.root != self.code:
                others = folder_contents(self.root, everything=False).contents
                named = sources(self.root, self.requirements)
                contents |= {name: others[name] for name in named if name in others}
        return Selection(contents, reasons)

    @contextmanager
    def packaged(self, conf: Conf) -> Iterator[IO[bytes]]:
        with private_file() as archive:
            limit = parse(ClusterSettings, conf).max_code_bytes
            write_zip(self._select_files(), RESOURCES, archive, limit, self.choices.jar)
            archive.seek(0)
            yield archive


def find_project(choices: Choices, overrides: Conf) -> Project:
    project = _find(choices)
    name = (project.conf | overrides).get(_REQUIREMENTS_KEY, project.requirements)
    return replace(project, requirements=str(confined(name)) if name else None, overrides=overrides)


def _find(choices: Choices) -> Project:
    if choices.file and choices.file.is_dir():
        choices = replace(choices, file=_only_file(choices.file))
    file = (choices.file or _only_file()).absolute()
    file.stat()
    folder = file.parent
    if file.suffix == ".clj":
        raise SquallError(sparse_project.about_clojure(choices.file or file))
    if file.suffix == ".py":
        for root in file.parents:
            config = sparse_project.read_config(root)
            if config and (root / config.topology_specs).resolve() == folder.resolve():
                return _of_streamparse(choices, file, root, config)
    is_apart = file.suffix != ".py" and (choices.jar or (folder / RESOURCES).is_dir())
    code = folder / RESOURCES if is_apart else folder
    name = folder.resolve().name if file.name in _USUAL_FILES else file.stem
    return Project(
        *(choices, file, name.replace(".", "-"), code, code, requirements_in(code)),
        environment=choices.environment,
    )


def _only_file(folder: Path = Path()) -> Path:
    config = sparse_project.read_config(folder)
    if config:
        specs = folder / config.topology_specs
        found = sorted(specs.glob("[!_]*.py")) or sorted(specs.glob("*.clj"))[:1]
    else:
        found = [folder / each for each in _USUAL_FILES if (folder / each).is_file()]
    if len(found) != 1:
        these = ", ".join(map(str, found)) or f"there is no {' or '.join(_USUAL_FILES[:2])} here"
        raise SquallError(f"Name the topology's file: {these}")
    return found[0]


def _of_streamparse(
    choices: Choices, file: Path, root: Path, config: sparse_project.Config
) -> Project:
    name, environment = config.environment(choices.environment)
    listed = Path(config.virtualenv_specs, f"{environment.virtualenv_name or file.stem}.txt")
    is_built = environment.use_virtualenv and (root / listed).is_file()
    return Project(
        *(choices, file, file.stem, root, root / sparse_project.CODE),
        requirements=str(listed) if is_built else None,
        conf=environment.conf,
        client_conf={"nimbus.host": environment.nimbus} if environment.nimbus else {},
        environment=name,
        serializer=environment.serializer or config.serializer,
    )
