"""`grade`: the gate alone, with no worker and nothing stored."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.agents.caller import MemoryRecorder
from orchestrator.agents.roster import Roster
from orchestrator.gate.judge.judge import ON_RESUMING
from orchestrator.gate.verdict import needs_judge
from orchestrator.loading.batch import Loaded, load
from orchestrator.loading.forms import Check, Task, WorkflowChoice
from orchestrator.model.errors import (
    NeedsPerson,
    NoVerdict,
    OrchestratorError,
    Pause,
    SetupError,
    UnusableWork,
)
from orchestrator.model.grade import Grade
from orchestrator.project import Project
from orchestrator.runs.external import require_gate
from orchestrator.runs.handoffs import capture
from orchestrator.workspace.git import git_root

IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


StrPath = str | os.PathLike[str]


async def grade(
    project: Project,
    artifact: StrPath,
    bar: str | None,
    task: Task | StrPath | None,
    type: str | None,
    workflow: WorkflowChoice,
    rubric: StrPath | Mapping[str, Any] | None,
    judge: str | Callable[..., object] | Mapping[str, Any] | None,
    threshold: float | None,
    reference: StrPath | None,
    checks: Sequence[str | Check],
    unprotect: Sequence[str],
    base: str | None = None,
    staged: bool = False,
    setup: Sequence[str] = (),
    link: Sequence[str] = (),
) -> Grade:
    if (bar is None) == (task is None) or (bar is not None and not bar.strip()):
        raise OrchestratorError("Say what to grade against: give either --bar TEXT or --task FILE.")
    path, text = (None, artifact) if isinstance(artifact, str) else (Path(artifact), None)
    shown = {"from": os.fspath(reference)} if isinstance(reference, os.PathLike) else reference
    keys = _given(type=type, reference=shown, checks=list(checks) or None, unprotect=list(unprotect) or None)
    rubric = os.fspath(rubric) if isinstance(rubric, os.PathLike) else rubric
    gate = _given(rubric=rubric, judge=judge, threshold=threshold)
    loaded = load_bar(project, bar or "-", path, workflow, gate, **keys)
    if task is not None:
        own = load_one(project, task if isinstance(task, Task) else Path(task), workflow, gate)
        loaded = _overlaid(own, loaded, keys)
    return await grade_once(project, loaded, path, text)


async def grade_once(project: Project, loaded: Loaded, path: Path | None, text: str | None) -> Grade:
    """Put the work at `path`, or `text`, through that task's gate."""
    task, workflow = loaded.task, loaded.workflow
    await require_gate(project, loaded)
    async with project.gate() as gate, aclosing(Roster(project.root, project.functions)) as roster:
        artifact = await capture(gate.workspaces, task, path, text)
        project.report("", "submitted", "")
        try:
            submission = await gate.unpack(task, workflow, artifact, await gate.baseline(task, workflow))
            evidence = await gate.examine(submission)
        except (SetupError, UnusableWork) as error:
            raise OrchestratorError(str(error)) from None
        if workflow.judge and needs_judge(workflow, evidence):
            project.report("", "scored", "")
            try:
                async with gate.judge(roster[workflow.judge], MemoryRecorder(task, workflow)) as judge:
                    result = await gate.grade(submission, evidence, judge)
            except (SetupError, Pause, NeedsPerson) as error:
                raise NoVerdict(str(error).removesuffix(ON_RESUMING)) from None
        else:
            result = await gate.grade(submission, evidence, None)
    project.report("", "graded", "")
    return result


def load_bar(
    project: Project, bar: str, path: Path | None, workflow: WorkflowChoice, gate: dict[str, Any], **keys: Any
) -> Loaded:
    """The task that a quality bar stands for. `gate` overrides keys of the workflow."""
    return load_one(project, {"id": "grade", "prompt": bar, **_about(path), **keys}, workflow, gate)


def load_one(
    project: Project, source: Path | Task | Mapping[str, Any], workflow: WorkflowChoice, gate: dict[str, Any]
) -> Loaded:
    overrides: dict[str, Any] = gate | {"phases": []}
    batch = load(
        [source],
        root=project.root,
        workflow=workflow,
        overrides=overrides,
        functions=project.functions,
    )
    if len(batch) != 1:
        raise OrchestratorError(f"{source} holds {len(batch)} tasks. `grade` takes a file with one.")
    return next(iter(batch))


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _about(path: Path | None) -> dict[str, Any]:
    """The task keys that follow from the artifact's path: its file name, type or repository."""
    if path is None:
        return {}
    if not path.exists():
        raise OrchestratorError(
            f"There is no file or folder at {path}. Use `-` to read the work from standard input."
        )
    if not path.is_dir():
        return {"output": path.name} | ({"type": "screenshot"} if path.suffix.lower() in IMAGES else {})
    return {"repo": str(path), "type": "code"} if git_root(path) == path.resolve() else {}


def _overlaid(own: Loaded, flags: Loaded, keys: Mapping[str, Any]) -> Loaded:
    """A task, with what the other arguments add to it."""
    task, extra = own.task, flags.task
    known, names = {check.run for check in task.checks}, {check.name for check in task.checks}
    added = (
        check.model_copy(update={"name": f"{check.name} (added)"}) if check.name in names else check
        for check in extra.checks
        if check.run not in known
    )
    changes = {
        **{name: getattr(extra, name) for name in ("type", "reference") if name in keys},
        "checks": (*task.checks, *added),
        "unprotect": task.unprotect + extra.unprotect,
        "output": task.output or extra.output,
        "repo": task.repo or extra.repo,
        "needs": (),
    }
    return replace(own, task=task.model_copy(update=changes))
