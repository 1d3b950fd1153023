"""A store of each released format still opens whole, and its paused and handed-off tasks go on."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator import Orchestrator, OrchestratorError
from orchestrator.journal import migrations, sqlite

STORES = Path(__file__).parent / "stores"


def restore(version):
    shutil.copytree(STORES / str(version), ".", dirs_exist_ok=True)


@pytest.mark.parametrize("version", range(1, migrations.FORMAT + 1))
def test_an_old_store_opens_whole_and_resumes(version):
    restore(version)
    with Orchestrator("store") as o:
        states = ["accepted", "accepted", "handoff", "queued", "paused", "paused"]
        assert [task.state for task in o.status().tasks] == states
        assert all(list(o.events(task)) and o.log(task).state == task.state for task in o.status().tasks)
        assert (o.output("accepted"), o.log("approved").accepted_by) == ("line 1\n", "human")
        assert o.status().cost_usd == pytest.approx(0.04) == o.stats().cost_usd
        Path("mended").touch()
        assert o.retry("handed-off").accepted and o.resume().accepted
    assert sorted(Path("mended").read_text().split()) == ["handed-off", "outage", "waiting"]


def test_a_later_migration_runs_once_and_an_earlier_release_then_refuses_the_store(monkeypatch):
    restore(1)
    with monkeypatch.context() as later:
        later.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, "ALTER TABLE runs ADD note TEXT"))
        for module in (migrations, sqlite):
            later.setattr(module, "FORMAT", len(migrations.MIGRATIONS))
        for _ in range(2):
            assert len(Orchestrator("store").status().tasks) == 6
    with closing(sqlite3.connect("store/journal.db")) as database:
        assert database.execute("SELECT note FROM runs").fetchall() == [(None,)]
    with pytest.raises(OrchestratorError, match="Upgrade orchestrator"):
        Orchestrator("store").status()
