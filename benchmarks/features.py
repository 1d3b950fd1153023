"""The time of each feature through each way in, on small and large inputs, with instant agents.

Each cell is the median of up to five calls, or of fewer where they are slow. Commands and hooks include their
start-up. Python, the MCP server and the web app are already running. `git` is plain git doing the like.
The web app shows a page of a list, remembers totals for a while, and answers `retry` once it has begun.
"""

import argparse
import csv
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from itertools import islice
from pathlib import Path

import scripted_agents
import workload
from ways import Host, command, mcp_server, peak_megabytes, python, shell, web_server

WAYS = ("command", "python", "hook", "mcp", "web", "git")
ROUNDS, ENOUGH_SECONDS, SLOW_SECONDS = 5, 0.6, 3
"""A cell has two calls, unless the first is slow, and more until they have taken long enough."""
HANDOFFS = 3 * 3 * ROUNDS
"""One for each decision, by each way, in each round. One more task in a hundred is handed off too."""
WORKFLOW = {
    "ladder": [{"worker": "python:scripted_agents:worker", "attempts": 1}],
    "judge": "python:scripted_agents:judge",
    "rules": {"tools": {"deny": {"WebFetch": "read the docs"}}},
}
SOURCES = (".py", ".js", ".ts", ".go", ".rs", ".rb", ".c", ".java")
FILES_EDITED, TASKS_LANDED = 3, 3


def row(feature: str, size: str, *, given: Callable[[], object] | None = None, **ways: Callable) -> None:
    """Time each way and print the row. `given` prepares each call, untimed, and makes its argument."""
    cells = dict.fromkeys(WAYS, "")
    for way, call in ways.items():
        seconds: list[float] = []
        while len(seconds) < ROUNDS and sum(seconds) < (ENOUGH_SECONDS if seconds[1:] else SLOW_SECONDS):
            arguments = [given()] if given else []
            began = time.perf_counter()
            call(*arguments)
            seconds.append(time.perf_counter() - began)
        cells[way] = f"{statistics.median_low(seconds) * 1000:,.0f}"
    print(f"| {feature} | {size} |", " | ".join(cells.values()), "|", flush=True)


def passes(answer) -> None:
    if isinstance(answer, dict):
        assert answer.get("passed") or answer["state"] == "accepted", answer
    else:
        assert getattr(answer, "passed", None) or answer.accepted, answer


def make_project(**workflow) -> None:
    for module in (scripted_agents, workload):
        shutil.copy(module.__file__, ".")
    Path("orchestrator.yaml").write_text(json.dumps(WORKFLOW | workflow))
    shell("git init -q; echo __pycache__ >> .git/info/exclude; git add -A; git commit -qm Agents")


def start_up() -> None:
    make_project()
    host = Host()
    row("`python -c pass`, to compare", "", command=partial(shell, f"exec {sys.executable} -c pass"))
    row("`--help`", "", command=partial(command, "--help"))
    row("a hook with nothing to do", "", hook=partial(host.hook, "PostToolUse", tool_name="Bash"))
    row("allow a tool", "", hook=partial(host.use_tool, "Bash", denied=False))
    row("deny a tool", "", hook=partial(host.use_tool, "WebFetch", denied=True))


def texts(size: int) -> None:
    make_project()
    label, prompt, text = f"{size / 1000:,.0f} KB", f"Write {size} bytes.", workload.document("work", size)
    Path("work.md").write_text(text)
    host = Host()
    with mcp_server() as mcp, web_server() as web:
        passes(mcp("delegate", prompt=prompt))  # These two load what a running program has loaded.
        passes(python("run", {"prompt": prompt}))
        row(
            "run a text task",
            label,
            command=partial(command, "run", "--prompt", prompt, "--fresh"),
            python=lambda: passes(python("run", {"prompt": prompt}, fresh=True)),
            mcp=lambda: passes(mcp("delegate", prompt=prompt)),
        )
        task = python("status").tasks[0].id
        read_task(f"{label} of text", task, mcp, web)
        row(
            "grade a text",
            label,
            command=partial(command, "grade", "work.md", "--bar", "Any."),
            python=lambda: passes(python("grade", text, bar="Any.")),
            mcp=lambda: passes(mcp("grade", bar="Any.", text=text)),
        )
    row(
        "grade a subagent's report", label, given=host.start_subagent, hook=lambda _: host.stop_subagent(text)
    )


