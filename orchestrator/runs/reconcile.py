"""Makes a run agree with its input: adds tasks, revises those that changed, and drops those that are gone."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.journal.commit import Commit
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.pruning import pruned_decisions
from orchestrator.loading.task_list import TaskList
from orchestrator.loop.decisions import reopen_dependants
from orchestrator.loop.inputs import accepted_inputs
from orchestrator.loop.machine import advance
from orchestrator.model import event as e
from orchestrator.model.history import History
from orchestrator.model.identity import hash_of_task
from orchestrator.model.status import BUDGET_USD, SETTLED, State
from orchestrator.project import Project
from orchestrator.runs import changes
from orchestrator.runs.homes import Homes
from orchestrator.runs.scripts import Scripts

Prospect = Literal["done", "recheck", "to do"]


@dataclass(frozen=True, slots=True)
class Input:
    """What a command was given to run."""

    task_list: TaskList
    source: e.Source
    homes: Homes
    is_whole: bool
    """It has every task of its files."""
    fresh: bool = False

    def tasks(self) -> Iterator[e.Created]:
        scripts = Scripts(self.homes.project.root)
        return (e.Created.of(each.task, each.workflow, scripts.of(each.task)) for each in self.task_list)

    def home(self) -> RunRef | None:
        return None if self.fresh else self.homes.run_for(self.task_list)

    def other_runs(self, run: RunRef | None) -> list[RunRef]:
        return [each for each in self.homes.index.runs_of(self.homes.names) if each != run]


@dataclass(slots=True)
class Reconciled:
    """What became of a run."""

    run: RunRef
    is_new: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    """How many tasks were `added`, `edited`, `to recheck` or `dropped`."""
    own: set[TaskRef] = field(default_factory=set)
    """The input's tasks."""
    has_others: bool = False
    """The run also holds tasks that are not the input's."""
    busy: list[str] = field(default_factory=list)
    """Tasks that have changed, and that another process is working on."""
    is_partial: bool = False
    """Some task is in the middle of paid work, and is to be looked at again when that ends."""


def reconcile(
    journal: Journal, given: Input, budget: float | None, driver: str | None, run: RunRef | None = None
) -> Reconciled:
    """Find or start the input's run, and make it agree with the input, in one transaction."""

    def work(commit: Commit) -> Reconciled:
        commit.lock()
        home = run or given.home()
        started = e.RunStarted(source=given.source, budget_usd=budget or BUDGET_USD, fresh=given.fresh)
        result = Reconciled(home or commit.start_run(started), is_new=not home)
        _Reconciler(journal, commit, given, result).reconcile()
        if home:
            _note_changes(journal, commit, given.source, budget, result)
        if driver:
            commit.set_driver(result.run, driver)
        return result

    return journal.commit(work)


def _note_changes(
    journal: Journal, commit: Commit, source: e.Source, budget: float | None, result: Reconciled
) -> None:
    """Record a new source or budget. Where nobody chose a budget, new work gets the default one anew."""
    run = result.run
    limit, spent, _ = journal.index.funds(run)
    if source != source_of(journal, run):
        commit.change_run(run, e.RunChanged(source=source))
    if budget is not None:
        commit.change_run(run, e.RunChanged(budget_usd=budget))
    elif result.counts and limit < spent + BUDGET_USD and has_default_budget(journal, run):
        commit.change_run(run, e.RunChanged(budget_usd=round(spent + BUDGET_USD, 2), by_default=True))


def source_of(journal: Journal, run: RunRef) -> e.Source:
    events = (entry.event for entry in reversed(journal.entries(run)))
    return next(
        each.source for each in events if isinstance(each, e.RunStarted | e.RunChanged) and each.source
    )


def has_default_budget(journal: Journal, run: RunRef) -> bool:
    entries = journal.entries(run)
    [started] = e.events_of(e.RunStarted, entries)
    was_chosen = any(each.budget_usd and not each.by_default for each in e.events_of(e.RunChanged, entries))
    return started.budget_usd == BUDGET_USD and not was_chosen


