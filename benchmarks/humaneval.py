"""A cheap-first ladder on HumanEval, with recorded solutions: what it saves, and how often a pass is wrong.

    python benchmarks/humaneval.py DATA [--store FOLDER]
    python benchmarks/humaneval.py DATA --tests FILE [--gates NAME ...]

DATA holds tasks.jsonl and one MODEL.jsonl for each model; docs/figures.md says where they come from.
With FILE, a model's recorded tests, it compares gates with and without the tester, as that page does.
"""

import argparse
import json
import os
import shlex
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from orchestrator import Orchestrator

LADDER = ("gpt-3.5-turbo-0613", "gpt-4-1106-preview")
SECONDS = 10
RUN_TESTS = """\
import sys
scope = {}
for source in ("from typing import *\\nimport math", open("solution.py").read(), open(sys.argv[1]).read()):
    exec(source, scope)
"""
TEST_FILE = """\
import signal
import pytest

def too_slow(*_):
    raise TimeoutError

signal.signal(signal.SIGPROF, too_slow)
signal.setitimer(signal.ITIMER_PROF, 3)
scope = {}
exec("from typing import *\\nimport math", scope)
exec(open("solution.py").read(), scope)
signal.setitimer(signal.ITIMER_PROF, 0)
globals().update({name: scope[name] for name in scope if not name.lower().startswith(("test", "__"))})

@pytest.fixture(autouse=True)
def time_limit():
    signal.setitimer(signal.ITIMER_PROF, 3)
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)
"""
"""Each test gets 3 s of processor time, so a busy machine gives the same figures."""
TESTER = {
    "use": "replay:tester.jsonl",
    "run": "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -vv --tb=short test_independent.py",
}
"""The default command, without the time that this environment's plugins take to load."""
GATES = {
    "cheap": ("none, cheap model alone", slice(0, 1), False, None),
    "strong": ("none, strong model alone", slice(-1, None), False, None),
    "tester": ("rechecked tests", slice(None), False, "rechecked"),
    "visible": ("visible tests", slice(None), True, None),
    "both": ("visible and rechecked tests", slice(None), True, "rechecked"),
    "draft": ("draft tests", slice(None), False, "draft"),
    "both-draft": ("visible and draft tests", slice(None), True, "draft"),
}
"""Each with its label, its part of the ladder, whether the visible tests run, and the tester's last reply."""


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_inputs(data: Path, folder: Path, models: list[str]) -> dict:
    """Write each model's replay, and the held-out tests, which no gate sees. Gives the task file."""
    for model in models:
        replies = (
            {"task": row["task_id"], "reply": row["solution"]} for row in rows(data / f"{model}.jsonl")
        )
        (folder / f"{model}.jsonl").write_text("".join(f"{json.dumps(reply)}\n" for reply in replies))
    tasks = []
    for row in rows(data / "tasks.jsonl"):
        held_out = folder / "held_out" / f"{row['task_id']}.py"
        held_out.parent.mkdir(parents=True, exist_ok=True)
        held_out.write_text(f"{row['test']}\ncheck({row['entry_point']})\n")
        files = {"run_tests.py": RUN_TESTS, "visible.py": "\n".join(row["given_tests"]) + "\n"}
        tasks.append({"id": row["task_id"], "prompt": row["prompt"], "files": files})
    check = {"name": "visible", "run": "python run_tests.py visible.py", "timeout": SECONDS}
    ladder = [{"worker": f"replay:{model}.jsonl", "attempts": 1} for model in models]
    return {
        "workflow": {"name": "humaneval", "ladder": ladder, "judge": "none"},
        "defaults": {"type": "code", "output": "solution.py", "checks": [check]},
        "tasks": tasks,
    }


def saved(folder: Path, document: dict) -> Path:
    (folder / "tasks.json").write_text(json.dumps(document))
    return folder / "tasks.json"


