"""`flow.run()`: runs the flow of the script in progress, on a private cluster."""

import io
import sys
from pathlib import Path
from typing import IO, Any

from squall.cli.run.runner import run_packaged
from squall.cli.submit import checked
from squall.cluster.host.archive import RESOURCES
from squall.cluster.settings.keys import Conf
from squall.flow.plan import steps
from squall.flow.plan.builder import Builder
from squall.flow.plan.topology import topology_of
from squall.flow.tasks.loading import Origin, flow_in
from squall.projects.flux.reader import Definition
from squall.projects.project import Choices, Project
from squall.runtime.imports import name_of
from squall.sdk.specs import mistake
from squall.sdk.topology import model_of


def run_flow(flow: Builder, until_done: bool | None, conf: Conf) -> None:
    file = _file_of(flow)
    origin = Origin(str(file), str(Path.cwd()), sys.argv[1:], sys.path)
    kind = topology_of(flow.graph(), origin, flow.config | conf, flow.tasks)

    def namer(thing: Any, where: str) -> str:
        return name_of(thing).replace("__main__:", f"{file.stem}:")

    own_conf = dict(kind.config)
    name = own_conf.pop("topology.name", file.stem.replace(".", "-"))
    if all(map(_ends, flow.steps)) if until_done is None else until_done:
        conf = {"topology.until.done": True} | conf
    definition = checked(
        Definition(name, own_conf, model_of(kind, None, namer), []), file.name, conf
    )
    # The flow's own tasks import the script where it is. Other components need its folder uploaded.
    has_others = any(isinstance(each, steps.Foreign) for each in flow.steps)
    project = Project(Choices(file), file, name, file.parent, file.parent, None)
    with project.packaged(conf) if has_others else _empty_archive() as archive:
        run_packaged(definition, archive, conf, conf, None)


def _file_of(flow: Builder) -> Path:
    """The first module that has the flow as a global, which is usually the script."""
    for module in [sys.modules["__main__"], *sys.modules.values()]:
        names = getattr(module, "__dict__", {})
        if (
            any(each is flow for each in names.values())
            and Path(names.get("__file__") or "").is_file()  # it may be "<stdin>"
            and flow_in(module)
        ):
            return Path(names["__file__"]).absolute()
    raise mistake(
        "tasks import the flow from its file, so it must be a variable at the top level of a file. "
        "In a test or a notebook, use squall.testing.collect."
    )


def _ends(step: steps.Step) -> bool:
    if isinstance(step, steps.Read):
        return step.source.reader().ends
    return bool(step.parents) and not isinstance(step, steps.Serve)


def _empty_archive() -> IO[bytes]:
    from zipfile import ZipFile

    with ZipFile(archive := io.BytesIO(), "w") as zipped:
        zipped.mkdir(RESOURCES)
    archive.seek(0)
    return archive
