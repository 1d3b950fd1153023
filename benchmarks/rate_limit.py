"""How close a run comes to a provider's rate limit, and how many of its requests are refused.

python benchmarks/rate_limit.py [TASKS] [JOBS] [REQUESTS A SECOND] [SECONDS A REPLY TAKES]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.mock_api import MockApi, limited


def measure(count=300, jobs=64, per_second=10, latency=0.0):
    count, jobs, per_second = int(count), int(jobs), int(per_second)
    answered = []

    def answer(seen):
        answered.append(time.monotonic())
        time.sleep(latency)
        return "{}"

    tasks = ({"id": f"t{n}", "prompt": f"Do {n}.", "schema": {"type": "object"}} for n in range(count))
    with tempfile.TemporaryDirectory() as folder, MockApi(limited(per_second, answer)) as api:
        Path(folder, "orchestrator.yaml").write_text("judge: none")
        Path(folder, "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
        command = [sys.executable, "-m", "orchestrator", "run", "tasks.jsonl", "--jobs", str(jobs), "--json"]
        began = time.monotonic()
        done = subprocess.run(command, cwd=folder, env=api.env | {"HOME": folder}, capture_output=True)
        seconds = time.monotonic() - began
    accepted = sum(task["state"] == "accepted" for task in json.loads(done.stdout)["tasks"])
    least = count / per_second + latency
    print(f"accepted: {accepted} of {count}, exit code {done.returncode}")
    print(f"time: {seconds:.1f} s, {seconds / least:.2f} times the least ({least:g} s)")
    print(f"of which before the first request: {answered[0] - began:.1f} s")
    print(f"refused: {1 - len(answered) / len(api.requests):.1%} of {len(api.requests)} requests")


if __name__ == "__main__":
    measure(*map(float, sys.argv[1:]))
