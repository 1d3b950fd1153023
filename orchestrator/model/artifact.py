"""What an attempt produced: the stored artifact, and the views of it that the gate's rules get."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from orchestrator.model.agent import ToolCall
from orchestrator.model.base import Blob, Record, Text, digest
from orchestrator.model.text import excerpt

LARGE_BYTES = 20_000_000
"""Work of this size takes turns wherever it is in memory twice."""


class Artifact(Record):
    """A text, a set of files, or a binary patch against the start of a repository task."""

    kind: Literal["text", "files", "patch"]
    hash: str
    """The SHA-256 of the text or the files, or the id of the git tree that the patch leads to."""
    text: Text = ""
    """For a text, the work. Otherwise the worker's report."""
    files: dict[str, Blob] = Field(default_factory=dict)
    """The files that the worker added or changed."""
    executable: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()
    """Task `files` that the worker removed."""
    patch: Blob = b""
    tool_calls: tuple[ToolCall, ...] | None = None
    """How it was made, for the rules. None when the worker does not say."""
    left_out: tuple[str, ...] = ()
    """What the worker changed and no patch can carry."""

    @classmethod
    def of_text(cls, text: str, tool_calls: tuple[ToolCall, ...] | None = None) -> "Artifact":
        return cls(kind="text", hash=digest(text), text=text, tool_calls=tool_calls)

    @property
    def empty(self) -> bool:
        if self.kind == "text":
            return not self.text or self.text.isspace()
        if self.kind == "files":
            return all(not content or content.isspace() for content in self.files.values())
        return not self.patch

    @property
    def omission(self) -> str:
        """A sentence that names `left_out`. Empty if there is none."""
        why = "as ignored by git, lent, made by setup, in a submodule or in Git LFS"
        return (
            f"Left out of the work, {why}: {excerpt(', '.join(self.left_out), 600)}" if self.left_out else ""
        )

    def content(self) -> bytes:
        """The work as one document: the text, the patch, the one file, or each file under its name."""
        if self.kind == "text":
            return self.text.encode()
        if self.kind == "patch":
            return self.patch
        if len(self.files) == 1:
            return next(iter(self.files.values()))
        return b"\n".join(b"==> %s <==\n%s" % (name.encode(), data) for name, data in self.files.items())


@dataclass(frozen=True, slots=True, weakref_slot=True)
class FileChange:
    """One file of the work. `before` is None for a new file, and `after` for a deleted one."""

    path: str
    before: bytes | None
    after: bytes | None


@dataclass(frozen=True, slots=True)
class Work:
    """One attempt's work, as a rule sees it."""

    task_id: str
    text: str
    """The worker's reply: the work itself, or its report where it wrote files."""
    changes: tuple[FileChange, ...]
    """Each file's `path`, and its bytes `before` and `after`. A reply that is the work is one new file."""
    tool_calls: tuple[ToolCall, ...] | None
    """Each call's `name`, `input`, `command` and `writes`. None when the worker does not report them."""
