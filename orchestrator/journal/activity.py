"""What a busy task is doing: its latest steps, and the checkpoint of its worker's edits.

Neither is an event. Old steps are dropped and a checkpoint is overwritten, so a long session adds little.
"""

import io
from collections.abc import Iterable

import zstandard

from orchestrator.journal.commit import Claim, Commit
from orchestrator.journal.database import NANO
from orchestrator.journal.index import TaskRef, timestamp
from orchestrator.journal.streams import FAST_COMPRESSION, Query, insert_data
from orchestrator.model.artifact import Artifact
from orchestrator.model.event import Drafted
from orchestrator.model.history import History
from orchestrator.model.status import WORKING, TaskStep

STEPS_KEPT = 200
_OF_TASK = "WHERE run = ? AND task = ?"


def add_steps(commit: Commit, task: TaskRef, steps: Iterable[tuple[float, float, float, str]]) -> None:
    """Store steps, each as its time, the seconds and the dollars so far, and its text."""
    key = task.run.key, task.key
    sql = "INSERT INTO steps (run, task, at, seconds, spent, text) VALUES (?, ?, ?, ?, ?, ?)"
    for at, seconds, usd, text in steps:
        commit.execute(sql, (*key, at, seconds, round(usd * NANO), text))
    too_old = f"SELECT key FROM steps {_OF_TASK} ORDER BY key DESC LIMIT 1 OFFSET {STEPS_KEPT}"
    commit.execute(f"DELETE FROM steps {_OF_TASK} AND key <= ({too_old})", (*key, *key))


def read_steps(query: Query, task: TaskRef, after: int = 0) -> tuple[TaskStep, ...]:
    sql = f"SELECT key, at, seconds, spent, text FROM steps {_OF_TASK} AND key > ? ORDER BY key"
    return tuple(
        TaskStep(number, timestamp(at), text, seconds, spent / NANO)
        for number, at, seconds, spent, text in query(sql, (task.run.key, task.key, after))
    )


def epochs(query: Query, keys: Iterable[int]) -> dict[int, int]:
    """The epoch of each of these tasks. An owner whose claim has another must let go."""
    return dict(query(f"SELECT key, epoch FROM tasks WHERE key IN ({', '.join(map(str, keys))})", ()))


def set_checkpoint(commit: Commit, claim: Claim, edits: Drafted | None) -> None:
    """Replace or remove a task's checkpoint, unless the task has passed to another owner."""
    if not commit.is_held(claim):
        return
    key = claim.task.run.key, claim.task.key
    commit.execute(f"DELETE FROM checkpoints {_OF_TASK}", key)
    if edits:
        insert_data(commit.executemany, "checkpoints", [(*key, _pack(edits))])


def settle_checkpoint(commit: Commit, task: TaskRef, history: History, *, after_crash: bool = False) -> None:
    """Record a task's checkpoint as an event, so that its attempt goes on from those edits.

    After a crash, an agent whose turns are recorded replays them, and one that does not report its tool calls
    starts again, since a script may not be able to go on from half of its work.
    """
    if not (attempt := history.open_attempt):
        return
    edits = read_checkpoint(commit.query, task, history)
    commit.execute(f"DELETE FROM checkpoints {_OF_TASK}", (task.run.key, task.key))
    if edits and not (after_crash and (attempt.replayable("worker") or edits.artifact.tool_calls is None)):
        commit.note(task, [edits])
        history.apply(edits)


def read_draft(query: Query, task: TaskRef, history: History) -> Artifact | None:
    """The latest work of a task that is busy or waits for an answer."""
    if not (history.state in WORKING or history.question):
        return None
    if (edits := read_checkpoint(query, task, history)) and not edits.artifact.empty:
        return edits.artifact
    return next((attempt.work for attempt in reversed(history.standing) if attempt.work), None)


def read_checkpoint(query: Query, task: TaskRef, history: History) -> Drafted | None:
    """The edits of the attempt that is being made, as they were last seen."""
    attempt = history.open_attempt
    if attempt is None or attempt.artifact:
        return None
    for (data,) in query(f"SELECT data FROM checkpoints {_OF_TASK}", (task.run.key, task.key)):
        edits = _unpack(data)
        if edits.attempt == attempt.number:
            return edits
    return None


class _Parts(list[bytes]):
    """The large values of a checkpoint, by position. Inside its JSON, each would be copied several times."""

    def put(self, data: bytes | str) -> int:
        self.append(data.encode() if isinstance(data, str) else data)
        return len(self) - 1

    def get(self, position: int) -> bytes:
        return self[position]


def _pack(edits: Drafted) -> bytes:
    """A line with the sizes of the large values, then those, then the event's JSON, all compressed."""
    parts, packed = _Parts(), io.BytesIO()
    event = edits.model_dump_json(context=parts).encode()
    sizes = b" ".join(b"%d" % len(part) for part in parts)
    with zstandard.ZstdCompressor(FAST_COMPRESSION).stream_writer(packed, closefd=False) as writer:
        for part in (sizes, b"\n", *parts, event):
            writer.write(part)
    return packed.getvalue()


def _unpack(data: bytes) -> Drafted:
    with io.BufferedReader(zstandard.open(io.BytesIO(data))) as reader:
        parts = _Parts(reader.read(int(size)) for size in reader.readline().split())
        return Drafted.model_validate_json(reader.read(), context=parts)
