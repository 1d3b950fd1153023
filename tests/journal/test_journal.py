"""What every database must do. Each test runs on SQLite, and with the `cluster` marker on PostgreSQL."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard
from support.cli import cli, report
from support.journals import begin_call, claim, end_call, kinds, record, start

from orchestrator.journal.commit import Outcome
from orchestrator.journal.journal import SharedCommits
from orchestrator.journal.location import Location
from orchestrator.journal.migrations import FORMAT
from orchestrator.journal.pruning import remove_runs
from orchestrator.journal.streams import LARGE_BYTES
from orchestrator.model import event as e
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import OrchestratorError, StoreError
from orchestrator.project import Project
from orchestrator.runs.inputs import read_input
from orchestrator.runs.reconcile import reconcile


def test_any_text_comes_back_as_it_was_given(journal, connect):
    name, prompt = "it's 100% a/b ?; -- \\ é😀", "\0 %s ? ' \\x00 " * 100
    run, [task] = start(journal, {"id": name, "prompt": prompt})
    other = connect()
    assert other.index.task(name) == other.index.task(f"{run.id}/{name}") == task
    assert other.history(task).task.prompt == prompt


def test_queries_give_the_same_plain_values(journal):
    start(journal, "a", "b", budget=2)
    [row] = journal.database.query("SELECT sum(budget), avg(budget), '?%', ? - ? FROM runs", (1, -1))
    assert row == (2 * 10**9, 2e9, "?%", 2)
    assert list(map(type, row)) == [int, float, str, int]


def test_a_large_text_is_kept_once(journal):
    start(journal, *({"id": str(n), "prompt": "long " * 500} for n in range(5)))
    assert journal.database.query("SELECT count(*) FROM blobs") == [(2,)]  # It, and the workflow.


def test_a_text_that_is_large_even_when_compressed_comes_back_whole(journal, connect):
    prompt = random.Random(0).randbytes(2 * LARGE_BYTES).hex()
    _, [task] = start(journal, "a")
    journal.note(task, e.Drafted(attempt=1, artifact=Artifact.of_text(prompt)))
    [(data,)] = connect().database.query("SELECT data FROM blobs ORDER BY length(data) DESC LIMIT 1")
    assert zstandard.decompress(data) == prompt.encode()


def test_a_failed_transaction_leaves_nothing(journal):
    _, [task] = start(journal, "a")

    def work(commit):
        commit.note(task, [e.Worked(seconds=1)])
        commit.execute("SELECT nothing FROM nowhere")

    with pytest.raises(StoreError, match="Nothing that was recorded is lost"):
        journal.commit(work)
    journal.note(task, e.Resumed())
    assert kinds(journal, task) == ["created", "resumed"]


def test_one_fault_does_not_fail_a_shared_commit(journal):
    _, [task] = start(journal, "a")

    async def together():
        commits = SharedCommits(journal)
        works = (lambda commit: commit.note(task, [e.Resumed()]), lambda commit: 1 / 0)
        return await asyncio.gather(*map(commits.submit, works), return_exceptions=True)

    good, bad = asyncio.run(together())
    assert good is None and isinstance(bad, ZeroDivisionError)
    assert kinds(journal, task) == ["created", "resumed"]


def test_of_many_claimants_one_gets_the_task(journal, connect):
    _, [task] = start(journal, "a")
    rivals = [connect() for _ in range(6)]
    with journal.database.ownership() as owner, ThreadPoolExecutor(6) as pool:
        assert sum(map(bool, pool.map(lambda rival: claim(rival, task, owner), rivals))) == 1


def test_an_input_that_many_start_at_once_makes_one_run(store):
    tasks = [{"id": str(n), "prompt": "Do it."} for n in range(50)]

    def run(rival):
        given = read_input(rival, tasks, None)
        return reconcile(rival.journal, given, 1, None).run

    rivals = [Project(store) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(run, rivals))) == 1
    for rival in rivals:
        rival.close()


def test_a_takeover_fences_the_old_owner_but_keeps_its_paid_reply(journal, connect):
    run, [task] = start(journal, "a")
    other = connect()
    with other.database.ownership() as heir:
        with journal.database.ownership() as owner:
            held = claim(journal, task, owner)
            begin_call(journal, held, 0.5)
            assert claim(other, task, heir) is None
        assert claim(other, task, heir).from_dead_owner
    assert end_call(journal, held, 0.2) is Outcome.FENCED
    assert record(journal, held, e.Produced(), "produce") is Outcome.FENCED
    assert kinds(other, task)[-1] == "call_finished"
    assert other.index.funds(run) == (25, 0.2, 0)


def test_the_budget_holds_across_connections(journal, connect):
    run, tasks = start(journal, *"abcdefgh", budget=1)
    rivals = [connect() for _ in tasks]
    with journal.database.ownership() as owner, ThreadPoolExecutor(8) as pool:
        claims = [claim(journal, task, owner) for task in tasks]
        outcomes = list(pool.map(begin_call, rivals, claims, [0.3] * 8))
    assert outcomes.count(Outcome.RECORDED) == 3
    assert journal.index.funds(run) == (1, 0, 0.9)


def test_a_lost_call_is_charged_once_and_its_owner_cannot_go_on(journal, connect):
    run, [task] = start(journal, "a")
    with journal.database.ownership() as owner:
        held = claim(journal, task, owner)
        begin_call(journal, held, 0.5)
        connect().charge_lost_calls(run)
        assert journal.index.funds(run) == (25, 0, 0.5)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda other: other.charge_lost_calls(run), [connect() for _ in range(4)]))
    assert kinds(journal, task).count("call_lost") == 1
    assert journal.index.funds(run) == (25, 0.5, 0) and journal.index.run_status(run).cost_estimated
    assert end_call(journal, held, 0.2) is Outcome.FENCED
    assert journal.index.funds(run) == (25, 0.2, 0) and not journal.index.run_status(run).cost_estimated


def test_a_task_waits_for_those_that_it_needs(journal):
    run, [first, second] = start(journal, "a", {"id": "b", "prompt": "Then.", "needs": ["a"]})
    assert journal.index.ready(run) == [first]
    assert journal.index.task_status(second).reason == "Waits for a (queued)"


def test_a_new_store_can_be_opened_by_many_at_once(store):
    with ThreadPoolExecutor(6) as pool:
        databases = list(pool.map(lambda _: Location.find(store).open(), range(6)))
    for database in databases:
        assert database.query("SELECT count(*), max(version) FROM format") == [(FORMAT, FORMAT)]
        database.close()


def test_a_newer_format_is_refused(journal, connect):
    journal.commit(lambda commit: commit.execute("INSERT INTO format VALUES (?)", (FORMAT + 1,)))
    with pytest.raises(OrchestratorError, match="Upgrade orchestrator"):
        connect()


def test_pruning_removes_one_run_and_its_log(journal, store):
    (kept, _), (pruned, _) = start(journal, "a"), start(journal, "a")
    remove_runs(journal, [pruned])
    assert journal.database.query("SELECT DISTINCT run FROM events") == [(kept.key,)]
    [log] = (Location.find(store).folder / "logs").iterdir()
    assert [json.loads(line)["event"] for line in log.read_text().splitlines()] == ["run_started", "created"]
    assert start(journal, "a")[0].key > pruned.key


def test_the_commands_work_on_it(store, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_STORE", store)
    cli("demo")
    [handed_off] = report("inbox")["tasks"]
    assert len(report("log", handed_off["id"])["history"]) == 3
    cli("approve", handed_off["id"])
    assert {task["state"] for task in report("resume")["tasks"]} == {"accepted"}
    assert report("stats") and report("runs")
