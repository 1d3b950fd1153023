"""The usual commands, with workers that have none of the submitter's files."""

import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support.cli import FAIL, PASS, cli, report, start, write_tasks
from support.hooks import RIGHT, WRONG, Conversation, logs, project
from support.journals import kinds
from support.mock_api import Answer, MockApi
from support.repos import commit, git
from support.servers import PASSWORD, free_port, until

from orchestrator import Orchestrator
from orchestrator.loading.task_list import load
from orchestrator.model.errors import InputError
from orchestrator.project import Project
from orchestrator.runs.external import add_task

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]

MODEL = {"use": "openai:mock", "price": {"call": 0.01}}
ONE_TRY = {"ladder": [{"worker": MODEL, "attempts": 1}], "judge": MODEL}
ECHO = {"ladder": [{"worker": "command:echo done", "attempts": 1}], "judge": "none", "checks": ["true"]}


def states(status):
    return {task["id"]: task["state"] for task in status["tasks"]}


def test_files_and_repositories_reach_a_worker_that_has_no_such_folder(workers, tmp_path_factory):
    origin, notices = tmp_path_factory.mktemp("origin"), tmp_path_factory.mktemp("notices") / "all"
    git(origin, "init", "-q")
    commit(origin, {"word.txt": "old\n"})
    (folder := Path("deep/down")).mkdir(parents=True)
    (folder / "word.txt").write_text("old\n")
    given = {"prompt": "Renew it.", "checks": ["grep -q new made.txt"]}
    write_tasks(
        {"id": "files", "files": {"word.txt": {"from": "word.txt"}}, **given},
        {"id": "repo", "repo": origin.as_uri(), "setup": ["true"], **given},
        {"id": "hopeless", "prompt": "Fail.", "files": {"word.txt": "old"}, "checks": ["false"]},
        path=folder / "tasks.yaml",
        ladder=[{"worker": "command:grep -q old word.txt && echo new > made.txt", "attempts": 1}],
        judge="none",
        on_handoff=f"echo $ORCHESTRATOR_TASK >> {notices}",
    )
    submitted = cli("run", folder / "tasks.yaml", "--detach", "--json")
    assert set(states(json.loads(submitted.stdout)).values()) == {"queued"}
    assert "No worker is listening" in submitted.stderr
    shutil.rmtree("deep")
    workers.start(2)
    status = report("resume", code=1)
    assert states(status) == {"files": "accepted", "repo": "accepted", "hopeless": "handoff"}
    assert "+new" in cli("output", "repo").stdout and notices.read_text() == "hopeless\n"
    assert list(workers.folder.glob("*/.cache/orchestrator/clones/*"))
    log = Path(f".orchestrator/logs/{status['run']}.jsonl").read_text()
    assert [json.loads(line)["event"] for line in log.splitlines()].count("graded") == 3
    assert PASSWORD not in log + "".join(map(workers.said, workers.processes))


def test_decisions_need_only_the_store(workers, journal, tmp_path_factory):
    def script(seen):
        if seen.is_judge:
            return PASS if "Sterling" in seen.text else FAIL
        return "Sterling work." if "Try harder" in seen.text else "Poor work."

    after = [{"id": f"after-{name}", "prompt": "Try harder.", "needs": [name]} for name in "ad"]
    write_tasks(*"abcd", *after, **ONE_TRY)
    elsewhere = {"cwd": tmp_path_factory.mktemp("elsewhere"), "env": {"ORCHESTRATOR_TEMPORAL": ""}}
    with MockApi(script) as api:
        workers.start(**api.env)
        assert "a: attempt 1 by openai:mock" in cli("run", "tasks.yaml", code=1).stderr
        cli("approve", "a", **elsewhere)
        until(lambda: journal.index.task_status(journal.index.task("after-a")).accepted_by, "the dependant")
        assert states(report("retry", "b", "--guidance", "Try harder", **elsewhere)) == {"b": "accepted"}
        Path("x.jsonl").write_text('{"task": "c", "reply": "Recorded."}')
        assert "workers cannot use" in cli("retry", "c", "--worker", "replay:x.jsonl", code=2).stderr
        assert states(report("submit", "c", "-", stdin="Sterling, by hand.", **elsewhere)) == {
            "c": "accepted"
        }
        cli("reject", "d", **elsewhere)
    assert states(report("status"))["after-d"] == "cancelled"


