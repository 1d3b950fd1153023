"""`land`, `apply --all`, and runs that start from committed work."""

import os
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
from support.cli import cli, report
from support.repos import commit, fingerprint, git, sh, write
from support.shop import BRANCH, Shop

from orchestrator import OrchestratorError

WITHIN = "test $(cat *.size | wc -l) -le 3"


def rivals():
    shop = Shop().add("two", "echo 2 > limit", check="grep -q 2 limit")
    return shop.add("three", "echo 3 > limit", "echo 23 > limit", check="grep -q 3 limit")


def test_of_ten_tasks_eight_land_green_and_mending_lands_the_rest():
    shop = rivals()
    shop.add("wide", "seq 2 > wide.size", check=f"test -s wide.size && {WITHIN}")
    shop.add("tall", "seq 2 > tall.size", "seq 1 > tall.size", check="test -s tall.size")
    for number in range(6):
        shop.add(f"n{number}", f"echo {number} > n{number}", check="test -f limit")
    shop.run()
    sh(shop.repo, "echo staged > delay; git add delay; echo edited > limit; echo new > n0")
    before = shop.checkout()

    left_out = shop.land()
    assert list(left_out) == ["three", "tall"] and len(shop.subjects()) == 8
    assert "limit: both sides changed" in left_out["three"] and "of wide" in left_out["tall"]
    assert set(shop.calls().values()) == {1}

    assert shop.land(mend=True) == {} and len(shop.subjects()) == 10
    assert Counter(shop.calls().values()) == {1: 8, 2: 2}
    assert "+3" in shop.prompts["three"][1] and "of wide" in shop.prompts["tall"][1]
    assert shop.checkout() == before
    git(".", "clone", "-q", "-b", BRANCH, str(shop.repo), "clone")
    checks = []
    for at, subject in zip(
        git("clone", "rev-list", "--reverse", "origin/main..").split(), shop.subjects(), strict=True
    ):
        checks += [check.run for check in shop.tasks[subject.removeprefix("Do ")].checks]
        sh("clone", f"git checkout -q {at}; {' && '.join(checks)} || exit 1")


def test_a_commit_is_the_users_and_names_its_task_and_a_second_landing_adds_nothing():
    shop = Shop().add("b", "echo 3 > limit", needs=["a"]).add("a", "echo 2 > limit").run()
    first = shop.o.land("b")
    run = shop.o.status().run
    assert first.branch == f"orchestrator/{run}" and [task.id for task in first.tasks] == ["a", "b"]
    author, subject, _, account, _, evidence, _, trailer, _ = git(
        shop.repo, "log", "-1", "--format=%an%n%B", first.branch
    ).splitlines()
    assert (author, subject, trailer) == ("test", "Do b", f"Orchestrator-Task: {run}/b")
    assert (account, evidence) == ("Done.", "Accepted by the gate, 1 of 1 check passed.")
    assert shop.o.land() == first and git(shop.repo, "rev-parse", first.branch) == first.tasks[1].commit
    assert shop.o.status().tasks[0].delivered == f"landed on {first.branch} as {first.tasks[1].commit[:12]}"


def test_a_check_that_tasks_share_runs_once_on_all_their_work(tmp_path):
    shop, runs = Shop(), tmp_path / "runs"
    for name in "abc":
        shop.add(name, f"echo > {name}", check=f"echo ? >> {runs}")
    shop.run()
    runs.unlink()
    assert shop.land() == {} and runs.read_text() == "a b c\n"


def test_the_runs_of_checks_grow_with_the_tasks_and_not_with_their_square(tmp_path):
    shop, runs, count = Shop(), tmp_path / "runs", 12
    for n in range(count):
        shop.add(f"t{n}", f"echo > t{n}", check=f"echo >> {runs}; test -f t{n} && test ! -e t{n + 9}")
    shop.run()
    runs.unlink()
    assert list(shop.land()) == ["t9", "t10", "t11"]
    assert len(runs.read_text()) < 4 * count


