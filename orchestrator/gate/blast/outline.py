"""What is read from one source file, in the same form for every language."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

MODULE = ""
"""The name of what a file does merely by being imported."""
WHOLE = "*"
"""The name for a use that may reach any symbol of a file."""

Symbol = tuple[str, str]
"""A file, and a name in it."""
Resolve = Callable[[str, str], Symbol | None]
"""From an importing file and a reference in it to the symbol meant. None if that is outside the project."""


class Outline(NamedTuple):
    """A file's links to others. References are as written, so an outline follows from the content alone."""

    uses: list[str]
    forwards: dict[str, str]
    """Names that others can import from here, though they come from elsewhere."""
    stars: list[str]
    """Files whose every name is forwarded. A name added to one of these makes a reference."""
    defines: list[str]
    dynamic: bool
    """It may answer to names that it does not spell out."""


@dataclass
class Definitions:
    """The top level of one version of a file, without its comments and layout.

    A key is a name, or `name.part` for a part that can be added without changing the rest.
    """

    code: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list, {MODULE: []}))
    mentions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By name, the names whose code mentions it."""

    def add(self, key: str, code: str, mentioned: Collection[str] = ()) -> None:
        self.code[key].append(code)
        for name in mentioned:
            self.mentions[name].add(_name(key))

    def changed_by(self, new: "Definitions") -> set[str]:
        """The names that `new` alters or removes, and those in this file that rest on them."""
        changed = {_name(key) for key, code in self.code.items() if new.code.get(key) != code}
        # A new name affects nobody, unless it hides one that the old code used, such as a built-in.
        pending = [*changed, *(new.code.keys() - set(map(_name, self.code)))]
        while pending:
            reached = self.mentions.get(pending.pop(), set()) - changed
            changed |= reached
            pending.extend(reached)
        return changed


def _name(key: str) -> str:
    return key.partition(".")[0]


class Language(NamedTuple):
    """How to read a family of files. `outline` and `definitions` raise ValueError for what they cannot."""

    outline: Callable[[str, bytes], Outline]
    definitions: Callable[[str, bytes], Definitions]
    resolver: Callable[[Collection[str]], Resolve]
    """Given every path of the project."""