def test_a_pause_and_a_failed_notice_wait_for_resume(workers, journal):
    answers = {"Do paused.": Answer(status=401)}

    def script(seen):
        return FAIL if seen.is_judge else next((a for key, a in answers.items() if key in seen.text), "Work.")

    with MockApi(script) as api, Orchestrator() as orchestrator:
        workers.start(jobs=1, **api.env)
        for name in ("paused", "unheard"):
            orchestrator.run(
                {"id": name, "prompt": f"Do {name}."}, workflow=ONE_TRY | {"on_handoff": "false"}
            )
        paused, unheard = map(journal.index.task, ("paused", "unheard"))
        assert orchestrator.run({"prompt": "Outlast some sweeps."}, workflow=ECHO).accepted
        assert (kinds(journal, paused).count("paused"), kinds(journal, unheard).count("notified")) == (1, 1)
        answers.clear()
        assert orchestrator.resume(paused.run.id).tasks[0].state == "handoff"
        orchestrator.resume(unheard.run.id)
        assert kinds(journal, unheard).count("notified") == 2


def test_a_task_on_a_cluster_worker_shows_its_edits_and_is_steered(workers):
    worker = "command:if grep -q 'Finish now'; then echo rest >> work; else echo half > work; sleep 600; fi"
    write_tasks("t", ladder=[{"worker": worker, "attempts": 1}], judge="none", checks=["true"])
    workers.start(1)
    cli("run", "tasks.yaml", "--detach")
    until(lambda: cli("output", "t", code=None).stdout == "half\n", "the worker's edits")
    [task] = report("retry", "t", "--guidance", "Finish now.")["tasks"]
    assert (task["attempts"], cli("output", "t").stdout) == (1, "half\nrest\n")


def test_a_cancel_ends_the_call_and_a_stopped_worker_hands_its_task_on(workers, journal):
    write_tasks("cancelled", "moved", **ONE_TRY)
    with MockApi(lambda seen: api.hang() or (PASS if seen.is_judge else "Work.")) as api:
        machines = workers.start(2, jobs=1, **api.env)
        following = start("run", "tasks.yaml")
        api.wait_for(count=2)
        until(lambda: "attempt 1" in following.stderr.readline(), "the follower")
        following.send_signal(signal.SIGINT)
        assert "The workers carry on" in following.communicate()[1] and following.returncode == 130
        until(lambda: "worker: turn 1" in (report("log", "cancelled")["doing"] or ""), "the worker's step")
        cli("cancel", "cancelled")
        until(lambda: "call_lost" in kinds(journal, journal.index.task("cancelled")), "the call's end")
        [holder] = (each for each in machines if "moved: attempt 1" in workers.said(each))
        holder.terminate()
        assert holder.wait() == 143 and "Traceback" not in workers.said(holder)
        api.release()
        status = report("resume", code=1)
    assert states(status) == {"cancelled": "cancelled", "moved": "accepted"}
    assert report("log", "cancelled")["history"][0]["calls"][0]["stop"] == "interrupted"
    assert "recovered" not in kinds(journal, journal.index.task("moved"))


