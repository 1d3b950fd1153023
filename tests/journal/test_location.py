import sys

import pytest
from support.cli import cli
from support.servers import free_port

from orchestrator.journal.location import Location
from orchestrator.model.errors import MissingExtra, OrchestratorError


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:hunter2@HOST/db",
        "postgres://me:hun@ter2/x?y#%zz@HOST/db",
        "postgresql://HOST/db?user=me@work&password=hunter2",
        "postgresql://HOST/db?password=hunter2%zz",
        "postgresql://me:hunter2@HOST/db?nonsense",
        "postgresql:/me:hunter2@HOST/db",
        "mysql://me:hunter2@HOST/db",
    ],
)
def test_no_error_shows_the_password(form):
    with pytest.raises(OrchestratorError) as raised:
        Location.find(form.replace("HOST", f"127.0.0.1:{free_port()}")).open()
    assert "ter2" not in str(raised.value) and "store" in str(raised.value)


def test_a_url_leaves_the_logs_and_the_root_here(tmp_path, monkeypatch):
    monkeypatch.setenv("JOURNAL", "postgresql://me:hunter2@db/work")
    location = Location.find("${JOURNAL}")
    assert (str(location), location.root) == ("postgresql://me:***@db/work", tmp_path)
    assert "hunter2" not in repr(location)


def test_an_unset_variable_is_named():
    url = f"postgresql://me:${{DB_PASSWORD}}@127.0.0.1:{free_port()}/db"
    assert "DB_PASSWORD is not set" in cli("status", "--store", url, code=2).stderr


def test_a_missing_extra_names_its_install_command(monkeypatch):
    for name in ("orchestrator.journal.postgres",):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtra, match=r"pip install 'grading-orchestrator\[cluster\]'"):
        Location.find(f"postgresql://127.0.0.1:{free_port()}/db").open()
