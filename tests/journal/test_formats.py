"""A store of each released format still opens whole, and its paused and handed-off tasks go on."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support.mock_api import Answer, MockApi, in_order

from orchestrator import Orchestrator, OrchestratorError
from orchestrator.journal import migrations, sqlite
from orchestrator.journal.location import Location

STORES = Path(__file__).parents[1] / "golden" / "stores"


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
        for table in ("runs", "tasks", "events"):
            transaction.execute(
                f"SELECT setval(pg_get_serial_sequence('{table}', 'key'), max(key)) FROM {table}"
            )

    with closing(server), closing(sqlite3.connect("store/journal.db")) as file:
        server.transact(copy)


@pytest.mark.parametrize("version", range(1, migrations.FORMAT + 1))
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
        Path("mended").touch()
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        assert o.retry("handed-off").accepted and o.resume().accepted
        assert "-wrong so far\n+right" in o.output("editing")
    assert [seen.turn for seen in api.requests] == [1, 2]
    assert sorted(Path("mended").read_text().split()) == ["handed-off", "outage", "waiting"]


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
