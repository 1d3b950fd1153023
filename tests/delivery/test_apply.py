import asyncio
import errno
from pathlib import Path

import pytest
from support.repos import (
    LINES,
    check,
    commit,
    fingerprint,
    git,
    make_repo,
    repo_task,
    sh,
    with_workspaces,
    work,
    write,
)

from orchestrator.delivery.apply import apply_work
from orchestrator.git.checkout import pin
from orchestrator.git.ignoring import names_in
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.task import TaskSpec
from orchestrator.system.files import git_root


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"a.txt": LINES, "d/b.txt": "b\n", ".gitignore": "*.log\n"})


def edit(old, new):
    return f"sed 's/^{old}$/{new}/' a.txt > t; mv t a.txt"


def apply(task, artifact, earlier=()):
    return with_workspaces(lambda workspaces: apply_work(workspaces, task, artifact, earlier))


def test_a_clean_checkout_is_pinned_by_a_relative_path_even_inside_a_running_loop(repo, tmp_path):
    async def pinned():
        return pin("repo", "HEAD", tmp_path)

    spec, warnings = asyncio.run(pinned())
    assert (spec.source, spec.commit, warnings) == ("repo", git(repo, "rev-parse", "HEAD"), [])
    assert (git_root(repo / "d"), git_root(tmp_path)) == (repo, None)


@pytest.mark.parametrize(
    ("source", "base", "message"),
    [
        ("plain", "HEAD", "not a git repository"),
        ("repo/missing", "HEAD", "not a git repository"),
        ("unborn", "HEAD", "no commit yet"),
        ("repo", "nope", "has no 'nope'"),
        ("repo", "--all", "has no '--all'"),
        ("file://{}/repo", "nope", "has no 'nope'"),
        ("file://{}/repo", "worktree", "needs a local checkout"),
        ("file://{}/plain", "HEAD", "cannot read the repository"),
        ("file://me:hunter2@{}/repo", "HEAD", "holds a password"),
    ],
)
def test_a_bad_start_gets_a_clear_message(repo, tmp_path, source, base, message):
    sh(tmp_path, "mkdir plain; git init -q unborn")
    with pytest.raises(OrchestratorError, match=message):
        pin(source.format(tmp_path), base, tmp_path)


def test_a_url_is_pinned_by_tag_and_its_variables_stay_unexpanded(repo, monkeypatch):
    git(repo, "tag", "-am", "one", "v1")
    commit(repo, {"d/b.txt": "later\n"})
    monkeypatch.setenv("REPOSITORY_PLACE", str(repo))
    task = repo_task("file://${REPOSITORY_PLACE}", "v1")
    assert (task.repo.source, task.repo.commit) == (
        "file://${REPOSITORY_PLACE}",
        git(repo, "rev-parse", "v1^{}"),
    )
    assert check(task, "cat d/b.txt").stdout == "b\n"


def test_uncommitted_edits_are_left_out_with_a_warning_or_included_and_never_touched(repo, tmp_path):
    sh(
        repo,
        "echo staged > s; git add s; echo edited > d/b.txt; echo new > n; touch x.log a.txt; rm .gitignore",
    )
    sh(repo, "echo x.log > .git/info/exclude")
    before = fingerprint(repo)
    spec, [warning] = pin("repo", "HEAD", tmp_path)
    assert not spec.patches and "d/b.txt" in warning and "base: worktree" in warning
    task = repo_task(repo, "worktree")
    assert check(task, "cat s d/b.txt n; ls -A").stdout == "staged\nedited\nnew\n.git\na.txt\nd\nn\ns\n"
    assert work(task, "true").empty and task == repo_task(repo, "worktree")
    assert fingerprint(repo) == before


def test_landing_gives_the_very_tree_that_was_graded_and_only_once(repo):
    task = repo_task(repo, files={"given": b"1"})
    artifact = work(task, r"printf '\0\377' > bin; chmod +x a.txt; rm -r d; ln -s a.txt d")
    before = fingerprint(repo / ".git")
    landed, again = apply(task, artifact), apply(task, artifact)
    assert (landed.path, landed.files) == (repo, ("a.txt", "bin", "d", "d/b.txt"))
    assert (landed.exact, landed.already, again.exact, again.already) == (True, False, True, True)
    assert fingerprint(repo / ".git") == before
    git(repo, "add", "-A")
    assert git(repo, "write-tree") == artifact.hash


@pytest.mark.parametrize("then", ["true", "git commit -qam mine"])
@pytest.mark.parametrize("mine", [edit("line 7", "mine"), "echo mine > d/b.txt"])
def test_the_users_later_edits_survive_and_the_result_is_not_called_exact(repo, mine, then):
    task = repo_task(repo)
    artifact = work(task, edit("line 5", "theirs"))
    sh(repo, f"{mine}; {then}")
    assert not apply(task, artifact).exact
    assert {"mine", "theirs"} <= set(((repo / "a.txt").read_text() + (repo / "d/b.txt").read_text()).split())
    assert apply(task, artifact).already


def test_work_on_uncommitted_edits_lands_exactly(repo):
    sh(repo, f"{edit('line 5', 'mine')}; echo new > untracked")
    task = repo_task(repo, "worktree")
    assert apply(task, work(task, edit("mine", "theirs"))).exact
    assert "theirs" in (repo / "a.txt").read_text()


