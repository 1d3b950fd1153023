"""Finds the files that a check's line names. The line is never changed: it runs as it was typed."""

import posixpath
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import dropwhile, pairwise

from orchestrator.system.files import parents
from orchestrator.toolchains import TOOLCHAINS
from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.roles import is_source

READERS = {word for each in TOOLCHAINS for word in (*each.readers, *each.linters)}
INTERPRETERS = tuple(glob for each in TOOLCHAINS for glob in each.interpreters)
KEYWORDS = {"!", "{", "}", "if", "then", "elif", "else", "while", "until", "do", "time"}
PREPARING = {"cd", "export", "set", "source", ".", "unset"}
SHELLS = {"sh", "bash", "dash", "zsh"}


@dataclass(frozen=True, slots=True)
class Command:
    """One simple command of a line, from its program on, and the folder in which it runs."""

    words: tuple[str, ...]
    folder: str

    def locate(self, word: str) -> str:
        """`word` as a path from the top of the workspace."""
        return posixpath.normpath(posixpath.join(self.folder, word))

    @property
    def used(self) -> tuple[str, ...]:
        """The words up to a program that only reads the files after it, such as `grep` or a linter."""
        names = [posixpath.basename(word) for word in self.words]
        readers = (
            at
            for at, name in enumerate(names)
            if name in READERS or (at == 0 and name in ("test", "[", "[["))
        )
        return self.words[: next(readers, len(names) - 1) + 1]


@lru_cache(maxsize=256)
def commands(line: str) -> tuple[Command, ...]:
    """The simple commands of a shell line, in order. Nothing is expanded."""
    found: list[Command] = []
    folder = "."
    for words in _split(line):
        command = Command(tuple(dropwhile(lambda word: word in KEYWORDS or "=" in word, words)), folder)
        match command.words:
            case ["cd", *_, target]:
                found.append(command)
                folder = command.locate(target)
            case [shell, option, inner, *_] if (
                shell in SHELLS and option.startswith("-") and option.endswith("c")
            ):
                found += (Command(each.words, command.locate(each.folder)) for each in commands(inner))
            case [_, *_]:
                found.append(command)
    return tuple(found)


def _split(line: str) -> list[list[str]]:
    rows = (row for row in line.replace("\\\n", " ").split("\n") if not row.lstrip().startswith("#"))
    lexer = shlex.shlex("\n".join(rows), posix=True, punctuation_chars="();<>|&\n")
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


def named(line: str) -> set[str]:
    """Each word of the line, and of its quoted texts, taken as a path."""
    return {
        name for each in commands(line) for name in _paths(each, (*each.words, *" ".join(each.words).split()))
    }


def uses(line: str, path: str) -> bool:
    """Whether the line runs the file `path`, or hands it to a program that may."""
    return any(
        fnmatchcase(path, name) or path == name for each in commands(line) for name in _paths(each, each.used)
    )


def reads(line: str, path: str) -> bool:
    """Whether the line names `path`, or a folder of it, to a program that only reads it."""
    for command in commands(line):
        if posixpath.basename(command.used[-1]) in READERS | {"test", "[", "[["}:
            names = _paths(command, command.words[len(command.used) :])
            if any(fnmatchcase(each, name) for name in names for each in (path, *parents(path))):
                return True
    return False


def names_module(line: str, path: str) -> bool:
    """Whether the line names the file `path` as a module, as in `python -m unittest tests.test_a.Suite`."""
    stem = posixpath.splitext(path)[0]
    located = (each.locate(word.replace(".", "/")) for each in commands(line) for word in each.used)
    return any(f"{name}/".startswith(f"{stem}/") for name in located)


def configures(line: str, path: str) -> bool:
    """Whether a program of the line reads `path` by its own custom, as `make` does `Makefile`."""
    programs = {word for each in commands(line) for word in each.used if word.isalnum()}
    forms = (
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
    name = posixpath.basename(path).lower()
    return any(fnmatchcase(name, form.format(program)) for program in programs for form in forms)


def scripts(line: str) -> Iterator[str]:
    """The files of the workspace that the line plainly runs: by their path, or after an interpreter."""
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
            module = command.locate(word.replace(".", "/"))
            yield from (f"{module}.py", f"{module}/__main__.py")
        elif not before.startswith(">"):
            name = word.rpartition("=")[2].partition("::")[0]
            for top in ("$PWD/", "${PWD}/"):
                name = name.removeprefix(top)
            yield command.locate(name)
