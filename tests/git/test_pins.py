"""A workspace holds no git object that its start does not reach, and pins share their history."""

import random
from pathlib import Path

import pytest
from support.repos import (
    SANDBOX_MODES,
    cached,
    check,
    commit,
    git,
    inside,
    make_repo,
    repo_task,
    sh,
    with_workspaces,
    work,
)

from orchestrator.git import pins
from orchestrator.git.pins import layers

HELD = "git cat-file --batch-all-objects --batch-check='%(objectname)'"
REACHED = "git rev-list --objects --no-object-names HEAD --tags"


@pytest.fixture
def thin(monkeypatch):
    """Pins are thin from four commits on."""
    monkeypatch.setattr(pins, "LONG_LINE", 4)
    monkeypatch.setattr(pins, "RECENT", 2)


def long_history(tmp_path):
    """Gives the repository and its commits. Each adds a line to `log`."""
    repo = make_repo(tmp_path / 'the "user\'s" repo', {"log": "0\n"})
    return repo, [commit(repo, {"log": "".join(f"{n}\n" for n in range(end))}) for end in range(2, 10)]


def grow(repo, chance):
    """A history with branches, merges and tags, partly packed. Gives its commits."""
    commits = [git(repo, "rev-parse", "HEAD")]
    for number in range(10):
        git(repo, "checkout", "-q", "-b", f"b{number}", chance.choice(commits[-3:]))
        if chance.random() < 0.3:
            git(repo, "merge", "-q", "--no-ff", "--no-commit", "-s", "ours", chance.choice(commits))
        commits.append(commit(repo, {chance.choice("abc"): "shared\n" * 50 + f"{number}\n"}))
        if chance.random() < 0.4:
            git(repo, "tag", *chance.choice([(), ("-am", "Release")]), f"v{number}")
        if chance.random() < 0.3:
            git(repo, "repack", "-adq")
    return commits


@pytest.mark.parametrize("seed", range(4))
def test_a_workspace_holds_exactly_what_its_start_reaches(tmp_path, seed):
    chance = random.Random(seed)
    repo = make_repo(tmp_path / "repo", {"a": "0\n"})
    commits, source = grow(repo, chance), repo.as_uri() if seed % 2 else repo
    for base in [commits[-1], *chance.sample(commits, 3)]:
        patches = [work(repo_task(source, base), f"echo {n} > {n}").patch for n in ("other", "needed")]
        tasks = [repo_task(source, base, patches=each) for each in ([patches[0]], [patches[1]], [])]

        async def look(workspaces, tasks=tasks, base=base):
            for task in tasks:
                async with workspaces.open(task, sandbox="auto") as workspace:
                    held, reached, tags, sound = [
                        await workspace.run(line, timeout=60)
                        for line in (HELD, REACHED, "git tag", "git fsck")
                    ]
                assert set(held.stdout.split()) == set(reached.stdout.split()) and sound.code == 0
                assert tags.stdout.split() == git(repo, "tag", "--merged", base).split()
                assert set(git(repo, "rev-list", base).split()) <= set(held.stdout.split())

        with_workspaces(look)


@pytest.mark.parametrize("seed", range(4))
def test_a_thin_pin_gives_all_that_its_start_reaches_when_asked_and_never_more(tmp_path, thin, seed):
    chance = random.Random(seed)
    repo = make_repo(tmp_path / "repo", {"a": "0\n"})
    for number in range(4):
        commit(repo, {"a": f"early {number}\n"})
    commits, source = grow(repo, chance), repo.as_uri() if seed % 2 else repo
    for base in chance.sample(commits, 3):
        tags = git(repo, "tag", "--merged", base).split()
        reached = set(git(repo, "rev-list", "--objects", "--no-object-names", base, *tags).split())
        at_once = {*git(repo, "rev-list", base).split(), *git(repo, "ls-tree", "--object-only", base).split()}

        async def look(workspace):
            lines = (f"{HELD} 2>/dev/null", "git fsck", REACHED, f"{HELD} 2>/dev/null")
            return [await workspace.run(line, timeout=60) for line in lines]

        before, sound, asked, after = inside(repo_task(source, base), look)
        assert at_once <= set(before.stdout.split()) < reached and sound.code == 0
        assert set(asked.stdout.split()) == set(after.stdout.split()) == reached


