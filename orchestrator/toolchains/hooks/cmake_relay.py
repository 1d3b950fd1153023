"""Runs `cmake --build`, and tells of a build that failed, after which CTest is not reached."""

import os

from .pipe_writer import PipeWriter
from .relaying import run_aloud


def main(words: list[str]) -> int:
    status, said = run_aloud(["cmake", *words])
    # A check that only builds must have no report: once mended, it would seem to have lost it.
    if status > 0 and "ctest" in os.environ["ORCHESTRATOR_PROGRAMS"].split():
        errors = [line for line in said.splitlines() if "error" in line or "undefined" in line]
        PipeWriter("ctest").tell("unloaded", "the build", "\n".join(errors) or said or "It failed.")
    return status