class _Reconciler:
    def __init__(self, journal: Journal, commit: Commit, given: Input, result: Reconciled) -> None:
        self._journal, self._index, self._commit = journal, journal.index, commit
        self._given, self._result, self._run = given, result, result.run
        self._other_runs = given.other_runs(result.run)
        self._may_copy = not given.fresh and self._index.count_runs() > 1
        self._revised: dict[TaskRef, bool] = {}
        """Whether each starts again. The others are only rechecked."""

    def reconcile(self) -> None:
        given, result, run = self._given, self._result, self._run
        known, pruned = self._index.forms(run), pruned_decisions(self._index, given.homes.names)
        needed: set[str] = set()
        for now in given.tasks():
            task, form = known.pop(now.task.id, (None, None))
            if now.task.needs and form != now.form and not result.is_new:
                needed.update(now.task.needs)
            if task is None:
                task = self._add(now)
            elif form != now.form:
                self._update(task, now)
            if pruned and (decision := pruned.get((task.id, hash_of_task(now.task)))):
                self._uphold(task, now, decision)
            result.own.add(task)
        self._recheck_mended(needed)
        self._reopen_dependants()
        names = dict.fromkeys([*given.homes.existing(self._index.inputs(run)), *given.homes.names])
        covers = given.is_whole and bool(names) and names.keys() == set(given.homes.names)
        left = [task for task, _ in known.values() if not self._index.is_dropped(task)]
        if covers:
            for task in left:
                _record(self._commit, task, (e.Dropped(), None))
                result.counts["dropped"] += 1
        result.has_others = bool(left) and not covers
        self._commit.take_up(run, list(names))
        for other in self._other_runs:
            is_replaced = covers and names.keys() >= set(given.homes.existing(self._index.inputs(other)))
            self._commit.supersede(other, run, whole=is_replaced)

    def _add(self, now: e.Created) -> TaskRef:
        homes = self._given.homes
        found = self._may_copy and homes.earlier(now.task.id, now.fingerprint, self._other_runs)
        if not found:
            self._result.counts["added"] += 1
            return self._commit.add_task(self._run, now)
        earlier, is_same = found
        task = self._commit.copy_task(self._run, earlier, supersede=is_same)
        self._update(task, now, is_copy=True)
        return task

    def _update(self, task: TaskRef, now: e.Created, *, is_copy: bool = False) -> None:
        history, commit, result = self._journal.history(task), self._commit, self._result
        steps = changes.steps_for(history, now, accepted_inputs(self._journal, task.run, history.latest))
        if is_copy and history.accepted and not self._index.has_needs_met(task):
            steps = [(e.Revised(**dict(now), reason="work that it needs may change"), "revise")]
        if steps and commit.has_live_owner(task):
            result.is_partial = True
            if any(not isinstance(event, e.Moved) for event, _ in steps):
                result.busy.append(task.id)
            return
        if steps:
            history = _record(commit, task, *steps)
        if any(trigger == "revise" for _, trigger in steps):
            self._revised[task] = not history.rechecking
            result.counts["to recheck" if history.rechecking else "edited"] += 1
        is_behind = changes.is_behind(history)
        result.is_partial |= is_behind
        commit.set_form(task, None if is_behind else now.form)

    def _uphold(self, task: TaskRef, now: e.Created, decision: e.Decided) -> None:
        """Give a task the decision that it had when its run was pruned."""
        self._commit.forget_pruned(task.id, hash_of_task(now.task))
        if not self._given.fresh:
            _revise(self._commit, task, "it was given up in a run that has been pruned", (decision, "uphold"))
            self._revised[task] = True

    def _recheck_mended(self, needed: set[str]) -> None:
        """Mended work fits a branch. A recheck puts it on the start, where other tasks can build on it."""
        for task in filter(None, (self._index.task_in(self._run, name) for name in sorted(needed))):
            attempt = self._journal.history(task).accepted
            if attempt and attempt.was_mended and not attempt.rechecked and task in self._result.own:
                _revise(self._commit, task, "another task builds on its mended work")
                self._revised[task] = False

    def _reopen_dependants(self) -> None:
        """Recheck accepted work that was built on a revised task. Other such work waits for the outcome."""
        commit, result = self._commit, self._result
        for task in (task for task, starts_again in self._revised.items() if starts_again):
            reopen_dependants(commit, task, f"it needs {task.id}, which starts again")
        rechecked = [task for task, starts_again in self._revised.items() if not starts_again]
        for task in commit.dependants(*rechecked):
            history = self._journal.history(task)
            if history.accepted and task in result.own:
                _revise(commit, task, "work that it needs is being rechecked")
            elif history.accepted or history.baseline:
                commit.set_form(task, None)
                result.is_partial |= history.due


