"""Finds the code or the JSON in a reply that also holds prose or other code."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import PurePosixPath

from orchestrator.model.agent import ToolCall
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import scrub
from orchestrator.model.errors import UnusableWork
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import without_reasoning
from orchestrator.system.files import WORK_BYTES
from orchestrator.workspace.workspace import Workspace

PROSE_SUFFIXES = ("", ".md", ".markdown", ".mdx", ".rst", ".adoc", ".txt")
LEAD_IN = 200
"""How far above a block its file's name may stand."""
MOST_FENCES = 2000
"""A reply with more is not searched for its work."""

_FENCE = re.compile(r"^([ \t>]*(?:(?:[-*+]|\d+[.)]) +)?)(`{3,}|~{3,})([^`\n]*)$", re.MULTILINE)
_GLUED_FENCE = re.compile(r"(?<=[^\s`]) ?(```\w*)(?=\s*?$)", re.MULTILINE)
_CODE_LINE = re.compile(
    r"""^(#!|//|/\*|<[!?]|<\w+ \S+=|<(html|div|pre)>|"{3}|'{3}|import \w|from \S+ import |def \w|class \w)"""
    r"""|^(?! *([-*]|\d+\.) ).*[{;=(\[]\s*$|(= *(`|\w?"{3})|^\s+"{3}.*)\s*$""",
    re.MULTILINE,
)
_DEFINITION = re.compile(r"\b(def|function|func|fn|class) (?![Tt]est)\w|^(export|module\.exports)\b", re.M)
_JSON_START = re.compile(r"""\{\s*["}]|\[\s*["{[]|(?:^|(?<=: ))\[(?![^\]\n]*\]([(:]| +\w))""", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Block:
    """A fenced block, with what follows its opening fence and the last line before that."""

    text: str
    info: str
    lead_in: str


async def artifact_of(
    workspace: Workspace,
    text: str,
    files: Mapping[str, bytes] = {},
    tool_calls: tuple[ToolCall, ...] | None = None,
) -> Artifact:
    """What a worker left in its workspace, or else the work in its reply. Raises UnusableWork."""
    artifact = await workspace.snapshot(text, files, tool_calls)
    if artifact.kind != "text":
        return artifact
    return Artifact.of_text(reply_text(workspace.task, text), tool_calls)


def reply_text(task: TaskSpec, text: str) -> str:
    """The work that a reply holds. Code and JSON are taken out of what surrounds them."""
    if len(text) > WORK_BYTES:
        raise UnusableWork(f"the reply has {len(text):,} characters, and the limit is {WORK_BYTES:,}")
    return str(scrub(_extract(task, without_reasoning(text))))


def _extract(task: TaskSpec, reply: str) -> str:
    """The work in a reply. Prose stays whole, and so does a reply that is itself the code or the JSON."""
    suffix = PurePosixPath(task.output or "").suffix.lower()
    has_fields = task.json_schema is not None or (bool(task.required_fields) and task.type != "document")
    plain = suffix in ("", ".txt")
    wants_json = suffix == ".json" or (plain and (has_fields or task.type == "api_response"))
    if suffix in PROSE_SUFFIXES and not (wants_json or (plain and task.type == "code")):
        return reply
    # Only a reply with no proper block is mended: a fence may share its line, or the last one be missing.
    mended = _GLUED_FENCE.sub(r"\n\1", reply).removesuffix("\n") + "\n```"
    blocks = list(_blocks(reply)) or [block for block in _blocks(mended) if block.info]
    work = max(reversed(blocks), key=lambda block: _rank(task, block, wants_json)).text if blocks else reply
    if not (suffix == ".json" or (plain and has_fields)) or _is_json(work):
        return work
    # Of several values, none is picked: the gate then tells the worker that the reply is not JSON.
    return values.pop() if len(values := _json_values(reply)) == 1 else work


def _blocks(reply: str) -> Iterator[Block]:
    """The outermost fenced blocks, without their indentation. A reply that is itself code has none."""
    fences = list(islice(_FENCE.finditer(reply), MOST_FENCES + 1))
    if not 0 < len(fences) <= MOST_FENCES or _CODE_LINE.search(reply[: fences[0].start()]):
        return
    opened: list[re.Match[str]] = []
    for fence in fences:
        if opened and (not fence[2].startswith(opened[0][2]) or len(fence[1]) > len(opened[0][1]) + 3):
            continue
        if not opened or fence[3].strip():
            opened.append(fence)
            continue
        opening = opened.pop()
        if not opened:
            margin = rf"(?m)^[ \t>]{{0,{len(opening[1])}}}"
            text = reply[opening.end() + 1 : fence.start()]
            above = reply[max(opening.start() - LEAD_IN, 0) : opening.start()].rstrip().rpartition("\n")[2]
            flush = not opening[1] or re.search(r"(?m)^[^ \t>\n]", text)
            yield Block(text if flush else re.sub(margin, "", text), opening[3].strip(), above)


def _rank(task: TaskSpec, block: Block, wants_json: bool) -> tuple[int, ...]:
    """How well a block fits as the task's output, by the surest sign first."""
    if wants_json:
        required = task.json_schema.get("required", ()) if isinstance(task.json_schema, dict) else ()
        fields = [*required, *(path.partition(".")[0] for path in task.required_fields)]
        size = 0 if fields else len(block.text)  # Of two with the fields, the first is a draft or a pattern.
        return _is_json(block.text), all(f'"{name}"' in block.text for name in fields), size
    output = PurePosixPath(task.output or "")
    language = re.split(r"[^\w+#-]", block.info.lower())[0]
    fits = language in (output.suffix[1:], *_languages(output.name)) or not language
    stem = re.escape(output.stem or "\0")
    shows_use = re.search(
        rf"""\A\s*(\$|>>>) |^(from|import) {stem}\b|["']\./{stem}(\.\w+)?["']""", block.text, re.M
    )
    names = re.findall(rf"[\w.-]+{re.escape(output.suffix)}\b", f"{block.lead_in} {block.info}", re.ASCII)
    named = bool(output.suffix and names) * (1 if output.name in names else -1)
    return fits, not shows_use, bool(language), named, bool(_DEFINITION.search(block.text)), len(block.text)


@lru_cache
def _languages(file_name: str) -> list[str]:
    """What a fence may call the language of that file."""
    from pygments.lexers import find_lexer_class_for_filename

    lexer = find_lexer_class_for_filename(file_name)
    return list(lexer.aliases) if lexer else []


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _json_values(reply: str) -> set[str]:
    """The objects and lists that stand in prose. None, if one is broken: its parts are no answer."""
    values, position = set(), 0
    while start := _JSON_START.search(reply, position):
        try:
            _, position = json.JSONDecoder().raw_decode(reply, start.start())
        except (ValueError, RecursionError):
            return set()
        values.add(reply[start.start() : position] + "\n")
    return values
