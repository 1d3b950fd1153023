"""Tells a check that could not start from one that ran and failed, and whether the work is to blame."""

import difflib
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.gate.checks.execution import Execution
from orchestrator.gate.checks.protection import PYTHON_TOOLS, is_test
from orchestrator.gate.shell import mentions, sounds_like_a_check, steps
from orchestrator.model.errors import SetupError
from orchestrator.model.task import CheckSpec, TaskSpec

TYPO_LIKENESS = 0.85
TAIL = 4000
_SHELL = r"^(?:\S*/)?(?:(?:ba|da|z)?sh|make(?:\[\d+\])?|env|timeout)(?:: (?:line )?\d+)?: "
_PYTEST = r"^(?:\S*py\.?test(?:\.main\(\))?|__main__\.py|\S+ -m pytest): "
_SIGNS = tuple(
    (kind, codes, re.compile(pattern, re.MULTILINE))
    for kind, codes, pattern in (
        (
            "program",
            (2, 127),
            _SHELL + r"(?:exec: )?['\u2018]?([^:'\u2019\s]+)\W?: (?:(?:command )?not found|No such)",
        ),
        ("program", (126,), _SHELL + r"([^:\n]+): Permission denied"),
        ("program", (2,), r"^error: Failed to spawn: `(.+)`"),
        ("module", (1, 2), r"^\S*(?:python|pypy)[\d.]*: No module named ([\w.]+)"),
        ("file", (2,), r"^\S+: can't open file '(.+)': \[Errno 2\]"),
        ("file", (2, 127), _SHELL + r"(?:\.: )?(?:cannot open|Can't open) ([^:\n]+)"),
        ("file", (1,), r"^Error: Cannot find module '(.+)'\n(?:.*\n){1,20}?\s*requireStack: \[\]"),
        ("file", (2, 4), r"^ERROR: file or directory not found: ([^:\n]+)"),
        ("file", (2,), r"^make: \*\*\* No targets specified and no (makefile) found"),
        ("test", (2, 4), r"^ERROR: not found: \S+::(\w+)"),
        ("target", (2,), r"^make: \*\*\* No rule to make target [`']([^']+)'\.\s+Stop"),
        ("target", (1,), r"^Error: no (test) specified$"),
        ("target", (1,), r'^npm (?:error|ERR!) Missing script: "?([^"\n]+)'),
        ("usage", (2, 4), _PYTEST + r"error: (?:unrecognized arguments: |argument )([^\s:/]+)"),
        ("usage", (2, 4), r"^ERROR: Wrong expression passed to '(-[km])'"),
        ("usage", (2,), _SHELL + r"(?:-c: line \d+: )?([Ss]yntax error|unexpected EOF)"),
    )
)
_ASKS_FOR_TESTS = re.compile(r"\b(write|add|create|include|with)\b[^.\n]{0,60}\btests?\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class StartProblem:
    """What kept a check from starting."""

    kind: str
    name: str

    def error(self, check: CheckSpec, run: Execution) -> SetupError:
        if check.hidden:
            what = "its command is misused" if self.kind == "usage" else f"a {self.kind} it needs is missing"
            return SetupError(f"The hidden check {check.name} cannot start: {what}. Run it by hand to see.")
        fix = "Mend the command"
        if self.kind != "usage":
            fix += f" or supply the {self.kind} (if the work is to supply it, name it in the prompt)"
        if run.sandboxed and self.kind in ("program", "module"):
            fix += "; if it is installed, the sandbox may be hiding it, so try `sandbox: off`"
        lines = [line for line in run.output[-TAIL:].splitlines() if self.name in line]
        said = lines[0].strip() if lines else self.name
        return SetupError(f"The check {check.name} cannot start: {said}\n{fix}.")


def start_problem(run: Execution) -> StartProblem | None:
    """What the shell or the runner complained of, if it did not get as far as the work."""
    for kind, codes, sign in _SIGNS:
        if run.code in codes and (found := sign.search(run.output[-TAIL:])):
            return StartProblem("file" if kind == "program" and "/" in found[1] else kind, found[1])
    return None


def is_for_the_work(task: TaskSpec, check: CheckSpec, missing: StartProblem, names: Sequence[str]) -> bool:
    """Whether the worker is expected to supply what is missing. `names` are the files at the start."""
    name, output = posixpath.normpath(missing.name), task.output_name
    if missing.kind == "usage" or name in PYTHON_TOOLS or name.startswith("/"):
        return False
    if missing.kind == "program":  # only a changed manifest can bring one
        return bool(task.setup) and mentions(task, name)
    spellings = {name, f"{name}.js", name.replace(".", "/") + ".py", name.replace("makefile", "Makefile")}
    if any(f"/{each}/" in f"/{output}/" or mentions(task, each) for each in spellings):
        return True
    if missing.kind == "test" and is_test(output):
        return True
    if task.output or task.read_only or check.hidden or _is_typo(name, names):
        return False
    if sounds_like_a_check(name):
        return asks_for_tests(task)
    return missing.kind in ("file", "module") and not is_test(name) and _is_run(check, name)


def asks_for_tests(task: TaskSpec) -> bool:
    """Whether the task's own words ask for tests to be written."""
    return any(_ASKS_FOR_TESTS.search(text) for text in (task.prompt, *task.criteria))


def step_with(check: CheckSpec, missing: StartProblem) -> str | None:
    """The step that names what is missing, alone but for those that prepare for it."""
    preparing: list[str] = []
    for step in steps(check.run):
        if missing.name in (step.program, *step.arguments, step.text.split()[0]):
            return " && ".join([*preparing, step.text])
        if step.prepares:
            preparing.append(step.text)
    return None


def _is_typo(name: str, names: Sequence[str]) -> bool:
    folder, base = posixpath.split(name)
    siblings = [posixpath.basename(each) for each in names if posixpath.dirname(each) == folder]
    return bool(difflib.get_close_matches(base, siblings, cutoff=TYPO_LIKENESS))


def _is_run(check: CheckSpec, name: str) -> bool:
    """A script or module that the check starts is the work, unless it sounds like a check itself."""
    started = [step for step in steps(check.run) if step.kind != "program"]
    return any(name in (posixpath.normpath(step.program), step.locate(step.program)) for step in started)
