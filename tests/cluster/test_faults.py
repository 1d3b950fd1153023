"""Workers and servers that die, freeze and come back, with the calls counted at the model's end."""

import json
import re
import signal
import threading
from collections import Counter

import pytest
from support.cli import PASS, report, start, write_tasks
from support.mock_api import MockApi
from support.servers import until

pytestmark = pytest.mark.cluster

TASKS, JOBS, CALL_USD = 200, 4, 0.01
MODEL = {"use": "openai:mock", "price": {"call": CALL_USD}}
KEYS = ("key-of-machine0", "key-of-machine1", "key-of-machine2")


class Model:
    """Answers as many calls as it is allowed to, and holds the rest in flight."""

    def __init__(self):
        self.allowed, self.held, self.turn = 0, [], threading.Condition()

    def __call__(self, seen):
        with self.turn:
            self.held.append(seen)
            self.turn.wait_for(lambda: seen.number <= self.allowed)
            self.held.remove(seen)
        return PASS if seen.is_judge else "The work."

    def allow(self, calls):
        with self.turn:
            self.allowed = calls
            self.turn.notify_all()

    def in_flight(self, key):
        with self.turn:
            waiting = [seen for seen in self.held if seen.number > self.allowed]
        return [name(seen) for seen in waiting if key in seen.headers["authorization"]]


def name(seen):
    return re.search(r"Do (t\d+)\.", seen.text)[1], seen.is_judge


@pytest.mark.timeout(900)
def test_every_task_ends_once_through_a_kill_a_freeze_and_two_restarts(workers, journal, postgres, temporal):
    model, budget = Model(), 3.5  # Too little for the 400 calls.
    write_tasks(*(f"t{n}" for n in range(TASKS)), ladder=[{"worker": MODEL}], judge=MODEL)
    with MockApi(model) as api:
        killed, frozen, _ = workers.start(3, JOBS, **api.env | {"OPENAI_API_KEY": "key-of-{machine}"})
        following = start("run", "tasks.yaml", "--budget", budget, "--json")
        try:
            model.allow(40)
            until(
                lambda: all(len(model.in_flight(key)) == JOBS for key in KEYS), "every slot to be in a call"
            )
            lost = model.in_flight(KEYS[0]) + model.in_flight(KEYS[1])
            killed.kill()
            frozen.send_signal(signal.SIGSTOP)
            model.allow(100)
            sql = "SELECT count(*) FROM events WHERE kind = 'call_lost'"
            until(lambda: journal.database.query(sql) == [(len(lost),)], "both leases to run out")
            frozen.send_signal(signal.SIGCONT)
            until(lambda: model.in_flight(KEYS[1]), "the woken worker to take new work")
            for server, calls in ((postgres, 180), (temporal, 260)):
                model.allow(calls)
                api.wait_for(count=calls - 30, timeout=120)
                with server.down():
                    model.allow(calls + 20)
            model.allow(10 * TASKS)
            out, err = following.communicate()
        finally:
            model.allow(10 * TASKS)
            following.kill()
        assert following.returncode == 3, err
        assert {task["cause"] for task in json.loads(out)["tasks"]} == {None, "budget"}
        assert budget - 2 * CALL_USD < len(api.requests) * CALL_USD <= budget + 1e-9
        status = report("resume", "--budget", 10)
    assert Counter((task["state"], task["attempts"]) for task in status["tasks"]) == {("accepted", 1): TASKS}
    calls = Counter(map(name, api.requests))
    assert len(calls) == 2 * TASKS
    assert {call: count for call, count in calls.items() if count > 1} == dict.fromkeys(lost, 2)
    assert status["cost_usd"] == pytest.approx(len(api.requests) * CALL_USD)
    endings = "SELECT count(*), count(DISTINCT task) FROM events WHERE kind = 'graded'"
    assert journal.database.query(endings) == [(TASKS, TASKS)]
    assert journal.index.funds(journal.index.run())[2] == 0


@pytest.mark.timeout(900)
def test_a_task_that_kills_workers_is_handed_off_and_its_neighbours_are_not(workers, journal, tmp_path):
    (library := tmp_path / "library").mkdir()
    (library / "sitecustomize.py").write_text(
        "from orchestrator.journal import postgres\npostgres.LEASE_SECONDS = 3\n"  # Four takeovers, sooner.
    )
    (library / "deadly.py").write_text(
        "import asyncio, os\n"
        "async def work(request):\n"
        "    await asyncio.sleep(1 if request.task_id == 'deadly' else 2)\n"
        "    return os._exit(9) if request.task_id == 'deadly' else 'Done.'\n"
    )
    write_tasks("deadly", "a", "b", ladder=[{"worker": "python:deadly:work"}], judge="none", checks=["true"])
    report("run", "tasks.yaml", "--detach")

    def has_ended():
        if all(process.poll() is not None for process in workers.processes):
            workers.start(PYTHONPATH=str(library))
        return not journal.index.ready(journal.index.run())

    until(has_ended, "the run to end", 600)
    ends = {task["id"]: task["cause"] or task["state"] for task in report("status")["tasks"]}
    assert ends == {"deadly": "crashes", "a": "accepted", "b": "accepted"}