def test_what_needs_a_task_that_was_left_out_waits_for_its_mending():
    shop = rivals().add("after", "echo 2 > delay", needs=["three"]).run()
    assert shop.land()["after"] == "it needs three, but that was left out"
    assert shop.land(mend=True) == {} and shop.subjects() == ["Do two", "Do three", "Do after"]
    assert shop.calls()["after"] == 1


def test_mended_work_that_undoes_anothers_goes_back_with_that_check_and_no_hidden_output():
    secret = {"run": "echo sesame; grep -q 2 limit", "hidden": True}
    shop = Shop().add("two", "echo 2 > limit", check=secret)
    shop.add("three", "echo 3 > limit", "echo 33 > limit", "echo 23 > limit", check="grep -q 3 limit").run()
    assert shop.land(mend=True) == {} and shop.show("limit") == "23"
    assert "hidden check" in shop.prompts["three"][2] and "sesame" not in "".join(shop.prompts["three"])


def test_a_mending_that_fails_the_gate_lands_nothing():
    shop = rivals()
    shop.scripts["three"] = ("echo 3 > limit", "echo 4 > limit")
    assert "handoff" in shop.run().land(mend=True)["three"] and shop.show("limit") == "2"
    assert list(shop.land()) == ["three"]


def test_a_task_that_breaks_the_check_of_one_that_it_needs_is_left_out():
    shop = Shop().add("a", "echo 2 > limit", check="grep -q 2 limit").add("b", "echo 3 > limit", needs=["a"])
    assert "of a" in shop.run().land()["b"] and shop.show("limit") == "2"


def test_a_check_that_the_user_turned_red_is_named_and_keeps_no_task_out():
    shop = Shop().add("a", "echo 2 > limit", check="grep -q 2 limit").add("b", "echo > b").run()
    shop.land("a")
    shop.by_hand("echo 3 > limit")
    assert shop.land("b") == {} and not shop.landing.landed
    assert ["fails there" in task.reason for task in shop.landing.tasks if task.id == "a"] == [True]


def test_independent_tests_must_pass_on_the_branch_and_bind_whoever_mends():
    def tester(request):
        body = "assert open('limit').read() < '3'" if request.task_id == "a" else "pass"
        write(request.workspace, {f"test_{request.task_id}.py": f"def test_it(): {body}\n"})
        return "Done."

    shop, check = Shop({"test_old.py": "def test_old(): pass\n"}), "python -m pytest -q"
    shop.workflow["tester"] = tester
    shop.add("a", "echo > a", check=check).add("b", "echo 3 > limit", "echo 2 > limit", check=check).run()
    assert shop.land() == {"b": "merged with the branch, it fails the independent tests of a"}
    assert shop.land(mend=True) == {} and shop.show("limit") == "2"
    assert "open(" not in shop.prompts["b"][1]


def test_work_that_cannot_be_reverted_is_named_until_the_user_takes_it_out():
    shop = Shop().add("a", "echo 2 > limit").add("b", "echo > b").run()
    shop.land()
    shop.by_hand("echo 22 > limit")
    shop.o.reject("a")
    assert "still on the branch" in shop.land()["a"] and shop.show("limit") == "22"
    shop.by_hand("echo 1 > limit")
    assert shop.land() == {} and shop.landing.reverted == ("a",)


def test_redone_work_keeps_the_users_edit_to_a_file_that_the_old_work_made():
    shop = Shop().add("a", "seq 20 > list", "seq 19 > list").run()
    shop.land()
    shop.by_hand("sed -i s/^1$/one/ list", "--amend", "--no-edit")
    shop.o.retry("a")
    assert shop.land() == {} and shop.show("list").split() == ["one", *LINES.split()[1:-1]]


