"""The hashes that decide whether accepted work is paid for again. Field order and defaults feed them."""

import hashlib
import json
import os
from pathlib import Path

import pytest
from golden.kit import PASS, assert_kept, make_repository, rows, write

from orchestrator import Orchestrator, Reply

AGENT = {
    "use": "openai:some-model",
    "timeout": 77,
    "base_url": "https://never-called.invalid/v1",
    "api_key": "${GOLDEN_KEY}",
    "effort": "high",
    "system": "Be exact. Précis.",
    "price": {"input": 1, "output": 2, "cache_read": 0.5, "cache_write": 1.5, "call": 0.01},
    "max_tokens": 900,
    "max_turns": 7,
}
RULES = {
    "forbidden": ["rm -rf"],
    "must_pass": ["schema", "tidy"],
    "writing_order": ["Summary", "Details"],
    "tools": {"allow": {"read": ""}, "deny": {"bash": "Use read."}},
    "blast_radius": {
        "max": "high",
        "levels": {"high": {"direct": 9, "transitive": 30}},
        "command": "echo low",
    },
    "deductions": {"schema": 21},
    "judge_from": 41,
    "custom": [{"use": "python:golden_rules:tidy", "name": "tidy", "deduction": 7}],
}
RUBRIC = {
    "name": "own",
    "format": "qa",
    "instructions": "Read closely.",
    "dimensions": {
        "accuracy": {"description": "Is it true?", "floor": 0.5, "levels": {"0.9-1": "All of it"}}
    },
    "threshold": 0.75,
    "retry_from": 0.3,
    "probes": True,
}
CHECK = {
    "run": "sh held.sh",
    "name": "held",
    "files": {"held.sh": "echo done"},
    "hidden": True,
    "timeout": 33,
    "junit": "report.xml",
    "expect": "done",
    "known_failures": ["test_old"],
    "env": ["GOLDEN_SETTING"],
    "network": True,
    "exclusive": True,
}
WORKFLOW = {
    "name": "whole",
    "ladder": [{"worker": AGENT, "attempts": 3}],
    "judge": AGENT,
    "rubric": RUBRIC,
    "min_score": 61,
    "rules": RULES,
    "budget": {"usd": 2, "minutes": 9, "tokens": 90_000},
    "checks": ["true"],
    "sandbox": "off",
    "on_handoff": "true",
    "subagents": ["Explore"],
}
TASK = {
    "id": "whole",
    "prompt": "Write it. Ünïcode ✓ " * 15,
    "criteria": ["Is short"],
    "type": "api_response",
    "output": "out.json",
    "files": {"notes.txt": "Notes.", "data.bin": {"from": "data.bin"}},
    "checks": [CHECK],
    "context": {"guide": "A guide."},
    "reference": "The answer.",
    "schema": {"type": "object"},
    "required_fields": ["name"],
    "rules": {"forbidden": ["sudo"]},
}
IN_REPOSITORY = {
    "repo": "../repo",
    "base": "worktree",
    "link": ["vendor"],
    "setup": ["true"],
    "protect": ["docs/**"],
    "unprotect": ["tests/old.py"],
}
PLAIN = {"ladder": ["command:echo hi"], "judge": "command:cat verdict", "budget": {"usd": 1, "minutes": 5}}


def stored():
    [(input_hash,)] = rows("SELECT input FROM runs")
    yield f"input hash = {input_hash}"
    for name, fingerprint in rows("SELECT id, fingerprint FROM tasks"):
        yield f"fingerprint of {name} = {fingerprint}"


