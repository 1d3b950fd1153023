"""Turns artifacts into numbered lines for a page, with findings in place."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from orchestrator.model.artifact import Artifact
from orchestrator.model.attempt import Attempt
from orchestrator.model.base import digest
from orchestrator.model.grade import Finding
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import binary_note, image_type, lines_of, readable
from orchestrator.system.secrets import mask

if TYPE_CHECKING:
    from unidiff.patch import Hunk

MOST_LINES = 3000
"""The most lines shown of one file. More would slow the browser, and a diff is quadratic at worst."""
MOST_IMAGE_BYTES = 10_000_000
"""The most image bytes shown for one attempt. They are inside the page, which is sent on each change."""
Kind = Literal["same", "added", "removed", "note"]
_SIGNS: dict[str, Kind] = {" ": "same", "+": "added", "-": "removed"}
_PLACE = re.compile(r"(.*?)(?:[:#]\s*L?|[:,]?\s*\(?\blines? )(\d{1,9})(?:\s*-\s*L?(\d{1,9}))?", re.IGNORECASE)
_PLACE_LIMIT = 500
HASH_SHOWN = 12

GAP = "⋯"
_HEADER = re.compile(r"(?m)^(?:diff --git |--- \"a/|\+\+\+ \"b/|(?:rename|copy) (?:from|to) ).*")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_OCTALS = re.compile(r"(?:\\[23][0-7]{2})+|\\(.)")


@dataclass(slots=True)
class Line:
    """One displayed line. `number` is its number in the new file, so a removed line has none."""

    text: str
    number: int | None = None
    kind: Kind = "same"
    flagged: bool = False
    findings: list[Finding] = field(default_factory=list)


@dataclass(slots=True)
class FileView:
    """One file as it is displayed: its lines, or an image."""

    name: str
    lines: list[Line]
    image: str | None = None
    """A `data:` address."""

    def shown(self) -> Iterator[Line]:
        """The first lines, and any later one that a finding names."""
        yield from self.lines[:MOST_LINES]
        if rest := self.lines[MOST_LINES:]:
            yield Line(f"{len(rest):,} more lines. `orchestrator checkout` has the whole file.", kind="note")
            yield from (line for line in rest if line.findings)


def numbered(task: TaskSpec, artifact: Artifact) -> list[FileView]:
    """An artifact's files as numbered lines, without findings."""
    read = _hunks if artifact.kind == "patch" else _whole
    images = dict(_images(artifact.files))
    return [
        FileView(name, list(read(lines)), images.get(name))
        for name, lines in lines_by_file(task, artifact).items()
    ]


def reference(task: TaskSpec) -> FileView | None:
    """What the judge was given to compare the work with."""
    if task.reference is None:
        return None
    return numbered(task, Artifact(kind="files", hash="", files={"reference": task.reference}))[0]


def given(task: TaskSpec) -> list[FileView]:
    """The files that the worker was given."""
    return numbered(task, Artifact(kind="files", hash="", files=task.files))


def annotated(task: TaskSpec, attempt: Attempt) -> tuple[list[FileView], list[Finding]]:
    """An attempt's files with the judge's findings in place, and the findings that name no line of them."""
    views = numbered(task, attempt.artifact) if attempt.artifact else []
    findings = attempt.grade.findings if attempt.grade else ()
    judged = (each for each in findings if not each.dimension.startswith(("check:", "rule:")))
    return views, [finding for finding in judged if not _attach(finding, views)]


