"""Expands one task into the chain of its workflow's phases."""

from collections.abc import Iterator, Sequence

from orchestrator.loading.forms import Phase
from orchestrator.model.task import CheckSpec, TaskSpec

_OF_THE_WORK = ("output", "reference", "json_schema", "required_fields")
"""What describes the finished work, and so not a plan for it."""


def in_phases(task: TaskSpec, phases: Sequence[tuple[Phase, tuple[CheckSpec, ...]]]) -> Iterator[TaskSpec]:
    """The last phase keeps the task's id, so that id always means the work that passed every gate."""
    needs, draft = task.needs, None
    for number, (phase, checks) in enumerate(phases, 1):
        name = task.id if number == len(phases) else f"{task.id}/{phase.name}"
        prompt = f"{phase.instructions.strip()}\n\nThe task:\n{task.prompt}"
        keys: dict[str, object] = {"id": name, "needs": needs, "checks": checks}
        if phase.read_only:
            if task.criteria:
                prompt += "\n\nThe finished work must meet these criteria:\n- " + "\n- ".join(task.criteria)
            keys |= {key: TaskSpec.model_fields[key].default for key in _OF_THE_WORK}
            keys |= {"type": "document", "read_only": True, "criteria": phase.criteria}
            keys["setup"] = task.setup if checks else ()
        else:
            keys |= {"criteria": task.criteria + phase.criteria, "continues": draft}
            draft = name
        yield task.model_copy(update=keys | {"prompt": prompt})
        needs = (*needs, name)
