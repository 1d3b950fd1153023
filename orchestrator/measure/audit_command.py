"""`audit --with`: a user's command labels accepted work, in the work's own workspace."""

import asyncio
import math
import os
import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.gate.checks import startup
from orchestrator.gate.checks.failures import Execution
from orchestrator.gate.gate import Gate
from orchestrator.gate.rules.project_python import syntax_errors_in
from orchestrator.journal.commit import Commit
from orchestrator.journal.index import TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.scans import Scan
from orchestrator.measure.audits import Audit, Audits, Draw, draw, gate_passes
from orchestrator.model.artifact import FileChange
from orchestrator.model.errors import OrchestratorError, SetupError, UnusableWork
from orchestrator.model.event import Labelled
from orchestrator.model.grade import Baseline, Submission
from orchestrator.model.history import History
from orchestrator.model.task import CheckSpec
from orchestrator.model.text import excerpt
from orchestrator.project import Project
from orchestrator.runs.decisions import person
from orchestrator.runs.drive import check_jobs
from orchestrator.system.concurrency import for_each
from orchestrator.system.files import is_venv
from orchestrator.system.process import CANNOT_START
from orchestrator.system.sandbox import credentials
from orchestrator.system.secrets import mask
from orchestrator.toolchains import line
from orchestrator.workspace.workspaces import Workspace

TIMEOUT = 120.0
NOTE_LIMIT = 1000
FALSE_STARTS = 8
"""After this many failures to start, with no label yet, the command is not tried on the rest."""
_TASK = re.compile(r"\$(ORCHESTRATOR_TASK\b|\{ORCHESTRATOR_TASK\})")


@dataclass
class CommandAudit:
    """Labels accepted work by a command: exit 0 is good, any other exit or a time-out is wrong."""

    journal: Journal
    gate: Gate
    command: str
    timeout: float
    by: str
    unrecorded: Draw | None
    """The sample, until the first label records it. A mistyped command then leaves no sample behind."""
    here: Path = field(default_factory=Path.cwd)
    _false_starts: list[str] = field(default_factory=list)
    _labelled: int = 0

    async def label(self, tasks: Sequence[TaskRef], jobs: int) -> None:
        recording = asyncio.Lock()

        async def label_one(task: TaskRef) -> None:
            if len(self._false_starts) >= FALSE_STARTS and not self._labelled:
                return
            try:
                history = await self.journal.off_loop(self.journal.history, task)
                labels = [await self._run(task, each) for each in gate_passes(history)]
            except (SetupError, UnusableWork, OSError) as error:
                self._false_starts.append(f"{task.id}: {error}")
                return
            async with recording:
                await self.journal.off_loop(self._record, task, labels)

        await for_each(tasks, label_one, jobs)
        if self._false_starts:
            label = self.journal.location.command("audit", "TASK", "--bad")
            outcome = (
                f"{len(self._false_starts)} of {len(tasks)} have no label from it. Run it again to continue "
                f"or, where the work is at fault, `{label}`."
                if self._labelled
                else "Nothing was recorded."
            )
            raise OrchestratorError(f"The command cannot start for {self._false_starts[0]}\n{outcome}")

    def _record(self, task: TaskRef, labels: Sequence[Labelled]) -> None:
        def work(commit: Commit) -> None:
            if self.unrecorded:
                self.unrecorded.record(commit)
            commit.note(task, labels)

        self.journal.commit(work)
        self.unrecorded, self._labelled = None, self._labelled + 1

    async def _run(self, task: TaskRef, history: History) -> Labelled:
        spec, artifact = history.task, history.accepted_work()
        check = CheckSpec(name="of the audit", run=_TASK.sub(lambda _: task.id, self.command))
        named = set(map(Path, line.named(check.run)))
        submission = await self.gate.unpack(spec, history.workflow, artifact, Baseline())
        changed = {change.path for change in submission.changes}
        for change in submission.changes:
            if change.path != spec.output and _hides_a_test(change, self.here, check):
                fix = "Give the absolute path of yours, or rename it."
                raise SetupError(f"the work adds its own {change.path}, which would run instead. {fix}")
        async with self.gate.open(submission) as workspace:
            await asyncio.to_thread(_bring, self.here, workspace.path, Path(), named, changed)
            _link_above(self.here, workspace.path, named)
            shown = _folders(self.here, named, self.gate.workspaces.roots.store)
            done = await workspace.run(
                self.command, timeout=self.timeout, readable=[*shown, workspace.path.parent]
            )
            output = done.stdout.replace(f"{workspace.path}/", "")
            if done.code and not done.timed_out:
                await self._refuse_unstarted(workspace, submission, check, Execution(done.code, output))
        good = done.code == 0 and not done.timed_out
        ending = f"Timed out after {self.timeout:g} s." if done.timed_out else f"Exit {done.code}."
        return Labelled(
            artifact_hash=artifact.hash,
            good=good,
            by=self.by,
            command=mask(self.command),
            note=None if good else f"{ending}\n{excerpt(output, NOTE_LIMIT)}".strip(),
            timed_out=done.timed_out,
        )

    async def _refuse_unstarted(
        self, workspace: Workspace, submission: Submission, check: CheckSpec, run: Execution
    ) -> None:
        """Raise SetupError if the command failed before it could look at the work."""
        await startup.refuse_misuse(workspace, check, run)
        changed = {change.path for change in submission.changes}
        mine = {name: workspace.read(name) for places in line.scripts(check.run) for name in places - changed}
        scripts = {name: content for name, content in mine.items() if content}
        broken = await syntax_errors_in(self.gate.workspaces, submission, scripts)
        missing = [
            name for name in startup.missing_scripts(workspace, check) if name != submission.task.output
        ]
        if run.code in CANNOT_START or missing or broken:
            raise SetupError(excerpt(run.output, NOTE_LIMIT).strip() or f"exit {run.code}")


