"""What a user sees: output, JSON and exit codes."""

import json
import os
import pty
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import COMMAND, PASS, cli, report, start, wait_for_state, write_tasks
from support.mock_api import MockApi

from orchestrator import Orchestrator, Reply

HOSTILE = "{{ x }} [red] $(touch pwned) <script> \x1b[2J\x1b]0;title\x07 %s {0}"
PLAIN = {"ladder": [{"worker": "command:echo work"}], "judge": "none", "checks": ["true"]}


def in_terminal(*arguments):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    screen = b""
    try:
        while data := os.read(ours, 4096):
            screen += data
    except OSError:
        pass
    process.wait()
    os.close(ours)
    return screen.decode()


def test_the_demo_shows_the_four_outcomes_and_its_advice_works():
    shown = cli("demo").stdout
    assert "scripted" in shown and "orchestrator log split-bill" in shown and "ANTHROPIC_API_KEY" in shown
    outcomes = [(task["state"], task["attempts"]) for task in report("status")["tasks"]]
    assert outcomes == [("accepted", 1), ("accepted", 2), ("accepted", 3), ("handoff", 3)]
    log = cli("log", "split-bill").stdout
    order = [
        "3 attempts failed",
        "Attempt 1",
        "FAIL check examples",
        "Changed since attempt 1",
        "floor 7",
        "Fix:",
    ]
    assert log.startswith("split-bill: handed off") and log.rstrip().endswith(
        "orchestrator reject split-bill"
    )
    for piece in order:
        log = log[log.index(piece) :]
    assert "Every attempt failed: 1 task" in cli("inbox").stdout
    cli("retry", "split-bill", "--guidance", "Spread the remainder.")


def test_init_writes_a_task_that_runs_and_never_overwrites():
    cli("init")
    assert report("validate", "tasks.yaml") == {"valid": True, "tasks": 1}
    assert "exists" in cli("init", code=2).stderr
    work = (
        "import re, unicodedata\ndef slugify(text):\n"
        "    plain = unicodedata.normalize('NFKD', text).encode('ascii', 'ignore').decode()\n"
        "    return '-'.join(re.findall('[a-z]+', plain.lower()))\n"
    )
    with MockApi(lambda seen: PASS if seen.is_judge else f"```python\n{work}```") as api:
        cli("run", "tasks.yaml", env=api.env)
    cli("apply", "slugify")
    assert Path("slug.py").read_text() == cli("output", "slugify").stdout == work


def test_json_has_the_promised_fields():
    run = report("run", write_tasks("HumanEval/0", **PLAIN))
    assert run == report("status") == report("status", run["run"]) == report("resume")
    assert {"run", "cost_usd", "cost_estimated", "tasks"} <= set(run)
    task = {"run", "id", "state", "attempts", "accepted_by", "reason", "cost_usd", "cost_estimated"}
    log = report("log", f"{run['run']}/HumanEval/0")
    assert task <= set(run["tasks"][0]) and task | {"history", "decisions"} <= set(log)
    assert {"number", "rung", "worker", "prompt", "output", "grade", "cost_usd"} <= set(log["history"][0])
    grade = {
        "action",
        "verdict",
        "score",
        "evidence",
        "artifact_hash",
        "rules",
        "checks",
        "judge",
        "findings",
        "critique",
    }
    assert grade <= set(log["history"][0]["grade"])
    assert report("runs")["runs"][0]["states"] == {"accepted": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "either task files or --prompt"),
        (["run", "absent.yaml"], "absent.yaml"),
        (["run", "--prompt", "x", "--jobs", "0"], "0 never means unlimited"),
        (["run", "--prompt", "x", "--budget", "nan"], "above 0"),
        (["run", "--prompt", "x", "--jbos", "2"], "--jobs"),
        (["status"], "no runs"),
        (["resume"], "no runs"),
        (["log", "nothing"], "no task named 'nothing'"),
        (["approve", "nothing"], "no task named 'nothing'"),
    ],
)
def test_bad_usage_exits_2_with_one_json_error_and_makes_no_store(arguments, message):
    assert message in report(*arguments, code=2)["error"]
    assert not Path(".orchestrator").exists()


