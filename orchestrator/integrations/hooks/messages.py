"""The texts that the hooks send to subagents, their parent agents and the user."""

from typing import Any

from orchestrator.integrations.hooks.changes import Subagent
from orchestrator.journal.location import Location
from orchestrator.model.status import State
from orchestrator.model.text import listed
from orchestrator.reports.task_log import TaskLog
from orchestrator.reports.wording import caveats, counted, proof, sureness

MODELS = ("opus", "fable", "sonnet", "haiku")
"""What Claude Code takes for a subagent's model. The first serves a rung that names none of them."""
NO_FILES = (
    "The worker changed no file, so its reply is the work. That is right for research, a plan or a review. "
    "If the task asks for files to be changed, it has not been done, whatever the reply says."
)
MAY_WRITE = "If the task does ask for files to be changed, change them all the same."
OUTCOMES = {
    "ungraded": "is UNGRADED",
    "sign_off": "needs the user's SIGN-OFF",
    "unsure": "needs the user's DECISION",
}
SIGN_OFF = (
    "This is no failure: the work changes what existing tests expect, which only the user can accept. "
    "Show them those changes. Do not approve it, undo it or delegate it again."
)
ASK = "Put that question to the user. Do not answer it, approve the work or delegate it again."
FOR_THE_USER = {"sign_off": SIGN_OFF, "unsure": ASK}
"""What the parent is told of a handoff that is no failure, by its cause."""
EDITS_STAY = "Any edits are still in the checkout."
NO_JUDGE = "it changed no file, and the workflow has no judge to read its report"
CUT_SHORT = "The subagent ended before its work was graded."
NOT_DELEGATED = "The last attempt failed, and the task was not delegated again."
BAD_TOKEN = "Its prompt holds a task token that is unknown or has been used."
LOST_TASK = "Its task is no longer in the store, which was pruned or deleted meanwhile."
NO_TRANSCRIPT = "The subagent's transcript, {}, cannot be read or holds no task."
OUT_OF_TIME = (
    "Grading took longer than the hook may. Allow more with "
    "`orchestrator install claude-code --timeout 3600`, or a larger number."
)


def critique(log: TaskLog) -> str:
    failed = log.history[-2]
    assert failed.grade
    return (
        f"orchestrator: attempt {failed.number} did not pass the project's gate. Mend everything below, then "
        f"give your whole final report again, since it replaces the last.\n\n{failed.grade.critique}"
    )


def passed(agent: Subagent, log: TaskLog) -> str:
    what = "its changes" if log.history[-1].kind == "patch" else "its report (it changed no file)"
    basis = f"with a score of {log.score:g}" if log.judged else "with no judge"
    result = "; ".join(filter(None, (basis, proof(log.proved), sureness(log.confidence))))
    news = f"subagent {agent.id} passed the gate on {what}, {result}. Task: {log.id}."
    return "\n".join([news, *caveats(log.history[-1].grade)])


def not_graded(agent: Subagent, why: str) -> str:
    return f"the work of subagent {agent.id} is UNGRADED: {why}. Do not report it as checked."


def handed_off(agent: Subagent, log: TaskLog, edits: str, store: Location) -> tuple[str, str]:
    """For the parent, and for the user."""
    outcome = OUTCOMES.get(log.cause or "", "did NOT pass")
    place = "in the inbox" if log.state is State.HANDOFF else log.state
    news = (
        f"task {log.id} {outcome}, and is {place}. {log.reason}\n{edits}\n"
        f"See: {store.command('log', log.ref)}"
    )
    if advice := FOR_THE_USER.get(log.cause or ""):
        news += f"\nTo accept it: {store.command('approve', log.ref)}"
        return f"{news}\n{advice}", news
    return f"{news}\nDo not rely on subagent {agent.id}'s work or delegate it again. Tell the user.", news


def set_aside(ref: str, attempt: int, restored: list[str], left: list[str], store: Location) -> str:
    lines: list[str] = []
    if restored:
        lines.append(f"Its edits are set aside, and these files restored: {listed(restored)}.")
    if left:
        lines.append(f"Its edits stay in these, which someone else has changed too: {listed(left)}.")
    return "\n".join(
        [
            *lines,
            f"To get its edits: {store.command('output', ref, '--attempt', str(attempt))} | git apply",
            f"For a copy with both versions: {store.command('checkout', ref, 'DIR')}. "
            "There, `git restore .` gives the files as they were before.",
        ]
    )


def escalation(agent: Subagent, log: TaskLog) -> tuple[str, str]:
    """For the parent, and for the user."""
    news = f"task {log.id} did NOT pass in {counted(log.attempts, 'attempt')}"
    return (
        f"{news}, whatever subagent {agent.id} reported. Delegate it again now: start a new subagent with "
        f"the Agent tool, with this token as its whole prompt:\n{_marked(agent)}\n"
        f"It will be run on {_model(log)} and given the task and its failure history.",
        f"{news}. It is to be delegated again, to {_model(log)}.",
    )


def delegation(agent: Subagent, log: TaskLog) -> dict[str, Any]:
    """The Agent tool's input for the next rung. Nothing that the parent wrote gets into its prompt."""
    parts = [log.history[-1].prompt, *([] if agent.files else [MAY_WRITE]), _marked(agent)]
    kind = "general-purpose" if agent.type == "fork" else agent.type  # A fork keeps its parent's model.
    return {"prompt": "\n\n".join(parts), "model": _model(log), "subagent_type": kind}


def _marked(agent: Subagent) -> str:
    return f"[orchestrator-task:{agent.token}]"


def _model(log: TaskLog) -> str:
    return next((name for name in MODELS if name in log.history[-1].worker), MODELS[0])
