import asyncio
from concurrent.futures import CancelledError
from pathlib import Path
from threading import Event

import pytest
from support.blast import SETTINGS, radius
from support.examining import task, workflow

from orchestrator.gate.blast import python
from orchestrator.gate.blast.radius import measure, rate, survey
from orchestrator.gate.rules.score import built_in
from orchestrator.model.artifact import FileChange, Work
from orchestrator.model.errors import SetupError
from orchestrator.model.task import TaskSpec
from orchestrator.workspace.workspaces import Workspaces

PROJECT = {"core.py": "f = 1", **{f"user{n}.py": f"from core import f  # {n}" for n in range(5)}}
EDIT = {"core.py": "f = 2"}
CHANGE = FileChange("core.py", b"f = 1", b"f = 2")
GO = FileChange("main.go", b"package old", b"package main")


@pytest.mark.parametrize(
    ("direct", "transitive", "under", "level"),
    [(5, 30, "low", "medium"), (15, 100, "medium", "high"), (30, 200, "high", "critical")],
)
def test_each_level_starts_at_either_count(direct, transitive, under, level):
    assert rate(direct - 1, transitive - 1, SETTINGS) == under
    assert rate(direct, direct, SETTINGS) == rate(1, transitive, SETTINGS) == level


def test_the_summary_names_the_dependants():
    summary = radius(PROJECT, EDIT | {"main.go": "package main", "README.md": "Hi"}).summary()
    assert "MEDIUM" in summary and "user0.py, user1.py" in summary and summary.endswith("Not read: main.go.")


def test_a_new_file_affects_nobody():
    assert radius(PROJECT, {"new.py": "from core import f"}).level == "low"


@pytest.mark.parametrize("name", ["main.go", "broken.py"])
def test_what_cannot_be_read_has_no_level(name):
    found = radius({name: "func ("}, {name: "x = 1"})
    assert (found.level, found.unread) == (None, (name,))


@pytest.fixture
def parsed(monkeypatch):
    paths, outline = [], python.outline
    monkeypatch.setattr(python, "outline", lambda path, source: paths.append(path) or outline(path, source))
    return paths


def test_only_content_not_seen_before_is_parsed(parsed, monkeypatch, tmp_path_factory):
    radius(PROJECT, EDIT)
    assert len(parsed) == 6
    monkeypatch.chdir(tmp_path_factory.mktemp("another"))
    assert len(radius(PROJECT | {"user0.py": "pass"}, EDIT).direct) == 4
    assert parsed[6:] == ["user0.py"]


def test_a_damaged_cache_is_made_anew(parsed):
    first = radius(PROJECT, EDIT)
    (cache,) = Path.home().rglob("*.sqlite")
    cache.write_bytes(b"junk" * 1000)
    assert radius(PROJECT, EDIT) == radius(PROJECT, EDIT) == first
    assert len(parsed) == 12


def test_a_cache_that_cannot_be_opened_changes_nothing():
    first = radius(PROJECT, EDIT)
    (cache,) = Path.home().rglob("*.sqlite")
    cache.unlink()
    cache.mkdir()
    assert radius(PROJECT, EDIT) == first


def test_a_link_out_of_the_workspace_is_not_read(tmp_path):
    (tmp_path / "outside.py").write_text("from core import f")
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "link.py").symlink_to(tmp_path / "outside.py")
    assert survey(tmp_path / "project", ["link.py"], [CHANGE], SETTINGS, Event()).direct == ()


def test_a_cancelled_survey_parses_no_more(parsed, tmp_path):
    cancelled = Event()
    cancelled.set()
    with pytest.raises(CancelledError):
        survey(tmp_path, [], [CHANGE], SETTINGS, cancelled)
    assert not parsed


def measured(changes, command=None):
    async def run():
        workspaces = Workspaces(Path.cwd(), None)
        task = TaskSpec(id="t", prompt="p", files={name: text.encode() for name, text in PROJECT.items()})
        try:
            async with workspaces.open(task) as workspace:
                return await measure(workspace, changes, SETTINGS.model_copy(update={"command": command}))
        finally:
            await workspaces.aclose()

    return asyncio.run(run())


def test_a_workspace_is_measured():
    assert measured([CHANGE]).direct == tuple(f"user{n}.py" for n in range(5))


def test_a_command_supplies_the_level_for_other_languages():
    found = measured(
        [GO], 'echo "low is unlikely"; grep -qx main.go "$ORCHESTRATOR_CHANGED" && echo "Risk: HIGH"'
    )
    assert (found.level, found.unread) == ("high", ())


def test_a_command_cannot_lower_what_was_measured():
    assert measured([CHANGE, GO], "echo low").level == "medium"


@pytest.mark.parametrize("command", ["no-such-program", "echo fine", "echo low or high"])
def test_a_command_that_gives_no_level_is_a_fault_of_the_set_up(command):
    with pytest.raises(SetupError, match="last line"):
        measured([GO], command)


def test_a_command_that_fails_leaves_the_level_unknown():
    found = measured([GO], "echo low; exit 1")
    assert (found.level, found.unread) == (None, ("main.go",))
    flow = workflow(blast_radius=SETTINGS.model_copy(update={"max": "critical"}))
    assert (
        "command failed"
        in built_in(task(), flow.rules, found, Work("t", "", (), None), ())["blast_radius"][0]
    )
