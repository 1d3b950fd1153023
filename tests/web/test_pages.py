"""What the pages show, and what a person can do from them."""

import html
import json
import re
from pathlib import Path

import pytest
from support.cli import PASS, verdict, wait_until, write_tasks
from support.web import HOSTILE, run_tasks, serving, write_web_tasks

from orchestrator import OrchestratorError
from orchestrator.journal.paging import PAGE
from orchestrator.journal.pruning import remove_runs
from orchestrator.project import Project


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
        done, refused = (site.act(action="reject", task=name, handoff=1).text for _ in range(2))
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
    assert site.act(action="reject", task="second", handoff=1).status == 200
    log = store.log("first")
    assert (log.accepted_by, log.accepted_attempt, log.decisions[0].note) == ("human", 1, "Near enough")
    assert store.log("second").state == "rejected"
    assert "Nothing waits" in site.page("/inbox")


def test_an_approval_says_how_to_start_the_tasks_that_waited_for_it(store):
    workflow = {"ladder": [{"worker": lambda request: "draft"}], "judge": lambda request: verdict(3)}
    file = write_tasks("first", {"id": "later", "prompt": "Then this.", "needs": "first"})
    run = store.run(file, workflow=workflow).run
    with serving() as site:
        assert site.act(action="approve", task="first", handoff=1).text.endswith(f"orchestrator resume {run}")


def test_a_decision_on_an_earlier_handoff_is_refused(site, store):
    assert site.act(action="retry", task="first", handoff=1).status == 200
    wait_until(lambda: store.log("first").handoff == 2)
    for action in ("approve", "reject", "retry"):
        answer = site.act(action=action, task="first", handoff=1)
        assert answer.status == 409 and "tried again since you looked" in answer.text
    assert site.act(action="retry", task="first", handoff=2, words="Say it right").status == 200
    wait_until(lambda: store.log("first").accepted_by == "gate")


def test_accepted_work_is_taken_back_only_as_the_page_showed_it(site, store):
    assert store.retry("good", worker=lambda request: "the right answer, anew").accepted
    stale = site.act(action="reject", task="good", handoff=None, attempt=1)
    assert stale.status == 409 and "changed since you looked" in stale.text
    assert site.act(action="reject", task="first", handoff=None).status == 409
    assert site.act(action="reject", task="good", handoff=None, attempt=2).status == 200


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
    assert site.act(action="approve", task="first", handoff=1, attempt=7).status == 409
    assert len(store.inbox()) == 2


def test_a_retry_that_the_server_outlives_is_left_to_resume(run, store):
    with serving() as site:
        assert site.act(action="retry", task="first", handoff=1, words="Take for ever").status == 200
        wait_until(
            lambda: "in flight" in site.page("/task", task="first", attempt=len(store.log("first").history))
        )
    assert f"`orchestrator resume {run}` continues it" in site.warnings[0]
    assert store.log("first").state == "generating"
    assert Project().index.query("SELECT owner FROM tasks WHERE id = 'first'") == [(None,)]


def test_an_audit_hides_the_grade_and_its_labels_reach_the_plot(site, store, run):
    assert site.act(action="draw", sample=0).status == 409
    assert site.act(action="draw", sample=5, run=run).text == "1 to label"
    page = site.page("/audit")
    assert "the right answer" in page and "correctness" not in page
    assert site.act(action="bad", task="good", words="It is not").status == 200
    assert store.stats().wrong_accepts.wrong == 1
    assert re.search("(?s)Sample 1: 1 of 1 wrong.*>good<.*It is not", site.page("/audit"))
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
        assert site.act(action="retry", task="first", handoff=1, words="Say it right").status == 200
        wait_until(lambda: "2 accepted" in site.page("/"))
