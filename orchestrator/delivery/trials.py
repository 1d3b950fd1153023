"""Runs tasks' checks and independent tests on merged trees."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.delivery.trees import Trees
from orchestrator.gate.gate import Gate
from orchestrator.gate.tester.suite import with_tests
from orchestrator.git.branch import Branch
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import DiskFull, SetupError
from orchestrator.model.grade import Baseline, CheckResult, Evidence, Submission
from orchestrator.model.history import History
from orchestrator.model.task import CheckSpec, RepoSpec
from orchestrator.model.text import excerpt
from orchestrator.runs.scripts import Scripts

OUTPUT_SHOWN = 2000


@dataclass(frozen=True, slots=True)
class Trial:
    """A check of its `owner` or, with none, all its independent tests. Equal trials give equal results."""

    key: str
    owner: History = field(compare=False)
    check: CheckSpec | None = field(compare=False)

    @property
    def hidden(self) -> bool:
        return self.check is None or self.check.hidden

    def __str__(self) -> str:
        if self.check is None:
            return f"the independent tests of {self.owner.task.id}"
        return f"{'a hidden check' if self.hidden else f'`{self.check.name}`'} of {self.owner.task.id}"

    def as_checks(self) -> Iterator[CheckSpec]:
        """The checks that hold another task's worker to this trial."""
        task = self.owner.task
        for check in [self.check] if self.check else _running_tests(self.owner):
            keys = {
                "name": f"{task.id}: {check.name}",
                "files": task.files | check.files,
                "if_touched": False,
            }
            yield check.model_copy(update=keys | {"services": task.services_of(check) or check.services})


def trials_of(history: History) -> list[Trial]:
    """What must pass wherever the task's work lands. A failure that a person overruled need not.

    The checks that it was given for a mending are another task's, and bind only where that one lands.
    """
    own = {check.name for check in history.latest.checks}
    overruled = history.accepted.overruled if history.accepted else set()
    grade = history.accepted and history.accepted.grade
    graded = {result.name for result in grade.checks} if grade else set()
    setting = history.task.model_dump_json(include={"setup", "files", "dir", "services"})
    unkeyed = {"name", "sources", "timeout", "if_touched"}
    trials = [
        Trial(setting + check.model_dump_json(exclude=unkeyed), history, check)
        for check in history.task.checks
        if check.name in own - overruled and (check.name in graded or not check.if_touched)
    ]
    if _passed_tests(history):
        trials.append(Trial(f"{history.task.id} {history.accepted_work().hash}", history, None))
    return trials


def _passed_tests(history: History) -> tuple[str, ...]:
    """The independent tests that the accepted work passed. Others were set aside, or overruled."""
    run = history.accepted and history.tests and history.tested.get(history.accepted.number)
    return run.passed if run else ()


def _running_tests(history: History) -> Iterator[CheckSpec]:
    assert history.accepted
    excused = history.tested[history.accepted.number].failed
    for check in with_tests(history.task, history.workflow, history.baseline or Baseline(), history.tests):
        name, known = f"independent tests by {check.name}", (*check.known_failures, *excused)
        yield check.model_copy(update={"name": name, "hidden": True, "known_failures": known})


class Trials:
    """Runs each trial at most once on a tree, and not on the very tree on which the gate passed it."""

    def __init__(self, gate: Gate, scripts: Scripts, trees: Trees, branch: Branch) -> None:
        self._gate, self._trees, self._source, self._commit = gate, trees, branch.source, branch.tip
        self._scripts = scripts
        self._results: dict[tuple[Trial, str], CheckResult] = {}
        self._working: set[Trial] = set()

    async def run(self, trial: Trial, tree: str) -> CheckResult:
        """Raises SetupError where it fails through no fault of the tree."""
        if (trial, tree) not in self._results:
            result = await self._run(trial, await self._trees.as_graded(tree))
            if not result.passed and trial not in self._working:
                await self._require_working(trial)
                self._working.add(trial)
            self._results[trial, tree] = result
        return self._results[trial, tree]

    def is_known(self, trial: Trial, tree: str) -> bool:
        return (trial, tree) in self._results

    def _is_as_graded(self, trial: Trial) -> bool:
        """Whether the scripts that its owner names are as they were when the work passed."""
        assert trial.owner.accepted
        return self._scripts.of(trial.owner.latest) == trial.owner.accepted.basis.scripts

    async def _run(self, trial: Trial, tree: str) -> CheckResult:
        owner, baseline = trial.owner, trial.owner.baseline or Baseline()
        assert owner.task.repo
        if tree == owner.accepted_work().hash and self._is_as_graded(trial):
            return CheckResult(name=str(trial), passed=True)
        if trial.check:
            # The tree is the start and not the work: each change has passed its own task's rules.
            patch = await self._trees.patch(self._commit, tree)
            patches = (patch,) if patch else ()
            repo = RepoSpec(source=self._source, commit=self._commit, patches=patches, link=owner.task.links)
            task = owner.task.model_copy(update={"repo": repo})
            submission = Submission(task, owner.workflow, Artifact(kind="patch", hash=""), baseline, ())
        else:  # Here it is the work, so that the tests which it adds are left out, as the gate left them out.
            patch = await self._trees.patch(await self._trees.of_start(owner.task.repo), tree)
            work = Artifact(kind="patch", hash=tree, patch=patch)
            submission = await self._gate.unpack(owner.task, owner.workflow, work, baseline)
        try:
            return await self._execute(trial, submission)
        except DiskFull:
            raise
        except SetupError as error:  # Two changes that each install may not do so together.
            return CheckResult(name=str(trial), passed=False, output=str(error))

    async def _execute(self, trial: Trial, submission: Submission) -> CheckResult:
        if trial.check:
            return (await self._gate.run_checks(submission, [trial.check]))[0]
        run = (await self._gate.test(submission, Evidence(), trial.owner.tests)).independent
        assert run
        passed = set(_passed_tests(trial.owner)) <= set(run.passed)
        return CheckResult(name=str(trial), passed=passed, output="\n".join(run.failed.values()))

    async def _require_working(self, trial: Trial) -> None:
        """Raise SetupError if a trial now fails the work that it passed, since no merge is to blame."""
        owner = trial.owner
        baseline, grade = owner.baseline or Baseline(), owner.accepted and owner.accepted.grade
        graded = await self._gate.unpack(owner.task, owner.workflow, owner.accepted_work(), baseline)
        result = await self._execute(trial, graded)
        had_passed = not trial.check or (
            grade and any(each.name == trial.check.name for each in grade.checks)
        )
        if had_passed and not result.passed:
            output = "" if trial.hidden else f"\n{excerpt(result.output, OUTPUT_SHOWN)}"
            why = "The machine has changed, or the check is flaky. Mend that, and land again."
            if not self._is_as_graded(trial):
                why = "A file that the task's checks name has changed. Put it back, or run the tasks again."
            raise SetupError(
                f"Cannot go on: {trial} now fails on the very work that it passed. {why}{output}"
            )
