"""In a monorepo, a task is held to its own package's checks and to those of any other that it touches."""

from pathlib import Path

import pytest
from support.examining import check, examine, repository, task

from orchestrator import OrchestratorError
from orchestrator.gate.checks.packages import for_folder
from orchestrator.loading.task_list import load

CHECKS = [
    check("grep ok apps/api/state", "api", package=("apps/api",)),
    check("grep ok apps/web/state lock && ! grep bad lock", "web", package=("apps/web",)),
    check("grep ok old/state", "old", package=("old",)),
    check("true", "all"),
]
FILES = {"apps/api/state": "ok", "apps/web/state": "ok", "old/state": "red", "lock": "ok"}


@pytest.mark.parametrize(
    ("folder", "held"),
    [
        ("", "api web old all"),
        ("docs", "api web old all"),
        ("apps", "api web all"),
        ("apps/api", "api all"),
        ("apps/api/src", "api all"),
        ("apps/api-client", "api web old all"),
    ],
)
def test_the_tasks_folder_chooses_the_checks_that_always_hold(folder, held):
    assert [each.name for each in for_folder(CHECKS, folder) if not each.if_touched] == held.split()


@pytest.mark.parametrize(
    ("work", "results"),
    [
        ({"apps/api/new": ""}, {"api": True, "all": True}),
        ({"apps/web/state": None}, {"api": True, "web": False, "all": True}),
        ({"old/new": ""}, {"api": True, "old": False, "all": True}),
        ({"lock": "bad"}, {"api": True, "web": False, "all": True}),
        ({"README": ""}, {"api": True, "web": True, "all": True}),
    ],
)
def test_work_that_reaches_into_another_package_must_pass_its_checks(work, results):
    spec = task(*for_folder(CHECKS, "apps/api"), repo=repository(FILES))
    assert {each.name: each.passed for each in examine(spec, work).checks} == results


@pytest.mark.parametrize(
    ("folder", "changed", "is_held"),
    [("", "lock", False), ("apps", "lock", False), ("", "apps/web/new", True), ("apps/web", "lock", True)],
)
def test_only_if_touched_spares_all_work_but_that_on_its_package(folder, changed, is_held):
    checks = [check("true", "web", package=("apps/web",), only_if_touched=True), check("true", "all")]
    spec = task(*for_folder(checks, folder), repo=repository(FILES))
    assert ("web" in [each.name for each in examine(spec, {changed: "new"}).checks]) == is_held


def test_repo_names_the_package():
    repository(FILES)
    flow = {"repo_checks": [{"run": "a", "package": "apps/api/"}, {"run": "b", "package": ["./old"]}]}
    (loaded,) = load([{"prompt": "x", "repo": "project/old", "workflow": flow}], root=Path.cwd())
    assert [each.if_touched for each in loaded.task.checks] == [True, False]


def test_only_if_touched_needs_a_package():
    with pytest.raises(OrchestratorError, match="has no `package`"):
        load([{"prompt": "x", "checks": [{"run": "a", "only_if_touched": True}]}], root=Path.cwd())
