"""After `land`, a branch is its base, the user's changes and each landed task's current work, once.

The checks of those tasks pass on it. The histories are generated, and the oracle is a dictionary of files.
"""

import os
import random

import pytest
from support.repos import git, sh
from support.shop import BRANCH, Shop

SEEDS = range(int(os.environ.get("LANDING_HISTORIES", "4")))
NAMES = "abcd"


def generate(chance):
    """Each task appends its version to its chain's file. Some checks forbid the mark of another task."""
    shop, files, forbids = Shop({".gitattributes": "*.secret filter=cipher\n"}), {}, {}
    for step in ("clean", "smudge"):
        git(shop.repo, "config", f"filter.cipher.{step}", "tr a-z n-za-m")
    for number, name in enumerate(NAMES):
        needs = [NAMES[number - 1]] if number and chance.random() < 0.5 else []
        files[name] = files[needs[0]] if needs else name + chance.choice([".txt", ".secret"])
        later = NAMES[number + 1 :]
        forbids[name] = chance.choice(later) if later and chance.random() < 0.25 else "none"
        clear = f"echo > {name}.mark; touch {files[name]}; sed -i /^{name}/d {files[name]}"
        scripts = (f"{clear}; echo {name}{version} >> {files[name]}" for version in range(1, 20))
        check = f"grep -q {name} {files[name]} && test ! -e {forbids[name]}.mark"
        shop.add(name, *scripts, check=check, needs=needs)
    return shop.run(), files, forbids


def files_of(shop):
    names = git(shop.repo, "diff", "--name-only", "main", BRANCH).split()
    return {name: git(shop.repo, "cat-file", "--filters", f"{BRANCH}:{name}").split() for name in names}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_branch_agrees_with_the_tasks(seed):
    chance = random.Random(seed)
    shop, files, forbids = generate(chance)
    mine = {}
    shop.land()
    for step in range(4):
        accepted = [task.id for task in shop.o.status().tasks if task.state == "accepted"]
        edit = f"echo {step} > mine{step}"
        match chance.choice(["amend", "commit", "squash", "rebase"]):
            case "amend":
                shop.by_hand(edit, "--amend", "--no-edit")
            case "commit":
                shop.by_hand(edit)
            case "squash":
                message = git(shop.repo, "log", "--reverse", "--format=%B", f"main..{BRANCH}")
                shop.by_hand(f"git reset -q --soft main; {edit}", "-m", message)
            case "rebase":
                shop.by_hand(edit)
                sh(shop.repo, f"git rebase -q --force-rebase --committer-date-is-author-date main {BRANCH}")
                git(shop.repo, "switch", "-q", "main")
        mine[f"mine{step}"] = [str(step)]
        if accepted:
            chance.choice([shop.o.retry, shop.o.retry, shop.o.reject])(chance.choice(accepted))

        left_out = shop.land()
        accepted = [task.id for task in shop.o.status().tasks if task.state == "accepted"]
        landed = [name for name in accepted if name not in left_out]
        expected = dict(mine)
        for name in landed:
            expected.setdefault(files[name], []).append(f"{name}{shop.calls()[name]}")
            expected[f"{name}.mark"] = []
        assert files_of(shop) == expected
        assert not {forbids[name] for name in landed} & set(landed)
        for name in left_out:  # None is left out without cause.
            clashes = forbids[name] in landed or name in {forbids[each] for each in landed}
            assert clashes or set(shop.tasks[name].needs) & set(left_out)
        tip = git(shop.repo, "rev-parse", BRANCH)
        assert shop.land().keys() == left_out.keys() and git(shop.repo, "rev-parse", BRANCH) == tip
