"""Draws random samples of gate-accepted work, records their labels, and computes the wrong-accept rate."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pydantic import computed_field

from orchestrator.journal.commit import Commit
from orchestrator.journal.index import RunRef, TaskRef
from orchestrator.journal.journal import Journal
from orchestrator.journal.scans import Accepted, Scan
from orchestrator.measure.intervals import interval
from orchestrator.model.base import Record
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.event import Graded, Labelled, Sampled, standing_label
from orchestrator.model.history import History
from orchestrator.model.status import TaskName
from orchestrator.project import Project
from orchestrator.reports.diffs import file_text, plain_names
from orchestrator.runs.decisions import person
from orchestrator.system.secrets import mask

SAMPLE_SIZE = 72
"""The fewest labels that can show a rate under 5%."""
LARGEST_SAMPLE = 1_000_000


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
    replaced: Labelled | None = None
    """From `label`: the label that this one has taken the place of."""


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

    @property
    def skipped(self) -> tuple[Piece, ...]:
        return tuple(piece for piece in self.pieces if piece.good is None and not piece.pending)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def wrong_accepts(self) -> WrongAccepts | None:
        return wrong_accepts(self.pieces)


@dataclass(slots=True)
class Sample:
    """Tasks drawn with equal chances from one population."""

    sizes: dict[int, int] = field(default_factory=dict)
    """The population, by run. A first pass counts for good, so a count says which tasks those were."""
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
    """Reads the samples of the scanned runs, with the tasks that they drew and their labels.

    The part of a random sample that falls in some runs is a random sample of those runs.
    """

    def __init__(self, scan: Scan) -> None:
        self.samples: dict[str, Sample] = defaultdict(Sample)
        self._first_drawn: dict[tuple[int, str], int] = {}
        self.drawn: dict[tuple[int, str], Accepted] = {}
        for key, run, _, event in scan.samples():
            sample = self.samples[event.audit]
            sample.sizes[run], sample.command = event.population, event.command
            self.drawn |= {(run, work.task.id): work for work in scan.accepted(run, event.tasks)}
            for task in event.tasks:
                sample.drawn[run, task] = key
                self._first_drawn.setdefault((run, task), key)
        self._labels: dict[tuple[int, str], list[tuple[int, Labelled]]] = defaultdict(list)
        for key, _, task_key, label in scan.labels():
            self._labels[task_key, label.artifact_hash].append((key, label))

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
            work = self.drawn[name]
            # A label from before any draw was hand-picked.
            given = self._labels.get((work.task.key, work.artifact_hash), ())
            labels = [(key, label) for key, label in given if key > self._first_drawn[name]]
            # A command may have been mended since it last ran, so its audit takes no label over.
            pending = not any(key > drawn_at if sample.command else not each.command for key, each in labels)
            standing = standing_label([label for _, label in labels])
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


def draw(scan: Scan, audits: Audits, size: int | None, by: str, command: str | None = None) -> Draw:
    """Choose `size` gate-accepted tasks at random, or all. A person is not given the same ones again."""
    if size is not None and not 1 <= size <= LARGEST_SAMPLE:
        raise OrchestratorError(f"The sample size is {size}. It must be from 1 to {LARGEST_SAMPLE:,}.")
    if not (sizes := scan.population()):
        raise OrchestratorError(
            "There is no gate-accepted work to audit here. Work that a person approved is not the gate's, "
            "and work that came from another run is audited with the run that made it."
        )
    population = {run.key: count for run, count in sizes.items()}
    earlier = (each for each in audits.samples.values() if each.sizes == population and not each.command)
    taken = set() if command else {name for sample in earlier for name in sample.drawn}
    if len(taken) >= sum(sizes.values()):  # With none left, the sample is all, which has its labels already.
        taken, size = set(), None
    left = (task for task in scan.shuffled() if task.run in sizes and (task.run.key, task.id) not in taken)
    tasks = list(islice(left, size))
    name, chosen = os.urandom(6).hex(), defaultdict(list)
    for task in tasks:
        chosen[task.run].append(task.id)
    # A run that is still going may have accepted more since it was counted.
    sizes |= {run: len(ids) for run, ids in chosen.items() if len(ids) > sizes[run]}
    parts = {
        run: Sampled(audit=name, by=by, population=count, tasks=tuple(chosen[run]), command=command)
        for run, count in sizes.items()
    }
    return Draw(name, tasks, parts)


def audited_work(journal: Journal, task: TaskRef, work_hash: str | None = None) -> tuple[TaskRef, History]:
    """The work to audit: the task in the run that made it, and its history up to the gate's pass.

    With `work_hash`, it is that work. Otherwise it is the task's present work, or the work that the gate
    first accepted if a sample still waits for its label or if no accepted work stands.
    """
    history = journal.history(task)
    passes = gate_passes(history)
    if len(passes) > 1 and work_hash is None and _awaits_label(journal, task):
        passes = passes[-1:]
    if not passes:
        standing = "was approved by a person" if history.accepted_by else f"is {history.state}"
        raise OrchestratorError(f"{task.id} {standing}. Only work that the gate accepted is audited.")
    found = next((each for each in passes if work_hash in (None, each.accepted_work().hash)), None)
    if found is None:
        raise OrchestratorError(f"The work of {task.id} was replaced while you looked. Read it again.")
    assert found.accepted
    maker = journal.index.named(found.carried_from, task.id) if found.carried_from else None
    if maker and (theirs := journal.history(maker).accepted) and theirs.name == found.accepted.name:
        return audited_work(journal, maker)
    return task, found


def gate_passes(history: History) -> list[History]:
    """A history for each piece of work to label: what the gate's pass holds for now, then its first pass.

    A sample draws the first pass, so taking work back neither hides it nor keeps it from its label.
    """
    passes = {history.accepted_work().hash: history} if history.accepted_by == "gate" else {}
    for count, entry in enumerate(history.entries, 1):
        if isinstance(entry.event, Graded) and entry.event.grade is history.first_grade:
            passes.setdefault(entry.event.grade.artifact_hash, History.of(history.entries[:count]))
    return list(passes.values())


def _awaits_label(journal: Journal, task: TaskRef) -> bool:
    audits = Audits(Scan(journal.index, task.run.id))
    pieces = (piece for sample in audits.samples.values() for piece in audits.pieces(sample))
    return any(piece.ref == str(task) and (piece.pending or piece.good is None) for piece in pieces)


class Exhibit(Record):
    """What a person needs to label a piece. The gate's opinion is left out, since it would sway them."""

    ref: str
    prompt: str
    row: dict[str, Any] | None
    criteria: tuple[str, ...]
    context: dict[str, str]
    work: str
    artifact_hash: str
    files: dict[str, str] = {}
    """Those that the worker was given."""
    labels: int = 0
    """How many it has had. `label` takes this as `seen`."""


