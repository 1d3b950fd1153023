"""The peak memory of `orchestrator run` when its work is large: a reply, a written file, or a patch."""

import argparse
import json
import os
import tempfile
import uuid
from contextlib import chdir
from pathlib import Path

import workload
from ways import COMMAND, peak_megabytes, shell

COMMIT = "git -c user.name=bench -c user.email=bench@example.invalid commit -q --allow-empty -m Start"
# Each task adds a line of its own, so no two hold the same work. The wait lets a checkpoint be taken.
WRITE = "command:{{ echo $$; cat {source}; }} > data.txt; sleep 2"
JUDGE, HANDED_OFF = "command:false", 1
"""No judge can read that much, so none is called, and the tasks go to a person."""
COLUMNS = ((1, "none"), (4, "none"), (4, JUDGE))
CHECK = "sleep 2"
"""It lasts, so that the tasks are at the gate together."""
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
        for number in range(megabytes * 10**6 // workload.LINE):
            label = uuid.UUID(int=number) if number % 100 == 0 else number  # It wakes the secret scanner.
            file.write(workload.text(label, size=workload.LINE - 1) + "\n")


def measure(program: str, source: Path, kind: str, count: int, judge: str = "none") -> float:
    worker, keys = KINDS[kind]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shell(f"git init -q repo; cd repo; {COMMIT}")
        Path("worker.py").write_text(REPLY.format(source=str(source)))
        workflow = {"ladder": [worker.format(source=source)], "judge": judge}
        tasks = [{"prompt": f"Write part {n}.", "checks": [CHECK], **keys} for n in range(count)]
        Path("tasks.json").write_text(json.dumps({"workflow": workflow, "tasks": tasks}))
        code = 0 if judge == "none" else HANDED_OFF
        return peak_megabytes("run", "tasks.json", f"--jobs={count}", code=code, program=program)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=48)
    parser.add_argument("--command", default=COMMAND, help="the full path of another `orchestrator`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        write_source(source := Path(folder, "source.txt"), options.megabytes)
        write_source(small := Path(folder, "small.txt"), 1)
        measure(
            options.command, small, "a reply", 1
        )  # The secret scanner compiles its rules, once a machine.
        print(f"| {options.megabytes} MB of text, as | One task | Four at once | With a judge |")
        print("|---|--:|--:|--:|")
        for kind in KINDS:
            peaks = (f"{measure(options.command, source, kind, *each):,.0f} MB" for each in COLUMNS)
            print(f"| {kind} |", " | ".join(peaks), "|", flush=True)


if __name__ == "__main__":
    main()
