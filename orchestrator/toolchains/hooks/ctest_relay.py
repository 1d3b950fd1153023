"""Runs `ctest` to its end, and tells each result from the JUnit XML that it writes when asked."""

import json
import os
import subprocess
from xml.etree.ElementTree import Element

from .known import is_among
from .pipe_writer import MESSAGE_LIMIT, PipeWriter
from .relaying import read_xml, scratch_file

_TESTS_FAILED = 8
_ASIDE = {"--output-junit", "--build-and-test", "-S", "--script", "-N", "--show-only", "--version", "--help"}


def main(words: list[str]) -> int:
    if _ASIDE.intersection(word.partition("=")[0] for word in words):
        os.execvp("ctest", ["ctest", *words])
    path, pipe = scratch_file(".xml"), PipeWriter("ctest")
    command = ["ctest", "--output-junit", str(path), *(word for word in words if word != "--stop-on-failure")]
    status = subprocess.call(command, env={**os.environ, "ORCHESTRATOR_IN_TEST": "1"})
    if (report := read_xml(path)) is None:
        if path.exists():  # CTest before 3.21 writes none
            pipe.tell("unfinished", "ctest")
        return status
    known, failed = json.loads(os.environ["ORCHESTRATOR_KNOWN_FAILURES"]), []
    with pipe.running():
        for case in report.iter("testcase"):
            name, reason = case.get("name", ""), "".join(child.get("message", "") for child in case)
            said = case.findtext("system-out", "")[-MESSAGE_LIMIT // 2 :]
            pipe.tell(outcome := _outcome(case, reason), name, f"{said}\n{reason}")
            if outcome == "failed":
                failed.append(name)
    is_excused = status == _TESTS_FAILED and failed and all(is_among(name, known) for name in failed)
    return 0 if is_excused else status


def _outcome(case: Element, reason: str) -> str:
    """CTest writes a test whose program is missing as skipped, though it counts it as failed."""
    if case.get("status") == "run":
        return "passed"
    return "skipped" if case.get("status") == "disabled" or reason.startswith("SKIP_") else "failed"
