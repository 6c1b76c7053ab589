"""How tuples get to and from each task's code, and why."""

from squall.cluster.protocol.questions import ComponentState, TaskState


def path_of(component: ComponentState, task: TaskState) -> str | None:
    """One of "native", "wire", "jvm" and "worker". None until the task's process has started."""
    if component.runs_in != "process":
        return component.runs_in
    return task.path[0] if task.path else None


def reasons(component: ComponentState) -> list[str]:
    tasks: dict[tuple[str, str], list[int]] = {}
    for task in component.tasks:
        if task.path:
            tasks.setdefault(task.path, []).append(task.id)
    sentences = []
    for (path, reason), ids in tasks.items():
        who = (
            "Each task" if len(ids) == len(component.tasks) else f"Task {', '.join(map(str, ids))}"
        )
        sentences.append(f"{who} takes the {path} path, because {reason}.")
    return sentences
