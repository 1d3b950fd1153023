"""Draws random samples of gate-accepted work, records their labels, and computes the wrong-accept rate."""

import os
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import computed_field

from orchestrator.journal.commit import Commit
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.scans import Moment, Scan
from orchestrator.measure.intervals import interval
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import Record
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Labelled, Sampled
from orchestrator.model.history import History
from orchestrator.model.status import RunName, TaskName
from orchestrator.project import Project
from orchestrator.runs.handoffs import person
from orchestrator.workspace.secrets import mask

SAMPLE_SIZE = 72
"""The fewest labels that can show a rate under 5%."""


class Piece(Record):
    """One task's gate-accepted work, with its current audit label, if any."""

    ref: str
    """`RUN/ID`."""
    artifact_hash: str
    pending: bool
    good: bool | None = None
    """None if it was skipped or has no label. In a sample, it then counts as wrong."""
    by: str | None = None
    command: str | None = None
    note: str | None = None
    timed_out: bool = False


class WrongAccepts(Record):
    """How many of the `audited` tasks are not labelled good, and the exact 95% interval of that share."""

    audited: int
    wrong: int
    low: float
    high: float


class Audit(Record):
    """A random sample of gate-accepted work, with its labels so far."""

    id: str
    population: int
    """The gate-accepted tasks that it was drawn from."""
    command: str | None
    pieces: tuple[Piece, ...]

    @property
    def pending(self) -> tuple[Piece, ...]:
        return tuple(piece for piece in self.pieces if piece.pending)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def wrong_accepts(self) -> WrongAccepts | None:
        return wrong_accepts(self.pieces)


@dataclass(frozen=True, slots=True)
class Accepted:
    """A task that the gate accepted, and that an audit may therefore draw."""

    task: TaskRef
    artifact_hash: str
    score: float


@dataclass(slots=True)
class Sample:
    """Tasks drawn with equal chances from one population."""

    sizes: dict[int, int] = field(default_factory=dict)
    """The population, by run. Acceptance is final, so a run's count says which tasks those were."""
    drawn: dict[tuple[int, str], int] = field(default_factory=dict)
    """By run and id, the key of the event that drew the task."""
    command: str | None = None
    draws: int = 1

    @property
    def population(self) -> int:
        return sum(self.sizes.values())

    @property
    def exhaustive(self) -> bool:
        return len(self.drawn) == self.population

    def add(self, other: "Sample") -> None:
        self.sizes |= {run: max(size, self.sizes.get(run, 0)) for run, size in other.sizes.items()}
        self.drawn |= other.drawn
        self.draws += other.draws


class Audits:
    """Reads the samples, labels and gate-accepted tasks of the scanned runs from the journal.

    The part of a random sample that falls in some runs is a random sample of those runs.
    """

    def __init__(self, scan: Scan) -> None:
        self.samples: dict[str, Sample] = defaultdict(Sample)
        self._first_drawn: dict[tuple[int, str], int] = {}
        for key, run, _, event in scan.events(Sampled, of_tasks=False):
            sample = self.samples[event.audit]
            sample.sizes[run], sample.command = event.population, event.command
            for task in event.tasks:
                sample.drawn[run, task] = key
                self._first_drawn.setdefault((run, task), key)
        self._labels: dict[tuple[int, str], list[tuple[int, Labelled]]] = defaultdict(list)
        for key, _, task_key, label in scan.events(Labelled, of_tasks=True) if self.samples else ():
            self._labels[task_key, label.artifact_hash].append((key, label))
        self._taken_back = scan.no_longer_standing()
        # A plan or a draft is not handed back, so it is not audited.
        phases = {(run, needed) for run, needed, task in scan.needs() if needed.startswith(f"{task}/")}
        self.accepted = {
            (task.run.key, task.id): Accepted(task, artifact, score)
            for task, artifact, score in scan.accepted_by_gate()
            if (task.run.key, task.id) not in phases
        }

    def audit(self, name: str) -> Audit:
        sample = self.samples[name]
        pieces = tuple(self.pieces(sample))
        return Audit(id=name, population=sample.population, command=sample.command, pieces=pieces)

    def unfinished(self, command: str | None) -> Audit | None:
        """The first audit, by that command or by a person, that has pieces still to label."""
        audits = (self.audit(name) for name, sample in self.samples.items() if sample.command == command)
        return next((audit for audit in audits if audit.pending), None)

    def pieces(self, sample: Sample) -> Iterator[Piece]:
        for name, drawn_at in sample.drawn.items():
            work = self.accepted[name]
            # A label from before any draw was hand-picked.
            given = self._labels.get((work.task.key, work.artifact_hash), ())
            labels = [(key, label) for key, label in given if key > self._first_drawn[name]]
            # A command may have been mended since it last ran, so its audit takes no label over.
            pending = not any(key > drawn_at if sample.command else not each.command for key, each in labels)
            pending &= work.task.key not in self._taken_back
            standing = _standing([label for _, label in labels])
            said: dict[str, Any] = dict(standing) if standing else {"artifact_hash": work.artifact_hash}
            yield Piece(ref=str(work.task), pending=pending, **said)

    def pools(self) -> list[Sample]:
        """Merge the samples that stay unbiased together: those of one population, and exhaustive ones.

        The largest population is first. Labels do not affect the order.
        """
        alike: dict[frozenset[tuple[int, int]], Sample] = defaultdict(lambda: Sample(draws=0))
        for sample in self.samples.values():
            alike[frozenset(sample.sizes.items())].add(sample)
        whole = Sample(draws=0)
        for pool in alike.values():
            if pool.exhaustive:
                whole.add(pool)
        pools = [pool for pool in (whole, *(p for p in alike.values() if not p.exhaustive)) if pool.drawn]
        return sorted(pools, key=lambda pool: (pool.population, len(pool.drawn)), reverse=True)


