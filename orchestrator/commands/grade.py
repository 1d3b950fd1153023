"""`grade`: the gate alone, with no worker and nothing stored."""

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.agents.caller import MemoryRecorder
from orchestrator.commands.merge_base import MergeBase, merge_base
from orchestrator.gate.gate import needs_tests
from orchestrator.gate.verdict import needs_judge
from orchestrator.loading.forms import PathLike, Task, WorkflowChoice
from orchestrator.loading.task_list import Loaded, TaskInput, load
from orchestrator.loop.disputes import with_disputes
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import (
    NeedsPerson,
    NoVerdict,
    OrchestratorError,
    Pause,
    SetupError,
    UnusableWork,
)
from orchestrator.model.event import Worked
from orchestrator.model.grade import Baseline, Grade
from orchestrator.project import Project
from orchestrator.runs.external import require_gate
from orchestrator.runs.rework import capture
from orchestrator.system.capacity import command_times
from orchestrator.system.files import git_root
from orchestrator.system.secrets import mask
from orchestrator.workspace.workspaces import Workspaces

IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
MERGEABLE = (
    "Make a change to this repository that is ready to merge. It is correct and complete, has tests for any "
    "behaviour that it changes, and follows the repository's conventions. If its report holds commit "
    "messages, it does what they say."
)
"""The bar for a change with no task. Its own messages are no task, since a task can lift protection."""

Take = Callable[[Workspaces], Awaitable[Artifact]]


async def grade(
    project: Project,
    artifact: PathLike,
    bar: str | None,
    task: Task | PathLike | None,
    keys: dict[str, Any],
    workflow: WorkflowChoice,
    gate: dict[str, Any],
    base: str | None,
    staged: bool,
) -> Grade:
    """Grade `artifact`. Those of `keys` that are not None go to its task, and of `gate` to its workflow."""
    base = "HEAD" if staged and base is None else base
    bar = MERGEABLE if bar is None and task is None and base is not None else bar
    if (bar is None) == (task is None) or (bar is not None and not bar.strip()):
        raise OrchestratorError("Say what to grade against: give either --bar TEXT or --task FILE.")
    path, text = (None, artifact) if isinstance(artifact, str) else (Path(artifact), None)
    async with nullcontext() if base is None else merge_base(project, path, base) as start:
        named, reference = partial(_named, start), keys["reference"]
        shown = {"from": named(reference)} if isinstance(reference, os.PathLike) else reference
        keys = _given(keys | {"reference": shown})
        gate, workflow = _given(gate | {"rubric": named(gate["rubric"])}), named(workflow)
        asked = {"id": "grade", "prompt": bar or "-", **_about(start.copy if start else path), **keys}
        loaded = _load(project, asked, workflow, gate, start)
        if task is not None:
            source = task if isinstance(task, Task) else Path(named(Path(task)))
            loaded = _overlaid(_load(project, source, workflow, gate, start, "repo" in asked), loaded, keys)
        if start is None:
            return await grade_once(project, loaded, path, text)
        loaded = replace(loaded, task=start.rebased(loaded.task))
        return await _grade(project, loaded, lambda workspaces: start.work(workspaces, loaded.task, staged))


async def grade_once(project: Project, loaded: Loaded, path: Path | None, text: str | None) -> Grade:
    """Put the work at `path`, or `text`, through that task's gate."""
    return await _grade(project, loaded, lambda workspaces: capture(workspaces, loaded.task, path, text))


async def _grade(project: Project, loaded: Loaded, take: Take) -> Grade:
    task, workflow = loaded.task, loaded.workflow
    await require_gate(project, loaded)
    async with project.gate() as gate, project.roster() as roster:
        with _errors_as(OrchestratorError), command_times() as times:
            artifact = await take(gate.workspaces)
            project.report("", "submitted", "")
            baseline = Baseline() if artifact.empty else await gate.baseline(task, workflow)
            submission = await gate.unpack(task, workflow, artifact, baseline)
            evidence = await gate.examine(submission)
        with _errors_as(NoVerdict):
            recorder = MemoryRecorder(task, workflow)
            recorder.record(Worked(seconds=sum(times)))
            if needs_tests(submission, evidence):
                tests = await gate.write_tests(task, workflow, baseline, roster, recorder)
                evidence = with_disputes(await gate.test(submission, evidence, tests), recorder.history)
            if needs_judge(workflow, evidence):
                project.report("", "scored", "")
            result = await gate.grade(submission, evidence, roster, recorder)
    project.report("", "graded", "")
    return result


@contextmanager
def _errors_as(kind: type[OrchestratorError]) -> Iterator[None]:
    """Raise whatever goes wrong as a `kind`, without a pause's remedy, since there is no run to resume."""
    try:
        yield
    except (OrchestratorError, SetupError, UnusableWork, Pause, NeedsPerson, OSError) as error:
        raise kind(mask(str(error))) from None
    except Exception as error:
        raise kind(mask(f"Something broke inside orchestrator. Please report it: {error!r}")) from error


def load_bar(
    project: Project, bar: str, path: Path | None, workflow: WorkflowChoice, gate: dict[str, Any]
) -> Loaded:
    """The task that a quality bar stands for. `gate` overrides keys of the workflow."""
    return _load(project, {"id": "grade", "prompt": bar, **_about(path)}, workflow, gate, None)


def _load(
    project: Project,
    source: TaskInput,
    workflow: WorkflowChoice,
    gate: dict[str, Any],
    base: MergeBase | None,
    in_repo: bool = False,
) -> Loaded:
    here, home = base.folders(project.root) if base else (None, None)
    task_list = load(
        [source],
        root=project.root,
        workflow=workflow,
        overrides=gate | {"phases": []},
        functions=project.functions,
        here=here,
        home=home,
        in_repo=in_repo,
    )
    if len(task_list) != 1:
        raise OrchestratorError(f"{source} holds {len(task_list)} tasks. `grade` takes a file with one.")
    return next(iter(task_list))


def _named(base: MergeBase | None, value: Any) -> Any:
    """An argument that may name a file. With a base, the work's version of that file is not used."""
    if base and (isinstance(value, os.PathLike) or (isinstance(value, str) and Path(value).suffix)):
        value = base.at_base(Path(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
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
    if repo := task.repo or extra.repo:
        link = keys.get("link") or (task.repo.link if task.repo else own.workflow.link)
        repo = repo.model_copy(update={"link": tuple(link)})
    changes = {
        "setup": task.setup or (own.workflow.setup if repo and not task.repo else ()),
        **{name: getattr(extra, name) for name in ("type", "reference", "setup") if name in keys},
        "checks": (*task.checks, *added),
        "services": task.services or extra.services,
        "unprotect": task.unprotect + extra.unprotect,
        "output": task.output or extra.output,
        "repo": repo,
        "needs": (),
    }
    return replace(own, task=task.model_copy(update=changes))
