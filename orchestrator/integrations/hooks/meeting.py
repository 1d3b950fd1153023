"""The first sight of a subagent: where it works, and the gate that its work will meet."""

from contextlib import chdir
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from orchestrator.gate.gate import would_grade
from orchestrator.integrations.hooks.policy import workflow_file
from orchestrator.integrations.hooks.work import Subagent
from orchestrator.loading.batch import Loaded, load
from orchestrator.loading.tasks import CONVENTIONS
from orchestrator.loading.workflows import PROJECT_FILES
from orchestrator.model.errors import OrchestratorError
from orchestrator.workspace.git import git_root

DEFAULT_WORKFLOW = "claude-code"
UNKNOWN_PROMPT = "(The subagent's transcript could not be read.)"
NO_GATE = "Nothing would grade it. Give orchestrator.yaml a judge or `checks`."


def meet(payload: dict[str, Any], project: Path, root: Path) -> Subagent:
    """`project` is the folder of the conversation, and `root` what stored paths are relative to."""
    name, kind = str(payload["agent_id"]), str(payload["agent_type"])
    parent = Path(payload.get("transcript_path") or "missing")
    checkout = _checkout(Path(payload.get("cwd") or project), project)
    try:
        gate = _gate(Path(workflow_file(str(project)) or DEFAULT_WORKFLOW), checkout, root)
        problem = None if would_grade(gate.task, gate.workflow) else NO_GATE
    except OrchestratorError as error:
        problem = f"The workflow cannot be loaded:\n{error}"
        with chdir(nowhere := Path(root.anchor)):  # Every load reads the project's file, for its aliases.
            gate = _gate(Path(DEFAULT_WORKFLOW), nowhere, nowhere)
    return Subagent(
        id=name,
        type=kind,
        graded=any(fnmatchcase(kind.lower(), glob.lower()) for glob in gate.workflow.subagents),
        checkout=checkout,
        transcript=parent.with_suffix("") / "subagents" / f"agent-{name}.jsonl",
        parent_transcript=parent,
        task=gate.task.model_copy(update={"id": f"{kind}-{name[:8]}", "protect": PROJECT_FILES}),
        workflow=gate.workflow,
        problem=problem,
    )


def _gate(workflow: Path, checkout: Path, root: Path) -> Loaded:
    paths = (checkout / name for name in CONVENTIONS)
    context = {path.name: {"from": str(path)} for path in paths if path.is_file() and not path.is_symlink()}
    task = {"prompt": UNKNOWN_PROMPT, "type": "code", "context": context}
    return next(iter(load([task], root=root, workflow=workflow, overrides={"phases": []})))


def _checkout(folder: Path, project: Path) -> Path:
    """The project, unless the subagent was given a worktree of its own."""
    top = git_root(folder)
    return (
        top if top and (top / ".git").is_file() and b"/worktrees/" in (top / ".git").read_bytes() else project
    )
