"""Makes the ids of tasks, and checks those that `needs` names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from orchestrator.loading.problems import Problems, quote, suggest
from orchestrator.model.base import digest

SLUG_SOURCE = 80
SLUG_LIMIT = 28
HASH_LENGTH = 6
SHOWN_IN_CYCLE = 8
MAX_SUGGESTIONS = 20
_WORD = re.compile(r"[^\W_]+")


def default_id(title: str, content: str) -> str:
    """The first words of `title` and a hash of `content`, so it never depends on the task's position."""
    words = _WORD.findall(unicodedata.normalize("NFC", title[:SLUG_SOURCE]).lower())
    slug = "-".join(words)
    if len(slug) > SLUG_LIMIT:
        slug = slug[: SLUG_LIMIT + 1].rpartition("-")[0] or slug[:SLUG_LIMIT]
    return f"{slug or 'task'}-{digest(content)[:HASH_LENGTH]}"


class Ids:
    """Tracks task ids and `needs`, to find duplicates, unknown ids and cycles without holding the tasks."""

    def __init__(self, problems: Problems) -> None:
        self.deliverables: list[str] = []
        """The tasks as the user counts them, in order: each row, but not the earlier phases."""
        self._problems = problems
        self._where: dict[str, str] = {}
        self._twins: Counter[str] = Counter()
        self._rows: dict[str, list[str]] = {}
        self._needs: dict[str, tuple[str, ...]] = {}
        self._asked: dict[tuple[str, str], None] = {}

    def claim(self, name: str, where: str) -> None:
        if name in self._where:
            problem = f"the id {quote(name)} is used twice (first at {self._where[name]}). Rename one"
            self._problems.extend([f"{where}: {problem}"])
        self._where.setdefault(name, where)

    def unused(self, name: str) -> str:
        """`name`, numbered if tasks with the same prompt came before."""
        candidate = name
        while candidate in self._where:
            self._twins[name] += 1
            candidate = f"{name}-{self._twins[name] + 1}"
        return candidate

    def group(self, name: str) -> list[str]:
        """The list of the rows that the id of an `each` task stands for."""
        return self._rows.setdefault(name, [])

    def ask(self, name: str, where: str) -> None:
        """Note that `name` must exist by the end."""
        self._asked[name, where] = None

    def link(self, name: str, needs: tuple[str, ...]) -> None:
        self._needs[name] = needs

    def expand(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(row for name in names for row in self._rows.get(name, (name,))))

    def check(self, *, complete: bool) -> None:
        """Report cycles, and unknown ids if `complete`: a file that could not be read may hold them."""
        unknown = [(name, where) for name, where in self._asked if complete and name not in self._where]
        for index, (name, where) in enumerate(unknown):
            fix = suggest(name, self._where) if index < MAX_SUGGESTIONS else "Check the id"
            self._problems.extend([f"{where}: no task has the id {quote(name)}. {fix}"])
        self._problems.extend(self._cycles())

    def _cycles(self) -> Iterator[str]:
        graph = self._rows | self._needs
        for _ in range(MAX_SUGGESTIONS):
            try:
                TopologicalSorter(graph).prepare()
                return
            except CycleError as error:
                cycle: list[str] = error.args[1][::-1]
            names = [quote(name) for name in cycle]
            if len(names) > SHOWN_IN_CYCLE:
                names[SHOWN_IN_CYCLE - 1 : -1] = ["…"]
            yield f"{self._where[cycle[0]]}: needs: {' -> '.join(names)} is a cycle. Remove one link"
            for name in cycle:
                graph.pop(name, None)

    def select(self, only: Sequence[str], limit: int | None) -> set[str]:
        """The chosen tasks, with all that they need."""
        named = set(self.expand(only))
        waiting = ([name for name in self._where if name in named] if only else self.deliverables)[:limit]
        chosen: set[str] = set()
        while waiting:
            if (name := waiting.pop()) not in chosen:
                chosen.add(name)
                waiting += self.expand(self._needs.get(name, ()))
        return chosen
