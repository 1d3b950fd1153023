"""Where the wall time of the throughput benchmark goes, by py-spy's samples."""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

CASES = {"one at a time": (700, 1, 0), "64 at once": (1500, 64, 0), "1,000 at once": (1000, 1000, 1)}
"""Tasks, jobs, and seconds for each call."""
# A sample belongs to the first part that it matches: by its innermost frame, or else by any.
INNERMOST = {"Idle": "(selectors.py", "SQLite's commits": "transact (orchestrator/journal/sqlite.py"}
ANYWHERE = {
    "The JSON Lines log": "journal/log.py",
    "Encoding, hashing and compressing events": "journal/streams.py",
    "Other SQL": "journal/sqlite.py",
    "The state machine and the history": "loop/machine.py",
    "The agents": "agents/backends/",
    "Preparing calls, budgets, masking": "agents/caller.py",
    "The gate": "orchestrator/gate/",
    "Workers' prompts, the event loop, the rest": "",
}


def part_of(stack: str) -> str:
    found = [part for part, mark in INNERMOST.items() if mark in stack.rpartition(";")[2]]
    return (found or [part for part, mark in ANYWHERE.items() if mark in stack])[0]


def sample(case: tuple[int, int, int]) -> Counter[str]:
    program = f"import throughput as t; t.measure(t.run_ours, *{case})"
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--idle", "--format", "raw", "--output"]
    with tempfile.NamedTemporaryFile("r") as file:
        command = [*spy, file.name, "--", sys.executable, "-c", program]
        done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
        samples = Counter()
        for stack, _, count in (line.rpartition(" ") for line in Path(file.name).read_text().splitlines()):
            if "run_ours" in stack and "_run_once" in stack:
                samples[part_of(stack)] += int(count)
    assert samples.keys() >= ANYWHERE.keys(), f"Found only {list(samples)}.\n{done.stdout}{done.stderr}"
    return samples


if __name__ == "__main__":
    columns = [sample(case) for case in CASES.values()]
    print("| |", " | ".join(CASES), "|")
    for part in (*INNERMOST, *ANYWHERE):
        print(f"| {part} |", " | ".join(f"{each[part] / each.total():.0%}" for each in columns), "|")