def test_a_thin_pin_holds_a_file_that_a_merge_brought_back_from_old_history(tmp_path, thin):
    repo = make_repo(tmp_path / "repo", {"a": "first\n"})
    git(repo, "branch", "side")
    for number in range(6):
        commit(repo, {"a": f"{number}\n"})
    sh(repo, "git checkout -q side; git mv a b; git commit -qm side; git checkout -q main")
    sh(repo, "git merge -q -s ours --no-commit side; git checkout side -- b; git commit -qm merge")
    assert check(repo_task(repo), "GIT_NO_LAZY_FETCH=1 git show HEAD:b").stdout == "first\n"
    assert cached(f"clones/*/pins/*/{pins.THIN_MARK}")


@pytest.mark.parametrize("sandbox", SANDBOX_MODES)
def test_old_files_are_copied_only_for_a_command_that_needs_them(tmp_path, thin, monkeypatch, sandbox):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / 'a "user\'s" cache'))
    repo, commits = long_history(tmp_path)
    task = repo_task(repo, commits[-2])
    assert check(task, "git status && git log && git show && ! git push history", sandbox=sandbox).code == 0
    assert list(tmp_path.glob(f"*/*/clones/*/pins/*/{pins.THIN_MARK}"))

    done = check(task, f"! git show {commits[-1]} >/dev/null 2>&1 && git blame log", sandbox=sandbox)
    assert done.stdout.strip() == git(repo, "blame", commits[-2], "log")
    assert check(task, "git remote; git blame log", sandbox=sandbox).stdout == done.stdout


def test_a_thin_pin_outlives_its_checkout_but_for_the_old_files(tmp_path, thin):
    repo, _ = long_history(tmp_path)
    task = repo_task(repo)
    artifact = work(task, "echo new >> log")
    repo.rename(tmp_path / "moved")
    assert check(task, "grep new log", artifact).code == 0
    done = check(task, "git blame log")
    assert done.code != 0 and not done.timed_out
    with_workspaces(lambda workspaces: workspaces.export(task, artifact, tmp_path / "copy"))
    assert git(tmp_path / "copy", "status", "--short") == "M log"


@pytest.mark.parametrize("is_shallow", [False, True])
def test_work_that_is_checked_out_from_a_thin_pin_has_its_whole_history(tmp_path, thin, is_shallow):
    repo, commits = long_history(tmp_path)
    if is_shallow:
        git(tmp_path, "clone", "-q", "--depth=7", repo.as_uri(), "the clone")
        repo = tmp_path / "the clone"
    task, copy = repo_task(repo, commits[-2]), tmp_path / "copy"
    artifact = work(task, "echo new >> log")
    with_workspaces(lambda workspaces: workspaces.export(task, artifact, copy))
    reached = git(repo, "rev-list", "--objects", "--no-object-names", commits[-2])
    sh(tmp_path, "rm -rf the* ~/.cache")
    sh(copy, "git fsck && git gc -q")
    assert git(copy, "rev-list", "--objects", "--no-object-names", "HEAD") == reached
    assert git(copy, "remote") == "" and git(copy, "status", "--short") == "M log"


def test_the_git_directory_of_a_linked_worktree_is_hidden_from_agents(tmp_path):
    repo = make_repo(tmp_path / "repo", {"a": "0\n"})
    git(repo, "worktree", "add", "-q", "../linked")

    async def hidden(workspace):
        return workspace.access().hidden

    assert repo / ".git" in inside(repo_task(tmp_path / "linked"), hidden)


def test_pins_share_their_packs(tmp_path):
    repo = make_repo(tmp_path / "repo", {"big": random.Random(0).randbytes(100_000)})
    commits = [commit(repo, {"a": str(number)}) for number in range(6)]
    for base in reversed(commits[2:]):
        assert check(repo_task(repo, base), "git rev-parse HEAD").stdout.strip() == base
    sizes = {each.st_ino: each.st_size for each in map(Path.stat, cached("clones/**/*.pack"))}
    assert 100_000 < sum(sizes.values()) < 110_000


def test_the_layers_of_a_thousand_pins_hold_each_commit_at_most_ten_times():
    line, spans = [str(number) for number in range(1, 1001)], set()
    for length in range(1, 1001):
        its = [(int(span[1][1:]) if span[1:] else 0, int(span[0])) for span in layers(line[:length])]
        assert [end for _, end in its] == [length, *(start for start, _ in its[:-1])] and its[-1][0] == 0
        spans.update(its)
    assert max(sum(start < n <= end for start, end in spans) for n in range(1, 1001)) <= 10