@pytest.mark.parametrize("decision", ["retry", "reject"])
def test_work_is_found_by_its_content_in_a_commit_that_lost_its_trailers(decision):
    shop = Shop().add("a", "echo old > a", "echo new > a").run()
    shop.land()
    shop.by_hand("echo > mine", "--amend", "-m", "My own words")
    assert shop.land() == {} and shop.subjects() == ["My own words"]
    getattr(shop.o, decision)("a")
    assert shop.land() == {}
    added = [line for line in git(shop.repo, "diff", "main", BRANCH).splitlines() if line in ("+old", "+new")]
    assert added == (["+new"] if decision == "retry" else []) and shop.show("mine") == ""


def test_work_whose_commit_the_user_dropped_lands_again():
    shop = Shop().add("a", "echo 2 > limit").run()
    shop.land()
    shop.by_hand("git reset -q --hard main; echo > mine")
    assert shop.land() == {} and shop.show("limit") == "2"
    shop.by_hand("git reset -q --hard main; echo 7 > limit")
    assert "conflicts" in shop.land()["a"]


def test_a_branch_that_was_squashed_into_the_start_goes_on_from_there():
    shop = Shop().add("a", "echo 2 > limit", "echo 3 > limit")
    shop.run().land()
    sh(shop.repo, f"git merge -q --squash {BRANCH}; echo > mine; git add mine; git commit -qm Squashed")
    assert shop.add("b", "echo more >> mine").run().land() == {}
    assert git(shop.repo, "diff", "--name-only", f"main...{BRANCH}") == "mine"
    shop.add("a", "sed -i s/2/3/ limit", prompt="Raise it.", check="grep -q 3 limit").run()
    assert shop.land() == {} and shop.show("limit") == "3"


def test_a_change_that_two_tasks_made_stays_when_one_is_rejected():
    shop = Shop().add("a", "echo 2 > limit; echo > a").add("b", "echo 2 > limit; echo > b").run()
    shop.land()
    shop.o.reject("a")
    assert shop.land() == {} and git(shop.repo, "diff", "--name-only", "main", BRANCH).split() == [
        "b",
        "limit",
    ]


def test_work_is_committed_through_filters_and_checked_as_it_was_graded():
    shop = Shop({".gitattributes": "* text=auto\nsecret/* filter=cipher\n", "secret/old": "byq\n"})
    git(shop.repo, "config", "filter.cipher.clean", "tr a-z n-za-m")
    git(shop.repo, "config", "filter.cipher.smudge", "tr a-z n-za-m")
    first = "echo plain > secret/new; mv secret/old secret/moved; printf 'x\\r\\n' > dos"
    shop.add("a", first, check="grep -q plain secret/new").add(
        "b", "echo more >> secret/new", needs=["a"]
    ).run()
    assert shop.land("a") == {} and shop.land("b") == {} and shop.landing.landed
    assert (shop.show("secret/new"), shop.show("secret/moved")) == ("cynva\nzber", "byq")
    assert git(shop.repo, "cat-file", "-s", f"{BRANCH}:dos") == "2"
    assert "plain" not in git(shop.repo, "log", "-p", BRANCH)
    shop.o.reject("a")
    assert shop.land() == {} and git(shop.repo, "diff", "main", BRANCH) == ""


@pytest.mark.toolchains
def test_a_new_file_goes_into_git_lfs_by_the_attributes_that_the_work_adds():
    shop = Shop().add("a", "echo '*.bin filter=lfs -text' > .gitattributes; echo big > a.bin").run()
    git(shop.repo, "lfs", "install", "--local")
    assert shop.land() == {} and shop.show("a.bin").startswith("version https://git-lfs")
    assert [path.read_text() for path in (shop.repo / ".git/lfs/objects").glob("*/*/*")] == ["big\n"]


def test_skipped_tests_and_known_failures_do_not_keep_a_task_out():
    shop = Shop({"test_old.py": "def test_good(): pass\ndef test_bad(): assert False\n"})
    check = {"run": "python -m pytest -q && true", "known_failures": ["test_old.py::test_bad"]}
    new = "import pytest\ndef test_new(): pass\n@pytest.mark.skip\ndef test_later(): pass"
    shop.add("a", "echo > a", check=check).add("b", f"echo '{new}' > test_new.py")
    assert shop.run().land() == {}


