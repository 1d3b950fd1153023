from contextlib import closing
from pathlib import Path

import pytest
from support.servers import Temporal, Workers

from orchestrator.journal.journal import Journal
from orchestrator.journal.location import Location


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as server:
        yield server


@pytest.fixture
def workers(postgres, temporal, tmp_path_factory, monkeypatch):
    """A new store, for the test's own commands too. No worker is started yet."""
    settings = {
        "ORCHESTRATOR_STORE": postgres.new_store(),
        "ORCHESTRATOR_TEMPORAL": temporal.address,
        "TEMPORAL_NAMESPACE": temporal.namespace,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with Workers(tmp_path_factory.mktemp("machines"), settings) as machines:
        yield machines
        for process in machines.processes:
            print(machines.said(process)[-3000:])  # Shown if the test failed.


@pytest.fixture
def journal(workers):
    with closing(Location.find(None).open()) as database:
        yield Journal(database, Location(Path("store")))
