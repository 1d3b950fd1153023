"""A workspace holds no git object that its start does not reach, and pins share their history."""

import random
from pathlib import Path

import pytest
from support.repos import cached, check, commit, git, inside, make_repo, repo_task, with_workspaces, work

from orchestrator.git.pins import layers

HELD = "git cat-file --batch-all-objects --batch-check='%(objectname)'"
REACHED = "git rev-list --objects --no-object-names HEAD --tags"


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
