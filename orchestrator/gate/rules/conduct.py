"""`permissions` and `writing_order`: how the work was made, and what it touched."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from orchestrator.gate.gateway import denial
from orchestrator.gate.globs import matches
from orchestrator.gate.protection.paths import Protection
from orchestrator.gate.rules.work import Work
from orchestrator.model.artifact import FileChange
from orchestrator.model.rules import Rules
from orchestrator.model.task import TaskSpec

QUOTE_LIMIT = 200


def permissions(task: TaskSpec, rules: Rules, work: Work) -> list[str] | None:
    """Protected paths that changed, forbidden commands and text, and tools outside the policy."""
    protection = Protection(task)
    places = [place for change in work.changes if (place := protection.offence(change))]
    places += [*_forbidden_commands(rules, work), *denied_tools(rules, work)]
    if rules.forbidden and task.type != "document":
        places += [place for change in work.changes for place in _forbidden_text(rules, change)]
    needs_calls = rules.tools is not None or (rules.forbidden and task.type == "document")
    return None if needs_calls and work.tool_calls is None and not places else places


def denied_tools(rules: Rules, work: Work) -> list[str]:
    """The gateway's answer to each tool that was used and should not have been."""
    if rules.tools is None:
        return []
    names = dict.fromkeys(call.name for call in work.tool_calls or () if not call.builtin)
    return [reason for name in names if (reason := denial(name, rules.tools.allow, rules.tools.deny))]


def writing_order(rules: Rules, work: Work) -> list[str] | None:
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


def _forbidden_commands(rules: Rules, work: Work) -> Iterator[str]:
    for call in work.tool_calls or ():
        for pattern in rules.forbidden:
            if call.command and re.search(pattern, call.command, re.MULTILINE):
                yield f"the command `{call.command[:QUOTE_LIMIT]}` matches the forbidden pattern {pattern}"


def _forbidden_text(rules: Rules, change: FileChange) -> Iterator[str]:
    whole = (change.after or b"").decode(errors="replace")
    if (
        change.before is None
        and "\r" not in whole
        and not any(re.search(p, whole, re.MULTILINE) for p in rules.forbidden)
    ):
        return  # the usual case, and much quicker than going by line
    added = _added_lines(change)
    text = "\n".join(added)
    ends = list(accumulate(len(line) + 1 for line in added))
    for pattern in rules.forbidden if text else ():
        numbers = {bisect(ends, found.start()) + 1 for found in re.finditer(pattern, text, re.MULTILINE)}
        yield from (f"{change.path}:{n}: matches the forbidden pattern {pattern}" for n in sorted(numbers))


def _added_lines(change: FileChange) -> list[str]:
    """The file's lines, with those that it already had left blank."""
    before, after = (
        (side or b"").decode(errors="replace").replace("\r\n", "\n").split("\n")
        for side in (change.before, change.after)
    )
    old, added = Counter(before), []
    for line in after:
        added.append("" if old[line] > 0 else line)
        old[line] -= 1
    return added
