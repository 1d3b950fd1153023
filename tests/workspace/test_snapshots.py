"""The work is the tree that the worker left, as plain git sees it, less what is left out."""

import itertools
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.repos import changed, git, make_repo, repo_task, sh, work

START = {
    ".gitignore": "*.log\nbuild/\n",
    "a": "1\n",
    "b": "2\n",
    "doc/guide": "3\n",
    "doc/more/faq": "4\n",
    "src/run": "5\n",
    "src/deep/x y": "6\n",
}
PATHS = st.sampled_from(
    [*list(START)[1:], "doc", "doc/more", "src", "src/deep", "docs", "new", "src/new", "é*", "x.log", "build"]
)
STEPS = [
    "echo 7 > {0}",
    "echo more >> {0}",
    "mkdir -p {0} && echo 8 > {0}/inner",
    "mv {0} {1}",
    "git mv {0} {1}",
    "cp -pR {0} {1}",
    "tar cf ../t.tar {0} && mkdir -p {1} && tar xf ../t.tar -C {1}",
    "cp -p {0} ../kept && tr 0-8 1-9 < ../kept > {0} && touch -r ../kept {0}",
    "touch -t 200101010000 {0}",
    "test -f {0} && ln {0} {1}",
    "ln -sn a alias",
    "test -f {0} && chmod +x {0}",
    "rm -r {0}",
    "git add -A && git commit -m step",
]
scripts = st.lists(st.tuples(st.sampled_from(STEPS), PATHS, PATHS), min_size=1, max_size=6).map(
    lambda steps: "\n".join(
        f"({step.format(repr(one), repr(other))}) >/dev/null 2>&1 || true" for step, one, other in steps
    )
)
numbers = itertools.count()


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", START)


def tree_by_plain_git(repo, script):
    clone = Path(f"clone{next(numbers)}/work").absolute()
    git(repo, "clone", "-q", repo, clone)
    sh(clone, script)
    git(clone, "add", "-A")
    return git(clone, "write-tree")


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(script=scripts)
def test_the_work_is_the_tree_that_the_worker_left(repo, script):
    assert work(repo_task(repo), script).hash == tree_by_plain_git(repo, script)


def test_a_tracked_file_with_an_ignored_name_stays_tracked_when_git_moves_it(repo):
    script = "mkdir -p doc/node_modules; echo 1 | tee doc/old.log doc/node_modules/m; git add -f doc"
    subprocess.run(f"{script}; git commit -qm forced", shell=True, cwd=repo, check=True)
    task = repo_task(repo)
    files = changed(task, work(task, "git mv doc docs; echo 2 >> docs/old.log; touch docs/new.log"))
    assert {name for name, content in files.items() if content} == {
        f"docs/{name}" for name in ("guide", "more/faq", "old.log", "node_modules/m")
    }
