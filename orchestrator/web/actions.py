"""The actions that a page can post: decide on a handoff, label work, or draw an audit sample."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from orchestrator.model.base import Record, Text
from orchestrator.web.state import WebState


class Decision(Record):
    """A decision on a handoff. `handoff` is the number that the page showed, so a stale one is refused."""

    action: Literal["approve", "reject", "retry"]
    task: Text
    handoff: int
    attempt: int | None = None
    words: Text = ""

    def do(self, state: WebState) -> str:
        words, name = self.words.strip() or None, self.task.split("/", 1)[-1]
        said = {"approve": "Approved ", "reject": "Rejected ", "retry": "Retrying "}[self.action] + name
        if self.action == "approve":
            [task] = state.api.approve(self.task, attempt=self.attempt, note=words, handoff=self.handoff)
            if any(not each.cause for each in state.api.tasks(task.run, state="queued")):
                said += f". Other tasks can start now: orchestrator resume {task.run}"
        elif self.action == "reject":
            state.api.reject(self.task, note=words, handoff=self.handoff)
        else:
            state.start_retry(self.task, words, self.handoff)
        state.changed(self.task)
        return said


class Label(Record):
    action: Literal["good", "bad", "skip"]
    task: Text
    words: Text = ""

    def do(self, state: WebState) -> str:
        good = None if self.action == "skip" else self.action == "good"
        state.api.label(self.task, good, note=self.words.strip() or None)
        state.changed()
        name = self.task.split("/", 1)[-1]
        return f"Skipped {name}" if good is None else f"Labelled {name} {self.action}"


class DrawSample(Record):
    action: Literal["draw"]
    run: Text = ""
    sample: int

    def do(self, state: WebState) -> str:
        audit = state.api.audit(self.run or None, sample=self.sample)
        state.changed()
        return f"{len(audit.pending)} to label" if audit.pending else "All accepted work has a label already"


Action = Decision | Label | DrawSample
ACTION: TypeAdapter[Action] = TypeAdapter(Annotated[Action, Field(discriminator="action")])
