"""The actions that a page can post: decide on a task, resume a run, label work, or draw an audit sample."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from orchestrator.model.base import Record, Text
from orchestrator.model.errors import OrchestratorError
from orchestrator.web.state import WebState


class Decision(Record):
    """A decision on a task. It is refused unless the task still stands as the page showed it.

    That is at that `handoff` or, with none, accepted at that `attempt`.
    """

    action: Literal["approve", "reject", "retry"]
    task: Text
    handoff: int | None
    attempt: int | None = None
    words: Text = ""

    def do(self, state: WebState) -> str:
        api, words, log = state.api, self.words.strip() or None, state.api.log(self.task)
        said = {"approve": "Approved ", "reject": "Rejected ", "retry": "Retrying "}[self.action] + log.id
        if self.handoff is None and (self.attempt is None or self.attempt != log.accepted_attempt):
            raise OrchestratorError(f"Cannot {self.action} {log.id}: it has changed since you looked.")
        if self.action == "approve":
            api.approve(log, attempt=self.attempt, note=words, handoff=self.handoff)
            if log.run in state.interrupted():
                said += f". Other tasks can start now: {state.command('resume', log.run)}"
        elif self.action == "reject":
            api.reject(log, note=words, handoff=self.handoff)
        else:
            state.drive(log.run, lambda: api.aretry(log, guidance=words, handoff=self.handoff))
        state.changed(log.ref)
        return said


class Resume(Record):
    action: Literal["resume"]
    run: Text
    budget: float | None = None
    reload: bool = False

    def do(self, state: WebState) -> str:
        budget = None if self.budget == state.budget(self.run) else self.budget
        state.drive(self.run, lambda: state.api.aresume(self.run, budget=budget, reload=self.reload))
        state.changed()
        return f"Resumed run {self.run}"


class Label(Record):
    """An audit label. `seen` is how many the page showed, so that nobody replaces one unseen."""

    action: Literal["good", "bad", "skip"]
    task: Text
    seen: int | None = None
    words: Text = ""

    def do(self, state: WebState) -> str:
        good = None if self.action == "skip" else self.action == "good"
        piece = state.api.label(self.task, good, note=self.words.strip() or None, seen=self.seen)
        state.changed()
        state.labelled = piece
        name = self.task.split("/", 1)[-1]
        said = f"Skipped {name}" if good is None else f"Labelled {name} {self.action}"
        return said + (f". That replaces {piece.replaced.words}" if piece.replaced else "")


class DrawSample(Record):
    action: Literal["draw"]
    run: Text = ""
    sample: int

    def do(self, state: WebState) -> str:
        audit = state.api.audit(self.run or None, sample=self.sample)
        state.changed()
        if audit.pending:
            return f"{len(audit.pending)} to label"
        left = f"{len(audit.skipped)} skipped, still to label" if audit.skipped else "it has its labels"
        return f"All accepted work has been drawn already: {left}"


Action = Decision | Resume | Label | DrawSample
ACTION: TypeAdapter[Action] = TypeAdapter(Annotated[Action, Field(discriminator="action")])