def read_task(label: str, task: str, mcp, web) -> None:
    row(
        "log",
        label,
        command=partial(command, "log", task),
        python=partial(python, "log", task),
        mcp=partial(mcp, "log", task=task),
        web=partial(web, f"/task?task={task}"),
    )


def tables(count: int) -> None:
    make_project()
    label, failing = f"{count:,} tasks", [n for n in range(count) if n < HANDOFFS or n % 100 == 99]
    with Path("rows.csv").open("w", newline="") as file:
        texts = ((n, "Fail this. " if n in failing else "", workload.text(n, size=300)) for n in range(count))
        csv.writer(file).writerows([("id", "text"), *((f"t{n}", mark + text) for n, mark, text in texts)])
    Path("tasks.json").write_text(json.dumps({"each": "rows.csv", "prompt": "Sum it up."}))
    both(label, "validate a table", ("validate", "tasks.json"), "validate", "tasks.json")
    both(label, "plan a table", ("run", "tasks.json", "--dry-run"), "plan", "tasks.json")
    peaks = []
    row(
        "run a table",
        label,
        command=lambda: peaks.append(peak_megabytes("run", "tasks.json", "--jobs=64", "--fresh", code=1)),
        python=partial(python, "run", "tasks.json", store="../other-store", jobs=64, fresh=True),
    )
    print(f"| its peak memory | {label} | {max(peaks):.0f} MB |" + " |" * (len(WAYS) - 1))
    both(label, "run it again", ("run", "tasks.json"), "run", "tasks.json", code=1)
    run = python("runs")[0].run
    both(label, "resume with nothing to do", ("resume", run), "resume", run, code=1)
    with mcp_server() as mcp, web_server() as web:
        read_lists(label, count, mcp, web)
        decide(label, (f"t{n}" for n in failing), web)
        measure(label, web)
    for form in ("markdown", "html", "jsonl"):
        both(label, f"export as {form}", ("export", "--format", form), "export", format=form)
    both(label, "doctor", ("doctor",), "doctor")
    python("reject", *(task.ref for task in python("inbox")))
    prune(label, run)


def both(label: str, feature: str, words: tuple[str, ...], *call, code: int = 0, **options) -> None:
    """A row for a feature that only the command and Python have."""
    row(feature, label, command=partial(command, *words, code=code), python=partial(python, *call, **options))


def read_lists(label: str, count: int, mcp, web) -> None:
    for name, path in (("status", "/run"), ("inbox", "/inbox")):
        web(path)
        ways = {"command": partial(command, name), "python": partial(python, name), "mcp": partial(mcp, name)}
        row(name, label, **ways, web=partial(web, path))
    read_task(label, "t1", mcp, web)
    pages = {
        "the last page of tasks": {"after": f"t{count - 51}"},
        "tasks by failure": {"failing": "dimension:correctness"},
        "a search that finds nothing": {"search": "no-such-word"},
    }
    for feature, query in pages.items():
        [(key, value)] = query.items()
        row(feature, label, python=partial(python, "tasks", **query), web=partial(web, f"/run?{key}={value}"))
    row(
        "the work to review",
        label,
        command=partial(command, "inbox", "--review"),
        python=partial(python, "to_review"),
        web=partial(web, "/review"),
    )


def decide(label: str, handed_off: Iterator[str], web) -> None:
    for action in ("approve", "reject", "retry"):
        row(
            action,
            label,
            given=lambda: python("log", next(handed_off)),
            command=lambda log, action=action: command(action, log.id, code=int(action == "retry")),
            python=lambda log, action=action: python(action, log.id),
            web=lambda log, action=action: web(action=action, task=log.id, seen=log.seen),
        )


