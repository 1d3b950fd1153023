"""Finds the files that a check's line names. The line is never changed: it runs as it was typed."""

import glob
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import dropwhile, pairwise
from pathlib import Path

from orchestrator.system.files import home, parents
from orchestrator.toolchains import TOOLCHAINS
from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.roles import PATHS_KEPT, is_source

READERS = {word for each in TOOLCHAINS for word in (*each.readers, *each.linters)}
SELECTORS = {option for each in TOOLCHAINS for option in each.selectors}
INTERPRETERS = tuple(name for each in TOOLCHAINS for name in each.interpreters)
INSTALLS = ("cd *", "export *", *(glob for each in TOOLCHAINS for glob in each.installs))
KEYWORDS = {"!", "{", "}", "if", "then", "elif", "else", "while", "until", "do", "time"}
PREPARING = {":", "cd", "export", "set", "source", ".", "unset"}
SHELLS = {"sh", "bash", "dash", "zsh"}
TESTING = {"test", "[", "[["}
OWN_FILES = (
    "{}file",
    "gnu{}file",
    ".{}file",
    ".{}rc*",
    "{}.config.*",
    "{}.toml",
    "{}.ini",
    ".{}.*",
    ".{}ignore",
)

_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<!\S)#.*""")
_START = re.compile(r"\$(ORCHESTRATOR_TASK_DIR|HOME)\b|\$\{(ORCHESTRATOR_TASK_DIR|HOME)\}|^~(?=/|$)")
_SETTINGS_OPTION = re.compile(
    r"""(?:\s-[cp]|--(?:config|rcfile|project|settings|ignore-path)[\w-]*|\bextends?)["'=:\s\[\\]+([\w./-]+)"""
)


@dataclass(frozen=True, slots=True)
class Command:
    """One simple command of a line."""

    assigned: tuple[str, ...]
    words: tuple[str, ...]
    """From its program on."""
    folders: frozenset[str]
    """Where it may run: at the top, or in any folder that the line has changed to."""
    reader: int | None
    """The place of a word such as `grep` or a linter, which only reads the files after it."""
    task_dir: Path | None
    """With this, a word may start at the task's folder or the home folder."""

    def locate(self, word: str) -> set[str]:
        """The paths from the top of the workspace that `word` may stand for."""
        word = _expanded(word, self.task_dir) if self.task_dir else word
        return {posixpath.normpath(posixpath.join(folder, word)) for folder in self.folders}

    @property
    def used(self) -> tuple[str, ...]:
        return self.words if self.reader is None else self.words[: self.reader + 1]


@lru_cache(maxsize=256)
def commands(line: str, task_dir: Path | None = None) -> tuple[Command, ...]:
    """The simple commands of a shell line, in order. Nothing is expanded."""
    split = [each for words in _split(line) for each in _with_inner(words)]
    pipes_to_a_shell = any(len(words) == 1 and words[0] in SHELLS for words in split)
    found, folders = [], frozenset({"."})
    for written in filter(None, split):
        words = tuple(dropwhile(lambda word: word in KEYWORDS or "=" in word, written))
        assigned = tuple(written[: len(written) - len(words)])
        command = Command(
            assigned, words or (":",), folders, None if pipes_to_a_shell else _reader(words), task_dir
        )
        found.append(command)
        if len(words) > 1 and words[0] in ("cd", "pushd"):
            folders |= command.locate(words[-1])
    return tuple(found)


def _with_inner(words: list[str]) -> list[list[str]]:
    """The command or, if it hands a line to a shell, the commands of that line."""
    for shell, option, inner in zip(words, words[1:], words[2:], strict=False):
        if posixpath.basename(shell) in SHELLS and option.startswith("-") and option.endswith("c"):
            return [each for part in _split(inner) for each in _with_inner(part)]
    return [words]


def _reader(words: tuple[str, ...]) -> int | None:
    if words and words[0] in TESTING:
        return 0
    return next((at for at, word in enumerate(words) if posixpath.basename(word) in READERS), None)


