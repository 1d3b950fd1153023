"""The machine's trouble is never the worker's fault."""

import json
from pathlib import Path

from support.mounts import mounted, needs_mounts

from orchestrator import Orchestrator
from orchestrator.workspace import capacity


def test_checks_take_turns_and_waiting_counts_against_no_limit(monkeypatch):
    monkeypatch.setattr(capacity, "cores", lambda: 1)
    alone = f"grep -q done output.txt && mkdir {Path.cwd()}/core && sleep 0.1 && rmdir {Path.cwd()}/core"
    tasks = [{"id": str(n), "prompt": f"Task {n}", "checks": [alone]} for n in range(6)]
    workflow = {"ladder": [lambda request: "done"], "judge": "none", "sandbox": "off"}
    with Orchestrator() as store:
        assert store.run(tasks, workflow=workflow, jobs=6).accepted


def test_a_quota_lowers_the_count_of_cores(monkeypatch):
    monkeypatch.setattr(capacity, "CPU_QUOTA", Path("cpu.max"))
    Path("cpu.max").write_text("50000 100000\n")
    assert capacity.cores() == 1


def test_work_that_only_speaks_of_a_full_disk_fails(monkeypatch):
    monkeypatch.setattr(capacity, "LOW_BYTES", capacity.FULL_BYTES)
    task = {"prompt": "Do it.", "checks": ["cat output.txt; false"]}
    with Orchestrator() as store:
        run = store.run(
            task, workflow={"ladder": [lambda request: "No space left on device"], "judge": "none"}
        )
    assert run.tasks[0].state == "handoff"


@needs_mounts
def test_a_full_disk_in_a_check_pauses_and_spends_no_attempt():
    check = "grep -q done output.txt && { head -c 4000000 /dev/zero >build || { rm build; false; }; }"
    workflow = {"ladder": ["command:echo done"], "judge": "none"}
    Path("task.json").write_text(json.dumps({"prompt": "Do it.", "checks": [check], "workflow": workflow}))
    said = mounted("""
        mkdir disk; mount -t tmpfs -o size=8m,mode=700 small disk; export XDG_CACHE_HOME=$PWD/disk
        head -c 6000000 /dev/zero >disk/filler
        o run task.json --json >paused || true
        rm disk/filler; o resume --json
    """)
    [paused], [accepted] = (json.loads(text)["tasks"] for text in (Path("paused").read_text(), said))
    assert (paused["state"], "is full" in paused["reason"]) == ("paused", True)
    assert (accepted["state"], accepted["attempts"]) == ("accepted", 1)
