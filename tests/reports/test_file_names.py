"""The names of a patch's files, as git writes them and as a person should read them."""

from pathlib import Path

from support.repos import git, make_repo, write

from orchestrator.model.artifact import Artifact
from orchestrator.model.task import TaskSpec
from orchestrator.reports.diffs import numbered, plain_names

NAMES = ["café.py", "日本語/ü b/x.txt", 'say "hi".txt', "back\\303slash", "a b/c b/d.txt", "plain.py"]


def test_every_name_is_shown_as_the_user_knows_it():
    repo = make_repo(Path("repo"), {"old é.txt": "kept\n" * 20})
    write(repo, dict.fromkeys(NAMES, 'print("caf\\303\\251")\n'))
    git(repo, "mv", "old é.txt", "new è.txt")
    git(repo, "add", "-A")
    patch = git(repo, "diff", "--cached", "-M") + "\n"
    views = numbered(TaskSpec(id="t", prompt=""), Artifact(kind="patch", hash="", patch=patch.encode()))
    assert sorted(view.name for view in views) == sorted([*NAMES, "new è.txt"])
    assert "+++ b/café.py\n" in plain_names(patch) and '+print("caf\\303\\251")' in plain_names(patch)
