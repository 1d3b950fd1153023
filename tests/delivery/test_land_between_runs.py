"""Landing while a recheck or a mending is unfinished, and what becomes of mended work."""

import asyncio
from pathlib import Path

import pytest
from support.repos import commit, git
from support.shop import BRANCH, Shop

from orchestrator import OrchestratorError


def stop(work, marker):
    """Cancel `work`, as Ctrl-C would, once a check has met the `marker`."""

    async def until_met():
        running = asyncio.create_task(work)
        while not marker.read_text():
            assert not running.done(), running.result()
            await asyncio.sleep(0.02)
        running.cancel()
        await asyncio.wait([running])

    marker.touch()
    asyncio.run(until_met())
    marker.unlink()


@pytest.fixture
def hang(tmp_path):
    """A file, and a command that hangs while that exists. No word of the command names the file."""
    return tmp_path / "hang", f"(cd {tmp_path} && if test -e hang; then echo > hang; sleep 60; fi)"


def stop_in_recheck(shop, marker):
    commit(shop.repo, {"notes": "More.\n"})
    stop(shop.o.arun(list(shop.tasks.values()), workflow=shop.workflow), marker)
    assert {task.state for task in shop.o.status().tasks} == {"queued"}


def rivals(check="true"):
    shop = Shop().add("two", "echo 2 >> limit", check="grep -q 2 limit")
    return shop.add("three", "echo 3 >> limit", check=f"{check} && grep -q 3 limit")


def test_landed_work_stays_and_is_tested_while_its_recheck_is_unfinished(hang):
    marker, command = hang
    shop = Shop().add("a", "echo > a", check=f"{command}; test -f a").add("b", "echo > b", needs=["a"]).run()
    shop.land()
    landed, tip = shop.landing, git(shop.repo, "rev-parse", BRANCH)
    stop_in_recheck(shop, marker)
    assert shop.land() == {} and shop.landing == landed and git(shop.repo, "rev-parse", BRANCH) == tip
    shop.by_hand("rm a")
    shop.land()
    assert "fails there" in shop.landing.tasks[0].reason


def test_work_whose_recheck_is_unfinished_is_named_and_not_landed(hang):
    marker, command = hang
    shop = Shop().add("a", "echo > a", check=command).run()
    stop_in_recheck(shop, marker)
    assert "waits for a recheck" in shop.land()["a"] and not shop.landing.landed
    assert shop.o.resume().accepted and shop.land() == {} and shop.calls() == {"a": 1}


def test_work_that_waits_for_a_recheck_goes_once_what_it_was_built_on_has_gone():
    shop = Shop().add(
        "plan", "echo A > plan.txt", "true", repo=None, output="plan.txt", check="grep A plan.txt"
    )
    shop.add("b", "echo > b", needs=["plan"]).run().land()
    shop.o.retry("plan")
    assert shop.o.log("b").state == "queued"
    assert shop.land() == {} and shop.landing.reverted == ("b",)


def test_a_script_that_has_changed_is_run_even_on_the_tree_that_was_graded():
    script = Path("check.sh").resolve()
    script.write_text("test -f a\n")
    shop = Shop().add("a", "echo > a", "echo > a; echo > b", check=f"sh {script}").run()
    script.write_text("test -f b\n")
    with pytest.raises(OrchestratorError, match="run the tasks again"):
        shop.land()
    assert shop.run().land() == {} and shop.show("b") == ""


def test_mended_work_is_not_paid_for_again_when_the_start_moves():
    shop = rivals().add("after", "echo > after", needs=["three"]).run()
    assert shop.land(mend=True) == {}
    paid, subjects = shop.calls(), shop.subjects()
    commit(shop.repo, {"notes": "More.\n"})
    assert shop.run().land() == {} and (shop.calls(), shop.subjects()) == (paid, subjects)


def test_a_task_that_is_added_builds_on_mended_work():
    shop = rivals().run()
    assert shop.land(mend=True) == {}
    assert shop.add("late", "echo 4 >> limit", needs=["three"]).run().land() == {}
    assert shop.show("limit").split() == list("1234") and shop.calls() == {"two": 1, "three": 2, "late": 1}
    with pytest.raises(OrchestratorError, match="mended to fit a branch"):
        shop.o.apply("late")


def test_mended_work_is_done_again_if_it_fails_with_its_branch_on_the_new_start():
    shop = rivals("(test ! -e notes || test -e answer)")
    shop.scripts["three"] += ("echo 3 >> limit", "echo 3 >> limit; echo > answer")
    assert shop.run().land(mend=True) == {}
    commit(shop.repo, {"notes": "More.\n"})
    assert shop.run().calls() == {"two": 1, "three": 3}


def test_a_stopped_mending_goes_on_from_its_branch_when_the_start_moves(hang):
    marker, command = hang
    shop = rivals(command).run()
    stop(shop.o.aland(branch=BRANCH, mend=True), marker)
    commit(shop.repo, {"notes": "More.\n"})
    assert shop.run().land() == {} and shop.calls() == {"two": 1, "three": 2}


def test_mended_work_is_not_held_to_the_check_of_a_task_that_has_left_the_branch():
    shop = Shop().add(
        "wide", "seq 2 > wide.size", check="test -s wide.size && test $(cat *.size | wc -l) -le 3"
    )
    shop.add("tall", "seq 2 > tall.size", "seq 1 > tall.size", check="test -s tall.size").run()
    assert shop.land(mend=True) == {}
    shop.o.reject("wide")
    assert shop.land() == {} and shop.landing.landed and shop.landing.reverted == ("wide",)


def test_a_cancelled_mending_is_left_alone_as_a_rejected_one_is():
    shop = rivals()
    shop.scripts["three"] += ("echo 4 >> limit",)
    assert list(shop.run().land(mend=True)) == ["three"]
    shop.o.cancel("three")
    assert shop.land() == {} and shop.landing.landed
