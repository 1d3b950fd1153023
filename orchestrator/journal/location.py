"""Finding the store, and opening the database that it names."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestrator.journal.database import Database
from orchestrator.journal.sqlite import FILE_NAME, Sqlite
from orchestrator.model.errors import OrchestratorError

FOLDER_NAME = ".orchestrator"


@dataclass(frozen=True, slots=True)
class Location:
    """Where a store is."""

    folder: Path
    """Holds the embedded database and the logs."""
    in_memory: bool = False
    """Nothing is written to `folder`, which then only fixes the root."""

    @classmethod
    def find(cls, store: str | os.PathLike[str] | None) -> Self:
        """`store`, else `ORCHESTRATOR_STORE`, else a folder at the git root or here."""
        named = os.fspath(store or os.environ.get("ORCHESTRATOR_STORE") or "")
        if "://" in named:
            raise OrchestratorError(f"The store cannot be a {named.partition(':')[0]} URL. Name a folder.")
        here = Path.cwd()
        project = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
        folder = Path(named).expanduser().resolve() if named else project / FOLDER_NAME
        if folder.exists() and not folder.is_dir():
            raise OrchestratorError(f"The store {folder} is a file. Name a folder.")
        return cls(folder)

    @property
    def root(self) -> Path:
        """What stored paths are relative to."""
        return self.folder.parent

    @property
    def exists(self) -> bool:
        return self.in_memory or (self.folder / FILE_NAME).exists()

    @property
    def on_disk(self) -> Path | None:
        return None if self.in_memory else self.folder

    def stored(self, path: Path) -> str:
        """A path as the journal keeps it."""
        path = path.resolve()
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    def __str__(self) -> str:
        return str(self.folder)

    def open(self) -> Database:
        return Sqlite(self.on_disk)