def test_a_pause_outranks_a_handoff_in_the_exit_code():
    worker = 'command:test "$ORCHESTRATOR_TASK" = a && echo work'
    cli("run", write_tasks("a", "b", ladder=[{"worker": worker}], judge="none", checks=["false"]), code=3)
    assert [task["state"] for task in report("inbox")["tasks"]] == ["handoff", "paused"]


@pytest.mark.parametrize(("check", "code"), [("true", 0), ("false", 1)])
def test_a_reader_that_leaves_early_changes_no_exit_code(check, code):
    write_tasks("t", **PLAIN | {"checks": [check]})
    reading, closed = os.pipe()
    os.close(reading)
    commands = (["run", "tasks.yaml"], ["status", "--json"], ["output", "t", "--attempt", 1])
    assert [start(*each, stdout=closed, stderr=closed).wait() for each in commands] == [code, 0, 0]
    os.close(closed)


def test_reasons_that_differ_only_in_a_number_are_shown_once():
    worker = 'command:echo "request req_$$ was refused" >&2; exit 1'
    summary = cli("run", write_tasks(*"abc", **PLAIN | {"ladder": [{"worker": worker}]}), code=3).stdout
    inbox = cli("inbox").stdout
    assert "Paused (3): For example" in summary and inbox.count("For example") == 1
    assert inbox.count("exited with code 1") == 1


def test_the_advice_for_an_earlier_run_names_that_runs_task():
    earlier = report("run", write_tasks("t", **PLAIN | {"checks": ["false"]}), code=1)["run"]
    cli("run", write_tasks("t", **PLAIN), "--fresh")
    assert f"orchestrator log {earlier}/t " in cli("status", earlier).stdout


def test_text_from_users_and_models_stays_text():
    task = {"id": HOSTILE, "prompt": HOSTILE, "checks": ["cat output.txt; test ! -s output.txt"]}
    write_tasks(task, ladder=[{"worker": "command:cat"}], judge="none")
    screens = [in_terminal(*each) for each in (["run", "tasks.yaml"], ["inbox"], ["log", HOSTILE])]
    screens += [in_terminal("output", HOSTILE, "--attempt", "1"), cli("status").stdout]
    for screen in screens:
        assert "{{ x }} [red] $(touch pwned) <script> \\x1b[2J" in screen
        assert "\x1b[2J" not in screen and "\x1b]0;" not in screen
    assert HOSTILE in cli("output", HOSTILE, "--attempt", 1).stdout and not list(Path().rglob("pwned"))


def test_a_terminal_gets_live_progress_and_a_pipe_gets_plain_lines():
    write_tasks("t", **PLAIN | {"ladder": [{"worker": "command:sleep 1; echo work"}]})
    screen = in_terminal("run", "tasks.yaml")
    assert "generating" in screen and "0 of 1 done · $0.00" in screen
    piped = cli("run", "tasks.yaml", "--fresh")
    assert "t: pass; accepted\n" in piped.stderr and "\x1b" not in piped.stderr + piped.stdout


def test_the_store_is_private_ignored_by_git_and_found_from_below():
    subprocess.run(["git", "init", "-q"], check=True)
    Path("sub").mkdir()
    cli("run", Path(write_tasks("t", **PLAIN)).resolve(), cwd="sub")
    assert stat.S_IMODE(Path(".orchestrator").stat().st_mode) == 0o700
    assert subprocess.check_output(["git", "status", "--short"], text=True) == "?? tasks.yaml\n"
    assert report("runs", env={"ORCHESTRATOR_STORE": "other"}) == {"runs": []}
    assert report("--store", ".orchestrator", "runs", env={"ORCHESTRATOR_STORE": "other"})["runs"]


def test_the_log_file_and_the_journal_hold_the_same_events():
    run = report("run", write_tasks("t", **PLAIN))["run"]
    events = [json.loads(line) for line in cli("log", "t", "--events").stdout.splitlines()]
    logged = [json.loads(line) for line in Path(f".orchestrator/logs/{run}.jsonl").read_text().splitlines()]
    heads = [[{**each, "data": None} for each in lines if each["task"]] for lines in (events, logged)]
    assert heads[0] == heads[1] and events[-1]["state"] == "accepted"


