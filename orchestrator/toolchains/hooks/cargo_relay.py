"""Runs `cargo test` to its end, and tells each result. Stable Rust reports them only as text."""

import json
import os
import re
import subprocess

from .nextest_relay import run_nextest, tell_of_build
from .pipe_writer import PipeWriter, units
from .relaying import scratch_file

# A program that exits in a test can leave half a line before this one.
_TARGET = re.compile(r"(?m)   (?:Running .*/([\w-]+-[0-9a-f]{16})\b.*|Doc-tests (\S+))$")
_RESULT = re.compile(r"test (\S+(?: - .*?)?) \.\.\. (ok|ignored)?")
_RUNNING = re.compile(r"(?m)^running \d+ tests?$")  # A target with a harness of its own prints no such line.
_MARKS = re.compile(r" - (should panic|compile( fail)?)$")
_LINE = re.compile(r" (- )?\(line \d+\)")  # a doc test's, which any edit above it would change


def main(words: list[str]) -> int:
    at = 0
    while at < len(words) - 1 and words[at].startswith(("-", "+")):
        at += 2 if words[at] in ("--color", "--config", "-C", "-Z") and words[at + 2 :] else 1
    if words[at : at + 2] in (["nextest", "run"], ["nextest", "r"]):
        return run_nextest(words[: at + 2], words[at + 2 :])
    if words[at] not in ("test", "t") or any(word.startswith("--message-format") for word in words):
        os.execvp("cargo", ["cargo", *words])
    added = ["--message-format=json-render-diagnostics"]  # names the source of each test program
    words[at + 1 : at + 1] = added if "--no-fail-fast" in words else [*added, "--no-fail-fast"]
    loud = (
        "pretty" if word == "terse" else word.replace("--format=terse", "--format=pretty") for word in words
    )
    command = ["cargo", *(word for word in loud if word not in ("-q", "--quiet"))]
    pipe, lines, sources = PipeWriter("cargo"), [], {}
    omitted = units("OMITTED")
    if omitted:
        after = command.index(added[0])
        command.insert(after, _passing_over(pipe, [*command[:after], "--no-run", *command[after:]], omitted))
    env = {**os.environ, "CARGO_TERM_QUIET": "false", "ORCHESTRATOR_IN_TEST": "1"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as cargo:
        for line in cargo.stdout or ():
            if not line.startswith((b'{"reason":"compiler-', b'{"reason":"build-')):
                os.write(1, line)
                lines.append(re.sub(rb"\x1b(\[[\d;]*m|\(B)", b"", line).decode(errors="replace"))
            elif program := (built := json.loads(line)).get("executable"):
                sources[program.rpartition("/")[2]] = pipe.relative(built["target"]["src_path"])
    building, *targets = _TARGET.split("".join(lines))
    for event in ("start", "end"):
        pipe.tell(event, "the build")
    tell_of_build(pipe, building)
    for program, crate, output in zip(targets[::3], targets[1::3], targets[2::3], strict=True):
        source = sources.get(program, "")
        _tell(pipe, source or f"{crate} (doc)", output, source)
        if source:  # Each target's tests are one program.
            pipe.tell("omitted" if source in omitted and not _RUNNING.search(output) else "contained", source)
    return cargo.returncode


def _passing_over(pipe: PipeWriter, build: list[str], omitted: set[str]) -> str:
    """The option with which Cargo starts each program through a script, which skips the `omitted` ones."""
    lines = subprocess.run(build, stdout=subprocess.PIPE).stdout.splitlines()
    built = [json.loads(line) for line in lines if line.startswith(b'{"reason":"compiler-artifact"')]
    tests = [each for each in built if each["executable"] and each["profile"]["test"]]
    programs = [each["executable"] for each in tests if pipe.relative(each["target"]["src_path"]) in omitted]
    (listing := scratch_file(".txt")).write_text("\n".join(programs))
    runner = ["sh", "-c", 'grep -qxF -e "$1" "$0" || exec "$@"', str(listing)]
    return f"--config=target.'cfg(all())'.runner={json.dumps(runner)}"


def _tell(pipe: PipeWriter, target: str, output: str, unit: str) -> None:
    """A test's own output can split its line, so the closing list says which ones failed."""
    results, _, failures = output.partition("\nfailures:\n")
    red = re.findall(r"(?m)^    (.+)$", failures.rpartition("\nfailures:\n")[2].partition("\n\n")[0])
    said = dict(re.findall(r"(?ms)^---- (.+?) stdout ----\n(.*?)(?=^---- |^failures:$)", failures))
    ended = "\ntest result: " in output
    if _RUNNING.search(output):
        for event in ("start", "end") if ended else ("unfinished",):
            pipe.tell(event, target)
    outcomes = {
        name: "skipped" if word == "ignored" else "passed" if word or ended else "failed"
        for name, word in _RESULT.findall(results)
    }
    outcomes = {_MARKS.sub("", name): outcome for name, outcome in outcomes.items()}
    for name, outcome in {**outcomes, **dict.fromkeys(red, "failed")}.items():
        pipe.tell(outcome, f"{target}::{_LINE.sub('', name)}", said.get(name, ""), unit=unit)
