"""Short ways to put runs, claims and calls in a journal."""

import time
from pathlib import Path

from orchestrator.loading.task_list import load
from orchestrator.loop.machine import advance
from orchestrator.model import event as e
from orchestrator.model.agent import Reply


def start(journal, *tasks, budget=25):
    """A run and its tasks, each of which may be just an id."""
    given = [{"id": task, "prompt": "Do it."} if isinstance(task, str) else task for task in tasks]
    started = e.RunStarted(source=e.Source(), budget_usd=budget)
    run = journal.commit(lambda commit: commit.start_run(started))
    created = [e.Created.of(each.task, each.workflow) for each in load(given, root=Path.cwd())]
    journal.commit(lambda commit: [commit.add_task(run, each) for each in created])
    return run, journal.index.refs("t.run = ? ORDER BY t.key", (run.key,))


def claim(journal, task, owner):
    return journal.commit(lambda commit: commit.claim(task, owner))


def record(journal, held, event, trigger=None):
    entry = advance(held.history, event, trigger)
    return journal.commit(lambda commit: commit.append(held, [entry]))


def begin_call(journal, held, usd):
    """Start the first attempt and its call, which reserves `usd`."""
    record(journal, held, e.AttemptStarted(number=1, rung=1, worker="w"), "start")
    call = e.CallStarted(attempt=1, role="worker", turn=1, try_=1, agent="w", max_tokens=9, reserved_usd=usd)
    entry = e.Entry(call, held.history.state, time.time(), 1)
    held.history.apply(call)
    return journal.commit(lambda commit: commit.append(held, [entry]))


def end_call(journal, held, usd):
    reply = Reply(text="Done.", cost_usd=usd)
    return record(journal, held, e.CallFinished(call="1/worker/1/1", reply=reply, seconds=1))


def kinds(journal, task):
    return [entry.event.kind for entry in journal.entries(task)]
