"""Runs `cargo nextest run` to its end, and tells each result from the JUnit XML that it writes when asked."""

import json
import os
import re

from .pipe_writer import PipeWriter
from .relaying import read_xml, run_aloud, scratch_file

_FAIL_FAST = re.compile(r"\0(--(no-)?fail-fast|--n?ff|--max-fail[=\0][^\0]+)(?=\0|$)")
_ERROR = re.compile(r"(?m)^error.*\n +--> (.+?):\d+.*(?:\n.+)*")


def tell_of_build(pipe: PipeWriter, said: str) -> None:
    if "error: could not compile" in said:
        for error in _ERROR.finditer(said):
            pipe.tell("unloaded", error[1], error[0], error[1])


def run_nextest(before: list[str], after: list[str]) -> int:
    """`before` are the command's words up to `run`, and `after` those that follow it."""
    path, settings, pipe = scratch_file(".xml"), scratch_file(".toml"), PipeWriter("nextest")
    settings.write_text(
        f"[profile.default.junit]\npath = {json.dumps(str(path))}\nstore-success-output = true"
    )
    own = _FAIL_FAST.sub("", "\0".join(["", *after])).split("\0")[1:]
    os.environ["ORCHESTRATOR_IN_TEST"] = "1"
    command = ["cargo", *before, "--no-fail-fast", f"--tool-config-file=orchestrator:{settings}", *own]
    status, said = run_aloud(command)
    if (report := read_xml(path)) is None:  # or else the project's settings send the XML elsewhere
        tell_of_build(pipe, said)
        return status
    with pipe.running():
        for case in report.iter("testcase"):
            test, printed = f"{case.get('classname')}::{case.get('name')}", case.findtext("system-out", "")
            if case.find("failure") is not None or case.find("error") is not None:
                pipe.tell("failed", test, case.findtext("system-err") or printed)
            elif case.find("skipped") is not None:
                pipe.tell("skipped", test)
            elif "running 1 test" in printed and "\ntest result: " not in printed:
                pipe.tell("unfinished", test)  # nextest takes any exit with success for a pass
            else:
                pipe.tell("passed", test)
    return status
