"""Put labelled patches through the gate, and count the wrong and the right work that the judge passes.

Usage: python benchmarks/judge.py DATA [--judge AGENT] [--worker AGENT] [--files FOLDER] [--keep FOLDER]

Each .jsonl file in DATA is a set. A row has `task` (a name), `prompt`, `repo` (a clone or a URL), `base`
(a commit), `patch` (a file) and `resolved` (whether it passed hidden tests). Paths are relative to DATA.
The gate is that of `standard`, with no check. With --worker, a patch that fails is mended, twice at most.

The agent `files` is for a model that no backend reaches. Each request goes to a folder of its own under
--files, as `request.md` beside a `checkout`, and no label goes with it. Write the answer there as `reply.txt`
(a worker also edits the checkout), and run the same command again.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from orchestrator import Orchestrator, OrchestratorError, Request
from orchestrator.agents.backends.function import FunctionBackend
from orchestrator.model.base import digest
from orchestrator.model.grade import Grade
from orchestrator.reports.task_log import TaskLog

KEYS = ("task", "prompt", "repo", "base", "patch", "resolved")
RETRIES = 2
Row = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    is_right: bool
    grade: Grade


class Files:
    """An agent that is answered through files. A request's hash names its folder, so no stale reply fits."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.unanswered: set[Path] = set()

    def answer(self, request: Request) -> str:
        place = self.folder / f"{request.role}-{digest(request.prompt)[:10]}"
        if not (place / "request.md").exists():
            copy(request.workspace, place / "checkout")
            (place / "request.md").write_text(request.prompt, encoding="utf-8")
        if not (place / "reply.txt").exists():
            self.unanswered.add(place)
            raise LookupError(f"{place} has no reply.txt")
        if request.role == "worker":
            copy(place / "checkout", request.workspace)
        return (place / "reply.txt").read_text(encoding="utf-8")


def copy(source: Path, target: Path) -> None:
    """Make `target` hold the files of `source`. Git's own are left alone."""
    for path in target.glob("*"):
        if path.name != ".git":
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True)


def read_set(path: Path) -> list[Row]:
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    for number, row in enumerate(rows, 1):
        if missing := [key for key in KEYS if key not in row]:
            sys.exit(f"{path}: row {number} lacks {', '.join(missing)}. See --help.")
    return rows


def run(row: Row, options: argparse.Namespace, files: Files) -> TaskLog:
    """One task, whose first attempt is the recorded patch."""

    def recorded(request: Request) -> None:
        apply = ["git", "apply", "--whitespace=nowarn", (options.data / row["patch"]).resolve()]
        subprocess.run(apply, cwd=request.workspace, check=True)

    def by_files(request: Request) -> str:
        return files.answer(request)

    judge, worker = (by_files if name == "files" else name for name in (options.judge, options.worker))
    ladder: list[dict[str, Any]] = [{"worker": recorded, "attempts": 1}]
    if worker:
        ladder.append({"worker": worker, "attempts": RETRIES})
    clone = options.data / row["repo"]
    repo = str(clone.resolve()) if clone.exists() else row["repo"]
    task = {"id": row["task"], "prompt": row["prompt"], "type": "code", "repo": repo, "base": row["base"]}
    with TemporaryDirectory() as root, Orchestrator(Path(root) / "store") as orchestrator:
        [status] = orchestrator.run(
            task, workflow={"extends": "standard", "ladder": ladder, "judge": judge}
        ).tasks
        log = orchestrator.log(status)
        if options.keep and log.accepted_attempt:
            options.keep.mkdir(parents=True, exist_ok=True)
            (options.keep / f"{log.id}.patch").write_text(orchestrator.output(status), encoding="utf-8")
        return log


def auc(figures: Sequence[tuple[float, bool]]) -> str:
    """The chance that a right patch has a higher figure than a wrong one. A tie counts as half."""
    right, wrong = ([figure for figure, is_right in figures if is_right == side] for side in (True, False))
    wins = [1 if one > other else 0.5 if one == other else 0 for one in right for other in wrong]
    return f"{mean(wins):.2f}" if wins else "-"


def table_row(name: str, outcomes: Sequence[Outcome]) -> str:
    """Work that the rules stopped has no confidence, and ranks lowest."""
    cells = [name]
    for side in (False, True):
        grades = [each.grade for each in outcomes if each.is_right == side]
        cells.append(f"{sum(grade.passed for grade in grades)} of {len(grades)}")
    cells.append(auc([(each.grade.confidence or 0, each.is_right) for each in outcomes]))
    cells.append(auc([(each.grade.score, each.is_right) for each in outcomes]))
    return f"| {' | '.join(cells)} |"


def measure(path: Path, options: argparse.Namespace, files: Files) -> tuple[str, list[str]]:
    """A set's row of the table, and the notes that go under it."""
    rows, outcomes, accepted = read_set(path), [], 0
    for row in rows:
        try:
            log = run(row, options, files)
        except OrchestratorError as error:
            print(f"{row['task']}: {error}", file=sys.stderr)
            continue
        grades = [each.grade for each in log.history if each.grade]
        said = (f"{each.verdict} (score {each.score:g}, confidence {each.confidence})" for each in grades)
        print(f"{log.id}: {', '.join([*said, log.state])}", file=sys.stderr)
        accepted += log.accepted_attempt is not None
        if log.history and (first := log.history[0].grade):
            outcomes.append(Outcome(row["resolved"], first))
        elif log.reason:
            print(f"  {log.reason.splitlines()[-1]}", file=sys.stderr)
    notes = []
    if len(outcomes) < len(rows):
        notes.append(
            f"{path.stem}: {len(rows) - len(outcomes)} of {len(rows)} got no grade, and are left out."
        )
    if options.worker:
        notes.append(f"{path.stem}: {accepted} of {len(rows)} were accepted within {1 + RETRIES} attempts.")
    return table_row(path.stem, outcomes), notes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--judge", default="sonnet")
    parser.add_argument("--worker")
    parser.add_argument("--files", type=Path, default=Path("requests"), help="for the agent `files`")
    parser.add_argument("--keep", type=Path, help="a folder for each accepted patch, to run hidden tests on")
    options = parser.parse_args()
    if not (sets := sorted(options.data.glob("*.jsonl"))):
        parser.error(f"{options.data} holds no .jsonl file")
    if options.judge == "files":  # It is asked as an API judge is: in the repository, and told to look.
        FunctionBackend.can_look = True
    files = Files(options.files)
    measured = [measure(path, options, files) for path in sets]
    print("| Set | Wrong work passed | Right work passed | AUC of confidence | AUC of score |")
    print("|---|---|---|---|---|")
    print(*(row for row, _ in measured), *(note for _, notes in measured for note in notes), sep="\n")
    if files.unanswered:
        sys.exit(f"{len(files.unanswered)} requests in {files.folder} wait for a reply.txt.")


if __name__ == "__main__":
    main()
