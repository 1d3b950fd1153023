"""Finds the files outside a workspace that a task's checks name, and hashes them."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from orchestrator.model.task import TaskSpec
from orchestrator.system.files import is_under, stored
from orchestrator.toolchains import line


class Scripts:
    """The scripts as they are now. Each line and each file is read once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._named, self._hash = cache(self._named_by), cache(self._hash_of)

    def of(self, task: TaskSpec) -> dict[str, str]:
        """The hash of each file that a check, a service or `setup` names, by its stored path."""
        checkout = task.repo.source if task.repo else ""
        return self.hashes(
            name for each in task.lines for name in self._named(each, task.dir, checkout, task.links)
        )

    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        """Those that are no readable files are left out."""
        return {name: found for name in sorted(names) if (found := self._hash(name))}

    def _named_by(self, text: str, folder: str, checkout: str, links: tuple[str, ...]) -> list[str]:
        words = line.named(text, self._root / folder)
        paths = (
            self._root / checkout / word for word in words if word.startswith("/") or is_under(word, links)
        )
        return [stored(path, self._root) for path in paths if os.path.isfile(path)]

    def _hash_of(self, name: str) -> str | None:
        try:
            with (self._root / name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return None