def prospects(project: Project, given: Input, run: RunRef | None) -> Iterator[tuple[str, Prospect]]:
    """What `reconcile` would leave each task to do. Nothing is written."""
    index, other_runs = given.homes.index, given.other_runs(run)
    known, may_copy = index.forms(run) if run else {}, not given.fresh and index.count_runs() > 0
    pruned = {} if given.fresh else pruned_decisions(index, given.homes.names)
    for now in given.tasks():
        if pruned and (now.task.id, hash_of_task(now.task)) in pruned:
            yield now.task.id, "done"
            continue
        task, form = known.get(now.task.id, (None, None))
        if task is None and may_copy:
            found = given.homes.earlier(now.task.id, now.fingerprint, other_runs)
            task = found[0] if found else None
        if task is None:
            yield now.task.id, "to do"
        elif form == now.form and index.task_status(task).state in (*SETTLED, State.HANDOFF):
            yield now.task.id, "done"
        else:
            journal = project.journal
            history = journal.history(task)
            for step in changes.steps_for(history, now, accepted_inputs(journal, task.run, history.latest)):
                advance(history, *step)
            yield now.task.id, _prospect(history)


def _prospect(history: History) -> Prospect:
    if history.state in (*SETTLED, State.HANDOFF):
        return "done"
    return "recheck" if history.rechecking else "to do"


def reload_run(journal: Journal, given: Input, run: RunRef, source: e.Source) -> Reconciled:
    """Give each unsettled task its edited form. New ones join, unless `source` chose only some."""

    def work(commit: Commit) -> Reconciled:
        commit.lock()
        result, known = Reconciled(run), journal.index.forms(run)
        for now in given.tasks():
            if now.task.id not in known:
                if not source.only and source.limit is None:
                    commit.add_task(run, now)
                    result.counts["added"] += 1
                continue
            task, _ = known[now.task.id]
            history = journal.history(task)
            if history.state not in SETTLED and (event := changes.reloaded(history, now)):
                _record_unless_busy(commit, task, [(event, "reload")], result)
        commit.change_run(run, e.RunChanged(source=source))
        return result

    return journal.commit(work)


def recheck_scripts(journal: Journal, run: RunRef) -> Reconciled:
    """Recheck or grade again the work of the tasks whose scripts have changed."""
    scripts, result = Scripts(journal.location.root), Reconciled(run)
    named = ((task, json.loads(hashes)) for task, hashes in journal.index.scripts(run))
    stale = [task for task, hashes in named if scripts.hashes(hashes) != hashes]

    def work(commit: Commit) -> None:
        for task in stale:
            history = journal.history(task)
            now = e.Created.of(history.latest, history.workflow, scripts.of(history.latest))
            _record_unless_busy(commit, task, changes.steps_for(history, now, {}), result)
            if history.accepted:
                reopen_dependants(
                    commit, task, f"it needs {task.id}, which is being rechecked", accepted=True
                )

    if stale:
        journal.commit(work)
    return result


def _record_unless_busy(commit: Commit, task: TaskRef, steps: list[changes.Step], result: Reconciled) -> None:
    """A live owner's paid call would be lost."""
    if commit.has_live_owner(task):
        result.busy.append(task.id)
    elif steps:
        history = _record(commit, task, *steps)
        result.counts["to recheck" if history.rechecking else "edited"] += 1


def _record(commit: Commit, task: TaskRef, *steps: changes.Step) -> History:
    """Take the task over and record these steps. Gives its history after them."""
    claim = commit.seize(task)
    commit.append(claim, [advance(claim.history, *step) for step in steps])
    return claim.history


def _revise(commit: Commit, task: TaskRef, reason: str, *then: changes.Step) -> None:
    """Queue the task again, unedited."""
    claim = commit.seize(task)
    steps: list[changes.Step] = [(claim.history.as_revised(reason), "revise"), *then]
    commit.append(claim, [advance(claim.history, *step) for step in steps])
