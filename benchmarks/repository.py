"""The time of a repository task with an instant worker and check, beside a script that uses a worktree."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from orchestrator import Orchestrator

TARGETS = {500: 2.0, 20_000: 0.5}
"""The most that a task may take, as a multiple of the script's time, by the number of files."""
FILES_IN_A_FOLDER = 50
EDIT, CHECK = "echo $$ >> part0/file0.txt", "test -s part0/file0.txt"
SCRIPT = f"""
git worktree add -q --detach ../tree
cd ../tree; {EDIT}; {CHECK}
git add -A; git diff --cached --binary > ../patch
cd ../repo; git worktree remove --force ../tree
"""
WORKFLOW = {"ladder": [f"command:{EDIT}"], "judge": "none", "sandbox": "required"}


def make_repository(repo: Path, count: int) -> None:
    for number in range(count):
        path = repo / f"part{number // FILES_IN_A_FOLDER}" / f"file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"line {number}\n" * 100)
    commit = "git -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0 commit -qm Start"
    subprocess.run(f"git init -q && git add -A && {commit} && git gc -q", shell=True, cwd=repo, check=True)


def time_script(repo: Path) -> float:
    began = time.perf_counter()
    subprocess.run(["sh", "-ec", SCRIPT], cwd=repo, check=True)
    return time.perf_counter() - began


def time_tasks(repo: Path, count: int) -> list[float]:
    """The seconds from each task's acceptance to the next's, which leaves out start-up."""
    accepted = []

    def note(progress) -> None:
        if progress.state == "accepted":
            accepted.append(time.perf_counter())

    tasks = [{"prompt": f"Edit {n}.", "repo": str(repo), "checks": [CHECK]} for n in range(count + 1)]
    with Orchestrator(tempfile.mkdtemp(dir=repo.parent), on_progress=note) as o:
        assert o.run(tasks, workflow=WORKFLOW, jobs=1).accepted
    return [later - earlier for earlier, later in pairwise(accepted)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=list(TARGETS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tasks", type=int, default=7, help="in each round")
    options = parser.parse_args()
    for count in options.files:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
            make_repository(repo := Path(folder, "repo"), count)
            ours, theirs = [], []
            for _ in range(options.rounds):
                ours += time_tasks(repo, options.tasks)
                theirs += [time_script(repo) for _ in range(options.tasks)]
        task, script = statistics.median(ours), statistics.median(theirs)
        target = f" (target: at most {TARGETS[count]:g})" if count in TARGETS else ""
        print(f"{count:,} files, median of {len(ours)}: a task {task * 1000:.0f} ms, ", end="")
        print(f"the script {script * 1000:.0f} ms, {task / script:.2f} times{target}")


if __name__ == "__main__":
    main()
