"""Checks that tasks and agents can run on a cluster worker, which has none of this machine's files."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from orchestrator.agents.backends.command import SCRIPT
from orchestrator.agents.functions import lies_in, module_of
from orchestrator.git.clones import is_url
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import InputError
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec

MOST_PROBLEMS = 20
TASK_DIR = "ORCHESTRATOR_TASK_DIR"


class Portability:
    """Rejects tasks and agents that need files or functions on this machine."""

    def __init__(self, root: Path, functions: Mapping[str, object]) -> None:
        self._root, self._functions = root, functions

    def check_tasks(self, tasks: Iterable[tuple[str, TaskSpec, WorkflowSpec]]) -> None:
        """Raise `InputError` with each distinct problem. Each task comes with where it was written."""
        problems: dict[str, str] = {}
        workflows: set[bytes] = set()
        for where, task, workflow in tasks:
            reasons = list(self._task(task, workflow))
            if workflow.encoded not in workflows:
                workflows.add(workflow.encoded)
                reasons += self._workflow(workflow)
            for reason in reasons:
                problems.setdefault(reason, f"{where}: {task.id!r} cannot go to the workers: {reason}")
        if problems:
            raise InputError(list(problems.values())[:MOST_PROBLEMS])

    def check_agents(self, agents: Iterable[AgentSpec]) -> None:
        if reasons := [reason for agent in agents for reason in self._agent(agent)]:
            raise InputError(f"The workers cannot use that agent: {reason}" for reason in reasons)

    def _task(self, task: TaskSpec, workflow: WorkflowSpec) -> Iterator[str]:
        if task.repo and not is_url(task.repo.source, self._root):
            yield f"`repo: {task.repo.source}` is a path on this machine. Push it, and give its URL."
        if task.links:
            yield "`link` lends folders of this machine. Build them with `setup`."
        commands = (*task.lines, workflow.rules.blast_radius.command)
        if any(TASK_DIR in line for line in commands if line):
            yield f"a command reads ${TASK_DIR}, a folder of this machine. List what it needs under `files`."

    def _workflow(self, workflow: WorkflowSpec) -> Iterator[str]:
        for agent in workflow.agents:
            yield from self._agent(agent)
        for rule in workflow.rules.custom:
            yield from self._function(rule.use, rule.dir)
        for notifier in workflow.notifiers:
            yield from self._command(notifier.target, notifier.dir)

    def _agent(self, agent: AgentSpec) -> Iterator[str]:
        if agent.backend == "replay":
            yield f"{agent.use} reads a file on this machine. Use another agent, or leave out --temporal."
        elif agent.backend == "python":
            yield from self._function(agent.use, agent.dir)
        elif agent.backend in ("command", "acp"):
            yield from self._command(" ".join((agent.target, *agent.args)), agent.dir)

    def _function(self, use: str, folder: str) -> Iterator[str]:
        fix = "Put it in a package that the workers have installed, and name it as python:MODULE:FUNCTION."
        if use in self._functions:
            yield f"{use} is a function in this process. {fix}"
        elif lies_in(self._root / folder, module_of(use)):
            yield f"{use} lies beside the file that names it. {fix}"

    def _command(self, line: str, folder: str) -> Iterator[str]:
        if TASK_DIR in line:
            yield f"`{line}` reads ${TASK_DIR}, a folder of this machine. Install its files on the workers."
        for word in SCRIPT.finditer(line):
            path = word["path"]
            is_script = (word["interpreter"] or "/" in path) and not path.startswith("/")
            if is_script and os.path.isfile(f"{self._root / folder}/{path}"):
                yield f"{path} is a script on this machine. Install it on the workers' PATH, and name it so."