def test_tasks_with_every_field_set_keep_their_hashes(monkeypatch):
    monkeypatch.setenv("GOLDEN_KEY", "dummy")
    monkeypatch.setenv("GOLDEN_SETTING", "on")
    make_repository()
    Path("repo/output.txt").write_text("uncommitted\n")
    Path("repo/vendor").mkdir()
    Path("jobs").mkdir()
    Path("jobs/data.bin").write_bytes(b"\xff\x00\xfe")
    Path("jobs/rows.csv").write_text("id,word\nfirst,one\n")
    Path("jobs/golden_rules.py").write_text("def tidy(work):\n    return []\n")
    Path("bin").mkdir()
    Path("bin/claude").touch(0o755)  # Loading asks only that it exists.
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    program = {"use": "claude-code:sonnet", "allowance": 0.5, "tools": ["Read"], "deny_tools": ["Bash"]}
    program |= {"args": ["--verbose"], "env": {"MODE": "quiet"}}
    phases = [
        {"name": "plan", "instructions": "Plan it.", "criteria": ["Has steps"], "read_only": True},
        {"name": "draft", "instructions": "Draft it."},
        {"name": "polish", "instructions": "Polish it.", "checks": ["test -s output.txt"]},
    ]
    tasks = [
        {"id": "first", "prompt": "Go first.", "workflow": PLAIN | {"ladder": ["command:exit 1"]}},
        TASK,
        {"id": "change", "prompt": "Change it.", "type": "code", **IN_REPOSITORY},
        {"id": "review", "prompt": "Review it.", "repo": "../repo", "read_only": True},
        {"id": "row", "prompt": "Say {{word}}.", "each": "rows.csv"},
        {"id": "program", "prompt": "Run.", "workflow": WORKFLOW | {"judge": program}},
        {"id": "probed", "prompt": "Probe.", "checks": [{"run": "true", "probe": "malformed_input"}]},
        {"id": "phased", "prompt": "In steps.", "repo": "../repo", "workflow": WORKFLOW | {"phases": phases}},
    ]
    # Every task waits for the first, which pauses, so all are stored and no other agent is called.
    tasks[1:] = [task | {"needs": ["first"]} for task in tasks[1:]]
    write("jobs/tasks.yaml", {"workflow": WORKFLOW, "tasks": tasks})
    with Orchestrator() as o:
        assert {task.state for task in o.run(Path("jobs/tasks.yaml")).tasks} == {"paused", "queued"}
    assert_kept("hashes-every-field", stored())


GATES = {
    "no judge": ({"judge": "none"}, "620b867af2748782a0ef01846cab0ee910b6b7a9f1d0be0626d5c435476ff8b7"),
    "evaluator": (
        {"rubric": "evaluator"},
        "4aafb2bc941300dfb68724b74ddc2dc0e07a027ca237c9a6317a6a2d41bde966",
    ),
    "qa": ({"rubric": "qa"}, "f31f88b277c0b62ce4793d6960970f265a5f6ced75865dfce178eaf56b1de2ce"),
    "governance": (
        {"rubric": "governance"},
        "9c979b86716e7d806d2b6dd8a2b52b796a2cf43fd4579b234924b69d823bc3eb",
    ),
    "every field": (
        {key: WORKFLOW[key] for key in ("judge", "rubric", "min_score", "rules", "sandbox")},
        "d50a0e0e3be5a17a22b667aa41ce738cc9a33109099ee9fdd22af49828e97bbc",
    ),
}


@pytest.mark.parametrize("name", GATES)
def test_gates_keep_their_hashes(name, monkeypatch):
    """The store holds a gate's hash only inside a fingerprint, which is that of the task's JSON and it."""
    gate, gate_hash = GATES[name]
    monkeypatch.setenv("GOLDEN_KEY", "dummy")
    Path("golden_rules.py").write_text("def tidy(work):\n    return []\n")
    task = {"id": "t", "prompt": "Go.", "required_fields": ["name"]}
    with Orchestrator() as o:
        o.run(task, workflow=PLAIN | {"ladder": ["command:exit 1"]} | gate)
    hashed = json.dumps(task, separators=(",", ":")) + gate_hash
    assert rows("SELECT fingerprint FROM tasks") == [(hashlib.sha256(hashed.encode()).hexdigest(),)]


def work(request):
    if request.task_id == "text":
        return "Grüße\n"
    (request.workspace / "run.sh").write_text("echo hi\n")
    (request.workspace / "run.sh").chmod(0o755)
    (request.workspace / ("old.txt" if request.task_id == "files" else "output.txt")).unlink()
    return Reply(text="Done.", files={"data/blob.bin": b"\xff\x00"})


def test_artifacts_keep_their_hashes():
    make_repository()
    tasks = [
        {"id": "text", "prompt": "Write."},
        {
            "id": "files",
            "prompt": "Write.",
            "files": {"old.txt": "Old.", "kept.txt": "Kept."},
            "unprotect": ["old.txt"],
        },
        {"id": "patch", "prompt": "Write.", "repo": "repo"},
    ]
    with Orchestrator() as o:
        run = o.run(tasks, workflow={"ladder": [work], "judge": lambda request: PASS})
        assert run.accepted, [task.reason for task in run.tasks]
        assert [o.log(task["id"]).history[0].kind for task in tasks] == ["text", "files", "patch"]
    assert_kept("hashes-artifacts", (" = ".join(row) for row in rows("SELECT id, artifact FROM tasks")))
