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
        self._users: dict[Symbol, set[str]] = defaultdict(set)
        for path, outline in outlines.items():
            for reference in outline.uses:
                if symbol := resolve(path, reference):
                    self._users[symbol].add(path)
        self._forwarders: dict[Symbol, list[Symbol]] = defaultdict(list)
        self._names: dict[str, list[str]] = defaultdict(list)
        pending, seen = list(self._users), set(self._users)
        while pending:
            symbol = pending.pop()
            self._names[symbol[0]].append(symbol[1])
            for source in self._sources(*symbol):
                self._forwarders[source].append(symbol)
                if source not in seen:
                    seen.add(source)
                    pending.append(source)

    def dependants(self, changed: Mapping[str, set[str]]) -> tuple[set[str], set[str]]:
        """The files that use a changed name; and those, with all that depend on them in turn."""
        seen: set[Symbol] = set()
        direct: set[str] = set()
        for path, names in changed.items():
            hit = [(path, name) for name in self._names[path] if self._is_hit(path, name, names)]
            direct |= self._users_of(hit, set()) - {path}
        everyone, pending = set(direct), list(direct)
        while pending:
            path = pending.pop()
            # A file that passes on a changed name does not taint the other names that it passes on.
            own = [(path, name) for name in self._names[path] if self._is_own(path, name)]
            reached = self._users_of(own, seen) - everyone
            everyone |= reached
            pending.extend(reached)
        return direct, direct | (everyone - changed.keys())

    def _is_hit(self, path: str, name: str, changed: set[str]) -> bool:
        return MODULE in changed or name in changed or self._may_be_anything(path, name)

    def _is_own(self, path: str, name: str) -> bool:
        return name in self._outlines[path].defines or self._may_be_anything(path, name)

    def _may_be_anything(self, path: str, name: str) -> bool:
        dynamic = path in self._outlines and self._outlines[path].dynamic
        return name == WHOLE or (dynamic and name != MODULE and name not in self._offered(path))

    def _users_of(self, pending: list[Symbol], seen: set[Symbol]) -> set[str]:
        users: set[str] = set()
        while pending:
            if (symbol := pending.pop()) not in seen:
                seen.add(symbol)
                users.update(self._users.get(symbol, ()))
                pending.extend(self._forwarders.get(symbol, ()))
        return users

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
