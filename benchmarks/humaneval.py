"""A cheap-first ladder on HumanEval, with recorded solutions: what it saves, and how often a pass is wrong.

    python benchmarks/humaneval.py DATA [--store FOLDER]

DATA holds tasks.jsonl and one MODEL.jsonl for each model; docs/measuring.md says where they come from.
"""

import argparse
import json
import os
import shlex
import sys
import tempfile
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


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_inputs(data: Path, folder: Path, models: list[str]) -> Path:
    """The task file, a replay for each model, and the held-out tests, which the gate never sees."""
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
    document = {
        "workflow": {"name": "humaneval", "ladder": ladder, "judge": "none"},
        "defaults": {"type": "code", "output": "solution.py", "checks": [check]},
        "tasks": tasks,
    }
    (folder / "tasks.json").write_text(json.dumps(document))
    return folder / "tasks.json"


def measure(data: Path, folder: Path, store: Path, models: list[str], jobs: int) -> None:
    with Orchestrator(store) as orchestrator:
        began = time.monotonic()
        run = orchestrator.run(write_inputs(data, folder, models), jobs=jobs, fresh=True).run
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--store", type=Path, help="keep the run in this store")
    parser.add_argument("--ladder", nargs="+", default=list(LADDER), metavar="MODEL")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    for name in ("tasks", *given.ladder):
        if not (given.data / f"{name}.jsonl").is_file():
            parser.error(f"{given.data} has no {name}.jsonl")
    with tempfile.TemporaryDirectory() as folder:
        measure(given.data, Path(folder), given.store or Path(folder, "store"), given.ladder, given.jobs)


if __name__ == "__main__":
    main()
