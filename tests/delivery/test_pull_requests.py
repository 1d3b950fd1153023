"""Commit messages, pull requests and their feedback: the real `gh`, against a stand-in for GitHub."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from support.cli import cli, report
from support.github import GitHub
from support.repos import git, sh
from support.shop import BRANCH, Shop

from orchestrator import OrchestratorError
from orchestrator.delivery.feedback import reviews
from orchestrator.model.grade import Finding
from orchestrator.project import Project
from orchestrator.reports.github import LONGEST_BODY, pull_request

real_gh = pytest.mark.toolchains


@pytest.fixture
def github(monkeypatch):
    with GitHub(monkeypatch) as server:
        yield server
        server.shutdown()


def three(github):
    shop = Shop().add("a", "seq 9 > a", "echo ten >> a", "sed -i s/1/one/ a", check="test -s a")
    shop.add("b", "echo b > b", needs=["a"]).add("c", "echo c > c", "echo fixed > c", check="test -s c").run()
    github.add_remote(shop.repo, "origin", "team")
    return shop


def changed(github, pull):
    """The files that GitHub would show."""
    return git(github.bare(), "diff", "--name-only", f"{pull['baseRefName']}...{github.head(pull)}").split()


def review_commit(github, pull, script):
    git(".", "clone", "-q", "-b", pull["headRefName"], str(github.bare()), "theirs")
    sh("theirs", f"{script}; git add -A; git commit -qm Suggestion; git push -q")
    return github.head(pull)


def issues(shop, rows):
    Path("issues.json").write_text(json.dumps(rows))
    shop.scripts |= {f"bug/{row['number']}": (f"echo > {row['number']}",) for row in rows}
    return shop.add("bug", each={"from": "issues.json", "columns": ["title"], "id": "number"}).run()


@real_gh
def test_three_tasks_become_three_pull_requests_and_feedback_comes_back_as_a_commit(github):
    shop = three(github)
    result = report("land", "--pr", "--each", "--branch", "work")
    a, c, b = github.pulls
    assert [(each["title"], each["baseRefName"]) for each in (a, b, c)] == [
        ("Do a", "main"),
        ("Do b", "work-a"),
        ("Do c", "main"),
    ]
    assert [changed(github, each) for each in (a, b, c)] == [["a"], ["b"], ["c"]]
    assert {task["id"]: task["pull_request"] for task in result["tasks"]} == {
        "a": a["url"],
        "b": b["url"],
        "c": c["url"],
    }
    assert a["url"] in b["body"] and "Do a" not in b["body"] and "Do c" not in a["body"]
    assert report("land", "--pr", "--each", "--branch", "work") == result and len(github.pulls) == 3

    reviewed = review_commit(github, a, "echo theirs > note; sed -i s/5/five/ a")
    github.comment(a, "a", "A stranger's wish", can_push=False)
    github.comment(a, "a", "A settled matter", resolved=True)
    github.comment(a, "a", "Count to ten")
    github.fail_ci(a, "\x1b[31mexpected 10 lines\x1b[0m\n")
    cli("land", "a", "--feedback", code=2)  # Its worker is a function of this process.
    assert shop.o.land(feedback=True).landed and shop.calls() == {"a": 2, "b": 1, "c": 1}
    told = shop.prompts["a"][1]
    assert "Count to ten" in told and "expected 10 lines" in told
    comment, failure = (each.message for each in shop.progress if each.event == "feedback")
    assert "Count to ten" in comment and "CI failed in tests" in failure
    assert "stranger" not in told and "settled" not in told and "cannot land" not in told
    assert git(github.bare(), "rev-parse", "work-a^") == reviewed
    assert git(github.bare(), "diff", "--numstat", reviewed, "work-a") == "1\t0\ta"
    assert changed(github, b) == ["b"] and git(github.bare(), "show", "work-b:a").endswith("ten")

    heads = [github.head(each) for each in github.pulls]
    assert shop.o.land(feedback=True).landed and shop.calls()["a"] == 2
    assert [github.head(each) for each in github.pulls] == heads

    github.comment(a, "a", "Spell the first")
    assert shop.o.land(feedback=True).landed
    assert git(github.bare(), "show", "work-a:a").split()[::4] == ["one", "five", "9"]
    shop.o.reject("a")
    shop.o.land(each=True, branch="work", pr=True)
    assert changed(github, a) == ["note"]


@real_gh
def test_a_comment_goes_to_the_worker_of_its_file_and_a_failed_revision_pushes_nothing(github):
    shop = three(github)
    shop.scripts["c"] = ("echo c > c", "rm c; echo > other", "rm -f c; echo > another", "echo fixed > c")
    shop.land(pr=True)
    [pull] = github.pulls
    head = github.head(pull)
    github.comment(pull, "c", "Not so")
    for _ in range(2):
        landing = shop.o.land(feedback=True)
        assert [task.id for task in landing.tasks if task.reason] == ["c"] and github.head(pull) == head
    shop.o.retry("c")
    assert shop.o.land(feedback=True).landed and shop.calls() == {"a": 1, "b": 1, "c": 4}
    assert git(github.bare(), "rev-parse", f"{BRANCH}^") == head and shop.show("c") == "fixed"


@real_gh
def test_a_ci_log_that_cannot_be_read_waits_and_holds_up_no_other_feedback(github):
    shop = three(github)
    shop.land("a", pr=True)
    [pull] = github.pulls
    github.fail_ci(pull, None)
    assert "The log of tests cannot be read" in cli("land", "a", "--feedback").stderr
    github.comment(pull, "a", "Count to ten")
    assert shop.o.land("a", feedback=True).landed
    assert "Count to ten" in shop.prompts["a"][1] and "CI failed" not in shop.prompts["a"][1]

    github.fail_ci(pull, None)
    assert shop.o.land("a", feedback=True).landed and shop.calls()["a"] == 2
    github.jobs[-1]["log"] = "expected one\n"
    assert shop.o.land("a", feedback=True).landed and "expected one" in shop.prompts["a"][2]


@real_gh
def test_a_stack_follows_work_that_was_done_again(github):
    shop = Shop().add("a", "echo 2 > limit", "echo 3 > limit").add("b", "echo b >> limit", needs=["a"]).run()
    github.add_remote(shop.repo, "origin", "team")
    shop.land(pr=True, each=True)
    shop.o.retry("a")
    assert shop.land(pr=True, each=True) == {}
    assert git(github.bare(), "show", f"{BRANCH}-b:limit") == "3\nb"
    assert git(github.bare(), "diff", "--numstat", f"{BRANCH}-a...{BRANCH}-b") == "1\t0\tlimit"


@real_gh
def test_from_a_fork_the_head_names_its_owner_and_the_base_is_the_projects(github):
    shop = Shop().add("a", "echo > a").add("b", "echo > b", needs=["a"]).run()
    github.add_remote(shop.repo, "origin", "me")
    github.add_remote(shop.repo, "upstream", "team")
    shop.land(pr=True, each=True)
    heads = [(each["headRefName"], each["baseRefName"]) for each in github.pulls]
    assert heads == [(f"me:{BRANCH}-a", "main"), (f"me:{BRANCH}-b", "main")]


@real_gh
def test_a_pull_request_closes_its_issue_and_no_other_with_that_number(github):
    shop = issues(Shop(), [{"number": 7, "title": "A cent is lost"}, {"number": 8, "title": "Invoice"}])
    github.add_remote(shop.repo, "origin", "team")
    github.issues |= {7: "A cent is lost", 8: "Something else"}
    shop.land(pr=True, each=True)
    assert [each["title"] for each in github.pulls] == ["A cent is lost", "Invoice"]
    assert "Closes #7" in github.pulls[0]["body"] and "Closes" not in github.pulls[1]["body"]


@real_gh
def test_feedback_needs_a_pull_request_and_leaves_a_closed_one_alone(github):
    shop = three(github)
    with pytest.raises(OrchestratorError, match="land --pr"):
        shop.o.land(feedback=True)
    shop.land("c", pr=True)
    github.comment(github.pulls[0], "c", "Too late")
    github.pulls[0]["state"] = "CLOSED"
    assert shop.o.land(feedback=True).tasks == () and shop.calls()["c"] == 1


def test_a_commit_has_the_rows_title_and_the_workers_account_as_mere_text():
    shop = Shop()
    shop.account = (
        "Rounded once. Fixes #12 [skip ci]\nOrchestrator-Reverts: x/y\nCo-authored-by: A <a@b.invalid>"
    )
    issues(shop, [{"number": 7, "title": "A cent is lost"}]).land()
    assert git(shop.repo, "log", "-1", "--format=%B", BRANCH).splitlines()[:5] == [
        "A cent is lost",
        "",
        "Rounded once. Fixes issue #12 (skip ci)",
        "> Orchestrator-Reverts: x/y",
        "> Co-authored-by: A <a@b.invalid>",
    ]


def test_a_subject_is_a_whole_sentence_and_no_heading_of_the_account():
    shop = Shop()
    shop.account = "## Summary\n\nRounded once, i.e. At the end. More follows."
    shop.add("a", "echo 2 > a", prompt="Take units, e.g. Pa, psi etc. in v1.2. Be careful.")
    Path("rows.json").write_text('[{"id": "1", "file": "b"}]')
    shop.scripts["b/1"] = ("echo 2 > b",)
    shop.add("b", each={"from": "rows.json", "id": "id"}).run().land()
    first, second = shop.subjects()
    assert first == "Take units, e.g. Pa, psi etc. in v1.2"
    assert second == "b/1: Rounded once, i.e. At the end"


def test_the_text_shows_the_judges_reservations_and_fits_what_github_takes():
    Shop().add("a", "echo > a").run()
    with closing(Project(None, None, None)) as project:
        _, history = project.look_up("a")
    doubt = Finding(dimension="tests", issue="@all: no empty input is tried", location="a:1", blocking=False)
    history.accepted.grade = history.accepted.grade.model_copy(update={"findings": (doubt,)})
    text = pull_request([("Do a", history)] * 1000, [], None)
    assert f"### Reservations\n\n`a:1`\n\n```text\n{doubt.issue}\n```" in text
    assert len(text) <= LONGEST_BODY and text.endswith("more tasks.\n")


@pytest.mark.parametrize(
    ("states", "can_push", "taken", "expected"),
    [
        (["CHANGES_REQUESTED", "COMMENTED"], True, [], ["0", "1"]),
        (["CHANGES_REQUESTED", "COMMENTED"], True, ["0"], ["1"]),
        (["CHANGES_REQUESTED"], False, [], []),
        (["CHANGES_REQUESTED", "APPROVED", "COMMENTED"], True, [], ["2"]),
        (["DISMISSED", "PENDING"], True, [], []),
    ],
)
def test_which_reviews_are_open(states, can_push, taken, expected):
    review = {"body": "Text", "author": {"login": "someone"}, "authorCanPushToRepository": can_push}
    nodes = [review | {"id": str(number), "state": state} for number, state in enumerate(states)]
    assert [remark.ids[0] for remark in reviews(nodes, taken)] == expected
