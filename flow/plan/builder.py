"""The steps that a flow has been given so far."""

from collections.abc import Mapping
from typing import Any, TypeVar

from squall.flow.plan.checks import check_count
from squall.flow.plan.graph import Graph
from squall.flow.plan.names import check_name
from squall.flow.plan.steps import Step
from squall.sdk.specs import checked_config, mistake, users_line

S = TypeVar("S", bound=Step)


class Builder:
    def __init__(self, config: Mapping[str, Any] | None = None, tasks: int | None = None) -> None:
        """`config` is the topology's conf. `tasks` is how many run each source and keyed step, by
        default as many as this host has cores."""
        check_count(tasks, "tasks")
        self.config, self.tasks = checked_config(config), tasks
        self.steps: list[Step] = []
        self._where = users_line()

    def add(self, step: S) -> S:
        check_name(step.name)
        check_count(step.tasks, "tasks")
        if not all(each in self.steps for each in step.parents):
            raise mistake(f"this {step.kind} takes a stream of another Flow")
        self.steps.append(step)
        return step

    def graph(self) -> Graph:
        if not self.steps:
            raise mistake("this flow reads nothing. Begin with flow.read(...).", self._where)
        return Graph(self.steps)
