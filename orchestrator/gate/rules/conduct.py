"""`permissions` and `writing_order`: how the work was made, and what it touched."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise

from orchestrator.gate.checks.protection import Protection, matches
from orchestrator.gate.tool_policy import denial
from orchestrator.model.artifact import FileChange, Work
from orchestrator.model.task import TaskSpec
from orchestrator.model.text import encoding
from orchestrator.model.workflow import RulesSpec

QUOTE_LIMIT = 200


def permissions(task: TaskSpec, rules: RulesSpec, work: Work) -> list[str] | None:
    """Protected paths that changed, forbidden commands and text, and tools outside the policy."""
    protection = Protection(task)
    places = [place for change in work.changes if (place := protection.offence(change))]
    places += [*_forbidden_commands(rules, work), *denied_tools(rules, work)]
    if rules.forbidden and task.type != "document":
        places += [place for change in work.changes for place in _forbidden_text(rules, change)]
    needs_calls = rules.tools is not None or (rules.forbidden and task.type == "document")
    return None if needs_calls and work.tool_calls is None and not places else places


def denied_tools(rules: RulesSpec, work: Work) -> list[str]:
    """A message for each tool that the worker used against the tool policy."""
    if rules.tools is None:
        return []
    names = dict.fromkeys(call.name for call in work.tool_calls or () if not call.builtin)
    return [reason for name in names if (reason := denial(name, rules.tools.allow, rules.tools.deny))]


def writing_order(rules: RulesSpec, work: Work) -> list[str] | None:
    """The files that were first written after one that belongs later."""
    if not rules.writing_order:
        return []
    written = dict.fromkeys(path for call in work.tool_calls or () for path in call.writes)
    if not written:
        return None
    order, places = rules.writing_order, []
    furthest, leader = -1, ""
    for path in written:
        # The last match counts, so that tests/test_service.py is a test and not a service.
        rank = max((index for index, glob in enumerate(order) if matches(path, (glob,))), default=furthest)
        if rank < furthest:
            places.append(f"{path} ({order[rank]}) was first written after {leader} ({order[furthest]})")
        elif rank > furthest:
            furthest, leader = rank, path
    return places


def _forbidden_commands(rules: RulesSpec, work: Work) -> Iterator[str]:
    for call in work.tool_calls or ():
        for pattern in rules.forbidden:
            if call.command and re.search(pattern, call.command, re.MULTILINE):
                yield f"the command `{call.command[:QUOTE_LIMIT]}` matches the forbidden pattern {pattern}"


def _forbidden_text(rules: RulesSpec, change: FileChange) -> Iterator[str]:
    before, after = change.before or b"", change.after or b""
    # A shell reads bytes whatever mark a file starts with, so a false mark must not hide a line.
    for old_codec, codec in dict.fromkeys([(encoding(before), encoding(after)), ("utf-8", "utf-8")]):
        text = _added(before.decode(old_codec, "replace"), after.decode(codec, "replace"))
        if not text:
            continue
        for pattern in rules.forbidden:
            starts = [0, *(found.start() for found in re.finditer(pattern, text, re.MULTILINE))]
            lines = dict.fromkeys(accumulate(text.count("\n", *span) for span in pairwise(starts)))
            yield from (f"{change.path}:{n + 1}: matches the forbidden pattern {pattern}" for n in lines)


def _added(before: str, after: str) -> str:
    """`after`, with the lines that `before` already had left blank."""
    after = after.replace("\r\n", "\n")
    if not before:
        return after
    old, added = Counter(before.replace("\r\n", "\n").split("\n")), []
    for line in after.split("\n"):
        if old[line]:
            old[line] -= 1
            added.append("")
        else:
            added.append(line)
    return "\n".join(added)