def _split(line: str) -> list[list[str]]:
    text = _QUOTED_OR_COMMENT.sub(r"\1", line.replace("\\\n", " "))
    lexer = shlex.shlex(text, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    split: list[list[str]] = [[]]
    with suppress(ValueError):  # The shell will say what is wrong with the quotes.
        for word in lexer:
            is_operator = word and not word.strip("();<>|&\n")
            is_redirection = set(word) & set("<>") and "(" not in word
            if is_operator and not is_redirection:
                split.append([])
            else:
                split[-1].append(word)
    return split


def is_one_step(line: str) -> bool:
    """Whether the status of the line is that of one program, after steps such as `cd`."""
    return all(command.words[0] in PREPARING for command in commands(line)[:-1])


def only_installs(line: str) -> bool:
    """Whether each command of the line is a package manager's install. Any other may read the code."""
    spelt = (" ".join([posixpath.basename(each.words[0]), *each.words[1:], ""]) for each in commands(line))
    return all(any(fnmatchcase(command, glob) for glob in INSTALLS) for command in spelt)


def named(line: str, task_dir: Path | None = None) -> set[str]:
    """Each word of the line, and of its quoted texts, taken as a path. What it writes to is left out."""
    return {
        name
        for each in commands(line, task_dir)
        for name in _paths(each, (*each.words, *" ".join(each.words).split()))
    }


def outside(line: str, task_dir: Path) -> list[Path]:
    """What exists of the line's paths and globs that start at `/`, the home folder or the task's folder."""
    parts = dict.fromkeys(part for word in _words(line) for part in (word, *re.split("[=:]", word)))
    patterns = (_expanded(part, task_dir, glob.escape) for part in parts)
    names = (name for each in patterns if each.startswith("/") for name in glob.glob(each))  # noqa: PTH207
    return [Path(os.path.normpath(name)) for name in names]


def _words(line: str) -> Iterator[str]:
    """A word that is a line itself, as after `python -c`, is followed by its own."""
    for word in (word for words in _split(line) for word in words):
        yield word
        if word != line:
            yield from _words(word)


def _expanded(word: str, task_dir: Path, escape: Callable[[str], str] = str) -> str:
    def folder(found: re.Match[str]) -> str:
        return escape(str(task_dir if "ORCHESTRATOR_TASK_DIR" in found.groups() else home()))

    return _START.sub(folder, word)


def uses(line: str, path: str) -> bool:
    """Whether the line runs the file `path`, or hands it to a program that may."""
    return any(
        path == name or (fnmatchcase(path, name) and not _is_below(path, name, each))
        for each in commands(line)
        for name in _paths(each, (*each.assigned, *each.used))
    )


def _is_below(path: str, pattern: str, command: Command) -> bool:
    """Whether `path` only lies in a folder that a pattern such as `packages/*` stands for.

    A loop or `find` may run what is in each folder, and `*.sh` may be for `find`, so those fit at any depth.
    """
    descends = command.words[0] in ("for", "find")
    names_folders = posixpath.basename(pattern) == "*" and "**" not in pattern and not descends
    return names_folders and path.count("/") > pattern.count("/")


def reads(line: str, path: str) -> bool:
    """Whether the line names `path`, or a folder of it, to a program that only reads it."""
    names = (name for each in commands(line) for name in _paths(each, each.words[len(each.used) :]))
    return any(fnmatchcase(each, name) for name in names for each in (path, *parents(path)))


def names_module(line: str, path: str) -> bool:
    """Whether the line names the file `path` as a module, as in `python -m unittest tests.test_a.Suite`."""
    stem = posixpath.splitext(path)[0]
    names = (
        name for each in commands(line) for word in each.used for name in each.locate(word.replace(".", "/"))
    )
    return any(f"{name}/".startswith(f"{stem}/") for name in names)


@lru_cache(PATHS_KEPT)
def configures(line: str, path: str) -> bool:
    """Whether a program of the line reads `path` by its own custom, as `make` does `Makefile`."""
    programs = {word for each in commands(line) for word in each.used if word.isalnum()}
    name = posixpath.basename(path).lower()
    return any(fnmatchcase(name, own.format(program)) for program in programs for own in OWN_FILES)


def settings_named(text: str, folder: str = "") -> set[str]:
    """The paths that a line, or a file of settings in `folder`, gives a tool as its settings."""
    return {posixpath.normpath(posixpath.join(folder, name)) for name in _SETTINGS_OPTION.findall(text)}


def scripts(line: str) -> Iterator[set[str]]:
    """Where each file may lie that the line plainly runs: by its path, or after an interpreter."""
    for command in commands(line):
        if "/" in command.words[0] and "$" not in command.words[0]:
            yield command.locate(command.words[0])
        operands = [word for word in command.used if word in ("-c", "-e") or not word.startswith("-")]
        for program, word in pairwise(operands):
            is_plain = is_source(word) and not set(word) & set("$*? ")
            if is_plain and matches(posixpath.basename(program), INTERPRETERS):
                yield command.locate(word)


def _paths(command: Command, words: tuple[str, ...]) -> Iterator[str]:
    for before, word in pairwise(("", *words)):
        if before == "-m":
            for module in command.locate(word.replace(".", "/")):
                yield from (f"{module}.py", f"{module}/__main__.py")
        elif not (before.startswith(">") or _chooses_packages(before, word)):
            name = word.rpartition("=")[2].partition("::")[0]
            for top in ("$PWD/", "${PWD}/"):
                name = name.removeprefix(top)
            yield from command.locate(name)


def _chooses_packages(before: str, word: str) -> bool:
    return "*" in word and not SELECTORS.isdisjoint((before, word.partition("=")[0]))
