"""Converts a worker's reply or files into an artifact, and an artifact back into files."""

import json
from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from orchestrator.git.start import Start
from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.model.base import digest
from orchestrator.model.task import TaskSpec
from orchestrator.system.files import FILE, PROGRAM, Edits, FileEntry

_TEXTS = WeakValueDictionary[tuple[str, str], FileChange]()
"""The texts that a gate holds as files. Their checks share those bytes, which may be many."""


def given(task: TaskSpec) -> Edits:
    """The task's own files."""
    return {name: FileEntry.of(data) for name, data in task.files.items()}


def as_change(task: TaskSpec, text: str) -> FileChange:
    """A text as the one new file that it stands for."""
    key = task.output_name, text
    return _TEXTS.get(key) or _TEXTS.setdefault(key, FileChange(task.output_name, None, text.encode()))


def edits_of(task: TaskSpec, artifact: Artifact) -> Edits:
    """The files that `artifact` writes or deletes, apart from those in its patch."""
    if artifact.kind == "text":
        return {task.output_name: FileEntry.of(as_change(task, artifact.text).after or b"")}
    modes = dict.fromkeys(artifact.executable, PROGRAM)
    written = {name: FileEntry(modes.get(name, FILE), data) for name, data in artifact.files.items()}
    return {**dict.fromkeys(artifact.deleted), **written}


def of_files(task: TaskSpec, edits: Edits) -> Artifact | None:
    """The artifact for the files of a folder, or None if they are the task's own, unchanged."""
    own = given(task)
    changed = {name: entry for name, entry in sorted(edits.items()) if entry and entry != own.get(name)}
    deleted = _deleted(task, edits)
    if not changed and not deleted:
        return None
    contents = [(name, entry.mode, digest(entry.data)) for name, entry in changed.items()]
    return Artifact(
        kind="files",
        hash=digest(json.dumps([contents, deleted])),
        files={name: entry.data for name, entry in changed.items()},
        executable=tuple(name for name, entry in changed.items() if entry.mode == PROGRAM),
        deleted=deleted,
    )


def as_text(task: TaskSpec, artifact: Artifact) -> Artifact:
    """Turn `artifact` into a text artifact, if it is only a text saved under the task's output name."""
    with suppress(KeyError, UnicodeDecodeError):
        text = Artifact.of_text(artifact.files[task.output_name].decode())
        if edits_of(task, text) == edits_of(task, artifact):
            return text
    return artifact


async def of_patch(task: TaskSpec, start: Start, edits: Edits) -> Artifact:
    """The artifact for `edits` to the start. A task file is in the patch only if it was edited."""
    own, deleted = given(task), _deleted(task, edits)
    work = {name: entry for name, entry in edits.items() if name not in own or entry not in (own[name], None)}
    tree, patch = await start.pack(work)
    # The tree cannot show that a task file is gone, yet that is other work, with another grade.
    identity = digest(json.dumps([tree, deleted])) if deleted else tree
    return Artifact(kind="patch", hash=identity, patch=patch, deleted=deleted)


def _deleted(task: TaskSpec, edits: Mapping[str, FileEntry | None]) -> tuple[str, ...]:
    return tuple(sorted(name for name in task.files if name in edits and edits[name] is None))
