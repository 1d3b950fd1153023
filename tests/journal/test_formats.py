"""A store of each released format still opens whole, and its paused and handed-off tasks go on."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from support.mock_api import Answer, MockApi, in_order

from orchestrator import Orchestrator, OrchestratorError
from orchestrator.bundled import CONFIGS
from orchestrator.journal import migrations, sqlite
from orchestrator.journal.location import Location
from orchestrator.project import Project
from orchestrator.runs.inputs import read_input

STORES = Path(__file__).parents[1] / "golden" / "stores"
RELEASED = sorted(int(path.name) for path in STORES.glob("[0-9]"))
RUN_PER_EDIT = (1, 2)
"""The formats in which running an edited file made a new run."""


def restore(version):
    shutil.copytree(STORES / str(version), ".", dirs_exist_ok=True)


def copy_to_postgres(url, version, monkeypatch):
    """Make the tables of that format on the server, and fill them with the restored store's rows."""
    with monkeypatch.context() as then:
        then.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:version])
        server = Location.find(url).open()

    def copy(transaction):
        others = "('format', 'sqlite_sequence')"
        tables = f"SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN {others}"
        for (table,) in file.execute(tables).fetchall():
            for row in file.execute(f"SELECT * FROM {table}"):
                marks = ", ".join("?" * len(row))
                transaction.execute(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE VALUES ({marks})", row)
        for table in ("runs", "tasks", "events", *(["steps"] if version >= 3 else [])):
            transaction.execute(
                f"SELECT setval(pg_get_serial_sequence('{table}', 'key'), max(key)) FROM {table}"
            )

    with closing(server), closing(sqlite3.connect("store/journal.db")) as file:
        server.transact(copy)


@pytest.mark.parametrize("version", RELEASED)
def test_an_old_store_opens_whole_and_resumes(version, store, monkeypatch):
    restore(version)
    if store.startswith("postgres"):
        copy_to_postgres(store, version, monkeypatch)
    subprocess.run(["sh", "repo.sh"], check=True)
    mend = Answer(tools=[("edit", {"path": "output.txt", "old": "wrong more", "new": "right"})])
    with Orchestrator(store) as o, MockApi(in_order(mend, "Done.")) as api:
        run = o.status()
        states = [*["accepted"] * 4, "handoff", "queued", *["paused"] * 3]
        assert [task.state for task in run.tasks] == states
        assert all(list(o.events(task)) and o.log(task).state == task.state for task in run.tasks)
        outputs = [o.output(task) for task in run.tasks[:4]]
        assert outputs == ["line 1\n", "line 1\n", "wrong line 2\n", "my own line\n"]
        assert o.log("approved").accepted_by == "human" and "+wrong again" in o.output("editing", 1)
        assert run.cost_estimated and run.cost_usd == pytest.approx(o.stats(run).cost_usd)
        assert (len(o.pending()), o.stats().wrong_accepts.audited) == (2, 3)
        waiting = o.to_review()
        assert len(waiting) == o.undelivered().to_review > 0
        assert o.mark(waiting[0], seen=o.review(waiting[0]).seen).reviewed and o.to_review() == waiting[1:]
        Path("mended").touch()
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        assert o.retry("handed-off").accepted and o.resume().accepted
        assert "-wrong so far\n+right" in o.output("editing")
    assert [seen.turn for seen in api.requests] == [1, 2]
    assert sorted(Path("mended").read_text().split()) == ["handed-off", "outage", "waiting"]


def reworded(value, key=None):
    if isinstance(value, dict):
        return {name: reworded(each, name) for name, each in value.items()}
    return f"In other words: {value}" if isinstance(value, str) and key not in ("name", "format") else value


def after_rewording(*arguments):
    """The JSON of a command, in a release that words every bundled rubric and probe differently."""
    shutil.copytree(CONFIGS, "configs", dirs_exist_ok=True)
    for path in Path("configs").rglob("*.yaml"):
        if path.parent.name == "rubrics" or path.stem in ("probes", "types"):
            path.write_text(yaml.safe_dump(reworded(yaml.safe_load(path.read_text())), sort_keys=False))
    program = (
        "import pathlib, orchestrator.bundled, orchestrator.cli;"
        "orchestrator.bundled.CONFIGS = pathlib.Path('configs').resolve();"
        "orchestrator.cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", program, *arguments, "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout)


@pytest.mark.parametrize("version", RELEASED)
def test_old_work_is_not_paid_for_again_when_the_bundled_rubrics_are_reworded(version, store, monkeypatch):
    restore(version)
    if store.startswith("postgres"):
        copy_to_postgres(store, version, monkeypatch)
    Path("mended").touch()
    Path("judge.sh").write_text('cat >> "$ORCHESTRATOR_TASK_DIR/asked"\n' + Path("judge.sh").read_text())
    tasks = [{"id": name, "prompt": "Write a line."} for name in ("carried", "approved", "new")]
    Path("again.yaml").write_text(json.dumps({"workflow": "flow.yaml", "tasks": tasks}))
    run = after_rewording("run", "again.yaml", "--store", store)
    assert [task["state"] for task in run["tasks"]] == ["accepted"] * 3
    assert Path("mended").read_text().split() == ["new"]
    assert "In other words" in Path("asked").read_text()


def test_a_users_own_rubric_text_is_part_of_the_gate():
    restore(2)
    Path("mended").touch()
    for text in ("Be strict.", "Be strict.", "Be very strict."):
        workflow = {"extends": "flow.yaml", "rubric": {"instructions": text}}
        with Orchestrator("store") as o:
            assert o.run({"id": "carried", "prompt": "Write a line."}, workflow=workflow).accepted
    assert Path("mended").read_text().split() == ["carried"] * 2


@pytest.mark.parametrize("version", RELEASED)
def test_run_continues_an_old_run_that_was_reloaded(version, monkeypatch):
    restore(version)
    subprocess.run(["sh", "repo.sh"], check=True)
    with Path("flow.yaml").open("a") as flow:
        flow.write("budget: {usd: 6}\n")  # The edit that `make.py` reloaded.
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    with Orchestrator("store") as o:
        assert o.plan(Path("tasks.yaml")).continues == o.status().run


def test_an_old_run_that_uses_every_key_is_unchanged(monkeypatch):
    restore("every-key")
    for script in (STORES / "1" / "repo.sh", "project.sh"):
        subprocess.run(["sh", script], check=True)
    monkeypatch.setenv("GOLDEN_KEY", "dummy")
    monkeypatch.setenv("GOLDEN_SETTING", "on")
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    plan = after_rewording("run", "jobs/tasks.yaml", "--dry-run", "--store", "store")
    with Orchestrator("store") as o:
        assert plan["continues"] == o.status().run
        assert all(o.log(task).state == task.state for task in o.status().tasks)
    monkeypatch.setenv("ORCHESTRATOR_STORE", "store")
    project = Project()
    loaded = read_input(project, [Path("jobs/tasks.yaml")], None)
    assert project.index.fingerprints(loaded.home()) == {
        each.task.id: each.fingerprint for each in loaded.tasks()
    }


@pytest.mark.parametrize("version", RUN_PER_EDIT)
def test_several_old_runs_of_one_file_become_one_history_and_nothing_is_paid_again(
    version, store, monkeypatch
):
    shutil.copytree(STORES / f"edited-{version}", ".", dirs_exist_ok=True)
    subprocess.run(["sh", STORES / "1" / "repo.sh"], check=True)
    if store.startswith("postgres"):
        copy_to_postgres(store, version, monkeypatch)
    with Orchestrator(store) as o:
        old = [task for run in o.runs() for task in o.status(run).tasks]
        assert len(o.runs()) == 3 and all(
            list(o.events(task)) and o.log(task).state == task.state for task in old
        )
        assert sorted(task.id for run in o.overview() for task in run.tasks) == [
            "after",
            "change",
            "kept",
            "refused",
            "reworded",
        ]
        run = o.run(Path("tasks.yaml"))
        states = {task.id: task.state for task in run.tasks}
        assert states == dict.fromkeys(states, "accepted") | {"refused": "rejected"} and len(states) == 5
        assert o.overview() == [run] and len(o.runs()) == 3 and not Path("calls").exists()
        first_copy = next(task for task in reversed(old) if task.id == "kept")
        assert [task.run for task in o.retry(first_copy).tasks] == [run.run] * 2
    assert Path("calls").read_text().split() == ["kept", "after"]


@pytest.mark.parametrize("version", RUN_PER_EDIT)
def test_an_old_file_that_goes_back_to_an_earlier_version_pays_nothing(version):
    shutil.copytree(STORES / f"edited-{version}", ".", dirs_exist_ok=True)
    subprocess.run(["sh", STORES / "1" / "repo.sh"], check=True)
    Path("tasks.yaml").write_text(Path("tasks.yaml").read_text().replace("a better", "a first"))
    with Orchestrator("store") as o:
        run = o.run(Path("tasks.yaml"))
        assert [task.id for task in run.tasks if task.state != "accepted"] == ["refused"]
        assert o.overview() == [run] and not Path("calls").exists()


def test_a_store_is_not_migrated_while_an_older_release_has_it_open(store, monkeypatch):
    restore(2)
    if store.startswith("postgres"):
        copy_to_postgres(store, 2, monkeypatch)
        hold = f"import psycopg; c = psycopg.connect({store!r}, application_name='orchestrator')"
    else:
        hold = "import sqlite3; c = sqlite3.connect('store/journal.db')"
        hold += "; c.executescript('PRAGMA journal_mode=WAL; SELECT 1 FROM runs')"
    program = [sys.executable, "-c", f"{hold}; print(flush=True); input(); c.close()"]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as older:
        older.stdout.readline()
        with pytest.raises(OrchestratorError, match="older release is using it"):
            Orchestrator(store).status()
        older.communicate(b"\n")
    with Orchestrator(store) as o:
        assert len(o.status().tasks) == 9


def restore_with(statement):
    restore(2)
    with closing(sqlite3.connect("store/journal.db")) as database, database:
        database.execute(statement)


def test_work_that_an_old_store_calls_bad_stays_flagged():
    restore_with(
        "INSERT INTO bad_work SELECT fingerprint, artifact, run, 'audit' FROM tasks WHERE id = 'approved'"
    )
    with Orchestrator("store") as o:
        assert [task.id for task in o.status().tasks if task.flagged] == ["approved"]


def test_a_damaged_task_does_not_keep_an_old_store_from_opening():
    restore_with("UPDATE events SET data = '{' WHERE task = (SELECT key FROM tasks WHERE id = 'outage')")
    with Orchestrator("store") as o:
        assert o.output("accepted") == "line 1\n"
        with pytest.raises(OrchestratorError, match="damaged"):
            o.log("outage")


def test_a_later_migration_runs_once_and_an_earlier_release_then_refuses_the_store(monkeypatch):
    restore(1)
    with monkeypatch.context() as later:
        later.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, "ALTER TABLE runs ADD note TEXT"))
        for module in (migrations, sqlite):
            later.setattr(module, "FORMAT", len(migrations.MIGRATIONS))
        for _ in range(2):
            assert len(Orchestrator("store").status().tasks) == 9
    with closing(sqlite3.connect("store/journal.db")) as database:
        assert database.execute("SELECT note FROM runs").fetchall() == [(None,)] * 2
    with pytest.raises(OrchestratorError, match="Upgrade orchestrator"):
        Orchestrator("store").status()