def measure(label: str, web) -> None:
    row(
        "draw an audit's sample",
        label,
        given=lambda: [python("label", each.ref, True) for each in python("pending")],
        command=lambda _: command("audit", "--json", "--sample=3"),
        python=lambda _: python("audit", sample=3),
        web=lambda _: web(action="draw", sample=3),
    )
    task = python("pending")[0].ref
    row(
        "label",
        label,
        command=partial(command, "audit", task, "--good"),
        python=partial(python, "label", task, True),
        web=partial(web, action="good", task=task),
    )
    row(
        "stats",
        label,
        given=partial(web, action="good", task=task),  # An action drops the totals that the server keeps.
        command=lambda _: command("stats"),
        python=lambda _: python("stats"),
        web=lambda _: web("/stats"),
    )
    both(label, "calibrate", ("calibrate",), "calibrate")


def many_runs(count: int) -> None:
    """A store that has been used for a long time, a task at a time."""
    make_project()
    label = f"{count:,} runs"
    for number in range(count):
        python("run", {"prompt": f"{'Fail this' if number % 10 == 0 else 'Do it'}, {number}."})
    with mcp_server() as mcp, web_server() as web:
        row(
            "run a text task",
            label,
            given=lambda: f"Do it, {time.perf_counter()}.",
            command=partial(command, "run", "--prompt"),
            python=lambda prompt: passes(python("run", {"prompt": prompt})),
            mcp=lambda prompt: passes(mcp("delegate", prompt=prompt)),
        )
        for name, path in (("runs", "/"), ("inbox", "/inbox"), ("stats", "/stats")):
            row(
                name,
                label,
                command=partial(command, name),
                python=partial(python, name),
                web=partial(web, path),
            )
    both(label, "status of all runs", ("status", "--all"), "overview")
    both(label, "prune, with nothing to remove", ("prune", "--older-than=0"), "prune", older_than=0)


def prune(label: str, run: str) -> None:
    def copy() -> str:
        shutil.rmtree("../copy", ignore_errors=True)
        return str(shutil.copytree(".orchestrator", "../copy"))

    row(
        "prune a run",
        label,
        given=copy,
        command=lambda store: command("prune", run, "--store", store),
        python=lambda store: python("prune", run, store=store),
    )


def repository(source: Path) -> None:
    shell(f"git clone -q --no-hardlinks '{source}' .")
    names = shell("git ls-files").splitlines()
    label = f"{source.name}, {len(names):,} files"
    row(
        "init, without a trial",
        label,
        given=partial(shell, "git clean -qf"),
        command=lambda _: command("init", "--no-trial"),
        python=lambda _: python("init", trial=False),
    )
    shell("git clean -qf")
    make_project(checks=["true"])
    host = Host()
    shell("git add -A; git commit -qm Hooks")
    prompts = prompts_for(names)
    with mcp_server() as mcp, web_server() as web:
        passes(mcp("delegate", prompt=next(prompts), repo=True))  # benchmarks/repository.py has the first.
        row(
            "run a repository task",
            label,
            given=partial(next, prompts),
            command=lambda prompt: command("run", "--prompt", prompt, "--repo", "."),
            python=lambda prompt: passes(python("run", {"prompt": prompt, "repo": "."})),
            mcp=lambda prompt: passes(mcp("delegate", prompt=prompt, repo=True)),
            git=lambda _: shell(IN_WORKTREE.format("echo >> workload.py; git diff > ../patch")),
        )
        read_task(label, python("status").tasks[0].id, mcp, web)
        grade_change(label, prompts, mcp, host)
    deliver(label, prompts)
    row(
        "prune its workspaces",
        label,
        given=lambda: passes(python("run", {"prompt": next(prompts), "repo": "."})),
        command=lambda _: command("prune"),
        python=lambda _: python("prune"),
    )


IN_WORKTREE = "git worktree add -q --detach ../tree; (cd ../tree; {}); git worktree remove --force ../tree"
RESET = "git reset -q --hard; git clean -qf"
LAND = """
export GIT_INDEX_FILE=../index; git read-tree HEAD; tip=HEAD
for patch in ../patches/*; do
    git apply --cached --whitespace=nowarn $patch; tip=$(git commit-tree -m Task -p $tip $(git write-tree))
done
git branch -f landed $tip; unset GIT_INDEX_FILE
git worktree add -q --detach ../tree landed; git worktree remove --force ../tree
"""


