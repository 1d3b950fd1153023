"""JavaScript and TypeScript, read with tree-sitter. Importing this module needs the `javascript` extra."""

import posixpath
from collections.abc import Iterator
from functools import cache

import tree_sitter_javascript
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

from orchestrator.gate.blast.outline import MODULE, WHOLE, Definitions, Outline
from orchestrator.gate.blast.paths import NAME_MARK

DEFAULT = "default"

_NAMES = ("identifier", "type_identifier", "shorthand_property_identifier")
_BINDERS = ("identifier", "shorthand_property_identifier_pattern")
_MEMBERS = ("member_expression", "nested_type_identifier", "nested_identifier")
_VARIABLES = ("lexical_declaration", "variable_declaration")
_LOADERS = ("require", "import")
_INERT = ("comment", "empty_statement", "hash_bang_line")
_LAYOUT = ("comment", ";", ",", '"', "'")

_Link = tuple[str, str, str]
"""A name here, the file that it comes from, and its name there. With no name here, nothing is bound."""


@cache
def _grammar(suffix: str) -> Language:
    if suffix == ".tsx":
        return Language(tree_sitter_typescript.language_tsx())
    typed = suffix.endswith("ts")
    return Language(
        tree_sitter_typescript.language_typescript() if typed else tree_sitter_javascript.language()
    )


def _parse(path: str, source: bytes) -> Node:
    return Parser(_grammar(posixpath.splitext(path)[1])).parse(source).root_node


def _walk(top: Node) -> Iterator[Node]:
    pending = [top]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(node.children))


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace").strip("'\"`") if node else ""


def _field(node: Node, name: str) -> str:
    return _text(node.child_by_field_name(name))


def outline(path: str, source: bytes) -> Outline:
    """What the file imports, and which symbols it reaches through each import."""
    root = _parse(path, source)
    nodes = list(_walk(root))
    links = [link for node in nodes for link in _links(node)]
    spaces = {here: file for here, file, there in links if there == WHOLE and here not in ("", WHOLE)}
    uses = {file + NAME_MARK + (MODULE if here and there == WHOLE else there) for here, file, there in links}
    uses.update(
        spaces[name] + NAME_MARK + member
        for node in nodes
        if spaces and node.type in _NAMES and (name := _text(node)) in spaces and (member := _reached(node))
    )
    # A use of a name says that the file is imported, too.
    uses -= {file + NAME_MARK for _, file, there in links if there not in (MODULE, WHOLE)}
    forwards = {here: file + NAME_MARK + there for here, file, there in links if here not in ("", WHOLE)}
    defines = set()
    for name, value in (export for node in root.named_children for export in _exports(node)):
        if value.type in _NAMES and _text(value) in forwards:
            forwards[name] = forwards[_text(value)]
        else:
            defines.add(name)
    stars = [file + NAME_MARK for here, file, _ in links if here == WHOLE]
    return Outline(sorted(uses), forwards, stars, sorted(defines), dynamic=True)


def _reached(node: Node) -> str:
    """The member read by this use of a module's name: WHOLE if unknown, empty if it is only being bound."""
    parent = node.parent
    if parent is None or parent.type in ("namespace_import", "namespace_export", "import_require_clause"):
        return ""
    if parent.type == "variable_declarator" and parent.child_by_field_name("name") == node:
        return ""
    return _text(parent.named_children[-1]) if parent.type in _MEMBERS else WHOLE


def _links(node: Node) -> Iterator[_Link]:
    if node.type == "call_expression":
        yield from _required(node)
    elif node.type == "import_require_clause":
        yield _text(node.named_children[0]), _field(node, "source"), WHOLE
    elif node.type in ("import_statement", "export_statement") and (file := _field(node, "source")):
        yield "", file, MODULE
        for each in _walk(node):
            if each.type in ("import_specifier", "export_specifier"):
                yield _field(each, "alias") or _field(each, "name"), file, _field(each, "name")
            elif each.type in ("namespace_import", "namespace_export"):
                yield _text(each.children[-1]), file, WHOLE
            elif each.type == "identifier" and each.parent and each.parent.type == "import_clause":
                yield _text(each), file, DEFAULT
            elif each.type == "*" and each.parent == node:
                yield WHOLE, file, WHOLE


