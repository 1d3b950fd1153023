"""The actions that a page can post. Each carries what the page showed, and is refused if that has changed."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from orchestrator.model.base import Record, Text
from orchestrator.model.errors import OrchestratorError
from orchestrator.reports.wording import counted, dollars
from orchestrator.runs.drive import check_budget
from orchestrator.runs.limits import raise_task_budgets
from orchestrator.runs.start import reload_files
from orchestrator.web.state import WebState

Limit = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Decision(Record):
    """A decision on a task. `seen` is that of the log that the page showed."""

    action: Literal["approve", "reject", "retry", "cancel"]
    task: Text
    seen: Text
    attempt: int | None = None
    words: Text = ""

    def do(self, state: WebState) -> str:
        api, words, task = state.api, self.words.strip(), state.project.index.task(self.task)
        name, run = str(task), task.run.id
        match self.action:
            case "approve":
                api.approve(name, attempt=self.attempt, note=words or None, seen=self.seen)
                if run in state.interrupted():
                    return f"Approved {task.id}. Other tasks can start now: {state.command('resume', run)}"
                return f"Approved {task.id}"
            case "reject":
                api.reject(name, note=words or None, seen=self.seen)
                return f"Rejected {task.id}"
            case "cancel":
                api.cancel(name, note=words or None, seen=self.seen)
                return f"Cancelled {task.id}"
            case "retry":
                state.drive(run, lambda: api.aretry(name, guidance=words, seen=self.seen))
                return f"Sent your words to the worker of {task.id}" if words else f"Retrying {task.id}"


class Mark(Record):
    """Marks accepted work as reviewed, or takes the mark off. `seen` is the seal of the work on the page."""

    action: Literal["mark"]
    task: Text
    seen: Text
    reviewed: bool

    def do(self, state: WebState) -> str:
        task = state.api.mark(self.task, seen=self.seen, reviewed=self.reviewed)
        return f"Marked {task.id} as reviewed" if self.reviewed else f"Took the mark off {task.id}"


class Resume(Record):
    """`seen` is the run's budget on the page. The limits are for the tasks that their own budget stopped."""

    action: Literal["resume"]
    run: Text
    seen: float
    budget: float
    usd: Limit | None = None
    minutes: Limit | None = None
    tokens: Annotated[int, Field(gt=0)] | None = None
    reload: bool = False

    def do(self, state: WebState) -> str:
        if (now := state.budget(self.run)) != self.seen:
            raise OrchestratorError(
                f"Run {self.run} was not resumed: its budget was set to {dollars(now)} since you looked."
            )
        budget, run = None if self.budget == now else self.budget, state.project.index.run(self.run)
        check_budget(budget)
        if self.reload:  # First, since it may be refused, and would undo the limits.
            reload_files(state.project, run, reload=True, workflow=None)
        limits = self.model_dump(include={"usd", "minutes", "tokens"}, exclude_none=True)
        raise_task_budgets(state.project.journal, run, limits)
        state.drive(self.run, lambda: state.api.aresume(self.run, budget=budget))
        return f"Resumed run {self.run}, with a budget of {dollars(self.budget)}"


class CancelRun(Record):
    """Cancels a run's paused and unfinished tasks. `seen` is their stamp on the page."""

    action: Literal["stop"]
    run: Text
    seen: Text
    words: Text = ""

    def do(self, state: WebState) -> str:
        tasks, now = state.unfinished(self.run)
        if now != self.seen:
            raise OrchestratorError(
                f"Nothing was cancelled: run {self.run} has changed since you looked. "
                f"It now has {counted(len(tasks), 'unfinished task')}."
            )
        state.api.cancel(*tasks, note=self.words.strip() or None)
        return f"Cancelled {counted(len(tasks), 'task')}"


class Label(Record):
    """An audit label for the `work` with that hash. `seen` is how many labels the page showed."""

    action: Literal["good", "bad", "skip"]
    task: Text
    work: Text | None = None
    seen: int | None = None
    words: Text = ""

    def do(self, state: WebState) -> str:
        good = None if self.action == "skip" else self.action == "good"
        note = self.words.strip() or None
        piece = state.api.label(self.task, good, note=note, seen=self.seen, work=self.work)
        name = self.task.split("/", 1)[-1]
        said = f"Skipped {name}" if good is None else f"Labelled {name} {self.action}"
        return said + (f". That replaces {piece.replaced.words}" if piece.replaced else "")


class DrawSample(Record):
    action: Literal["draw"]
    run: Text = ""
    sample: int

    def do(self, state: WebState) -> str:
        audit = state.api.audit(self.run or None, sample=self.sample)
        if audit.pending:
            return f"{len(audit.pending)} to label"
        left = f"{len(audit.skipped)} skipped, still to label" if audit.skipped else "it has its labels"
        return f"All accepted work has been drawn already: {left}"


Action = Decision | Mark | Resume | CancelRun | Label | DrawSample
ACTION: TypeAdapter[Action] = TypeAdapter(Annotated[Action, Field(discriminator="action")])
