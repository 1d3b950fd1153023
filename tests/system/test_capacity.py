"""The machine's trouble is never the worker's fault."""

import json
from pathlib import Path

import pytest
from support.mounts import mounted, needs_mounts

from orchestrator import Orchestrator
from orchestrator.system import capacity


def test_checks_take_turns_and_waiting_counts_against_no_limit(monkeypatch):
    monkeypatch.setattr(capacity, "cores", lambda: 1)
    alone = f"grep -q done output.txt && mkdir {Path.cwd()}/core && sleep 0.1 && rmdir {Path.cwd()}/core"
    tasks = [{"id": str(n), "prompt": f"Task {n}", "checks": [alone]} for n in range(6)]
    workflow = {"ladder": [lambda request: "done"], "judge": "none", "sandbox": "off"}
    with Orchestrator() as store:
        assert store.run(tasks, workflow=workflow, jobs=6).accepted


@pytest.mark.parametrize(
    ("decision", "state", "attempts"), [("retry", "accepted", 2), ("reject", "rejected", 1)]
)
def test_work_that_seems_to_fill_the_disk_can_be_decided(monkeypatch, decision, state, attempts):
    prompts = []

    def worker(request):
        prompts.append(request.prompt)
        monkeypatch.setattr(capacity, "FULL_BYTES", 0 if request.attempt > 1 else 10**18)
        return "done" if request.attempt > 1 else "fill"

    check = "! grep -q fill output.txt"
    task = {"id": "a", "prompt": "Do it.", "checks": [check]}
    with Orchestrator() as store:
        assert store.run(task, workflow={"ladder": [worker], "judge": "none"}).tasks[0].state == "paused"
        assert any(f" {decision} " in command for command in store.log("a").next)
        getattr(store, decision)("a")
        ended = store.log("a")
    assert (ended.state, ended.attempts) == (state, attempts)
    assert all("could not be graded" in prompt for prompt in prompts[1:])


def test_a_quota_lowers_the_count_of_cores(monkeypatch):
    monkeypatch.setattr(capacity, "CPU_QUOTA", Path("cpu.max"))
    Path("cpu.max").write_text("50000 100000\n")
    assert capacity.cores() == 1


def test_work_that_only_speaks_of_a_full_disk_fails(monkeypatch):
    monkeypatch.setattr(capacity, "LOW_BYTES", 10**18)
    task = {"prompt": "Do it.", "checks": ["grep -q No output.txt && echo No space left on device; false"]}
    with Orchestrator() as store:
        run = store.run(task, workflow={"ladder": [lambda request: "Nothing."], "judge": "none"})
    assert run.tasks[0].state == "handoff"


@pytest.mark.parametrize(("kills", "state"), [(1, "accepted"), (2, "handoff")])
@pytest.mark.parametrize("signal", ["KILL", "TERM"])
def test_a_check_that_is_killed_runs_once_more(signal, kills, state):
    count = f"echo >>{Path.cwd()}/runs; test $(wc -l <{Path.cwd()}/runs) -gt {kills}"
    task = {"prompt": "Do it.", "checks": [f"grep -q done output.txt && {{ {count} || kill -{signal} $$; }}"]}
    ladder = [{"worker": lambda request: "done", "attempts": 1}]
    with Orchestrator() as store:
        [ended] = store.run(task, workflow={"ladder": ladder, "judge": "none", "sandbox": "off"}).tasks
    assert (ended.state, ended.attempts) == (state, 1)


@pytest.mark.parametrize(
    "wrapper",
    ["make -f {0}/Makefile", "sh {0}/dies || exit 1", "bash -c 'sh {0}/dies; test -e done'"],
    ids=["make", "or", "later step"],
)
def test_a_program_that_is_killed_inside_a_check_runs_once_more(wrapper):
    here = Path.cwd()
    Path("dies").write_text(f"test -e {here}/died || {{ touch {here}/died; kill -KILL $$; }}; touch done")
    Path("Makefile").write_text(f"all:\n\t@sh {here}/dies\n")
    task = {"prompt": "Do it.", "checks": [f"grep -q done output.txt && {{ {wrapper.format(here)}; }}"]}
    ladder = [{"worker": lambda request: "done", "attempts": 1}]
    with Orchestrator() as store:
        assert store.run(task, workflow={"ladder": ladder, "judge": "none", "sandbox": "off"}).accepted
    assert Path("died").exists()


@needs_mounts
@pytest.mark.parametrize(
    ("build", "fill"),
    [
        ("head -c 40M /dev/zero >build || { sleep 0.5; rm build; false; }", "head -c 40M /dev/zero >all"),
        ("touch $(seq 200) 2>/dev/null", "touch $(seq 400)"),
    ],
    ids=["bytes", "inodes"],
)
def test_a_full_disk_in_a_check_pauses_and_spends_no_attempt(build, fill):
    check = f"grep -q done output.txt && {{ {build}; }}"
    workflow = {"ladder": ["command:echo done"], "judge": "none"}
    Path("task.json").write_text(json.dumps({"prompt": "Do it.", "checks": [check], "workflow": workflow}))
    said = mounted(f"""
        mkdir disk; mount -t tmpfs -o size=64m,nr_inodes=500,mode=700 small disk
        export XDG_CACHE_HOME=$PWD/disk; mkdir disk/filler; (cd disk/filler; {fill})
        o run task.json --json >paused || true
        rm -r disk/filler; o resume --json
    """)
    [paused], [accepted] = (json.loads(text)["tasks"] for text in (Path("paused").read_text(), said))
    assert (paused["state"], "is full" in paused["reason"]) == ("paused", True)
    assert (accepted["state"], accepted["attempts"]) == ("accepted", 1)