def lines_by_file(task: TaskSpec, artifact: Artifact) -> dict[str, list[str]]:
    if artifact.kind == "text":
        return {task.output_name: lines_of(mask(artifact.text, work=True))}
    if artifact.kind == "files":
        files = {name: lines_of(mask(file_text(data), work=True)) for name, data in artifact.files.items()}
        return files | {name: ["(deleted)"] for name in artifact.deleted}
    files = {}
    patch = mask(plain_names(artifact.patch.decode(errors="replace")), work=True)
    for part in re.split("(?m)^diff --git ", patch)[1:]:
        names, *lines = part.removesuffix("\n").split("\n")
        if "GIT binary patch" in lines:
            lines[lines.index("GIT binary patch") :] = [f"(binary, patch {digest(part)[:HASH_SHOWN]})"]
        moved = (line.split(" ", 2)[2] for line in lines if line.startswith(("rename to ", "copy to ")))
        name = next(moved, names[len(names) // 2 :].removeprefix(" b/"))  # Else it is `a/NAME b/NAME`.
        files.setdefault(name, []).extend(line.removesuffix("\r") for line in lines if line[:6] != "index ")
    return files


def plain_names(patch: str) -> str:
    """A patch to be read, not applied: the file names that git quotes are spelt as the user knows them."""

    def character(found: re.Match[str]) -> str:
        if found[1]:
            return found[1] if found[1] in '"\\' else found[0]
        return bytes(int(each, 8) for each in found[0].split("\\")[1:]).decode(errors="replace")

    def header(line: re.Match[str]) -> str:
        return _QUOTED.sub(lambda name: _OCTALS.sub(character, name[1]), line[0])

    return _HEADER.sub(header, patch) if patch.startswith("diff --git ") else patch


def _images(files: dict[str, bytes]) -> Iterator[tuple[str, str]]:
    """Yield a `data:` address for each image. SVG can hold a script, so it is shown as text instead."""
    room = MOST_IMAGE_BYTES
    for name, data in files.items():
        if (kind := image_type(data)) and len(data) <= room:
            room -= len(data)
            yield name, f"data:{kind};base64,{base64.b64encode(data).decode()}"


def described(data: bytes) -> str:
    """A one-line description of a binary file, with its hash."""
    return f"({binary_note(data)}, SHA-256 {digest(data)[:HASH_SHOWN]})"


def file_text(data: bytes) -> str:
    """A file's text, or a description if it is binary."""
    text = readable(data)
    return described(data) if text is None else text


def _whole(lines: list[str]) -> Iterator[Line]:
    return (Line(text, number) for number, text in enumerate(lines, 1))


def parse_hunks(diff: list[str]) -> tuple[list[str], list["Hunk"]]:
    """The remarks, such as a change of mode, and the hunks of one file's part of a patch."""
    from unidiff.patch import PatchSet

    # It gets no `diff --git` line, which it misreads where a name holds " b/".
    remarks = [line for line in diff if line[:1].isalpha() or line.startswith("(")]
    body = [f"{line}\n" for line in diff if line not in remarks]
    return remarks, [hunk for file in PatchSet(body) for hunk in file]


def _hunks(diff: list[str]) -> Iterator[Line]:
    remarks, hunks = parse_hunks(diff)
    yield from (Line(remark, kind="note") for remark in remarks)
    for at, hunk in enumerate(hunks):
        if at:
            yield Line(GAP, kind="note")
        for line in hunk:
            yield Line(line.value[:-1], line.target_line_no, _SIGNS.get(line.line_type, "note"))


def located(location: str) -> tuple[str, int, int] | None:
    """The file, first line and last line that a finding's location names. None if it names no line."""
    if not (place := _PLACE.match(location[:_PLACE_LIMIT])):
        return None
    return place[1].strip("` ").removeprefix("./"), int(place[2]), int(place[3] or place[2])


def _attach(finding: Finding, views: list[FileView]) -> bool:
    """Attach a finding to the last line that it names. False unless one file matches its location."""
    if not (place := located(finding.location)):
        return False
    name, first, last = place
    named = [view for view in views if view.name == name]
    named = named or [view for view in views if not name or view.name.endswith(f"/{name}")]
    if len(named) != 1:
        return False
    lines = [line for line in named[0].lines if line.number and first <= line.number <= last]
    for line in lines:
        line.flagged = True
    if lines:
        lines[-1].findings.append(finding)
    return bool(lines)
