"""Runs `bun test` to its end, and tells each result from the JUnit XML that it writes when asked."""

import os
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from .pipe_writer import PipeWriter, units
from .relaying import read_xml, run_aloud, scratch_file

_NO_FILES = re.compile(r"(?m)^(No tests found!|The following filters did not match any test files)")
"""Bun writes no XML then."""
_PLAIN_NAME = re.compile(r"\w[\w./ -]*")
_NO_TEST = ("(unhandled error)", "(unnamed)")
"""Bun's names for a file that did not load, and for a hook that failed."""


def main(words: list[str]) -> int:
    if any(word.startswith("--reporter") or word in ("-h", "--help") for word in words):
        os.execvp("bun", ["bun", *words])
    path, pipe = scratch_file(".xml"), PipeWriter("bun")
    own = re.sub(r"\0--bail([=\0]\d+)?(?=\0|$)", "", "\0".join(words)).split("\0")[1:]
    omitted = _omitted_here(pipe)
    ignoring = (f"--path-ignore-patterns={name}" for name in omitted)
    command = ["bun", "test", "--reporter=junit", f"--reporter-outfile={path}", *ignoring, *own]
    pipe.start()
    status, said = run_aloud(command)
    if (report := read_xml(path)) is not None:
        for file in report:
            _tell(pipe, file, [pipe.relative(file.get("name", "."))])
        for name in omitted - {file.get("name") for file in report}:
            pipe.tell("omitted", pipe.relative(name))
        pipe.end()
        if report.find(".//failure") is not None and os.environ["ORCHESTRATOR_KNOWN_FAILURES"] != "[]":
            return 0  # so that the later steps run. The gate reads whether these are the known ones.
    elif _NO_FILES.search(said):
        pipe.end()
    return status


def _omitted_here(pipe: PipeWriter) -> set[str]:
    """The files to leave out, from this folder. Bun's option takes globs, and replaces the project's own."""
    settings = Path("bunfig.toml")
    if settings.is_file() and b"pathIgnorePatterns" in settings.read_bytes():
        return set()
    names = (os.path.relpath(unit, pipe.relative(".")) for unit in units("OMITTED"))
    return {name for name in names if _PLAIN_NAME.fullmatch(name)}


def _tell(pipe: PipeWriter, suite: Element, titles: list[str]) -> None:
    for inner in suite.findall("testsuite"):
        _tell(pipe, inner, [*titles, inner.get("name", "")])
    for case in suite.findall("testcase"):
        name, failure = case.get("name", ""), case.find("failure")
        said = "" if failure is None else failure.text or failure.get("message", "")
        if failure is not None and name in _NO_TEST:
            pipe.tell("unloaded", "::".join(titles), said, titles[0])
            continue
        outcome = "failed" if failure is not None else "passed" if case.find("skipped") is None else "skipped"
        pipe.tell(outcome, "::".join([*titles, name]), said, titles[0])
