"""What the pages show, and what a person can do from them."""

import html
import json
import re
import subprocess
from pathlib import Path

import pytest
from support import measuring
from support.cli import PASS, cli, verdict, wait_until, write_tasks
from support.web import HOSTILE, run_changes, run_tasks, serving, write_web_tasks

from orchestrator import Orchestrator, OrchestratorError, Reply
from orchestrator.journal.paging import PAGE
from orchestrator.journal.pruning import remove_runs
from orchestrator.project import Project


def seen(name):
    """A task as a page would show it now."""
    with Orchestrator() as orchestrator:
        return {"task": name, "seen": orchestrator.log(name).seen}


def form(page, action):
    """What the form of that action posts."""
    forms = map(json.loads, re.findall(r"data-action='([^']+)'", page))
    return next(each for each in forms if each["action"] == action)


def listed(page):
    return re.findall(r'<a id="task-([^"]+)"', page)


def test_tasks_are_filtered_by_state_failure_and_words(site, run):
    assert listed(site.page("/run", run=run)) == ["good", "first", "second"]
    assert listed(site.page("/run", run=run, state="accepted")) == ["good"]
    assert listed(site.page("/run", run=run, failing="dimension:correctness")) == ["first", "second"]
    assert listed(site.page("/run", run=run, failing="dimension:completeness")) == []
    assert listed(site.page("/run", run=run, search="AGAIN guess", state="handoff")) == ["second"]
    assert listed(site.page("/run", run=run, search="%")) == ["first"]
    assert listed(site.page("/run", run=run, search="' OR 1=1 --")) == []
    assert "dimension correctness (2)" in site.page("/run", run=run)


def test_a_search_ignores_the_case_of_any_alphabet_and_refuses_a_pasted_page(store):
    run_tasks(german="Über alles.", russian="ПРИВЕТ, мир.")
    for search, found in [("über", "german"), ("ÜBER\0ALLES", "german"), ("привет Мир", "russian")]:
        assert [task.id for task in store.tasks(search=search)] == [found]
    assert store.tasks(search="é " * 250) == []
    with pytest.raises(OrchestratorError, match="Give at most 500"):
        store.tasks(search="a " * 1500)


def test_the_answer_to_a_decision_spells_out_control_characters():
    name = "a\u202eb"
    run_tasks(**{name: "Guess."})
    with serving() as site:
        shown = seen(name)
        done, refused = (site.act(action="reject", **shown).text for _ in range(2))
    assert done == "Rejected a\\u202eb" and "a\\u202eb" in refused


def test_pages_of_tasks_follow_one_another(store):
    names = [f"t{number}" for number in range(PAGE + 2)]
    run = run_tasks(**dict.fromkeys(names, "Say it right."))
    with serving() as site:
        first = site.page("/run", run=run)
        following = html.unescape(re.search(r'data-key="n" href="([^"]+)"', first)[1])
        assert listed(first) + listed(site.request("GET", following).text) == names
    assert [task.id for task in store.tasks(after=store.tasks(limit=2)[-1], limit=2)] == names[2:4]
    for bad in ({"limit": 0}, {"state": "done"}, {"failing": "correctness"}, {"after": "nobody"}):
        with pytest.raises(OrchestratorError):
            store.tasks(**bad)


def test_a_pruned_run_leaves_no_failures_in_the_index(run, store):
    journal = Project().journal
    assert journal.database.query("SELECT * FROM failures")
    remove_runs(journal, [journal.index.run(run)])
    assert not journal.database.query("SELECT * FROM failures")


def test_a_task_shows_why_it_stopped_with_the_finding_under_its_line(site):
    page = site.page("/task", task="first")
    assert "scored 3/10 for correctness (floor 7)" in page and "$0.0200" in page
    assert re.search(r'flagged" data-number="2"><code>draft 2</code></div>\s*<div class="finding">', page)
    assert re.search(r"removed.*draft 1.*\n.*added.*draft 2", page)
    assert "The judge:</span> Read." in page
    assert "Mend line two" in page.partition("<h3>Prompt</h3>")[2]
    assert "Approve attempt 1" in site.page("/task", task="first", attempt=1, against=2)


