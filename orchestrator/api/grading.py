"""The gate alone. It is the loop's own gate, on a task with an external worker and a journal in memory."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.api.driving import blocking
from orchestrator.api.external import External
from orchestrator.gate.judge.judge import ON_RESUMING
from orchestrator.loading.batch import Loaded, load
from orchestrator.loading.forms import Check, Task, WorkflowChoice
from orchestrator.model.errors import NoVerdict, OrchestratorError
from orchestrator.model.grade import Grade
from orchestrator.model.status import State
from orchestrator.workspace.git import git_root

IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
StrPath = str | os.PathLike[str]


class Grading(External):
    """`grade`."""

    async def agrade(
        self,
        artifact: StrPath,
        *,
        bar: str | None = None,
        task: Task | StrPath | None = None,
        type: str | None = None,
        workflow: WorkflowChoice = None,
        rubric: StrPath | Mapping[str, Any] | None = None,
        judge: str | Callable[..., object] | Mapping[str, Any] | None = None,
        threshold: float | None = None,
        reference: StrPath | None = None,
        checks: Sequence[str | Check] = (),
        unprotect: Sequence[str] = (),
    ) -> Grade:
        """Grade work against a quality `bar` or a `task`, with no worker, and store nothing.

        A `str` artifact or reference is the text itself. A `Path` is a file, a folder, or a git checkout,
        whose uncommitted change is the work. Raises `NoVerdict` when the judge broke.
        """
        if (bar is None) == (task is None) or (bar is not None and not bar.strip()):
            raise OrchestratorError("Say what to grade against: give either --bar TEXT or --task FILE.")
        path, text = (None, artifact) if isinstance(artifact, str) else (Path(artifact), None)
        shown = {"from": os.fspath(reference)} if isinstance(reference, os.PathLike) else reference
        keys = _given(
            type=type, reference=shown, checks=list(checks) or None, unprotect=list(unprotect) or None
        )
        rubric = os.fspath(rubric) if isinstance(rubric, os.PathLike) else rubric
        gate = _given(rubric=rubric, judge=judge, threshold=threshold)
        loaded = self._one({"id": "grade", "prompt": bar or "-", **_about(path), **keys}, workflow, gate)
        if task is not None:
            own = self._one(task if isinstance(task, Task) else Path(task), workflow, gate)
            loaded = _overlaid(own, loaded, keys)
        with self._in_memory() as scratch:
            status = await scratch._begin(replace(loaded, workflow=loaded.workflow.replace(on_handoff=None)))
            await scratch.asubmit(status, path, text=text)
            log = scratch.log(status)
        if grade := log.history[0].grade:
            return grade
        unready = log.cause == "setup" and State.JUDGING not in log.path
        raise (OrchestratorError if unready else NoVerdict)((log.reason or "").removesuffix(ON_RESUMING))

    grade = blocking(agrade)

    def _one(
        self, source: Path | Task | Mapping[str, Any], workflow: WorkflowChoice, gate: dict[str, Any]
    ) -> Loaded:
        overrides: dict[str, Any] = gate | {"phases": []}
        batch = load(
            [source],
            root=self._location.root,
            workflow=workflow,
            overrides=overrides,
            functions=self._functions,
        )
        if len(batch) != 1:
            raise OrchestratorError(f"{source} holds {len(batch)} tasks. `grade` takes a file with one.")
        return next(iter(batch))

    def _in_memory(self) -> External:
        scratch = External(self._location.folder)
        scratch._location, scratch._functions = replace(self._location, in_memory=True), self._functions
        return scratch


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _about(path: Path | None) -> dict[str, Any]:
    """The keys of a task that the artifact's own form implies."""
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