def test_a_file_and_a_folder_of_one_name_conflict():
    shop = Shop().add("a", "mkdir x; echo > x/a").add("b", "echo > x").run()
    assert "folder" in shop.land()["b"]


LINES = "".join(f"{number}\n" for number in range(1, 21))
MOVE, EDIT = "mkdir doc; sed s/^1$/one/ list > doc/é; rm list", "sed -i s/20/twenty/ list; chmod +x list"


@pytest.mark.parametrize("order", [("move", "edit"), ("edit", "move")])
def test_an_edit_follows_its_file_to_a_new_name(order):
    shop = Shop({"list": LINES}).add("move", MOVE).add("edit", EDIT).run()
    assert shop.land(*order) == {}
    assert shop.show("doc/é").split() == ["one", *LINES.split()[1:-1], "twenty"]
    for name in order:
        shop.o.apply(name)
    commit(shop.repo, {})
    assert git(shop.repo, "diff", "main", BRANCH) == "" and not (shop.repo / "list").exists()
    assert os.access(shop.repo / "doc/é", os.X_OK) and shop.o.apply(order[1]).already
    assert shop.run().calls() == {"move": 1, "edit": 1}


def test_a_file_that_was_moved_cannot_also_be_deleted_or_moved_elsewhere():
    shop = Shop({"list": LINES}).add("move", MOVE).add("delete", "rm list").add("other", "mv list b").run()
    assert [bool(re.search("list.*: one side moved it", why)) for why in shop.land().values()] == [True, True]
    shop.o.apply("delete")
    with pytest.raises(OrchestratorError, match="one side moved it"):
        shop.o.apply("other")


def test_the_phases_of_a_task_land_as_one_commit_without_the_users_uncommitted_edits():
    shop = Shop().add("a", "echo last >> notes", base="worktree")
    shop.scripts["a/draft"] = ("echo first > notes",)
    shop.workflow["phases"] = [
        {"name": "draft", "instructions": "Begin."},
        {"name": "end", "instructions": "Finish."},
    ]
    write(shop.repo, {"limit": "mine\n"})
    assert shop.run().land() == {} and shop.subjects() == ["Do a"]
    assert (shop.show("notes"), shop.show("limit")) == ("first\nlast", "1")


def test_a_step_that_an_error_suggests_names_the_store():
    said = cli("log", "nothing", "--store", "my store", code=2).stderr
    [step] = re.findall("`orchestrator (.*?)`", said)
    assert shlex.split(step) == ["status", "--store", str(Path("my store").resolve())]


def test_onto_starts_the_branch_elsewhere_and_checks_the_work_there():
    shop = Shop().add("a", "echo 2 > limit", check="grep -q 1 delay").add("b", "echo > b").run()
    head = commit(shop.repo, {"delay": "5\n"})
    assert list(shop.land(onto="main")) == ["a"] and git(shop.repo, "rev-parse", f"{BRANCH}^") == head


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"branch": "main"}, "checked out"),
        ({"branch": "a..b"}, "name of a branch"),
        ({"onto": "-x"}, "has no"),
    ],
)
def test_a_branch_that_cannot_be_used_is_refused(options, said):
    shop = Shop().add("a", "echo > a").run()
    before = fingerprint(shop.repo)
    with pytest.raises(OrchestratorError, match=said):
        shop.o.land(**options)
    assert fingerprint(shop.repo) == before


def test_work_that_an_audit_called_bad_is_neither_landed_nor_applied_nor_is_what_needs_it():
    shop = Shop().add("a", "echo > a").add("b", "echo > b", needs=["a"]).add("c", "echo > c").run()
    cli("audit", "a", "--bad")
    assert "audit" in shop.land()["a"] and shop.subjects() == ["Do c"]
    result = report("apply", "--all", code=1)
    assert [task["id"] for task in result["left_out"]] == ["a", "b"]
    assert git(shop.repo, "status", "--short") == "?? c"


