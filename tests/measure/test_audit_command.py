import asyncio
from pathlib import Path

import pytest
from support.measuring import judge, many, run

from orchestrator import Orchestrator, OrchestratorError, Reply
from orchestrator.system.sandbox import sandbox_problem


@pytest.fixture
def o():
    with Orchestrator() as orchestrator:
        yield orchestrator


def wrong(audit):
    return sorted(piece.ref.partition("/")[2] for piece in audit.pieces if not piece.good)


def test_the_command_labels_each_piece_in_its_workspace(o):
    run("a", "b", "hard", "never")
    command = 'grep work output.txt && test "$ORCHESTRATOR_TASK" != b'
    assert wrong(o.audit_with(command)) == ["b", "hard"]
    assert o.stats().audit.labelled_by == {command: 3}


def test_a_time_out_is_wrong(o):
    run("a")
    [piece] = o.audit_with("sleep 60", timeout=0.2).pieces
    assert (piece.good, piece.timed_out) == (False, True)


@pytest.mark.parametrize(
    "command", ["no-such-program", "python missing.py", "./plain.sh", "echo 'open", "python broken.py"]
)
def test_a_command_that_cannot_start_records_nothing(o, command):
    Path("plain.sh").write_text("true")
    Path("broken.py").write_text("def (:\n")
    run("a", "b")
    with pytest.raises(OrchestratorError, match=r"(?s)cannot start.*Nothing was recorded"):
        o.audit_with(command)
    assert o.stats().wrong_accepts is None


def test_relative_paths_find_the_users_files_but_the_work_comes_first(o, monkeypatch, tmp_path_factory):
    run("a")
    here = tmp_path_factory.mktemp("else where") / "here"
    (here / "data").mkdir(parents=True)
    (here / "data/wanted").write_text("fine work")
    (here / "output.txt").write_text("the user's own")
    (here / "check.py").write_text(
        "import pathlib\nwork = pathlib.Path(__file__).resolve().with_name('output.txt').read_text()\n"
        "assert work == open('data/wanted').read()"
    )
    (here.parent / "up.sh").write_text("grep fine output.txt")
    monkeypatch.chdir(here)
    assert wrong(o.audit_with("python check.py && sh ../up.sh")) == []
    assert (here / "data/wanted").exists()


@pytest.mark.skipif(sandbox_problem() is not None, reason="bubblewrap does not work here")
def test_the_sandbox_keeps_the_users_files_and_hides_the_store(o):
    run("a")
    Path("mine").write_text("kept")
    assert wrong(o.audit_with(f"echo lost > {Path.cwd()}/mine; ! ls {Path.cwd()}/.orchestrator/logs")) == []
    assert Path("mine").read_text() == "kept"


def test_an_interrupted_audit_continues_where_it_stopped(o, tmp_path):
    run(*many(4), sandbox="off")
    calls = tmp_path / "calls"
    command = f"echo x >> {calls}; test $(wc -l < {calls}) -ne 3 || sleep 60"

    async def interrupt():
        audit = asyncio.ensure_future(o.aaudit_with(command, jobs=1))
        while not audit.done() and (not calls.exists() or calls.read_text().count("x") < 3):
            await asyncio.sleep(0.02)
        audit.cancel()
        await asyncio.wait([audit])

    asyncio.run(interrupt())
    assert (o.stats().wrong_accepts.wrong, o.stats().audit.unlabelled) == (2, 2)
    assert wrong(o.audit_with(command, jobs=1)) == [] and calls.read_text().count("x") == 5


def test_a_new_audit_replaces_a_commands_labels_but_not_a_persons_bad_one(o):
    run("a", "b")
    assert wrong(o.audit_with("false")) == ["a", "b"]
    o.label("b", False)
    assert wrong(o.audit_with("true")) == ["b"]
    assert [piece.ref[-1] for piece in o.audit().pending] == ["a"]


def test_only_the_last_phase_is_audited_since_a_plan_cannot_pass_a_test_of_the_work(o):
    phases = [{"name": "plan", "read_only": True, "instructions": "Plan."}]
    run("a", "a/b", phases=[*phases, {"name": "do", "instructions": "Do."}])
    audit = o.audit_with("false")
    assert (wrong(audit), audit.population, o.stats().accepted_by_gate) == (["a", "a/b"], 2, 4)


def test_work_is_not_labelled_by_its_own_test_of_the_same_name(o):
    files = {"calc.py": "double = abs\n", "test_calc.py": "pass\n"}
    workflow = {"ladder": [lambda _: Reply(text="Done.", files=files)], "judge": judge}
    o.run([{"id": "a", "prompt": "Write double."}], workflow=workflow)
    mine = Path("test_calc.py")
    mine.write_text("exec(open('calc.py').read())\nassert double(2) == 4\n")
    with pytest.raises(OrchestratorError, match=r"its own test_calc\.py"):
        o.audit_with("python test_calc.py")
    assert wrong(o.audit_with(f"python {mine.resolve()}")) == ["a"]
