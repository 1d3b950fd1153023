"""Runs `go test -json`, tells each result, and prints the output in the form that the command asked for."""

import json
import os
import re
import subprocess
from collections import defaultdict

from .pipe_writer import PipeWriter, units

_OUTCOMES = {"pass": "passed", "skip": "skipped", "fail": "failed"}
_RAN = re.compile(r"(ok  |FAIL)\t")  # a package without tests gets no such line
_ENDED = re.compile(r"(?m)(PASS|FAIL)$")


def main(words: list[str]) -> int:
    flags = {word.lstrip("-").partition("=")[0] for word in words if word.startswith("-")}
    at = 3 if "-C" in words[:2] else 1  # -C and its folder must come first
    if "test" not in (words[0], words[at - 1]) or flags & {"c", "list", "n", "h"}:
        os.execvp("go", ["go", *words])
    added = ["-json", "-count=1"]
    omitted = set() if "exec" in flags or "-exec" in os.environ.get("GOFLAGS", "") else units("OMITTED")
    if omitted:
        added.append(f'-exec=sh "{os.environ["ORCHESTRATOR_HOOKS"]}/go_exec.sh"')
    command = ["go", *words[:at], *added, *(word for word in words[at:] if word != "-failfast")]
    modules = _modules([word for word in words[:at] if word != "test"])
    events = _GoEvents(not flags & {"json", "v", "bench"}, modules, omitted)
    with events.pipe.running(), subprocess.Popen(command, stdout=subprocess.PIPE, errors="replace") as go:
        for line in go.stdout or ():
            event = json.loads(line) if line.startswith('{"') else {"Output": line}
            if not (events.quiet and "Test" in event):
                _show(line if "json" in flags else event.get("Output", ""))
            events.add(event)
    return go.returncode


def _modules(options: list[str]) -> dict[str, str]:
    """The folder of each module that is being tested, the innermost first."""
    listing = ["go", *options, "list", "-m", "-f", "{{.Path}} {{.Dir}}"]
    lines = subprocess.run(listing, capture_output=True, text=True).stdout.splitlines()
    return dict(line.partition(" ")[::2] for line in sorted(lines, reverse=True))


class _GoEvents:
    def __init__(self, quiet: bool, modules: dict[str, str], omitted: set[str]) -> None:
        self.pipe, self.quiet, self._modules, self._omitted = PipeWriter("go"), quiet, modules, omitted
        self._said: defaultdict[str, defaultdict[str, str]] = defaultdict(lambda: defaultdict(str))
        """The output of each package, under "", and of its tests that have not ended."""
        self._red: set[str] = set()

    def add(self, event: dict[str, str]) -> None:
        package, test = event.get("Package") or event.get("ImportPath", ""), event.get("Test", "")
        outcome, output = _OUTCOMES.get(event.get("Action", "")), event.get("Output", "")
        if not outcome:
            self._said[package][test] += "" if output.startswith("=== ") else output
        elif test:
            self._end_test(package, test, outcome)
        else:
            self._end_package(package, outcome, self._said[event.get("FailedBuild", package)].pop("", ""))

    def _end_test(self, package: str, test: str, outcome: str) -> None:
        said = self._said[package].pop(test, "")
        if f"\t{package}\t" in said:  # the process ended in this test, which go then gives the exit's outcome
            self.pipe.tell("unfinished", package)
            outcome = "failed"
        self.pipe.tell(outcome, f"{package}::{test}", said, unit=self._unit(package))
        if outcome == "failed":
            self._red.add(package)
            _show(said if self.quiet else "")

    def _end_package(self, package: str, outcome: str, said: str) -> None:
        if outcome == "failed":
            for test in [*filter(None, self._said[package])]:  # It crashed or timed out.
                self._end_test(package, test, outcome)
        if outcome == "failed" and package not in self._red:
            self.pipe.tell("unloaded", package, said)
        elif _RAN.search(said) and not _ENDED.search(said):
            self.pipe.tell("unfinished", package)
        if unit := self._unit(package):  # Each package's tests are one program.
            self.pipe.tell("omitted" if unit in self._omitted else "contained", unit)

    def _unit(self, package: str) -> str:
        for module, folder in self._modules.items():
            if f"{package}/".startswith(f"{module}/"):
                return self.pipe.relative(f"{os.path.realpath(folder)}{package[len(module) :]}/*_test.go")
        return ""


def _show(text: str) -> None:
    os.write(1, text.encode(errors="replace"))