def test_a_chain_with_side_tasks_is_applied_whole_and_only_once():
    shop = Shop().add("t0", "echo 0 > limit")
    for n in range(1, 3):
        shop.add(f"s{n}", f"echo > s{n}").add(f"t{n}", f"echo {n}0 > limit", needs=[f"s{n}", f"t{n - 1}"])
    shop.run().o.apply("s2")
    assert shop.o.apply("t2").exact and shop.o.apply("t2").already
    assert (shop.repo / "limit").read_text() == "20\n"


def test_a_check_that_the_machine_cannot_run_stops_the_landing():
    tool = Path("tool").resolve()
    tool.write_text("#!/bin/sh\n")
    tool.chmod(0o755)
    shop = Shop().add("a", "echo > a", check=str(tool)).add("b", "echo > b").run()
    tool.rename("away")
    with pytest.raises(OrchestratorError, match="cannot start"):
        shop.land()
    Path("away").rename(tool)
    assert shop.land() == {} and len(shop.subjects()) == 2


@pytest.mark.parametrize("trouble", ["sleep 60", "kill -KILL $$"])
def test_a_check_that_cannot_finish_stops_the_landing(trouble):
    troubled = Path("troubled").resolve()
    check = {"run": f"if test -e {troubled}; then {trouble}; fi; grep -q 1 limit", "timeout": 1}
    shop = Shop().add("a", "echo > a", check=check).add("b", "echo 2 > limit").run()
    assert shop.land("a") == {}
    troubled.touch()
    with pytest.raises(OrchestratorError, match="fails on the very work that it passed"):
        shop.land("b")
    assert len(shop.subjects()) == 1


def test_a_dependency_that_is_gone_sends_no_task_back():
    needed = Path("needed").resolve()
    needed.touch()
    shop = Shop().add("a", "echo > a").add("b", "echo > b", check=f"test -e {needed}").run()
    needed.unlink()
    with pytest.raises(OrchestratorError, match="fails on the very work that it passed"):
        shop.land(mend=True)
    needed.touch()
    assert (shop.land(), shop.calls()) == ({}, {"a": 1, "b": 1})


def test_a_full_disk_stops_the_landing_and_blames_no_task(monkeypatch):
    shop = Shop().add("a", "echo > a").add("b", "echo > b", check="test ! -e a").run()
    monkeypatch.setattr("orchestrator.system.capacity.FULL_BYTES", 2**62)
    with pytest.raises(OrchestratorError, match="is full"):
        shop.land()


def test_a_check_whose_script_another_task_removed_leaves_the_task_out():
    shop = Shop({"tool": "true\n"}).add("a", "rm tool").add("b", "echo > b", check="sh tool").run()
    assert "fails" in shop.land()["b"]


def test_work_that_was_done_again_replaces_what_had_landed():
    shop = Shop().add("a", "echo 2 > limit; echo > wrong", "echo 3 > limit; rm wrong").run()
    shop.land()
    shop.o.retry("a", guidance="Make it 3.")
    assert shop.land() == {} and shop.show("limit") == "3"
    assert git(shop.repo, "diff", "--name-only", "main", BRANCH) == "limit"


def test_merge_attributes_are_honoured_and_add_no_line_twice():
    shop = Shop({".gitattributes": "NEWS merge=union\n", "NEWS": "News\n"})
    shop.add("a", "echo a >> NEWS").add("b", "echo b >> NEWS").add("c", "echo c >> NEWS", needs=["b"]).run()
    assert shop.land() == {} and sorted(shop.show("NEWS").split()) == ["News", "a", "b", "c"]
    for name in "abcab":
        shop.o.apply(name)
    assert sorted((shop.repo / "NEWS").read_text().split()) == ["News", "a", "b", "c"]
    commit(shop.repo, {})
    assert set(shop.run().calls().values()) == {1}


