"""The peak memory of `orchestrator run` when its work is large: a reply, a written file, or a patch."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import workload

LINE = 96
COMMIT = "git -c user.name=bench -c user.email=bench@example.invalid commit -q --allow-empty -m Start"
# Each task adds a line of its own, so no two hold the same work. The wait lets a checkpoint be taken.
WRITE = "command:{{ echo $$; cat {source}; }} > data.txt; sleep 2"
REPLY = """
def reply(request):
    return request.task_id + open({source!r}).read()
"""
KINDS = {
    "a reply": ("python:worker:reply", {}),
    "a file": (WRITE, {"output": "data.txt"}),
    "a patch": (WRITE, {"repo": "repo"}),
}
"""The worker, and the task's keys."""


def write_source(path: Path, megabytes: int) -> None:
    with path.open("w") as file:
        for number in range(megabytes * 10**6 // LINE):
            label = uuid.UUID(int=number) if number % 100 == 0 else number  # It wakes the secret scanner.
            file.write(workload.text(label, size=LINE - 1) + "\n")


def peak_megabytes(python: str, source: Path, kind: str, count: int) -> float:
    """The largest resident size of the command or of any one process that it started."""
    worker, keys = KINDS[kind]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(f"git init -q repo && cd repo && {COMMIT}", shell=True, cwd=folder, check=True)
        Path(folder, "worker.py").write_text(REPLY.format(source=str(source)))
        workflow = {"ladder": [worker.format(source=source)], "judge": "none"}
        tasks = [
            {"id": f"t{n}", "prompt": f"Write part {n}.", "checks": ["true"], **keys} for n in range(count)
        ]
        Path(folder, "tasks.json").write_text(json.dumps({"workflow": workflow, "tasks": tasks}))
        run = subprocess.Popen(
            [python, "-m", "orchestrator", "run", "tasks.json", f"--jobs={count}"],
            cwd=folder,
            env=os.environ | {"XDG_CACHE_HOME": str(source.with_name("cache"))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        printed = run.stdout.read().decode()
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0, printed
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 10**6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=48)
    parser.add_argument("--python", default=sys.executable, help="of the installation to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_source(source := Path(folder, "source.txt"), options.megabytes)
        print(f"| {options.megabytes} MB of text, as | One task | Four at once |\n|---|---|---|")
        for kind in KINDS:
            peaks = (f"{peak_megabytes(options.python, source, kind, count):.0f} MB" for count in (1, 4))
            print(f"| {kind} |", " | ".join(peaks), "|", flush=True)


if __name__ == "__main__":
    main()
