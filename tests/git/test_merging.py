"""`merge` agrees with `git merge`, and needs a git that has `merge-tree`."""

import asyncio
import os
import random
import subprocess
from pathlib import Path

import pytest
from support.cli import cli, report
from support.repos import LINES, commit, git, make_repo, sh, write

from orchestrator.git.merging import merge
from orchestrator.git.repository import Repository, create

CHANGES = (
    *("sed -i 2s/$/$SIDE/ a", "sed -i 18s/$/$SIDE/ a", "sed -i 9s/$/$SIDE/ d/b", "echo $SIDE >> NEWS"),
    *("mv a z", "mv a $SIDE", "mv d e", "rm a", "rm -r d", "chmod +x a", "ln -sf NEWS a", "echo new > d/new"),
    *("echo $SIDE > n", "mkdir n; echo > n/m", "printf '\\0'$SIDE > bin"),
)


def diverge(repo, ours, theirs):
    """Commits of the base and of what each script makes of it. Ours is left checked out."""
    base, made = git(repo, "rev-parse", "main"), {}
    for side, script in (("theirs", theirs), ("ours", ours)):
        git(repo, "checkout", "-qf", "--detach", base)
        sh(repo, f"set +e; SIDE={side}; {script}; true")
        made[side] = commit(repo, {})
    return base, made["ours"], made["theirs"]


def merged(repo, commits):
    create(private := Path("private").resolve(), commits[0], repo / ".git")
    return asyncio.run(merge(Repository(private), *commits, repo))


def test_a_merge_gives_the_tree_of_git_merge_or_conflicts_where_that_does(tmp_path):
    files = {"a": LINES, "d/b": LINES.upper(), "NEWS": "News\n", "bin": b"\0"}
    repo = make_repo(tmp_path / "repo", files | {".gitattributes": "NEWS merge=union\n"})
    chance, outcomes = random.Random(1), set()
    for _ in range(40):
        scripts = ["; ".join(chance.sample(CHANGES, 2)) for _ in range(2)]
        commits = diverge(repo, *scripts)
        result = merged(repo, commits)
        plain = subprocess.run(["git", "merge", "--no-edit", commits[2]], cwd=repo, capture_output=True)
        assert bool(result.conflicts) == bool(plain.returncode), scripts
        if result.conflicts:
            assert commits[1] not in git("private", "ls-tree", "-r", result.tree)
            assert b"<<<<" not in subprocess.check_output(["git", "archive", result.tree], cwd="private")
        else:
            assert result.tree == git(repo, "rev-parse", "HEAD^{tree}"), scripts
        outcomes.add(bool(result.conflicts))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("attribute", "expected"), [("merge=both", "ours\ntheirs"), ("merge=never", None), ("-merge", None)]
)
def test_the_users_drivers_run_in_the_checkout_for_any_name(tmp_path, attribute, expected):
    name = 'é [1]*"\\.txt'
    repo = make_repo(tmp_path / "repo", {name: "", "both.sh": 'git status; cat "$2" >> "$1"'})
    write(repo, {".git/info/attributes": f"*.txt {attribute}\n"})
    git(repo, "config", "merge.both.driver", "sh both.sh %A %B")
    git(repo, "config", "merge.never.driver", "false")
    result = merged(repo, diverge(repo, *["echo $SIDE | tee *.txt"] * 2))
    assert bool(result.conflicts) == (expected is None)
    assert git("private", "cat-file", "blob", f"{result.tree}:{name}") == (expected or "ours")


def test_an_old_git_is_named_by_doctor_and_before_any_work(tmp_path):
    make_repo(tmp_path / "repo", {"a": "1"})
    write(tmp_path, {"bin/git": "#!/bin/sh\necho git version 2.34.1\n"})
    (tmp_path / "bin/git").chmod(0o755)
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    needed = "git 2.38 or newer is needed, and this is git version 2.34.1"
    assert needed in str(report("doctor", env=env, code=None)["checks"])
    assert needed in cli("run", "--prompt", "Do it.", "--repo", "repo", env=env, code=2).stderr
