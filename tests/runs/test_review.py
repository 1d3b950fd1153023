"""The review of accepted work: what is in the queue, its order, and what a mark holds for."""

import json
import random
import shutil
from pathlib import Path

import pytest
from support.cli import PASS
from support.repos import commit, git
from support.shop import BRANCH, Shop

from orchestrator import Orchestrator, OrchestratorError, Task


def queue(o):
    return [task.id for task in o.to_review()]


def mark(o, task, **options):
    return o.mark(task, seen=o.review(task).seen, **options)


def test_the_least_sure_work_comes_first():
    sureness = {f"t{number}": number for number in random.Random(1).sample(range(75, 100), 8)}

    def judge(request):
        return json.dumps(json.loads(PASS) | {"confidence": sureness[request.task_id]})

    o, ladder = Orchestrator(), [lambda request: f"Work of {request.task_id}."]
    o.run([Task(id=name, prompt="Write.") for name in sureness], workflow={"ladder": ladder, "judge": judge})
    o.run([Task(id="unread", prompt="Write.", checks=["true"])], workflow={"ladder": ladder, "judge": "none"})
    order = ["unread", *sorted(sureness, key=sureness.get)]
    assert queue(o) == order and [task.id for task in o.to_review(2)] == order[:2]

    o.label(order[-1], False)
    assert queue(o) == [order[-1], *order[:-1]]


def test_work_leaves_the_queue_when_it_is_marked_delivered_or_taken_back():
    shop = Shop()
    for name in "abcd":
        shop.add(name, f"echo {name} > {name}")
    o = shop.run().o
    shown = o.review("a")
    assert (shown.prompt, shown.account, shown.checked) == ("Do a. Be careful.", "Done.", "passed true")
    assert [line.text for line in shown.files[0].lines if line.kind == "added"] == ["a"]

    assert mark(o, "a").reviewed
    shop.land("b")
    o.reject("c")
    assert queue(o) == ["d"]
    assert o.undelivered().to_json() == {"to_review": 1, "to_land": 1, "to_apply": 0}
    assert not mark(o, "a", reviewed=False).reviewed and queue(o) == ["a", "d"]
    assert o.approve("c")[0].reviewed


def test_a_mark_holds_only_for_the_work_that_was_seen():
    shop = Shop().add("a", "echo 1 > a", "echo 2 > a").run()
    o, first = shop.o, shop.o.review("a").seen
    mark(o, "a")
    sent = o.send_back("a", seen=first, guidance="Make it two.")
    with pytest.raises(OrchestratorError, match="it is retrying now"):
        o.mark("a", seen=first)
    assert o.work_on(*sent).accepted and "Make it two." in shop.prompts["a"][1]

    for decide in (o.mark, o.send_back):
        with pytest.raises(OrchestratorError, match="it has other work now"):
            decide("a", seen=first)
    assert queue(o) == ["a"] and shop.calls() == {"a": 2}


def test_a_mark_outlasts_a_new_commit_and_not_a_new_request():
    shop = Shop().add("a", "echo 1 > a").run(name="day")
    mark(shop.o, "a")
    commit(shop.repo, {"other": "x\n"})
    assert queue(shop.run(name="day").o) == []

    shop.add("a", "echo 1 > a", prompt="Do something else.")
    assert queue(shop.run(name="day").o) == ["a"]


def test_land_can_take_only_what_was_reviewed():
    shop = Shop().add("a", "echo 1 > a").add("b", "echo 1 > b", "echo 2 > b")
    shop.add("c", "echo 1 > c", needs=["a"]).run()
    mark(shop.o, "b")
    mark(shop.o, "c")
    left_out = shop.land(reviewed=True)
    assert "not reviewed" in left_out["a"] and "it needs a" in left_out["c"] and shop.subjects() == ["Do b"]

    shop.o.retry("b")
    mark(shop.o, "a")
    assert list(shop.land("c", reviewed=True)) == ["b"], "the new work of b would replace the old, unseen"
    assert git(shop.repo, "ls-tree", "--name-only", BRANCH).split() == ["a", "c", "delay", "limit"]


def test_mended_work_is_reviewed_again_before_it_lands():
    shop = Shop().add("a", "echo 2 > limit").add("b", "echo 3 > limit", "echo 23 > limit").run()
    mark(shop.o, "a")
    mark(shop.o, "b")
    assert "not reviewed" in shop.land(reviewed=True, mend=True)["b"] and queue(shop.o) == ["b"]
    mark(shop.o, "b")
    assert shop.land(reviewed=True) == {} and shop.show("limit").strip() == "23"


def test_the_accepted_work_of_an_older_store_can_be_reviewed():
    shutil.copytree(Path(__file__).parents[1] / "golden/stores/2/store", "old")
    o = Orchestrator("old")
    waiting = o.to_review()
    assert waiting and all(task.accepted_by == "gate" and not task.delivered for task in waiting)
    for task in waiting:
        assert task.judged == (o.review(task).grade.judge is not None) and mark(o, task).reviewed
    assert queue(o) == []


def test_of_phases_that_build_one_change_only_the_last_is_reviewed():
    shop = Shop().add("a", "echo 2 > limit")
    shop.scripts["a/draft"] = ["echo 2 > delay"]
    shop.workflow["phases"] = [
        {"name": "draft", "instructions": "Begin."},
        {"name": "finish", "instructions": "End."},
    ]
    o = shop.run().o
    assert len(o.status().tasks) == 2 and queue(o) == ["a"]
    assert [file.name for file in o.review("a").files] == ["delay", "limit"]