def test_what_agents_and_users_wrote_is_text_on_every_page(store):
    run = run_tasks(bad=HOSTILE + "\x1b\u202e", good=f"Say it right. {HOSTILE}")
    store.audit()
    with serving() as site:
        for path in ("/run", "/task", "/inbox", "/audit"):
            page = site.page(path, run=run, search=HOSTILE, task="good" if path == "/audit" else "bad")
            assert "&lt;script&gt;window.hacked" in page
            assert not re.search("<script>|<img src=x|\x1b|\u202e", page)
        assert "<script>" not in site.page("/task", 404, task=HOSTILE)


def test_a_bad_address_says_what_is_wrong(site):
    assert "no run named" in site.page("/run", 404, run="nope")
    assert "no state named" in site.page("/run", 404, state="nope")
    assert "choose from: 1, 2" in site.page("/task", 404, task="first", attempt="9")


def test_a_page_is_sent_again_only_when_the_store_has_changed(site, store):
    revision = re.search(r'data-revision="([^"]+)"', site.page("/"))[1]
    asking = site.signed | {"X-Revision": revision}
    assert site.request("GET", "/", headers=asking).status == 204
    store.reject("first")
    assert site.request("GET", "/", headers=asking).status == 200
    wait_until(lambda: "1 rejected" in site.page("/"))


def test_decisions_are_recorded_and_lead_to_the_next_handoff(site, store, run):
    page = site.page("/inbox", attempt=1)
    fixed, then = re.search(r"data-action='([^']+)' data-then=\"([^\"]+)", page).groups()
    assert then == f"/inbox?task={run}%2Fsecond"
    assert site.act(**json.loads(fixed), words="Near enough").text == "Approved first"
    assert site.act(action="reject", **seen("second")).status == 200
    log = store.log("first")
    assert (log.accepted_by, log.accepted_attempt, log.decisions[0].note) == ("human", 1, "Near enough")
    assert store.log("second").state == "rejected"
    assert "Nothing waits" in site.page("/inbox")


def test_an_approval_says_how_to_start_the_tasks_that_waited_for_it(store):
    workflow = {"ladder": [{"worker": lambda request: "draft"}], "judge": lambda request: verdict(3)}
    file = write_tasks("first", {"id": "later", "prompt": "Then this.", "needs": "first"})
    run = store.run(file, workflow=workflow).run
    with serving() as site:
        assert site.act(action="approve", **seen("first")).text.endswith(f"orchestrator resume {run}")


CHANGES = {
    "retried": lambda store: store.retry("first"),
    "approved": lambda store: store.approve("first"),
    "approved and sent back": lambda store: (store.approve("first"), store.retry("first")),
    "rejected and approved again": lambda store: (store.reject("first"), store.approve("first")),
    "another attempt approved": lambda store: store.approve("first", attempt=1),
}