def test_follow_ends_when_the_task_does():
    worker = 'command:until test -e "$ORCHESTRATOR_TASK_DIR/go"; do sleep 0.05; done; echo work'
    runner = start("run", write_tasks("t", **PLAIN | {"ladder": [{"worker": worker}]}))
    wait_for_state("t", "generating")
    follower = start("log", "t", "--follow", "--events")
    assert json.loads(follower.stdout.readline())["event"] == "created"
    Path("go").touch()
    assert json.loads(follower.stdout.readlines()[-1])["state"] == "accepted"
    assert follower.wait() == 0 and runner.communicate()


def test_doctor_names_a_missing_key_and_the_sandbox():
    found = {each["name"]: each for each in report("doctor", code=1)["checks"]}
    assert found["agents"]["status"] == "problem" and found["sandbox"]["detail"].startswith(("On", "Off"))
    assert report("doctor", env={"ANTHROPIC_API_KEY": "dummy"})["ok"]


def test_prune_removes_only_what_is_named_or_was_delivered():
    kept = report("run", write_tasks("a", **PLAIN | {"checks": ["false"]}), code=1)["run"]
    first = report("run", Path(write_tasks("b", **PLAIN)).rename("b.yaml"))["run"]
    second = report(
        "run", Path(write_tasks({"id": "c", "prompt": "Do c.", "output": "c.txt"}, **PLAIN)).rename("c.yaml")
    )["run"]
    cli("apply", "c")
    assert report("prune")["runs"] == report("prune", "--older-than", 1)["runs"] == []
    pruned = report("prune", "--older-than", 0)
    assert (pruned["runs"], pruned["kept"]) == ([second], [f"{first}/b"])
    assert f"prune {first}" in cli("prune", "--older-than", 0).stdout
    assert report("prune", first)["runs"] == [first]
    assert [path.stem for path in Path(".orchestrator/logs").iterdir()] == [kept]


def test_validate_takes_workflow_files_too():
    Path("good.yaml").write_text("extends: frugal\njudge: none\n")
    Path("bad.yaml").write_text("ladder:\n  - {worker: sonnet, attempts: 0}\n")
    cli("validate", "good.yaml")
    problems = cli("validate", "bad.yaml", "good.yaml", write_tasks({"promt": "x"}), code=2).stderr
    assert "bad.yaml:2" in problems and "promt" in problems and "good.yaml" not in problems


def test_schema_and_graph_describe_the_product():
    assert "prompt" in cli("schema").stdout and "ladder" in cli("schema", "workflow").stdout
    assert "judging --> accepted: decide if passed" in cli("graph").stdout


def test_help_and_status_import_nothing_heavy():
    cli("run", write_tasks("t", **PLAIN))
    for command in ("--help", "status", "inbox"):
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", *COMMAND[1:], command], capture_output=True, text=True
        )
        names = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
        assert "typer" in names
        assert not names & {"orchestrator.model.base", "anthropic", "rich", "asyncio", "yaml", "structlog"}


def test_the_store_is_added_to_our_advice_and_never_to_work():
    words, store = "Then `orchestrator resume` goes on.", ("--store", "elsewhere")
    Path("answer").write_text(words)
    ladder = [{"worker": f"command:cat {Path('answer').resolve()}"}]
    cli("run", write_tasks({"id": "a", "prompt": words}, **PLAIN | {"ladder": ladder}), *store)
    for view in (("output", "a"), ("export", "--format", "csv"), ("log", "a")):
        assert words in in_terminal(*view, *store)
    assert cli("audit", *store).stdout.count(words) == 2

    dear = {"ladder": [{"worker": lambda _: Reply(text="work", cost_usd=1), "attempts": 2}]}
    with Orchestrator("elsewhere") as o:
        o.run({"id": "b", "prompt": "Do b."}, workflow=PLAIN | dear | {"checks": ["false"]}, budget=0.5)
    for view in (("status",), ("inbox",), ("log", "b")):
        assert f" --budget USD --store {Path('elsewhere').resolve()}`" in cli(*view, *store).stdout
