"""The gate's records: the submission, the results of rules and checks, the findings and the grade."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.model.base import Data, Record, Text
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec

Action = Literal["pass", "retry", "escalate", "block", "sign_off", "ask"]
TestOutcome = Literal["passed", "failed", "skipped"]
MIN_SCORE = "min_score"
"""The `dimension` of the first finding, where the work fails on its score alone."""
MIN_CONFIDENCE = "min_confidence"
"""The same, where it fails on the judge's confidence alone."""
UNSEEN = "unseen"
"""The `dimension` of a finding that names a file which the judge could not see."""
CHECKS_NAMED = 3
GATE_SAYS = "[gate] "
"""Starts each remark that the gate adds to the end of a check's output."""
UNPROVED = (
    "No test tells this change from no change, and the task requires one. "
    "Add a test that fails without the change and passes with it."
)


class Violation(Record):
    """A broken rule. It deducts once, and `detail` lists every place."""

    rule: str
    deduction: int
    detail: Text


class RulesResult(Record):
    """The result of all the rules. `subtotal` is 100, less the deductions."""

    subtotal: int = 100
    violations: tuple[Violation, ...] = ()
    not_checked: tuple[str, ...] = ()
    """The names of rules that are configured but had nothing to go on."""


class CheckResult(Record):
    """One run of a check. The output of a hidden one is for people alone."""

    name: str
    passed: bool
    output: Text = ""
    hidden: bool = False
    sandboxed: bool = False
    probe: str | None = None
    seconds: float = 0
    """How long it took, in all its variants."""
    failed_tests: tuple[str, ...] = ()
    """The tests that failed on the work as it stands. Empty for a hidden check."""
    finished: bool = Field(default=True, exclude=True)
    """False if it timed out or was killed. It is not stored."""


class Baseline(Record):
    """What the checks showed before any work was done."""

    tests: dict[str, dict[str, TestOutcome]] = {}
    """By check, then by test id. A check that gives a report but collected nothing has an empty entry."""
    failing: dict[str, tuple[str, ...]] = {}
    """The checks that failed, each with the files or packages of tests that did not load."""
    unfinished: tuple[str, ...] = ()
    """Those of them that were killed or ran out of time, which may have been the machine's doing."""
    messages: dict[str, dict[str, Text]] = {}
    """By visible check, then by test: what its first red tests said."""
    warnings: tuple[Text, ...] = ()
    """For the user, before any spending: tests that are already red, and the like."""


@dataclass(frozen=True, slots=True)
class Submission:
    """All that the gate needs to grade one artifact. `changes` is the artifact unpacked, file by file."""

    task: TaskSpec
    workflow: WorkflowSpec
    artifact: Artifact
    baseline: Baseline
    changes: tuple[FileChange, ...]
    earlier: "EarlierReview | None" = None


@dataclass(frozen=True, slots=True)
class EarlierReview:
    """The judge's findings on an earlier attempt at the task, and that attempt's changes."""

    findings: tuple["Finding", ...]
    changes: tuple[FileChange, ...]


class Expectation(Record):
    """A test or snapshot that passed before the work, and that the work changed or removed."""

    test: str
    file: str = ""
    old: Text = ""
    new: Text = ""
    """Empty if it was removed."""
    failure: Text = ""
    """How the old version fails on the new code. Empty if it passes there."""


class Dispute(Record):
    """An independent test that some attempt failed. It is for people alone."""

    test: str
    source: Text
    results: dict[int, Text]
    """By the number of the attempt: its message, `passed` or `did not run`."""
    set_aside: bool = False


class IndependentRun(Record):
    """What one piece of work gave on the independent tests."""

    passed: tuple[str, ...] = ()
    failed: dict[str, Text] = {}
    """The message of each test that failed."""
    sources: dict[str, Text] = {}
    """The text of each test that failed."""
    binding: bool = False
    """These failures count against this work even where the test is set aside."""

    def objections(self, disputed: tuple[Dispute, ...]) -> int:
        """How many tests the work fails, but for those that are set aside."""
        set_aside = {each.test for each in disputed if each.set_aside and not self.binding}
        return len(self.failed.keys() - set_aside)