@pytest.mark.parametrize("approved", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_no_decision_lands_on_a_task_that_has_changed(site, store, change, approved):
    if approved:
        store.approve("first", attempt=1 if change.startswith("approved") else 2)
    shown = seen("first")
    if approved and change.startswith("approved"):
        store.reject("first")
    CHANGES[change](store)
    decided = store.log("first").decisions
    for action in ("approve", "reject", "retry", "cancel"):
        assert site.act(action=action, **shown).status == 409
    with pytest.raises(OrchestratorError):
        store.submit("first", text="Mine", seen=shown["seen"])
    assert store.log("first").decisions == decided
    assert site.act(action="reject", **seen("first")).status == 200


def test_the_commands_refuse_a_task_that_has_changed_since_its_log_was_read(run, store):
    stamp = json.loads(cli("log", "first", "--json").stdout)["seen"]
    store.retry("first")
    assert "changed since you looked" in cli("approve", "first", "--seen", stamp, code=2).stderr
    cli("approve", "first", "--seen", store.log("first").seen)


def test_a_disputed_attempt_is_the_one_that_opens_and_is_approved(store):
    test = "from calc import value\n\n\ndef test_value():\n    assert value == 7\n"
    ladder = [
        {"worker": lambda request: "value = 1\n" if request.attempt == 1 else "value = (", "attempts": 2}
    ]
    task = {"id": "t", "prompt": "Set the value.", "output": "calc.py"}
    store.run(
        task, workflow={"ladder": ladder, "judge": "none", "tester": {"use": lambda _: Reply(text=test)}}
    )
    with serving() as site:
        page = site.page("/inbox")
    assert 'id="attempt-1"' in page and "Disputed" in page and form(page, "approve")["attempt"] == 1


def test_a_paused_run_is_resumed_or_cancelled_only_as_its_page_showed_it(store):
    run = store.run(write_web_tasks({"one": "Guess.", "two": "Guess again."}, price=0.6), budget=0.1).run
    with serving() as site:
        page = site.page("/run", run=run)
        store.resume(run, budget=0.3)
        stale = site.act(**form(page, "resume"), budget=0.2)
        assert "set to $0.3000 since you looked" in stale.text and store.status().budget_usd == 0.3
        assert site.act(**form(site.page("/task", task="one"), "cancel")).text == "Cancelled one"
        assert "now has 1 unfinished task" in site.act(**form(page, "stop")).text
        assert site.act(**form(site.page("/run", run=run), "stop")).text == "Cancelled 1 task"
    assert {task.state for task in store.status().tasks} == {"cancelled"}


def test_a_run_is_not_cancelled_once_as_many_tasks_have_gone_on(store):
    run = store.run(write_web_tasks({"slow": "Take until told."}, price=0.6), budget=0.1).run
    with serving() as site:
        page = site.page("/run", run=run)
        assert site.act(**form(page, "resume"), budget=5).status == 200
        wait_until(lambda: store.log("slow").state == "generating")
        assert "has changed since you looked" in site.act(**form(page, "stop")).text
        assert store.log("slow").state == "generating"


def paused_on_its_own_budget(store):
    write_web_tasks({})
    ladder = [{"worker": {"use": "python:web_agents:work", "price": {"call": 0.6}}}]
    task = {"id": "dear", "prompt": "Say it right."}
    store.run(write_tasks(task, ladder=ladder, judge="python:web_agents:judge", budget={"usd": 0.5}))


@pytest.mark.parametrize("given", [{"budget": 0}, {"budget": 1e12}, {"budget": 25, "reload": True}])
def test_a_refused_resume_raises_no_budget(store, given):
    paused_on_its_own_budget(store)
    Path("tasks.yaml").write_text("tasks: [")
    with serving() as site:
        assert site.act(**form(site.page("/run"), "resume"), usd=2, **given).status == 409
    assert Project().look_up("dear")[1].workflow.budget.usd == 0.5


@pytest.mark.parametrize("prompt", ["Say it right.", "Say it right now."])
def test_a_budget_typed_with_a_reload_outlasts_it(store, prompt):
    paused_on_its_own_budget(store)
    Path("tasks.yaml").write_text(Path("tasks.yaml").read_text().replace("Say it right.", prompt))
    with serving() as site:
        assert site.act(**form(site.page("/run"), "resume"), budget=25, usd=2, reload=True).status == 200
        history = Project().look_up("dear")[1]
        assert (history.workflow.budget.usd, history.task.prompt) == (2, prompt)
        wait_until(lambda: store.log("dear").state == "accepted")


def test_a_task_goes_on_with_a_higher_budget_of_its_own(store):
    ladder = [{"worker": {"use": "python:web_agents:work", "price": {"call": 0.6}}}]
    workflow = {"ladder": ladder, "judge": "python:web_agents:judge", "budget": {"usd": 0.5}}
    store.run(write_web_tasks({"dear": "Say it right."}), workflow=workflow)
    with serving() as site:
        answer = site.act(**form(site.page("/run"), "resume"), budget="25", usd="2", minutes="1")
        assert answer.status == 200, answer.text
        wait_until(lambda: store.log("dear").state == "accepted")
    budget = Project().look_up("dear")[1].workflow.budget
    assert budget.usd == 2 and budget.minutes > 1


def test_a_page_and_the_log_say_where_delivered_work_now_is(store):
    def said():
        page = html.unescape(site.page("/task", task="added"))
        assert all(each in page for each in store.log("added").notes)
        return " ".join(store.log("added").whereabouts)

    def git(*words):
        subprocess.run(["git", "-C", "repo", *words], check=True, capture_output=True)

    run_changes(store)
    with serving() as site:
        store.land("added", branch="ready")
        store.apply("added")
        assert re.fullmatch(
            rf"The work was landed on ready as \w+\. .* applied to {Path('repo').resolve()}\.", said()
        )
        git("branch", "copy", "ready")
        store.reject("added")
        assert "no longer stands was landed" in said() and "It is still on copy, ready." in said()
        store.approve("changed")
        store.land("changed", branch="ready")
        assert "took it out again. It is still on copy." in said()
        git("branch", "-D", "ready", "copy")
        assert "ready has since been deleted or rewritten. No local branch has that commit." in said()


def test_each_of_the_commonest_failures_leads_to_its_tasks_in_any_scope(store):
    replies = {
        "quits": "CANNOT_COMPLETE: no",
        "blank": " ",
        "never": "NONSENSE",
        "also": "CANNOT_COMPLETE: no",
    }
    ladder = [{"worker": lambda request: replies[request.task_id], "attempts": 1}]
    one = measuring.run("quits", "blank", "never", ladder=ladder, name="one")
    two = measuring.run("also", ladder=ladder, name="two")
    with serving() as site:
        for scope in ({}, {"run": one}, {"run": f"{one},{two}"}, {"workflow": "two"}, {"since": "1h"}):
            bars = re.findall(r'(?s)href="(/failed[^"]+)".*?"number">(\d+)', site.page("/stats", **scope))
            assert bars
            for address, count in bars:
                assert len(listed(site.request("GET", html.unescape(address)).text)) == int(count)
        assert listed(site.page("/run", run=one, search="gave_up")) == ["quits"]
        assert 'id="filters"' in site.page("/stats", since="2027-02-01", until="0020-01-01")
    assert [task.id for task in store.tasks(one, failing="gave_up")] == ["quits"]


def test_the_review_queue_marks_only_the_work_that_it_showed(store):
    run = run_tasks(one="Say it right.", two="Say it right again.", three="Say it right at last.")
    with serving() as site:
        first, second = site.page("/review"), site.page("/review", task="two")
        store.retry("one", worker=lambda request: "the right answer, anew")
        assert "changed since you looked" in site.act(**form(first, "mark")).text
        assert site.act(**form(second, "mark")).text == "Marked two as reviewed"
        again = site.request("GET", html.unescape(re.search('data-address="([^"]+)"', second)[1])).text
    assert [task.id for task in store.to_review()] == ["one", "three"]
    assert not form(again, "mark")["reviewed"] and f'data-then="/review?task={run}%2Fthree"' in again


def test_a_busy_task_shows_its_steps_and_is_steered(site, store):
    site.act(action="retry", **seen("first"), words="Take for ever")
    wait_until(lambda: 'id="steps"' in site.page("/task", task="first"))
    page = site.page("/task", task="first")
    assert html.escape(store.log("first").doing) in site.page("/run") and "Steer first" in page
    assert site.act(**form(page, "retry"), words="Be brief").status == 200
    assert store.log("first").decisions[-1].action == "steer"


def test_a_question_is_answered_from_the_inbox(store):
    store.run(write_web_tasks({"asks": "Ask me."}))
    with serving() as site:
        page = site.page("/inbox")
        assert "The worker asks:</b> Tabs or spaces?" in page and "Answer asks" in page
        assert site.act(**form(page, "retry"), words="Say it right").status == 200
        wait_until(lambda: store.log("asks").state == "accepted")
    assert store.log("asks").attempts == 1


def test_confidence_reservations_and_open_choices_are_shown(store):
    def judge(request):
        remark = {"dimension": "code_quality", "issue": "A long name", "fix": "Shorten it", "blocking": False}
        sure = {"confidence": 85, "findings": [remark]}
        unsure = {"confidence": 30, "open_choice": "Round up or down?"}
        return json.dumps(json.loads(PASS) | (sure if request.task_id == "sure" else unsure))

    measuring.run("sure", "unsure", judge=judge)
    with serving() as site:
        review, inbox = site.page("/review"), site.page("/inbox")
    assert (
        re.search("(?s)confidence 85.*1 reservation</b>.*?A long name", review) and 'class="split"' in review
    )
    assert re.search("(?s)>unsure</small>.*confidence 30.*Open choice:</b> Round up or down", inbox)


def test_the_inbox_names_each_tasks_run(site, run):
    other = run_tasks(other="Guess.")
    assert re.findall(r'<small class="clip run">(\d+-\S+) · ', site.page("/inbox"))[-1] == other


def test_an_empty_store_offers_commands_that_use_it():
    with serving("elsewhere") as site:
        for path in ("/", "/audit", "/stats"):
            assert f"orchestrator run tasks.yaml --store {Path('elsewhere').resolve()}" in site.page(path)


def test_the_inbox_holds_each_task_once_and_none_that_has_left_its_file(store):
    def inbox():
        return sorted((task.run, task.id) for task in store.inbox())

    both = {"a": "Guess.", "b": "Guess more."}
    first = store.run(write_web_tasks(both)).run
    other = store.run(write_web_tasks({"a": "Guess elsewhere."}, "other.yaml")).run
    store.run(write_web_tasks(both | {"a": "Guess anew."}), only=["a"])
    assert inbox() == sorted([(first, "a"), (first, "b"), (other, "a")])
    store.run(write_web_tasks({"renamed": "Say it right."}))
    assert inbox() == [(other, "a")]
    store.run(write_web_tasks(both))
    assert inbox() == sorted([(first, "a"), (first, "b"), (other, "a")])
    fresh = store.run(write_web_tasks(both), fresh=True).run
    assert inbox() == sorted([(fresh, "a"), (fresh, "b"), (other, "a")])
    assert store.log(f"{first}/b").superseded_by == fresh


def test_a_malformed_action_does_nothing(site, store):
    for body in ("", "[", '{"action": "approve", "task": "first"}', '{"action": "drop"}', b"\xff"):
        answer = site.request("POST", "/act", body)
        assert answer.status == 400 and answer.text.startswith("Nothing was done")
    assert site.act(action="approve", **seen("first"), attempt=7).status == 409
    assert len(store.inbox()) == 2


def test_a_retry_that_the_server_outlives_is_left_to_resume(run, store):
    with serving() as site:
        assert site.act(action="retry", **seen("first"), words="Take for ever").status == 200
        wait_until(
            lambda: "in flight" in site.page("/task", task="first", attempt=len(store.log("first").history))
        )
    assert f"`orchestrator resume {run}` continues it" in site.warnings[0]
    assert store.log("first").state == "generating"
    assert Project().index.query("SELECT owner FROM tasks WHERE id = 'first'") == [(None,)]


def test_an_audit_hides_the_grade_and_its_labels_reach_the_plot(site, store, run):
    assert site.act(action="draw", sample=0).status == 409
    assert "from 1 to 1,000,000" in site.act(action="draw", sample=10**30).text
    assert site.act(action="draw", sample=5, run=run).text == "1 to label"
    page = site.page("/audit")
    assert "the right answer" in page and "correctness" not in page
    assert site.act(action="bad", task="good", words="It is not").status == 200
    assert store.stats().wrong_accepts.wrong == 1
    assert re.search("(?s)Sample 1: 1 of 1 wrong.*>good<.*It is not", site.page("/audit"))
    assert "It is not" in re.search('(?s)id="flagged".*?</div>', site.page("/audit"))[0]
    assert re.search("(?s)An audit found it wrong.*It is not", site.page("/task", task="good"))
    page = site.page("/stats", run=run)
    assert re.search(r"(?s)1 of 1 wrong.*95% interval 2.5% to 100.0%", page)
    assert "1 of 3" in page and "$0.0500" in page and "failing=dimension%3Acorrectness" in page


def test_a_half_done_audit_leads_with_what_was_found(store):
    run_tasks(one="Say it right.", two="Say it right again.")
    store.audit()
    store.label("one", True)
    with serving() as site:
        assert re.search("(?s)0 of 1 wrong.*counts as wrong the 1 skipped or not yet", site.page("/stats"))


def test_an_audit_shows_the_row_that_the_work_answers(store):
    Path("rows.csv").write_text("subject,body\nLogin,My password is refused\n")
    workflow = {"ladder": [{"worker": lambda request: "billing"}], "judge": lambda request: PASS}
    store.run(write_tasks({"prompt": "Classify it.", "each": "rows.csv"}), workflow=workflow)
    store.audit()
    with serving() as site:
        assert re.search("(?s)>My password is refused<.*>billing<", site.page("/audit"))


@pytest.mark.cluster
def test_the_same_pages_come_from_postgresql(postgres):
    url = postgres.new_store()
    run = run_tasks(url, good="Say it right.", first="Guess 100% of it.")
    with serving(url) as site:
        filters = {"failing": "dimension:correctness", "state": "handoff", "search": "GUESS %"}
        assert listed(site.page("/run", run=run, **filters)) == ["first"]
        assert "Approve attempt 2" in site.page("/inbox")
        assert site.act(**form(site.page("/inbox"), "retry"), words="Say it right").status == 200
        assert "failing=dimension" in site.page("/stats") and "first" in site.page("/failed", **filters)
        wait_until(lambda: "2 accepted" in site.page("/"))