def audit(project: Project, scan: Scan, sample: int | None) -> Audit:
    audits = Audits(scan)
    if unfinished := audits.unfinished(None):
        return unfinished
    drawn = draw(scan, audits, SAMPLE_SIZE if sample is None else sample, person())
    project.journal.commit(drawn.record)
    return Audits(scan).audit(drawn.id)


def exhibit(project: Project, task: TaskName) -> Exhibit:
    ref, history = audited_work(project.journal, project.index.task(task))
    artifact = history.accepted_work()
    return Exhibit(
        ref=str(ref),
        prompt=history.task.prompt,
        row=history.task.row,
        criteria=history.task.criteria,
        context=history.task.context,
        work=plain_names(artifact.content().decode(errors="replace")),
        artifact_hash=artifact.hash,
        files={name: file_text(data) for name, data in history.task.files.items()},
        labels=len(project.journal.history(ref).labels(artifact.hash)),
    )


def label(
    project: Project,
    task: TaskName,
    good: bool | None,
    note: str | None,
    by: str | None,
    seen: int | None,
    work_hash: str | None,
) -> Piece:
    if not isinstance(good, bool | None):
        raise OrchestratorError(f"good is {good!r}. Give True, False, or None to skip.")
    ref, history = audited_work(project.journal, project.index.task(task), work_hash)
    artifact = history.accepted_work()
    label = Labelled(artifact_hash=artifact.hash, good=good, by=by or person(), note=note and mask(note))

    def work(commit: Commit) -> Labelled | None:
        commit.note(ref, [label])  # First, since it locks the task. A refusal undoes it.
        *earlier, _ = commit.history(ref).labels(artifact.hash)
        if seen is not None and len(earlier) > seen:
            raise OrchestratorError(
                f"While you looked, {ref.id} got {earlier[-1].words}. Yours was not recorded. "
                "Label it again to replace that."
            )
        return standing_label(earlier)

    return Piece(ref=str(ref), pending=False, replaced=project.journal.commit(work), **dict(label))


def check_share(name: str, value: float, example: float) -> None:
    if not 0 < value < 1:
        raise OrchestratorError(f"{name} is {value:g}. Give a share between 0 and 1, such as {example:g}.")
