"""The time of a repository task with an instant worker and check, beside a script that uses a worktree."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from orchestrator import Orchestrator

FILES_IN_A_FOLDER = 50
FILES_IN_A_PACKAGE = 20
EDIT, CHECK = "echo $$ >> README.md", "test -s README.md"
SCRIPT = f"""
git worktree add -q --detach "$1"
(cd "$1"; {EDIT}; {CHECK}; git add -A; git diff --cached --binary > "$1.patch")
git worktree remove --force "$1"
"""
WORKFLOW = {"ladder": [f"command:{EDIT}"], "judge": "none", "sandbox": "required"}


def make_repository(repo: Path, count: int) -> None:
    for number in range(count):
        path = repo / f"part{number // FILES_IN_A_FOLDER}" / f"file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"line {number}\n" * 100)
    (repo / "README.md").write_text("# Parts\n")
    (repo / ".gitignore").write_text("node_modules\n")
    commit = "git -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0 commit -qm Start"
    subprocess.run(f"git init -q && git add -A && {commit} && git gc -q", shell=True, cwd=repo, check=True)


def make_node_modules(repo: Path, count: int) -> None:
    for number in range(count):
        package = repo / "node_modules" / f"package{number // FILES_IN_A_PACKAGE}"
        path = package / ("", "lib", "dist", "dist/esm")[number % 4] / f"module{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"exports.value = {number};\n" * 300)


def tasks_on(repo: Path, count: int, link: list[str]) -> list[dict]:
    return [
        {"prompt": f"Edit {n}.", "repo": str(repo), "checks": [CHECK], "link": link} for n in range(count)
    ]


def time_script(repo: Path, scratch: Path) -> float:
    began = time.perf_counter()
    subprocess.run(["sh", "-ec", SCRIPT, "sh", scratch / "tree"], cwd=repo, check=True)
    return time.perf_counter() - began


def time_first_task(repo: Path, scratch: Path, link: list[str]) -> float:
    """The seconds that the command takes, with empty caches."""
    project = Path(tempfile.mkdtemp(dir=scratch))
    (project / "task.json").write_text(json.dumps(tasks_on(repo, 1, link)[0]))
    (project / "flow.json").write_text(json.dumps(WORKFLOW))
    command = [sys.executable, "-m", "orchestrator", "run", "task.json", "--workflow", "flow.json"]
    env = os.environ | {"XDG_CACHE_HOME": str(project / "cache")}
    began = time.perf_counter()
    subprocess.run(command, cwd=project, env=env, check=True, capture_output=True)
    return time.perf_counter() - began


def cpu_seconds() -> float:
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)


def time_later_tasks(repo: Path, project: Path, count: int, link: list[str]) -> list[tuple[float, float]]:
    """The seconds, and those of CPU, from each task's acceptance to the next's."""
    accepted = []

    def note(progress) -> None:
        if progress.state == "accepted":
            accepted.append((time.perf_counter(), cpu_seconds()))

    with Orchestrator(project, on_progress=note) as o:
        assert o.run(tasks_on(repo, count + 1, link), workflow=WORKFLOW, jobs=1, fresh=True).accepted
    return [(later[0] - earlier[0], later[1] - earlier[1]) for earlier, later in pairwise(accepted)]


def measure(name: str, repo: Path, options: argparse.Namespace, link: list[str]) -> None:
    first, later, scripts = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
        (scratch / "project").mkdir()
        for _ in range(options.rounds):
            first.append(time_first_task(repo, scratch, link))
            later += time_later_tasks(repo, scratch / "project", options.tasks, link)
            scripts += [time_script(repo, scratch) for _ in range(options.tasks)]
        left = subprocess.run(["du", "-sm", scratch / "cache"], capture_output=True, text=True).stdout.split()
    script, one = statistics.median(scripts), statistics.median(first)
    seconds, cpu = map(statistics.median, zip(*later, strict=True))
    print(
        f"| {name} | {script:.2f} s | {one:.2f} s, {one / script:.1f} times "
        f"| {seconds:.2f} s, {seconds / script:.2f} times | {cpu:.2f} s | {left[0]} MB |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", type=Path, nargs="*", help="clones that have a README.md")
    parser.add_argument("--files", type=int, nargs="*", default=[500, 20_000], help="in made-up repositories")
    parser.add_argument("--lent", type=int, nargs="*", default=[40_000], help="files in a node_modules")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tasks", type=int, default=7, help="in each round")
    options = parser.parse_args()
    print("| Repository | The script | The first task | A later one | Its CPU | Left on disk |")
    for repo in options.repositories:
        measure(repo.name, repo.resolve(), options, [])
    for count in options.files:
        with tempfile.TemporaryDirectory() as folder:
            make_repository(repo := Path(folder), count)
            measure(f"{count:,} files", repo, options, [])
    for count in options.lent:
        with tempfile.TemporaryDirectory() as folder:
            make_repository(repo := Path(folder), 500)
            make_node_modules(repo, count)
            measure(f"500 files, and {count:,} lent", repo, options, ["node_modules"])


if __name__ == "__main__":
    main()