def measure(data: Path, folder: Path, store: Path, models: list[str], jobs: int) -> None:
    with Orchestrator(store) as orchestrator:
        began = time.monotonic()
        run = orchestrator.run(saved(folder, write_inputs(data, folder, models)), jobs=jobs, fresh=True).run
        ran = time.monotonic()
        command = f'python run_tests.py {shlex.quote(str(folder / "held_out"))}/"$ORCHESTRATOR_TASK.py"'
        audit = orchestrator.audit_with(command, run, timeout=SECONDS, jobs=jobs)
        audited, stats = time.monotonic(), orchestrator.stats(run)
    rate = stats.wrong_accepts
    print(f"{stats.tasks} tasks: {stats.accepted_by_gate} accepted, {stats.handoffs} handed off")
    for model, rung in zip(models, stats.by_rung, strict=False):
        print(f"rung {rung.number}, {model}: {rung.worker_calls} calls, {rung.accepted} accepted")
    print(f"calls to the top rung saved: {stats.calls_saved}")
    print(f"wrong accepts: {rate.wrong} of {rate.audited}, 95% interval {rate.low:.1%} to {rate.high:.1%}")
    for piece in sorted((piece for piece in audit.pieces if not piece.good), key=lambda piece: piece.ref):
        print(f"  {piece.ref.partition('/')[2]}: {piece.note.splitlines()[-1][:80]}")
    print(f"run {ran - began:.0f} s, audit {audited - ran:.0f} s", file=sys.stderr)


def as_pytest(assertions: list[str]) -> str:
    """Recorded assertions as the file that a tester would reply with: one test for each."""
    tests = [TEST_FILE]
    for number, assertion in enumerate(assertions):
        try:
            compile(assertion, "", "exec")
        except SyntaxError:  # It fails by itself, and the rest of the file still loads.
            assertion = f"exec({assertion!r})"
        tests.append(f"def test_{number}():\n{textwrap.indent(assertion, '    ')}\n")
    return "\n".join(tests)


def compare(given: argparse.Namespace, folder: Path, gate: str) -> str:
    """One row of the table. Accepted work is wrong where the recording says that it is not solved."""
    label, rungs, visible, version = GATES[gate]
    models, recorded = given.ladder[rungs], {row["id"]: row for row in rows(given.tests)}
    solved = [{row["task_id"]: row["is_solved"] for row in rows(given.data / f"{m}.jsonl")} for m in models]
    document = write_inputs(given.data, folder, models)
    if version:
        replies = ({"task": name, "reply": as_pytest(row[version])} for name, row in recorded.items())
        (folder / "tester.jsonl").write_text("".join(f"{json.dumps(reply)}\n" for reply in replies))
    for task in document["tasks"]:
        if not visible:
            task |= {"files": {}, "checks": []}
        if version and task["id"] in recorded:
            task["workflow"] = document["workflow"] | {"tester": TESTER}
    with Orchestrator(given.store or folder / "store") as orchestrator:
        run = orchestrator.run(saved(folder, document), jobs=given.jobs, fresh=True)
        logs = [orchestrator.log(task) for task in run.tasks]
    if stuck := [f"{log.id}: {log.reason}" for log in logs if log.state not in ("accepted", "handoff")]:
        sys.exit("\n".join(stuck))
    accepted = [log for log in logs if log.accepted_attempt]
    wrong = sum(not solved[log.history[log.accepted_attempt - 1].rung - 1][log.id] for log in accepted)
    strong = sum(given.ladder[-1] in attempt.worker for log in logs for attempt in log.history)
    return f"| {label} | {len(accepted)} | {wrong} | {strong} | {len(logs) - len(accepted)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--store", type=Path, help="keep the run in this store")
    parser.add_argument("--ladder", nargs="+", default=list(LADDER), metavar="MODEL")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--tests", type=Path, help="recorded tests: compare gates with and without them")
    parser.add_argument("--gates", nargs="+", choices=GATES, default=list(GATES)[:5])
    given = parser.parse_args()
    for name in ("tasks", *given.ladder):
        if not (given.data / f"{name}.jsonl").is_file():
            parser.error(f"{given.data} has no {name}.jsonl")
    with tempfile.TemporaryDirectory() as folder:
        if given.tests:
            print("| Gate | Accepted | Wrong | Strong calls | Handoffs |\n|---|---|---|---|---|")
            for gate in given.gates:
                print(compare(given, Path(folder), gate), flush=True)
            return
        measure(given.data, Path(folder), given.store or Path(folder, "store"), given.ladder, given.jobs)


if __name__ == "__main__":
    main()