@pytest.mark.parametrize(
    ("mine", "why"),
    [
        (edit("line 5", "mine"), "a.txt: both sides changed the same lines"),
        ("rm a.txt", "a.txt: one side deleted it"),
        ("mkdir e; echo mine > e/new", "e/new: it already exists"),
        ("echo mine > e", "e/new: e is in its way"),
        ("mkdir -p e/new; touch e/new/x.log", "e/new/x.log is in its way"),
        ("mkdir ../outside; ln -s ../outside e", "e/new: e is in its way"),
    ],
    ids=["lines", "deleted", "exists", "file", "folder", "link"],
)
def test_a_conflict_changes_nothing_and_says_why(repo, tmp_path, mine, why):
    task = repo_task(repo)
    artifact = work(task, f"{edit('line 5', 'theirs')}; mkdir e; echo 1 > e/new; rm d/b.txt")
    sh(repo, mine)
    before = fingerprint(tmp_path)
    with pytest.raises(OrchestratorError, match=why):
        apply(task, artifact)
    assert fingerprint(tmp_path) == before


def test_an_edit_that_git_status_hides_is_kept_even_in_a_file_that_moved(repo):
    task = repo_task(repo)
    artifact = work(task, edit("line 5", "theirs"))
    sh(repo, "git mv a.txt z; git commit -qm Move; git update-index --assume-unchanged z; echo mine >> z")
    with pytest.raises(OrchestratorError, match="z: it has content that git does not see"):
        apply(task, artifact)
    assert (repo / "z").read_text() == LINES + "mine\n"


def test_a_task_file_that_both_edited_is_merged(tmp_path):
    write(tmp_path, {"a.txt": LINES + "mine\n"})
    task = TaskSpec(id="t", prompt="p", files={"a.txt": LINES.encode()})
    assert not apply(task, work(task, edit("line 5", "theirs"))).exact
    assert (tmp_path / "a.txt").read_text() == LINES.replace("line 5", "theirs") + "mine\n"


def test_a_full_disk_half_way_puts_everything_back(repo, monkeypatch):
    task = repo_task(repo)
    artifact = work(task, "echo 1 > a.txt; rm -r d; echo 2 > z")
    write_bytes = Path.write_bytes

    def until_full(path, data):
        if data == b"2\n":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", until_full)
    with pytest.raises(OrchestratorError, match="No space"):
        apply(task, artifact)
    assert git(repo, "status", "--short") == ""


@pytest.mark.parametrize("first_is_there", [False, True])
def test_needed_changes_land_first_unless_they_are_there(repo, first_is_there):
    first = work(repo_task(repo), f"{edit('line 5', 'one')}; echo 1 > n")
    task = repo_task(repo, patches=[first.patch])
    second = work(task, f"{edit('one', 'two')}; echo 2 > n")
    if first_is_there:
        apply(repo_task(repo), first)
    sh(repo, edit("line 15", "mine"))
    assert not apply(task, second, [first.patch]).already
    assert (repo / "a.txt").read_text() == LINES.replace("line 5", "two").replace("line 15", "mine")
    assert (repo / "n").read_text() == "2\n" and apply(task, second, [first.patch]).already


def test_a_checkout_that_converts_line_ends_keeps_them(repo):
    sh(repo, "git config core.autocrlf true; rm a.txt; git checkout -q a.txt")
    task = repo_task(repo)
    assert apply(task, work(task, edit("line 5", "theirs"))).exact
    assert (repo / "a.txt").read_bytes() == LINES.replace("line 5", "theirs").replace("\n", "\r\n").encode()


def test_work_on_a_url_lands_in_a_clone_of_it(repo, monkeypatch):
    task = repo_task(repo.as_uri())
    artifact = work(task, "echo 1 > n")
    with pytest.raises(OrchestratorError, match="no clone of it"):
        apply(task, artifact)
    monkeypatch.chdir(repo)
    assert apply(task, artifact).exact and (repo / "n").exists()


def test_a_text_lands_beside_the_task_file_but_never_over_other_content(tmp_path):
    task = TaskSpec(id="t", prompt="p", output="out/a.py", dir="tasks")
    assert apply(task, Artifact.of_text("1")).exact and apply(task, Artifact.of_text("1")).already
    with pytest.raises(OrchestratorError, match="already exists"):
        apply(task, Artifact.of_text("2"))
    with pytest.raises(OrchestratorError, match="in its way"):
        apply(task.model_copy(update={"output": "../x"}), Artifact.of_text("2"))
    assert names_in(tmp_path) == ["tasks/out/a.py"] and (tmp_path / "tasks/out/a.py").read_text() == "1"


def test_an_edited_task_file_replaces_the_one_that_it_came_from(tmp_path):
    write(tmp_path, {"a.py": "old"})
    task = TaskSpec(id="t", prompt="p", files={"a.py": b"old", "inline": b"old"})
    assert apply(task, work(task, "echo new > a.py; echo new > inline")).files == ("a.py", "inline")
    assert (tmp_path / "a.py").read_text() == (tmp_path / "inline").read_text() == "new\n"