def _hides_a_test(change: FileChange, here: Path, check: CheckSpec) -> bool:
    """Whether the work adds a file at the path of one of the user's that the command runs."""
    mine = here / change.path
    is_run = change.before is None and line.uses(check.run, change.path)
    return is_run and mine.is_file() and mine.read_bytes() != change.after


def _link_above(here: Path, workspace: Path, named: Collection[Path]) -> None:
    """Let `../NAME` lead to the user's file of that name. The folder above a workspace is its own."""
    for path in named:
        match path.parts:
            case ["..", "..", *_]:
                raise SetupError(f"{path} lies too far up. Give its absolute path.")
            case ["..", name, *_] if not os.path.lexists(workspace.parent / name):
                (workspace.parent / name).symlink_to(here.parent / name)


def _folders(here: Path, named: Collection[Path], store: Path | None) -> list[Path]:
    """The user's folder and those that the command names, which the sandbox would hide under /tmp."""
    found = [Path(os.path.realpath(here / path)) for path in named if os.access(here / path, os.F_OK)]
    folders = (here, *(path if path.is_dir() else path.parent for path in found))
    secret = [path.resolve() for path in (store, *credentials(installing=False)) if path]
    return [folder for folder in folders if not any(map(folder.is_relative_to, secret))]


def _bring(
    here: Path, workspace: Path, folder: Path, named: Collection[Path], changed: Collection[str]
) -> None:
    """Link the user's files into the workspace wherever it has none of that name.

    A file that the command names is copied, since a linked script would import from beside its original.
    """
    for source in (here / folder).iterdir():
        name = folder / source.name
        target, wanted = workspace / name, any(path.is_relative_to(name) for path in named)
        if target.is_symlink() or name.as_posix() in changed or (source.name.startswith(".") and not wanted):
            continue
        if wanted and source.is_dir() and not target.is_file() and not is_venv(source):
            target.mkdir(exist_ok=True)
            _bring(here, workspace, name, named, changed)
        elif target.exists():
            continue
        elif wanted and source.is_file():
            shutil.copy(source, target)
        else:
            target.symlink_to(source)


async def audit_with(
    project: Project, command: str, scan: Scan, sample: int | None, timeout: float | None, jobs: int
) -> Audit:
    check_jobs(jobs)
    if not command.strip():
        raise OrchestratorError("The command is empty. Give one that exits 0 only for good work.")
    timeout = TIMEOUT if timeout is None else timeout
    if not 0 < timeout < math.inf:
        raise OrchestratorError(f"timeout is {timeout:g}. It must be a number of seconds above 0.")
    audits, drawn = Audits(scan), None
    if unfinished := audits.unfinished(mask(command)):
        name, tasks = unfinished.id, [project.index.task(piece.ref) for piece in unfinished.pending]
    else:
        drawn = draw(scan, audits, sample, person(), mask(command))
        name, tasks = drawn.id, drawn.tasks
    project.report("", "auditing", f"{'A new' if drawn else 'Continuing an'} audit: {len(tasks)} to label.")
    async with project.gate() as gate:
        await CommandAudit(project.journal, gate, command, timeout, person(), drawn).label(tasks, jobs)
    return Audits(scan).audit(name)