class Evidence(Record):
    """The results of the rules and checks: all that is known before the judge is asked."""

    rules: RulesResult = RulesResult()
    checks: tuple[CheckResult, ...] = ()
    facts: tuple[Text, ...] = ()
    """For the judge: what the checks showed of edited and flaky tests, and any blast radius."""
    empty: bool = False
    blocked: bool = False
    """A tool outside the policy was used, which blocks the task outright."""
    proved: bool | None = None
    proving_tests: tuple[str, ...] = ()
    without_work: dict[str, Text] = {}
    """How each proving test failed without the work, where its runner says."""
    sign_off: tuple[Expectation, ...] = ()
    lacks_proof: bool = False
    """The task requires proof, and the checks pass without giving any."""
    independent: IndependentRun | None = None
    disputed: tuple[Dispute, ...] = ()

    @property
    def objecting_tests(self) -> int:
        return self.independent.objections(self.disputed) if self.independent else 0


class Finding(Record):
    """One thing that is wrong, where, and how to mend it."""

    dimension: str
    issue: Text
    location: Text = ""
    fix: Text = ""
    blocking: bool = True
    """False for a reservation: something to know, which does not stop a pass."""

    @property
    def is_from_judge(self) -> bool:
        """For a finding of work that the judge was asked about, which has passed its checks."""
        return self.dimension not in (MIN_SCORE, MIN_CONFIDENCE, UNSEEN) and not self.dimension.startswith(
            "rule:"
        )


class DimensionScore(Record):
    """A judge's score beside the floor that it must reach, on the rubric's own scale."""

    name: str
    score: int | float
    floor: int | float
    out_of: int


class Grade(Record):
    """The gate's result for the artifact with `artifact_hash`."""

    action: Action
    verdict: str
    score: int | float
    evidence: Literal["executed", "judged", "rules"]
    artifact_hash: str
    rules: RulesResult
    checks: tuple[CheckResult, ...] = ()
    judge: Data | None = None
    dimensions: tuple[DimensionScore, ...] = ()
    findings: tuple[Finding, ...] = ()
    critique: Text = ""
    """For the worker. It holds nothing of a hidden check but its failure."""
    proved: bool | None = None
    """Whether some test fails without the work and passes with it. None where no tests ran."""
    proving_tests: tuple[str, ...] = ()
    sign_off: tuple[Expectation, ...] = ()
    """The changes of behaviour, which only a person can accept."""
    independent_tests: int = 0
    """How many ran."""
    set_aside: int = 0
    stopped_by_tester: bool = False
    """The work passed the rules and checks, and failed an independent test that is not set aside."""
    disputed: tuple[Dispute, ...] = ()
    """Each independent test that this attempt or another had failed by then."""
    empty: bool = False
    """There was no work to grade."""
    confidence: int | float | None = None
    """From 0 to 100: the judge's forecast that the work would pass thorough tests by the task's author."""
    open_choice: Text | None = None
    """A choice that the task left open, and that the work had to make, as a question."""

    @property
    def passed(self) -> bool:
        return self.action == "pass"

    @property
    def is_unsure(self) -> bool:
        """Whether the work cleared every floor, and the judge's confidence was too low."""
        return bool(self.findings) and self.findings[0].dimension == MIN_CONFIDENCE

    @property
    def reservations(self) -> tuple[Finding, ...]:
        """The findings that do not stop a pass."""
        return tuple(each for each in self.findings if self.passed or not each.blocking)

    @property
    def checked(self) -> str:
        """What was run on the work and how that went, in a few words. Empty if nothing was."""
        said = []
        for verb, passed in (("passed", True), ("failed", False)):
            names = [each.name for each in self.checks if each.passed is passed]
            if len(names) > CHECKS_NAMED:
                names = [f"{len(names)} checks"]
            if self.independent_tests > self.set_aside and self.stopped_by_tester is not passed:
                names.append("independent tests")
            if names:
                said.append(f"{verb} {', '.join(names)}")
        return "; ".join(said)

    def failures(self) -> list[str]:
        """The names of what failed, as `rule:NAME`, `check:NAME`, `tester` and `dimension:NAME`."""
        return [
            *(f"rule:{violation.rule}" for violation in self.rules.violations),
            *(f"check:{check.name}" for check in self.checks if not check.passed),
            *["tester"] * self.stopped_by_tester,
            *(f"dimension:{each.name}" for each in self.dimensions if each.score < each.floor),
        ]

    def for_agents(self) -> "Grade":
        """This grade without the output of hidden checks, and without the independent tests."""
        checks = tuple(c.model_copy(update={"output": ""}) if c.hidden else c for c in self.checks)
        return self.model_copy(update={"checks": checks, "disputed": ()})