def test_a_new_file_does_not_land_in_a_folder_that_was_moved_away():
    shop = Shop({"old/list": LINES}).add("a", "echo > old/new").run()
    sh(shop.repo, "git mv old moved; git commit -qm Move")
    assert "a folder that the other moved" in shop.land(onto="main")["a"]


def test_in_a_blobless_clone_redone_work_replaces_what_had_landed():
    shop = Shop()
    commit(shop.repo, {"limit": "0\n"})
    git(shop.repo, "config", "uploadpack.allowFilter", "true")
    git(".", "clone", "-q", "--filter=blob:none", shop.repo.as_uri(), "thin")
    shop.repo = Path("thin").resolve()
    shop.add("a", "echo 2 > limit", "echo 3 > limit").add("b", "echo > b").run().land()
    shop.o.retry("a", guidance="Make it 3.")
    assert shop.land() == {} and shop.show("limit") == "3"


def test_the_same_lines_in_another_place_are_not_the_work():
    shop = Shop({"list": LINES}).add("a", "sed -i '/^15$/i guard' list").run()
    commit(shop.repo, {"list": LINES.replace("\n3\n", "\nguard\n3\n").replace("15", "fifteen")})
    assert shop.add("a", "echo guard >> list").run().calls() == {"a": 2}


def test_all_takes_the_work_of_every_run():
    shop = Shop()
    for name in "ab":
        shop.tasks.clear()
        shop.add(name, f"echo > {name}").run()
    result = report("land", "--all")
    assert (result["branch"], [task["id"] for task in result["tasks"]]) == ("orchestrator/all", ["a", "b"])


def test_the_command_says_how_to_mend_what_was_left_out():
    rivals().run()
    assert f"orchestrator land --branch {BRANCH} --mend" in cli("land", "--branch", BRANCH, code=1).stdout


def test_work_that_is_in_the_start_stays_accepted_though_later_work_changed_it():
    shop = rivals().add("plan", "true", read_only=True).add("after", "echo 2 > delay", needs=["plan"]).run()
    shop.land(mend=True)
    git(shop.repo, "merge", "-q", BRANCH)
    paid = shop.calls()
    shop.add("new", "echo 3 > delay", needs=["after"]).run()
    assert shop.calls() == paid | {"new": 1}
    assert [task.id for task in shop.o.applicable()] == ["new"]
    assert shop.land() == {} and shop.subjects() == ["Do new"]
    git(shop.repo, "merge", "-q", BRANCH)
    assert shop.run().calls() == paid | {"new": 1}
    landing = shop.o.land()
    assert landing.landed and git(shop.repo, "rev-parse", landing.branch) == git(
        shop.repo, "rev-parse", "main"
    )


def test_committed_work_is_planned_as_done_and_keeps_its_audits_label():
    shop = Shop().add("a", "echo > a").run()
    original = shop.o.status().tasks[0]
    shop.o.apply("a")
    commit(shop.repo, {})
    shop.add("b", "echo > b", needs=["a"])
    for fresh in (False, True):
        plan = shop.o.plan(list(shop.tasks.values()), workflow=shop.workflow, fresh=fresh)
        assert [task.done for task in plan.tasks] == [not fresh, False]
    shop.run().o.label(original, False)
    assert [task.flagged for task in shop.o.status().tasks] == ["audit", None]
    assert list(shop.land()) == ["a", "b"]
    shop.o.label(original, True)
    assert shop.land() == {}


def test_work_is_done_again_if_it_conflicts_or_its_task_changed_and_bad_work_stays_flagged():
    shop = Shop()
    for name in ("kept", "reverted", "bad", "edited"):
        shop.add(name, f"echo more >> {name}").run().o.apply(name)
    commit(shop.repo, {"reverted": "other\n"})
    cli("audit", "bad", "--bad")
    shop.add("edited", "echo more >> edited", prompt="Do more.").run()
    assert shop.calls() == {"kept": 1, "reverted": 2, "bad": 1, "edited": 2}
    assert shop.o.log("bad").flagged == "audit"
    assert shop.run(fresh=True).calls()["kept"] == 2
