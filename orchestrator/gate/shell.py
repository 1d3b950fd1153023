"""Splits a check's shell line into steps, and finds the programs and scripts that they run."""

import posixpath
import re
import shlex
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from orchestrator.model.task import TaskSpec

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_COMMENT = re.compile(rf"({_QUOTED})|(?<!\S)#[^\n]*", re.DOTALL)
_STEP = re.compile(rf"""(?:{_QUOTED}|[<>]&|[^'"\\;&|\n()])+""", re.DOTALL)
_LAUNCHER = re.compile(
    r"env|exec|time|timeout|nice|xvfb-run|uvx?|poetry|pipenv|pdm|hatch|pixi|rye|coverage|npx|run|\{|then|do"
)
_INTERPRETER = re.compile(
    r"(python|pypy)[\d.]*|(ba|da|z)?sh|node|deno|bun|tsx|ts-node|ruby|perl|php|source|\."
)
_SETTING = re.compile(r"\w+=.*|-.*|[\d.]+[smh]?", re.DOTALL)
_TAKES_VALUE = re.compile(r"--(with|extra|group|python|project|package|source)|-[WX]")
_PREPARING = {"cd", "export", "set", "source", ".", "unset"}
_NO_TEST_RUN = {"--version", "--help", "-h", "--co", "--collect-only", "--fixtures", "--markers"}
_CHECKER = re.compile(r"test|check|verif|valid|lint|grade|spec|smoke|(?<![a-z])ci(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ShellStep:
    """One simple command. `program` is what runs in the end: `pytest` in `uv run python -m pytest`."""

    text: str
    program: str
    arguments: tuple[str, ...]
    kind: str
    """`module` after `-m`, `script` for a file of the workspace, or `program`."""
    folder: str

    @property
    def name(self) -> str:
        return posixpath.basename(self.program)

    @property
    def prepares(self) -> bool:
        """Whether it only prepares the shell for later steps, as `cd` and `export` do."""
        return self.text.split()[0] in _PREPARING

    @property
    def runs_pytest(self) -> bool:
        return self.name in ("pytest", "py.test") and _NO_TEST_RUN.isdisjoint(self.arguments)

    def locate(self, name: str) -> str:
        """`name` as a path from the top of the workspace."""
        return posixpath.normpath(posixpath.join(self.folder, name))


@lru_cache(maxsize=256)
def steps(command: str) -> tuple[ShellStep, ...]:
    """The simple commands of a shell line, in order. A best effort: it expands nothing."""
    found, folder = [], "."
    for text in _STEP.findall(_COMMENT.sub(r"\1", command).replace("\\\n", " ")):
        if words := shlex.split(text):
            step = _read(text.strip(), words, folder)
            found.append(step)
            if step.program == "cd" and step.arguments:
                folder = step.locate(step.arguments[-1])
    return tuple(found)


def _read(text: str, words: list[str], folder: str) -> ShellStep:
    interpreted = False
    for index, word in enumerate(words):
        before = words[index - 1] if index else ""
        name, rest = posixpath.basename(word), tuple(words[index + 1 :])
        if before == "-c" and interpreted:
            break
        if _INTERPRETER.fullmatch(name):
            interpreted = True
        elif not (_LAUNCHER.fullmatch(word) or _SETTING.fullmatch(word) or _TAKES_VALUE.fullmatch(before)):
            kind = "module" if before == "-m" else "script" if interpreted or "/" in word else "program"
            return ShellStep(text, word, rest, kind, folder)
    return ShellStep(text, words[0], tuple(words[1:]), "program", folder)


def mentions(task: TaskSpec, name: str) -> bool:
    """Whether the task's own words name this file or program. Many languages put no space around it."""
    word = re.compile(rf"(?<![\w-]){re.escape(posixpath.basename(name))}(?![\w-])", re.ASCII)
    return any(word.search(unicodedata.normalize("NFKC", text)) for text in (task.prompt, *task.criteria))


def sounds_like_a_check(path: str) -> bool:
    """Whether a script's name suggests that it tests the work and is no part of it."""
    return bool(_CHECKER.search(path))
