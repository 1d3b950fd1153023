"""Words the notices of a task and of a run's end."""

from collections import Counter

from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.model.history import History
from orchestrator.model.status import State
from orchestrator.model.text import excerpt, listed, one_line
from orchestrator.reports.task_log import task_log
from orchestrator.reports.wording import dollars, visible
from orchestrator.system.recipients import Notice
from orchestrator.system.secrets import mask

REASON_LIMIT = 1200
"""With the rest of a message, it fits the 2,000 characters that some chats take."""
HAPPENED = {"handoff": "was handed off", "question": "has a question", "pause": "has paused"}


def task_notice(journal: Journal, task: TaskRef, history: History) -> Notice:
    log, event = task_log(journal, task), history.news
    assert event
    data, variables = log.to_json(), {"ORCHESTRATOR_TASK": task.id}
    if event == "pause":
        name = f"{task}#{history.pause_mark}"
    else:
        name = data["handoff_id"] = variables["ORCHESTRATOR_HANDOFF"] = f"{task}#{log.handoff}"
    reason = excerpt(mask(log.reason or ""), REASON_LIMIT)  # A cut could leave half of a secret.
    lines = [f"{one_line(task.id)} {HAPPENED[event]}: {reason}", journal.location.command("log", str(task))]
    return Notice(
        f"orchestrator: a task {HAPPENED[event]}",
        visible("\n".join(lines)),
        {"event": event, "notice_id": name, **data},
        {"ORCHESTRATOR_EVENT": event, **variables},
    )


def end_notice(journal: Journal, run: RunRef, mark: str) -> Notice:
    status = journal.index.run_status(run)
    counts = ", ".join(f"{n:,} {state}" for state, n in Counter(task.state for task in status.tasks).items())
    lines = [f"Run {run.id} has ended: {counts}. It cost {dollars(status.cost_usd, status.cost_estimated)}."]
    if waiting := [one_line(task.id) for task in status.tasks if task.state in (State.HANDOFF, State.PAUSED)]:
        lines.append(f"Waiting for you: {listed(waiting)}")
    return Notice(
        "orchestrator: a run has ended",
        visible("\n".join([*lines, journal.location.command("status", run.id)])),
        {"event": "end", "notice_id": f"{run.id}#{mark}", **status.to_json()},
        {"ORCHESTRATOR_EVENT": "end"},
    )