def prompts_for(names: list[str]) -> Iterator[str]:
    """Endless prompts. Each names source files drawn at random, and others than its neighbours do."""
    guarded = ("test", "spec", "conf", "setup", "bench")
    sources = [name for name in names if name.endswith(SOURCES) and not any(w in name for w in guarded)]
    sources = [name for name in sources if not Path(name).is_symlink() and Path(name).read_bytes().isascii()]
    random.Random(0).shuffle(sources)
    for number in range(sys.maxsize):
        chosen = (sources[(number * FILES_EDITED + n) % len(sources)] for n in range(FILES_EDITED))
        yield f"Edit {''.join(f'<{name}> ' for name in chosen)}as task {number}."


def grade_change(label: str, prompts: Iterator[str], mcp, host: Host) -> None:
    def edit(write=lambda name, text: Path(name).write_text(text)) -> None:
        for name, text in scripted_agents.edits(next(prompts), Path()).items():
            write(name, text)

    def work_as_subagent() -> None:
        shell(RESET)
        host.start_subagent()
        edit(host.write)

    edit()
    row(
        "grade an uncommitted change",
        label,
        command=partial(command, "grade", ".", "--bar", "Any."),
        python=lambda: passes(python("grade", Path(), bar="Any.")),
        mcp=lambda: passes(mcp("grade", bar="Any.", path=".")),
        git=partial(shell, "git diff > ../patch; " + IN_WORKTREE.format("git apply ../patch 2> /dev/null")),
    )
    row(
        "grade a subagent's change", label, given=work_as_subagent, hook=lambda _: host.stop_subagent("Done.")
    )
    row("start a subagent", label, hook=host.start_subagent)
    shell(RESET)


def deliver(label: str, prompts: Iterator[str]) -> None:
    def accepted() -> list[str]:
        shell(f"{RESET}; rm -rf ../patches ../out; mkdir ../patches")
        tasks = [{"prompt": prompt, "repo": "."} for prompt in islice(prompts, TASKS_LANDED)]
        passes(run := python("run", tasks))
        for task in run.tasks:
            Path("../patches", task.id).write_text(python("output", task))
        return [task.id for task in run.tasks]

    def landed(tasks: list[str]) -> None:
        assert python("land", *tasks).landed

    row(
        f"land {TASKS_LANDED} tasks",
        label,
        given=accepted,
        command=lambda tasks: command("land", *tasks),
        python=landed,
        git=lambda _: shell(LAND),
    )
    task = accepted()[0]
    row(
        "apply",
        label,
        given=partial(shell, RESET),
        command=lambda _: command("apply", task),
        python=lambda _: python("apply", task),
        git=lambda _: shell(f"git apply --whitespace=nowarn ../patches/{task}"),
    )
    row(
        "checkout",
        label,
        given=partial(shell, f"{RESET}; rm -rf ../out"),
        command=lambda _: command("checkout", task, "../out"),
        python=lambda _: python("checkout", task, "../out"),
        git=lambda _: shell("git clone -q . ../out"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="*", type=Path, help="clones of real projects; only read")
    parser.add_argument("--bytes", type=int, nargs="*", default=[2000, 1_000_000], help="the sizes of a text")
    parser.add_argument("--tasks", type=int, nargs="*", default=[100, 3000], help="of a table; 100 or more")
    parser.add_argument("--runs", type=int, nargs="*", default=[500], help="in a store that has many")
    options = parser.parse_args()
    scenes = [
        start_up,
        *(partial(texts, size) for size in options.bytes),
        *(partial(tables, count) for count in options.tasks),
        *(partial(many_runs, count) for count in options.runs),
        *(partial(repository, source.resolve()) for source in options.repositories),
    ]
    with tempfile.TemporaryDirectory() as home:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=home, LANG="C.UTF-8", BROWSER="true")
        shell("git config --global user.name bench; git config --global user.email bench@example.invalid")
        print("| Milliseconds | Size |", " | ".join(WAYS), "|\n|---|---|" + "--:|" * len(WAYS))
        for scene in scenes:
            with tempfile.TemporaryDirectory(dir=home) as folder:
                (project := Path(folder, "project")).mkdir()
                with chdir(project):
                    scene()


if __name__ == "__main__":
    main()