def test_workers_leave_alone_a_run_that_is_driven_without_temporal(workers, journal):
    with Orchestrator() as team, Orchestrator(temporal="") as alone:
        taken_back = team.run({"id": "taken-back", "prompt": "One."}, workflow=ECHO, detach=True)
        assert alone.resume(taken_back.run).accepted
        [worker] = workers.start()

        def slow(request):
            assert team.run({"prompt": "Outlast some sweeps."}, workflow=ECHO, fresh=True).accepted
            return "Done."

        tasks = [{"id": f"local-{n}", "prompt": "Here."} for n in range(2)]
        assert alone.run(tasks, workflow=ECHO | {"ladder": [{"worker": slow}]}, jobs=1).accepted
    assert "local-" not in workers.said(worker) and "taken-back" not in workers.said(worker)


def test_a_task_that_no_worker_can_read_is_set_aside(workers, journal):
    write_tasks("future", "fine", **ECHO)
    cli("run", "tasks.yaml", "--detach")
    task = journal.index.task("future")
    sql = "INSERT INTO events (run, task, at, kind, data) VALUES (?, ?, 0, 'from_a_later_release', '{}')"
    journal.database.query(sql, (task.run.key, task.key))
    workers.start()
    assert "could not drive future" in report("resume", code=3)["error"]
    assert states(report("status")) == {"future": "queued", "fine": "accepted"}


def test_subagents_that_stop_at_once_share_their_conversations_run(journal):
    [loaded] = load([{"id": "same", "prompt": "Do it."}], root=Path.cwd(), workflow=ECHO)
    together = threading.Barrier(4)

    def add(_):
        with closing(Project()) as hook:
            hook.index.runs()
            together.wait()
            return add_task(hook, loaded, "One conversation")

    with ThreadPoolExecutor(together.parties) as pool:
        tasks = list(pool.map(add, range(together.parties)))
    assert (len({task.run for task in tasks}), len({task.id for task in tasks})) == (1, together.parties)


def test_a_subagent_is_graded_here_though_its_run_was_resumed_on_the_workers(workers):
    project()
    agent = Conversation().delegate().write("calc.py", WRONG)
    assert agent.stop()["decision"] == "block"
    cli("resume", "--detach")
    assert agent.write("calc.py", RIGHT).stop() == {}
    assert [log.state for log in logs()] == ["accepted"]


def test_what_cannot_travel_is_refused_before_a_run_starts(workers, journal):
    local = ECHO | {"ladder": [{"worker": lambda request: 1 / 0}]}
    with Orchestrator() as team, Orchestrator(temporal="") as alone:
        with pytest.raises(InputError, match="is a function in this process"):
            team.run({"prompt": "Do it."}, workflow=local)
        assert journal.index.runs() == []
        assert alone.run({"prompt": "Do it."}, workflow=local).tasks[0].state == "paused"
        with pytest.raises(InputError, match="is a function in this process"):
            team.resume()


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"TEMPORAL_NAMESPACE": "absent"}, "absent"),
        ({"TEMPORAL_TLS": "true"}, "Cannot use Temporal"),  # This server speaks no TLS.
        ({"TEMPORAL_API_KEY": "dummy-temporal-key"}, "Cannot use Temporal"),  # A key is only sent over TLS.
        ({"ORCHESTRATOR_TEMPORAL": f"127.0.0.1:{free_port()}"}, "HOST:PORT"),
    ],
)
def test_a_wrong_setting_is_reported_and_starts_no_run(journal, variables, said):
    error = report("run", write_tasks("a", **ECHO), env=variables, code=2)["error"]
    assert said in error and "dummy-temporal-key" not in error
    assert journal.index.runs() == []


def test_a_runs_wait_and_its_batches_reach_the_workers(workers):
    limit = Answer("You have reached your usage limit", status=429, headers={"retry-after": "2"})
    workflow = {"ladder": [{"worker": "haiku"}], "judge": {"use": "sonnet", "batch": True}}
    with MockApi(lambda seen: limit if seen.number == 1 else PASS if seen.is_judge else "Done.") as api:
        workers.start(**api.env)
        status = report("run", write_tasks("a", **workflow), "--wait", "1h")
    assert (states(status), len(api.requests), len(api.batches)) == ({"a": "accepted"}, 3, 1)
