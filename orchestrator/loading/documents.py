"""YAML, JSON, JSON Lines and Markdown, read into values that know their file and line."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from orchestrator.loading.problems import LinedDict, LinedList, Place, Problems, quote
from orchestrator.loading.sources import (
    BOM,
    CHARACTERS_PER_VALUE,
    MAX_ALIASED,
    MAX_DEPTH,
    TOO_DEEP,
    read_lines,
    read_text,
    shown,
)
from orchestrator.model.errors import InputError, OrchestratorError

MERGE_KEY = "<<"
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,300})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]{0,300})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
JSON_LINES = (".jsonl", ".ndjson")
MARKDOWN = (".md", ".markdown")
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TAGS = frozenset({None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool"))})
_JSON_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[][{}\n]|[^][{}\s,:"]+')
_OPENING = re.compile(r"\s*---[ \t]*\n")
_FRONT_MATTER = re.compile(rf"\A({_OPENING.pattern}.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_NUMBER_SIGN = re.compile(r" #\d")
_KEEP_NUMBER = "Quote a text that holds ` #`, or put a space after the `#` of a comment"
_FENCE = "```"
_UNFENCE = "Remove the code fence around it"
_YAML_HINTS = {
    "nesting depth": f"It is {TOO_DEEP}",
    "tab character": "Indent with spaces",
    "mapping values are not allowed": "Quote a text that holds `: `, or check the indentation",
    "cannot start any token": "Indent with spaces, not tabs, and quote a text that starts with @, % or `",
    "escape": "Inside double quotes a backslash escapes; use single quotes",
}


class Bare(str):
    """A scalar without quotes. It stays as typed until a key says that it is a number or a switch."""

    __slots__ = ()


def typed(value: Any, depth: int = 0) -> Any:
    """Free-form data as JSON would read it: `3` and `true` get their types, `no` and `010` stay text."""
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(value, Mapping):
        return {str(key): typed(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed(item, depth + 1) for item in value]
    if not isinstance(value, Bare):
        return value
    if _INTEGER.fullmatch(value):
        return int(value)
    return float(value) if _DECIMAL.fullmatch(value) else _BOOLEANS.get(value.lower(), str(value))


@dataclass(slots=True)
class _Node:
    value: Any
    line: int
    anchor: str | None = None
    size: int = 1
    height: int = 0
    key: "_Node | None" = None
    """In an open mapping, the key that waits for its value."""


class Tree:
    """Builds one file's documents from parser events, with line numbers and YAML aliases resolved."""

    def __init__(self, file: Place, problems: Problems) -> None:
        self.documents: list[Place] = []
        self._file, self._problems = file, problems
        self._open: list[_Node] = []
        self._anchors: dict[str, _Node] = {}
        self._aliased = 0

    def refusal(self, line: int, message: str) -> InputError:
        return InputError([self._place(line).say(message)])

    def scalar(self, value: str | None, line: int, anchor: str | None = None) -> None:
        self._attach(_Node(value, line, anchor, 1 + len(value or "") // CHARACTERS_PER_VALUE))

    def begin(self, value: LinedDict | LinedList, line: int, anchor: str | None = None) -> None:
        if len(self._open) >= MAX_DEPTH:
            raise self.refusal(line, TOO_DEEP)
        self._open.append(_Node(value, line, anchor, height=1))

    def end(self) -> None:
        node = self._open.pop()
        if isinstance(node.value, LinedDict) and MERGE_KEY in node.value:
            self._merge(node.value)
        self._attach(node)

    def alias(self, anchor: str, line: int) -> None:
        node = self._anchors.get(anchor)
        if node is None:
            raise self.refusal(line, f"no finished value has the anchor &{anchor}. If this is text, quote it")
        self._aliased += node.size
        if self._aliased > MAX_ALIASED:
            raise self.refusal(
                line, f"aliases expand past the limit of {MAX_ALIASED:,} values. Use `defaults`"
            )
        if len(self._open) + node.height > MAX_DEPTH:
            raise self.refusal(line, TOO_DEEP)
        self._attach(_Node(node.value, line, None, node.size, node.height))

    def _place(self, line: int, value: Any = None) -> Place:
        return Place(self._file.source, self._file.folder, value, line)

    def _attach(self, node: _Node) -> None:
        if node.anchor:
            self._anchors[node.anchor] = node
        if not self._open:
            if node.value is not None:
                self.documents.append(self._place(node.line, node.value))
            return
        parent = self._open[-1]
        parent.size += node.size
        parent.height = max(parent.height, node.height + 1)
        if isinstance(parent.value, LinedList):
            parent.value.append(node.value)
            parent.value.lines.append(node.line)
        elif parent.key is None:
            parent.key = node
        else:
            self._set(parent.value, parent.key, node.value)
            parent.key = None

    def _set(self, mapping: LinedDict, key: _Node, value: Any) -> None:
        if not isinstance(key.value, str | None):
            raise self.refusal(key.line, "a key must be text. If this is a text in braces, quote it")
        name = "null" if key.value is None else str(key.value)
        if name in mapping:
            message = f"the key {quote(name)} is given twice (first on line {mapping.lines[name]}). Keep one"
            self._problems.add(self._place(key.line), message)
        else:
            mapping[name], mapping.lines[name] = value, key.line

    def _merge(self, mapping: LinedDict) -> None:
        merged = mapping.pop(MERGE_KEY)
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, LinedDict):
                raise self.refusal(mapping.lines[MERGE_KEY], "`<<` takes a mapping, such as `<<: *name`")
            for key, value in source.items():
                if key not in mapping:
                    mapping[key], mapping.lines[key] = value, source.lines[key]


def read_documents(path: Path, problems: Problems) -> list[Place]:
    """The documents of a JSON or YAML file."""
    file = Place(shown(path), path.parent)
    parse = parse_json if path.suffix.lower() == ".json" else parse_yaml
    return parse(read_text(path), file, problems)


def read_document(path: Path, problems: Problems) -> Place:
    """The one document of a JSON or YAML file. An empty file holds an empty mapping."""
    documents = read_documents(path, problems)
    if len(documents) > 1:
        raise InputError([documents[1].say("a second document starts here. Remove the `---` above it")])
    return documents[0] if documents else Place(shown(path), path.parent, {}, 1)


def parse_yaml(text: str, file: Place, problems: Problems) -> list[Place]:
    tree = Tree(file, problems)
    cut = {number: line for number, line in enumerate(text.split("\n")) if _NUMBER_SIGN.search(line)}
    try:
        for event in yaml.parse(text, Loader=_PARSER):
            _feed(tree, event)
            if cut and isinstance(event, yaml.ScalarEvent):
                _check_uncut(event, cut, file, problems)
    except yaml.MarkedYAMLError as error:
        raise tree.refusal(*_explain_yaml(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        fix = f'Write "\\u{error.character:04X}" in double quotes'
        raise tree.refusal(line, f"YAML cannot hold this control character. {fix}") from None
    return tree.documents


def _check_uncut(scalar: Any, lines: dict[int, str], file: Place, problems: Problems) -> None:
    """Report unquoted text that YAML cuts short at a `#`, as in `Reword step #2 of the guide`."""
    end, in_words = scalar.end_mark, not scalar.style and scalar.value[:1].isalpha()
    if in_words and _NUMBER_SIGN.match(lines.get(end.line, ""), end.column):
        place = Place(file.source, file.folder, line=end.line + 1)
        problems.add(place, f"YAML would drop all after {quote(scalar.value)}. {_KEEP_NUMBER}")


def _feed(tree: Tree, event: Any) -> None:
    line = event.start_mark.line + 1
    if isinstance(event, yaml.ScalarEvent):
        # YAML would silently drop the `!` of a check such as `! grep TODO`, and so invert it.
        if event.tag not in _TAGS:
            raise tree.refusal(
                line, f"YAML reads {quote(event.tag)} as a tag. Quote a text that starts with `!`"
            )
        if event.style or (event.tag or "").endswith(":str"):
            tree.scalar(event.value, line, event.anchor)
        else:
            tree.scalar(None if event.value in _NULLS else Bare(event.value), line, event.anchor)
    elif isinstance(event, yaml.CollectionStartEvent):
        tree.begin(
            LinedDict() if isinstance(event, yaml.MappingStartEvent) else LinedList(), line, event.anchor
        )
    elif isinstance(event, yaml.CollectionEndEvent):
        tree.end()
    elif isinstance(event, yaml.AliasEvent):
        tree.alias(str(event.anchor), line)


def _explain_yaml(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    problem = error.problem or "it cannot be read"
    hints = (hint for words, hint in _YAML_HINTS.items() if words in problem)
    hint = next(hints, "Check the quotes, brackets and indentation")
    if text.lstrip().startswith(_FENCE):
        hint = _UNFENCE
    elif ":\xa0" in text:
        hint = "A no-break space follows a colon; type a plain space there"
    begun = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    return line, f"not valid YAML: {problem}{begun}. {hint}"


def parse_json(text: str, file: Place, problems: Problems) -> list[Place]:
    """Parse JSON into values with line numbers. `json` gives none, so a second pass finds them."""
    tree, line = Tree(file, problems), 1
    try:
        json.loads(text if text.strip() else "null", parse_int=str, strict=False)
    except json.JSONDecodeError as error:
        raise tree.refusal(error.lineno, _explain_json(error)) from None
    except RecursionError:
        raise tree.refusal(line, TOO_DEEP) from None
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token in ("{", "["):
            tree.begin(LinedDict() if token == "{" else LinedList(), line)
        elif token in ("}", "]"):
            tree.end()
        elif token[0] == '"':
            tree.scalar(json.loads(token, strict=False), line)
        elif token != "\n":
            tree.scalar(None if token == "null" else Bare(token), line)
        line += token.count("\n")
    return tree.documents


def _explain_json(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :]
    if error.msg == "Extra data":
        hint = "A .json file holds one value, and a .jsonl file one on each line"
    elif rest.startswith(_FENCE):
        hint = _UNFENCE
    elif rest.startswith(("/", "#")):
        hint = "JSON has no comments"
    elif rest.startswith(("}", "]", ",")):
        hint = "Look for a comma too many"
    elif not rest.strip():
        hint = (
            "It ends too early; JSON Lines holds one object on each line, and a list belongs in a .json file"
        )
    else:
        hint = "Check the double quotes, commas and brackets"
    return f"not valid JSON at column {error.colno} ({error.msg}). {hint}"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quote(key)} is given twice. Keep one")
    return mapping


_decode = json.JSONDecoder(
    object_pairs_hook=_unique, parse_int=Bare, parse_float=Bare, parse_constant=Bare, strict=False
).decode


def read_json_lines(path: Path, problems: Problems) -> Iterator[Place]:
    """The object on each line, one at a time. A bad line is recorded and passed over."""
    source, folder = shown(path), path.parent
    for number, line in enumerate(read_lines(path), 1):
        # Files joined end to end have a byte-order mark on later lines too.
        if not (line := line.lstrip(BOM).strip()):
            continue
        place = Place(source, folder, None, number)
        try:
            place.value = _decode(line)
            if line.count("[") + line.count("{") > MAX_DEPTH:
                typed(place.value)
            if not isinstance(place.value, dict):
                raise ValueError("each line must be one JSON object, in braces")
        except json.JSONDecodeError as error:
            problems.add(place, _explain_json(error))
        except (ValueError, RecursionError) as error:
            problems.add(place, str(error) if isinstance(error, ValueError) else TOO_DEEP)
        else:
            yield place


def split_front_matter(text: str, file: Place) -> tuple[str, str]:
    """The front matter, with its opening `---` so that lines keep their numbers, and the body."""
    match = _FRONT_MATTER.match(text)
    if not match and _OPENING.match(text):
        raise InputError([file.say("the front matter never ends. Close it with a line of `---`")])
    return (match[1], text[match.end() :].strip()) if match else ("", text.strip())


def read_markdown(path: Path, problems: Problems) -> Place:
    """Read a Markdown task: the front matter gives its keys, the body its prompt, the file name its id."""
    file = Place(shown(path), path.parent, LinedDict(), 1)
    front, body = split_front_matter(read_text(path), file)
    keys = next(iter(parse_yaml(front, file, problems)), file).value
    if not isinstance(keys, LinedDict):
        raise InputError([file.say("the front matter must be keys and values, such as `type: code`")])
    given = {key.lower() for key in keys}
    if body and "prompt" in given:
        raise OrchestratorError(f"{file.source} has both a `prompt` key and a body. Keep one")
    for key, value in (("id", path.stem), ("prompt", body)):
        if key not in given:
            keys[key], keys.lines[key] = value, 1
    return file.holding(keys)
