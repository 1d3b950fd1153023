"""Reads a worker's reply: finds the code or the JSON among its prose and its other code."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from orchestrator.model.agent import ToolCall
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import scrub
from orchestrator.model.errors import UnusableWork
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import without_reasoning
from orchestrator.system.files import WORK_BYTES
from orchestrator.workspace.workspace import Workspace

PROSE_SUFFIXES = ("", ".md", ".markdown", ".mdx", ".rst", ".adoc", ".txt")
PLAIN_SUFFIXES = ("", ".txt")
"""They name no language."""
MOST_FENCES = 2000
"""A reply with more is not searched for its work."""
CODE_INDENT = 4
"""A fence that is indented this far is part of the code."""
ESCAPE = "\uffff"
"""Hides an inner fence from the parser. Unicode sets this character aside for such uses."""

_FENCE = re.compile(r"(?P<margin>[ \t>]*(?:(?:[-*+]|\d+[.)]) +)?)(?P<marks>`{3,}|~{3,})(?P<info>[^`]*)")
_GLUED_FENCE = re.compile(r"(?<=[^\s`]) ?(```\w*)(?=\s*?$)", re.MULTILINE)
_CODE_LINE = re.compile(
    r"""^(#!|//|/\*|<[!?]|<\w+ \S+=|<(html|div|pre)>|"{3}|'{3}|import \w|from \S+ import |def \w|class \w)"""
    r"""|^(?! *([-*]|\d+\.) ).*[{;=(\[]\s*$|(= *(`|\w?"{3})|^\s+"{3}.*)\s*$""",
    re.MULTILINE,
)
_DEFINITION = re.compile(
    r"\b(?:def|function|func|fn|class) (?![Tt]est)(?:\([^()\n]*\) )?(\w+)"
    r"|^export (?:const|let|type|interface) (\w+)|^(module\.exports|export default|#!)",
    re.MULTILINE,
)
_IMPORT = re.compile(r"^(import \S|from \S+ import |.*\brequire\()", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)(#|//).*")
_ASSIGNMENT = re.compile(r"^(?:(?:const|let|var) )?(\w+) ?(?:=|:\s)", re.MULTILINE)
_JSON_START = re.compile(r"""\{\s*["}]|\[\s*["{[]|(?:^|(?<=: ))\[(?![^\]\n]*\]([(:]| +\w))""", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Block:
    """A fenced block, with what follows its opening fence and the last line of prose before that."""

    text: str
    info: str
    lead_in: str
    closed: bool

    @property
    def language(self) -> str:
        return re.split(r"[^\w+#-]", self.info.lower())[0]

    @property
    def defines(self) -> set[str]:
        """The names of its functions, classes and constants; without the first two, all that it assigns."""
        defined = {"".join(found) for found in _DEFINITION.findall(self.text)}
        assigned = set(_ASSIGNMENT.findall(self.text))
        return defined | set(filter(str.isupper, assigned)) if defined else assigned


class Fit(NamedTuple):
    """The signs that a block is the task's output, the surest first."""

    in_its_language: bool
    shows_no_use: bool
    names_a_language: bool
    named: int
    """1 if it is introduced by the output's name, -1 if by that of another file, and else 0."""
    has_definitions: bool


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
    """The work that a reply holds. Code and JSON are taken out of what surrounds them.

    Raises UnusableWork if it is too long, or if several of its blocks could each be the work.
    """
    if len(text) > WORK_BYTES:
        raise UnusableWork(f"the reply has {len(text):,} characters, and the limit is {WORK_BYTES:,}")
    return str(scrub(_extract(task, without_reasoning(text))))


def _extract(task: TaskSpec, reply: str) -> str:
    """The work in a reply. Prose stays whole, and so does a reply that is itself the code or the JSON."""
    suffix = PurePosixPath(task.output or "").suffix.lower()
    has_fields = task.json_schema is not None or (bool(task.required_fields) and task.type != "document")
    plain = suffix in PLAIN_SUFFIXES
    wants_json = suffix == ".json" or (plain and (has_fields or task.type == "api_response"))
    if suffix in PROSE_SUFFIXES and not (wants_json or (plain and task.type == "code")):
        return reply
    blocks = _blocks(reply)
    if wants_json and (documents := [block.text for block in blocks if _is_json(block.text)]):
        return _choose_json(task, documents)
    if suffix == ".json" or (plain and has_fields):
        # Of several values, none is picked: the gate then tells the worker that the reply is not JSON.
        if (blocks or not _is_json(reply)) and len(values := _json_values(reply)) == 1:
            return values.pop()
        return blocks[-1].text if blocks else reply
    return _choose_code(PurePosixPath(task.output or ""), blocks).text if blocks else reply


def _blocks(reply: str) -> list[Block]:
    """The fenced blocks. A reply that is itself code has none."""
    if not 0 < reply.count("```") + reply.count("~~~") <= MOST_FENCES:
        return []
    blocks = list(_parse(reply))
    if not any(block.closed for block in blocks):  # A fence may share its line with other text.
        blocks = list(_parse(_GLUED_FENCE.sub(r"\n\1", reply).removesuffix("\n") + "\n"))
    return [block for block in blocks if block.closed or block.info]


def _parse(reply: str) -> Iterator[Block]:
    from markdown_it import MarkdownIt

    lines = io.StringIO(reply, newline="").readlines()
    markdown = MarkdownIt("commonmark", {"html": False}).disable("inline")
    mended = list(_as_markdown(lines))
    fences = [
        (token, token.map) for token in markdown.parse("".join(mended)) if token.type == "fence" and token.map
    ]
    previous_end = 0
    for token, (start, end) in fences:
        if not previous_end and _CODE_LINE.search("".join(lines[:start])):
            return
        count = len(io.StringIO(token.content).readlines())
        if mended[start].startswith(token.markup):  # The parser would change its line ends.
            text = "".join(lines[start + 1 : start + 1 + count])
        else:  # The parser takes off a list's or a quote's margin.
            text = token.content.replace(ESCAPE, "")
        lead_in = "".join(lines[previous_end:start]).rstrip().rpartition("\n")[2]
        yield Block(text, token.info.strip(), lead_in, closed=end - start == count + 2)
        previous_end = end


def _as_markdown(lines: list[str]) -> Iterator[str]:
    """The lines for the parser, mended where models depart from Markdown.

    They nest fences of one length, and they indent a fence under a list item but not its code.
    """
    depth, marks, margin, flush = 0, "", 0, False
    for line, following in pairwise([*lines, ""]):
        fence = _FENCE.fullmatch(line)
        if fence and not depth:
            depth, marks, margin = 1, fence["marks"], len(fence["margin"])
            flush = fence["margin"].isspace() and bool(following[:1].strip())
            yield line.lstrip() if flush else line
        elif fence and fence["marks"].startswith(marks) and len(fence["margin"]) < margin + CODE_INDENT:
            depth += 1 if fence["info"].strip() else -1
            if depth:
                yield f"{fence['margin']}{ESCAPE}{fence['marks']}{fence['info']}"
            else:
                yield line.lstrip() if flush else line
        else:
            yield line


def _choose_code(output: PurePosixPath, blocks: list[Block]) -> Block:
    """The block that fits best, or a later version of it."""
    fits = {block: _fit(output, block) for block in blocks}
    best = max(blocks, key=fits.__getitem__)
    rivals = [
        block
        for block in blocks
        if fits[block] == fits[best]
        or (_could_be(fits[block]) and _alike(block, best))
        or (fits[block]._replace(has_definitions=True) == fits[best] and _stands_alone(output, block, best))
    ]
    _require_one([(block.text, block.defines) for block in rivals])
    return rivals[-1]


def _fit(output: PurePosixPath, block: Block) -> Fit:
    known = output.suffix not in PLAIN_SUFFIXES
    in_its_language = not known or block.language in ("", output.suffix[1:], *_languages(output.name))
    stem, name = re.escape(output.stem or "\0"), re.escape(output.name or "\0")
    use = (
        rf"""\A\s*(\$|>>>) |^(from|import) {stem}\b|["']\./{stem}(\.\w+)?["']|^(\w+ )?(\+x )?(\./)?{name}\b"""
    )
    files = re.findall(rf"[\w.-]+{re.escape(output.suffix)}\b", f"{block.lead_in} {block.info}", re.ASCII)
    named = 0
    if output.suffix and files:
        named = 1 if output.name in files else -1
    shows_use = re.search(use, block.text, re.MULTILINE)
    return Fit(
        in_its_language, not shows_use, bool(block.language), named, bool(_DEFINITION.search(block.text))
    )


def _could_be(fit: Fit) -> bool:
    return fit.in_its_language and fit.shows_no_use and fit.named >= 0


def _alike(block: Block, other: Block) -> bool:
    """Whether one may be a version of the other, though only one has a label."""
    if block.defines or other.defines:
        return bool(block.defines & other.defines)
    return block.language == other.language


def _stands_alone(output: PurePosixPath, script: Block, other: Block) -> bool:
    """Whether a block with no functions is a program in itself, and no use of the other or aid to it."""
    if script.language:
        is_code = script.language == other.language or output.suffix not in PLAIN_SUFFIXES
    else:  # It may be what the other prints.
        is_code = bool(_IMPORT.search(script.text))
    words = re.findall(r"\w+", _COMMENT.sub("", script.text))
    is_whole_file = other.text.startswith("#!")
    return is_code and bool(words) and not is_whole_file and other.defines.isdisjoint(words)


def _choose_json(task: TaskSpec, documents: list[str]) -> str:
    """The last that has the required fields: those before it are drafts or patterns."""
    required = task.json_schema.get("required", ()) if isinstance(task.json_schema, dict) else ()
    fields = [*required, *(path.partition(".")[0] for path in task.required_fields)]
    if fields:
        complete = [text for text in documents if all(f'"{name}"' in text for name in fields)]
        return (complete or documents)[-1]
    _require_one([(text, _keys(json.loads(text))) for text in documents])
    return documents[-1]


def _keys(value: object) -> set[str]:
    """The keys of an object, or of the objects in a list."""
    items = value if isinstance(value, list) else [value]
    return {key for item in items if isinstance(item, dict) for key in item}


def _require_one(rivals: list[tuple[str, set[str]]]) -> None:
    """Raise UnusableWork unless the last text repeats each other one, or defines all that it does."""
    last_text, last_names = rivals[-1]
    if not all(text == last_text or (names and names <= last_names) for text, names in rivals):
        raise UnusableWork(
            f"the reply has {len(rivals)} blocks that could each be the work. Give all of it in one block"
        )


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
