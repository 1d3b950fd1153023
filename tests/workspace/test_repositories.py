"""Workspaces of repository tasks."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from support.repos import (
    LINES,
    cached,
    changed,
    check,
    commit,
    fingerprint,
    git,
    inside,
    make_repo,
    repo_task,
    sh,
    with_workspaces,
    work,
    write,
)

from orchestrator.git.clones import prune
from orchestrator.model.errors import OrchestratorError, SetupError, UnusableWork
from orchestrator.system import files

EIGHT_AT_ONCE = """
import asyncio, sys
from pathlib import Path
from orchestrator.model.task import TaskSpec
from orchestrator.workspace.workspaces import Workspaces

async def one(workspaces, task, number):
    async with workspaces.open(task) as workspace:
        artifact = await workspace.snapshot("", {f"new{number}": b"x"})
    assert [change.path for change in await workspaces.changes(task, artifact)] == [f"new{number}"]

async def main():
    workspaces, task = Workspaces(Path.cwd(), None), TaskSpec.model_validate_json(sys.argv[1])
    await asyncio.gather(*(one(workspaces, task, number) for number in range(8)))
    await workspaces.aclose()
asyncio.run(main())
"""


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"a.txt": LINES, "d/b.txt": "b\n", ".gitignore": "*.log\n"})


def edit(old, new):
    return f"sed 's/^{old}$/{new}/' a.txt > t; mv t a.txt"


def test_every_kind_of_change_is_in_the_patch_and_plain_git_agrees(repo):
    task = repo_task(repo)
    script = r"""printf '\0\377' > bin; chmod +x a.txt; rm d/b.txt; ln -s a.txt link; touch empty
        printf 'x\r\n' > 'sp ace"é'; printf 1 > "$(printf 'new\nline')" """
    artifact = work(task, script)
    expected = {"bin": b"\0\xff", "a.txt": LINES.encode(), "d/b.txt": None, "link": b"a.txt", "empty": b""}
    assert changed(task, artifact) == expected | {'sp ace"é': b"x\r\n", "new\nline": b"1"}
    assert work(task, "test -x a.txt -a -L link -a ! -e d", artifact).patch == artifact.patch
    subprocess.run(["git", "apply", "--index"], cwd=repo, input=artifact.patch, check=True)
    assert git(repo, "write-tree") == artifact.hash


def test_only_what_changed_counts_towards_the_limits(repo, monkeypatch):
    monkeypatch.setattr(files, "WORK_FILES", 1)
    assert not work(repo_task(repo), "touch a.txt d/b.txt new").empty
    with pytest.raises(UnusableWork, match="2 files changed"):
        work(repo_task(repo), "touch one two")


def test_three_commits_by_the_worker_are_all_graded(repo):
    task = repo_task(repo)
    artifact = work(task, "for n in 1 2 3; do echo $n > f$n; git add .; git commit -qm $n; done")
    assert set(changed(task, artifact)) == {"f1", "f2", "f3"}


def test_a_file_and_a_folder_can_trade_places_and_back(repo):
    task = repo_task(repo)
    artifact = work(task, "rm -r a.txt d; mkdir a.txt; echo 1 > a.txt/in; echo 2 > d")
    assert changed(task, artifact) == {"a.txt": None, "a.txt/in": b"1\n", "d": b"2\n", "d/b.txt": None}
    assert work(task, "rm -r a.txt d; git checkout -q .", artifact).empty


def test_the_worker_sees_history_tags_and_its_last_attempt_as_edits(repo):
    git(repo, "tag", "-am", "one", "v1")
    task = repo_task(repo)
    done = check(task, "git describe; git status --short", work(task, "echo more >> a.txt"))
    assert done.stdout == "v1\n M a.txt\n"


@pytest.mark.parametrize(
    "mischief",
    [
        "git stash drop || true; git stash clear; git config user.name x; git branch -D main || true",
        "git config filter.x.clean 'echo forged'; echo '* filter=x' > .git/info/attributes",
        "git update-index --assume-unchanged a.txt; echo new >> .git/info/exclude",
        "git config core.fsmonitor 'touch ran'; git config core.worktree /nowhere",
        "git checkout -q --orphan o; git branch -D work; git gc -q --prune=now",
        "rm -rf .git; if git status; then exit 1; fi",
    ],
)
def test_what_a_worker_does_with_git_harms_nothing(repo, mischief):
    sh(repo, "echo stashed >> a.txt; git stash -q; echo uncommitted >> a.txt")
    before = fingerprint(repo)
    task = repo_task(repo)
    artifact = work(task, f"{mischief}; echo 1 > a.txt; echo 2 > new")
    assert changed(task, artifact) == {"a.txt": b"1\n", "new": b"2\n"}
    assert check(task, "git fsck --no-dangling --no-progress; git stash list").stdout == ""
    assert fingerprint(repo) == before


def test_the_users_git_settings_do_not_change_the_patch(repo, monkeypatch):
    task, script = repo_task(repo), r"printf 'x\r\n' > new; echo more >> a.txt"
    plain = work(task, script)
    write(
        Path.home(),
        {".gitconfig": "[core]\nautocrlf=true\n[diff]\nnoprefix=true", ".config/git/ignore": "new"},
    )
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    before = fingerprint(repo)
    assert work(repo_task(repo), script) == plain
    assert fingerprint(repo) == before


def test_ignored_files_and_caches_never_reach_the_gate(repo):
    task = repo_task(repo)
    script = """printf 'helper\\n!__pycache__\\n!*.pyc\\n' >> .gitignore; mkdir __pycache__
        touch helper x.log __pycache__/a.pyc; git add -f .; git commit -qm all"""
    artifact = work(task, script)
    assert set(changed(task, artifact)) == {".gitignore"}
    assert check(task, "ls", artifact).stdout == "a.txt\nd\n"


def test_attributes_cannot_make_the_graded_bytes_differ(repo):
    task = repo_task(repo)
    script = (
        "echo '* ident text eol=crlf working-tree-encoding=UTF-16 -diff' > .gitattributes; echo '$Id$' > n"
    )
    artifact = work(task, script)
    assert b"+$Id$\n" in artifact.patch
    assert check(task, "cat n d/b.txt", artifact).stdout == "$Id$\nb\n"
    assert check(repo_task(repo, patches=[artifact.patch]), "cat n d/b.txt").stdout == "$Id$\nb\n"


def test_a_nested_repository_is_kept_as_plain_files(repo):
    task = repo_task(repo)
    artifact = work(
        task, "git init -q v; cd v; echo 1 > f; touch x.log; git add f; git commit -qm 1; git init -q w"
    )
    assert changed(task, artifact) == {"v/f": b"1\n"}


def test_a_submodule_is_left_as_it_is(repo):
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},sub")
    git(repo, "commit", "-qm", "submodule")
    assert work(repo_task(repo), "rmdir sub").empty


@pytest.mark.parametrize(
    "script", ["ln -s $HOME out", "ln -s ../../x d/out", "ln -s $PWD/a.txt out", "ln -s .git/config out"]
)
def test_a_link_out_of_the_workspace_is_unusable_work(repo, script):
    with pytest.raises(UnusableWork, match="leads out"):
        work(repo_task(repo), script)


def test_a_worker_that_removes_its_workspace_has_left_unusable_work(repo):
    with pytest.raises(UnusableWork, match="removed"):
        work(repo_task(repo), 'rm -rf "$PWD"')


def test_task_files_are_part_of_the_change_only_when_touched(repo):
    task = repo_task(repo, files={"t.log": b"given", "d/b.txt": b"laid over"})
    untouched, edited, deleted = work(task, "true"), work(task, "echo x > t.log"), work(task, "rm t.log")
    assert untouched.empty and untouched.hash != deleted.hash
    [change] = with_workspaces(lambda workspaces: workspaces.changes(task, edited))
    assert (change.path, change.before, change.after) == ("t.log", b"given", b"x\n")
    assert changed(task, deleted) == {"t.log": None}


def test_links_are_no_part_of_the_change_and_emptying_one_spares_the_checkout(repo):
    write(repo, {"deps/lib/x": "1", "deps/y": "2"})
    before, task = fingerprint(repo), repo_task(repo, link=["deps"])
    assert work(task, "test -f deps/lib/x; rm -r deps/*; touch deps/z").empty
    assert inside(task, lambda workspace: workspace.names()) == [".gitignore", "a.txt", "d/b.txt"]
    assert fingerprint(repo) == before


def test_a_monorepos_own_packages_resolve_to_the_workspace(repo):
    sh(repo, "mkdir -p node_modules/@me; ln -s ../../d node_modules/@me/d")
    task = repo_task(repo, link=["node_modules"])
    assert check(task, "cat node_modules/@me/d/b.txt", work(task, "echo new > d/b.txt")).stdout == "new\n"


@pytest.mark.parametrize(
    ("link", "message"), [("missing", "not in a local"), ("d", "tracks"), ("..", "not in")]
)
def test_a_bad_link_pauses(repo, link, message):
    with pytest.raises(SetupError, match=message):
        check(repo_task(repo, link=[link]), "true")


def test_the_reply_of_a_read_only_task_is_the_work(repo):
    task = repo_task(repo, read_only=True)
    artifact = work(task, "rm a.txt")
    assert check(task, "cat output.txt; head -1 a.txt", artifact).stdout == "Done.line 1\n"


def test_the_changes_of_needed_tasks_merge(repo):
    task = repo_task(repo)
    one, two = (work(task, f"{edit(f'line {n}', f'edit {n}')}; rm d/b.txt; echo s > same") for n in (5, 7))
    third = work(repo_task(repo, patches=[one.patch]), edit("edit 5", "again"))
    joined = repo_task(repo, patches=[one.patch, two.patch, third.patch])
    assert check(joined, "grep -v line a.txt; git status --short").stdout == "again\nedit 7\n"


@pytest.mark.parametrize(
    ("one", "two", "message"),
    [
        (edit("line 5", "x"), edit("line 5", "y"), "a.txt: both sides changed the same lines"),
        (edit("line 5", "x"), "rm a.txt", "a.txt: one side deleted"),
        ("echo 1 > n", "mkdir n; echo 1 > n/m", "'n/m' appears as both a file and as a directory"),
    ],
    ids=["lines", "deleted", "folder"],
)
def test_a_conflict_between_needed_tasks_pauses_and_names_the_file(repo, one, two, message):
    patches = [work(repo_task(repo), script).patch for script in (one, two)]
    with pytest.raises(SetupError, match=message):
        check(repo_task(repo, patches=patches), "true")


def test_16_workspaces_at_once_from_two_processes(repo):
    write(repo, {"a.txt": "uncommitted"})
    before = fingerprint(repo)
    command = [sys.executable, "-c", EIGHT_AT_ONCE, repo_task(repo).model_dump_json()]
    owners = [subprocess.Popen(command, stderr=subprocess.PIPE) for _ in range(2)]
    assert [(owner.communicate()[1], owner.returncode) for owner in owners] == [(b"", 0)] * 2
    assert fingerprint(repo) == before and cached("work/*") == []


def test_a_pinned_commit_outlives_a_rewritten_history_until_it_is_pruned(repo, tmp_path):
    task = repo_task(repo)
    assert inside(task, lambda workspace: asyncio.to_thread(prune, tmp_path)) == 0
    sh(repo, "git commit -q --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now")
    assert prune(tmp_path / "another project") == 0
    assert prune(tmp_path, keep=[task.repo.source]) > 0 and not any(Path.home().glob("*-workspaces/*"))
    assert check(task, "git rev-parse HEAD").stdout.strip() == task.repo.commit
    assert prune(tmp_path) > 0
    with pytest.raises(SetupError, match="cannot fetch the commit"):
        check(task, "true")


def test_cancelling_at_any_moment_leaves_no_folder(repo):
    task = repo_task(repo, setup=["mkdir node_modules"])

    async def use(workspaces):
        async def hold():
            async with workspaces.open(task):
                await asyncio.Event().wait()

        for milliseconds in range(0, 200, 15):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(hold(), milliseconds / 1000)
        async with workspaces.open(task) as workspace:
            return workspace.read("d/b.txt")

    assert with_workspaces(use) == b"b\n" and cached("work/*") == []


@pytest.mark.parametrize("kind", ["--depth=1", "--filter=blob:none", "--bare"])
def test_shallow_partial_and_bare_clones_serve_as_sources(repo, tmp_path, kind):
    commit(repo, {"d/b.txt": "second\n"})
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", kind, repo.as_uri(), "copy")
    task = repo_task(tmp_path / "copy")
    assert (
        check(task, "git log --oneline >/dev/null && cat d/b.txt n", work(task, "echo n > n")).stdout
        == "second\nn\n"
    )


def test_a_sha256_repository_works(tmp_path):
    task = repo_task(make_repo(tmp_path / "repo", {"a": "1"}, "--object-format=sha256"))
    assert changed(task, work(task, "echo 2 > a; git commit -qam 2")) == {"a": b"2\n"}


def test_a_person_can_mend_an_attempt_in_a_checkout_that_stands_alone(repo, tmp_path):
    write(repo, {"mine": "uncommitted"})
    task, folder = repo_task(repo, "worktree", files={"given": b"1"}), tmp_path / "mend"
    artifact = work(task, "echo 1 > new")
    with_workspaces(lambda workspaces: workspaces.export(task, artifact, folder))
    prune(tmp_path)
    assert with_workspaces(lambda workspaces: workspaces.capture(task, folder)).hash == artifact.hash
    sh(folder, "git fsck; git add new; git commit -qm kept; echo 2 > more")
    before = fingerprint(folder)
    mended = with_workspaces(lambda workspaces: workspaces.capture(task, folder))
    assert changed(task, mended) == {"new": b"1\n", "more": b"2\n"}
    assert fingerprint(folder) == before
    with pytest.raises(OrchestratorError, match="name a git checkout"):
        with_workspaces(lambda workspaces: workspaces.capture(task, folder / "new"))
