"""Who depends on which symbol, followed through re-exports."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache

from orchestrator.gate.blast.outline import MODULE, WHOLE, Outline, Resolve, Symbol


class Graph:
    """The files of one language, linked by the symbols that they use."""

    def __init__(self, outlines: Mapping[str, Outline], resolve: Resolve) -> None:
        self._outlines, self._resolve = outlines, resolve
        self._offered = cache(self._offers)
        self._users: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """By file and then by name, the files that use it, at first hand or through a re-export."""
        for path, outline in outlines.items():
            for reference in outline.uses:
                if symbol := resolve(path, reference):
                    self._users[symbol[0]].setdefault(symbol[1], []).append(path)
        passed_on = [
            ((path, name), list(users))
            for path, names in self._users.items()
            if path in outlines
            for name, users in names.items()
            if name not in outlines[path].defines or name in outlines[path].forwards
        ]
        for symbol, users in passed_on:
            for path, name in self._origins(symbol):
                self._users[path].setdefault(name, []).extend(users)

    def dependants(self, changed: Mapping[str, set[str]]) -> tuple[set[str], set[str]]:
        """The files that use a changed name; and those, with all that depend on them in turn."""
        direct = {
            user
            for path, names in changed.items()
            for name, users in self._users[path].items()
            if MODULE in names or name in names or self._may_be_anything(path, name)
            for user in users
            if user != path
        }
        everyone, pending = set(direct), list(direct)
        while pending:
            path, reached = pending.pop(), set[str]()
            for name, users in self._users[path].items():
                # A file that passes on a changed name does not taint the other names that it passes on.
                if name in self._outlines[path].defines or self._may_be_anything(path, name):
                    reached.update(users)
            pending.extend(reached - everyone)
            everyone |= reached
        return direct, direct | (everyone - changed.keys())

    def _may_be_anything(self, path: str, name: str) -> bool:
        dynamic = path in self._outlines and self._outlines[path].dynamic
        return name == WHOLE or (dynamic and name != MODULE and name not in self._offered(path))

    def _origins(self, symbol: Symbol) -> set[Symbol]:
        """Each link of the chain of re-exports behind `symbol`."""
        pending, seen = [symbol], {symbol}
        while pending:
            pending.extend(fresh := set(self._sources(*pending.pop())) - seen)
            seen |= fresh
        return seen - {symbol}

    def _sources(self, path: str, name: str) -> Iterator[Symbol]:
        """The symbols of other files that this one stands for."""
        if not (outline := self._outlines.get(path)) or name == MODULE:
            return
        if name == WHOLE:
            references = [*outline.forwards.values(), *(star + WHOLE for star in outline.stars)]
            yield from filter(None, (self._resolve(path, each) for each in references))
        elif name in outline.forwards:
            yield from filter(None, [self._resolve(path, outline.forwards[name])])
        elif name not in outline.defines:
            yield from ((other, name) for other in self._starred(path) if name in self._offered(other))

    def _starred(self, path: str) -> Iterator[str]:
        stars = self._outlines[path].stars if path in self._outlines else ()
        return (symbol[0] for star in stars if (symbol := self._resolve(path, star + WHOLE)))

    def _offers(self, path: str) -> frozenset[str]:
        """Every name that can be imported from `path`."""
        names: set[str] = set()
        pending, seen = [path], {path}
        while pending:
            if outline := self._outlines.get(current := pending.pop()):
                names.update(outline.defines, outline.forwards)
                pending.extend(fresh := set(self._starred(current)) - seen)
                seen |= fresh
        return frozenset(names)