def _standing(labels: list[Labelled]) -> Labelled | None:
    """The latest label, except that no command clears work that a person last called bad."""
    personal = [label for label in labels if label.command is None]
    if personal and personal[-1].good is False:
        return personal[-1]
    return labels[-1] if labels else None


def wrong_accepts(pieces: Sequence[Piece]) -> WrongAccepts | None:
    """The wrong-accept rate, or None with no label. Pending work raises only the interval's upper end."""
    if all(piece.good is None for piece in pieces):
        return None
    wrong = sum(not piece.good for piece in pieces)
    waiting = sum(piece.pending and piece.good is None for piece in pieces)
    low, high = interval(wrong - waiting, len(pieces))[0], interval(wrong, len(pieces))[1]
    return WrongAccepts(audited=len(pieces), wrong=wrong, low=low, high=high)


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
    """Choose `size` gate-accepted tasks at random, or all. A person is not given the same ones again."""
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
    if history.carried_from and (maker := journal.index.named(history.carried_from, task.id)):
        return audited_work(journal, maker)
    assert history.accepted and history.accepted.artifact
    return task, history, history.accepted.artifact


class Exhibit(Record):
    """What a person needs to label a piece. The gate's opinion is left out, since it would sway them."""

    ref: str
    prompt: str
    row: dict[str, Any] | None
    criteria: tuple[str, ...]
    context: dict[str, str]
    work: str
    artifact_hash: str


def audit(project: Project, run: RunName | None, since: Moment, until: Moment, sample: int | None) -> Audit:
    scan = Scan(project.index, run, since, until)
    audits = Audits(scan)
    if unfinished := audits.unfinished(None):
        return unfinished
    drawn = draw(audits, SAMPLE_SIZE if sample is None else sample, person())
    project.journal.commit(drawn.record)
    return Audits(scan).audit(drawn.id)


def pending(project: Project, run: RunName | None, since: Moment, until: Moment) -> tuple[Piece, ...]:
    unfinished = Audits(Scan(project.index, run, since, until)).unfinished(None)
    return unfinished.pending if unfinished else ()


def exhibit(project: Project, task: TaskName) -> Exhibit:
    ref = project.index.task(task)
    ref, history, artifact = audited_work(project.journal, ref)
    return Exhibit(
        ref=str(ref),
        prompt=history.task.prompt,
        row=history.task.row,
        criteria=history.task.criteria,
        context=history.task.context,
        work=artifact.content().decode(errors="replace"),
        artifact_hash=artifact.hash,
    )


def label(project: Project, task: TaskName, good: bool | None, note: str | None, by: str | None) -> Piece:
    if not isinstance(good, bool | None):
        raise OrchestratorError(f"good is {good!r}. Give True, False, or None to skip.")
    ref = project.index.task(task)
    ref, _, artifact = audited_work(project.journal, ref)
    label = Labelled(artifact_hash=artifact.hash, good=good, by=by or person(), note=note and mask(note))
    project.journal.note(ref, label)
    return Piece(ref=str(ref), pending=False, **dict(label))


def check_share(name: str, value: float, example: float) -> None:
    if not 0 < value < 1:
        raise OrchestratorError(f"{name} is {value:g}. Give a share between 0 and 1, such as {example:g}.")