def _required(call: Node) -> Iterator[_Link]:
    """The links of `require("file")` or `import("file")`, by what is done with the result."""
    function, arguments = call.child_by_field_name("function"), call.child_by_field_name("arguments")
    if not (function and function.type in ("identifier", "import") and _text(function) in _LOADERS):
        return
    if not (arguments and arguments.named_children and call.parent):
        return
    file, user = _text(arguments.named_children[0]), call.parent
    target = user.child_by_field_name("name") if user.type == "variable_declarator" else None
    if target and target.type == "object_pattern":
        for each in target.named_children:
            there = _field(each, "key") or _field(each, "left") or _text(each)
            if each.type == "rest_pattern":
                yield "", file, WHOLE
            else:
                yield _field(each, "value") or there, file, there
    elif target and target.type == "identifier" and function.type != "import":
        yield _text(target), file, WHOLE
    elif user.type == "member_expression" and function.type != "import":
        yield "", file, _field(user, "property")
    elif _field(user, "left") == "module.exports":
        yield WHOLE, file, WHOLE
    else:
        yield "", file, MODULE if user.type == "expression_statement" else WHOLE


def _exports(statement: Node) -> Iterator[tuple[str, Node]]:
    """Each name that a statement exports from this file, with the node that gives its value."""
    if statement.type == "export_statement" and not statement.child_by_field_name("source"):
        declaration = statement.child_by_field_name("declaration")
        if any(child.type in (DEFAULT, "=") for child in statement.children):
            yield DEFAULT, statement.named_children[-1]
        elif declaration:
            yield from _declared(declaration)
        else:
            for each in _walk(statement):
                if each.type == "export_specifier":
                    yield _field(each, "alias") or _field(each, "name"), each.named_children[0]
    elif statement.type == "expression_statement":
        yield from _assigned_exports(statement.named_children[0])


def _assigned_exports(assignment: Node) -> Iterator[tuple[str, Node]]:
    target, value = _field(assignment, "left"), assignment.child_by_field_name("right")
    if value is None or assignment.type != "assignment_expression":
        return
    if target == "module.exports" and value.type == "object":
        for each in value.named_children:
            name = _field(each, "key") or _field(each, "name") or _text(each)
            if each.type != "comment":
                exported = each.child_by_field_name("value") or each
                yield DEFAULT if each.type == "spread_element" else name, exported
    elif target == "module.exports":
        yield DEFAULT, value
    elif target.startswith(("exports.", "module.exports.")):
        yield target.partition("exports.")[2].partition(".")[0], value


def _declared(node: Node) -> Iterator[tuple[str, Node]]:
    """Each name that a declaration makes, with the node that holds its code."""
    if node.type in _VARIABLES:
        for each in node.named_children:
            if pattern := each.child_by_field_name("name"):
                yield from ((_text(name), each) for name in _walk(pattern) if name.type in _BINDERS)
    elif node.type in ("ambient_declaration", "expression_statement") and node.named_children:
        yield from _declared(node.named_children[0])
    elif name := _field(node, "name"):
        yield name, node


def definitions(path: str, source: bytes) -> Definitions:
    """The code behind each top-level name."""
    found = Definitions()
    for statement in _parse(path, source).named_children:
        links = [link for node in _walk(statement) for link in _links(node)]
        if statement.type == "import_statement" or statement.child_by_field_name("source"):
            for here, file, there in [link for link in links if link[0]] or links:
                found.add(f".{file}" if here == WHOLE else here, file + NAME_MARK + there)
        elif statement.type not in _INERT:
            _define(found, statement)
    return found


def _define(found: Definitions, statement: Node) -> None:
    declared = list(_declared(statement.child_by_field_name("declaration") or statement))
    exported = [(f"{name}.export", node) for name, node in _exports(statement)]
    for key, node in [*declared, *exported] or [(MODULE, statement)]:
        tokens = [each for each in _walk(node) if not each.children and each.type not in _LAYOUT]
        code = " ".join(repr(each.text) for each in tokens)
        found.add(key, code, {_text(each) for each in tokens if each.type in _NAMES})
