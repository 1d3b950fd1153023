"""Drawing a sample of accepted work, and recording labels."""

import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

from orchestrator.journal.commit import Commit
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Sampled
from orchestrator.model.history import History
from orchestrator.reports.audits import Audits

SAMPLE_SIZE = 72
"""The fewest labels that can show a rate under 5%."""


@dataclass(frozen=True, slots=True)
class Draw:
    """A sample that is yet to be recorded. Each run of the population has a part, even an empty one."""

    id: str
    tasks: list[TaskRef]
    parts: dict[RunRef, Sampled]

    def record(self, commit: Commit) -> None:
        for run, event in self.parts.items():
            commit.note_run(run, event)


def draw(audits: Audits, size: int | None, by: str, command: str | None = None) -> Draw:
    """Choose `size` gate-accepted tasks, or all. A person is not given the same population's pieces again."""
    if size is not None and size < 1:
        raise OrchestratorError(f"The sample size is {size}. It must be 1 or more.")
    if not audits.accepted:
        raise OrchestratorError(
            "There is no gate-accepted work to audit here. Work that a person approved is not the gate's, "
            "and work that was carried over is audited with the run that made it."
        )
    sizes = Counter(work.task.run for work in audits.accepted.values())
    population = {run.key: count for run, count in sizes.items()}
    earlier = (each for each in audits.samples.values() if each.sizes == population and not each.command)
    taken = set() if command else {name for sample in earlier for name in sample.drawn}
    left = [work.task for name, work in audits.accepted.items() if name not in taken]
    # With none left, the sample is everything, which has its labels already.
    left, size = (left, size) if left else ([work.task for work in audits.accepted.values()], None)
    tasks = random.SystemRandom().sample(left, min(size or len(left), len(left)))
    name, chosen = os.urandom(6).hex(), defaultdict(list)
    for task in tasks:
        chosen[task.run].append(task.id)
    parts = {
        run: Sampled(audit=name, by=by, population=count, tasks=tuple(chosen[run]), command=command)
        for run, count in sizes.items()
    }
    return Draw(name, tasks, parts)


def audited_work(journal: Journal, task: TaskRef) -> tuple[TaskRef, History, Artifact]:
    """What the gate accepted for a task, in the run that made it."""
    history = journal.history(task)
    if history.accepted_by != "gate":
        standing = "was approved by a person" if history.accepted_by else f"is {history.state}"
        raise OrchestratorError(f"{task.id} {standing}. Only work that the gate accepted is audited.")
    if history.carried_from:
        for maker in journal.index.refs("r.id = ? AND t.id = ?", (history.carried_from, task.id)):
            return audited_work(journal, maker)
    assert history.accepted and history.accepted.artifact
    return task, history, history.accepted.artifact
