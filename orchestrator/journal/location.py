"""Finding the store, and opening the database that it names."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from orchestrator.journal.database import Database, expanded, without_password
from orchestrator.journal.sqlite import FILE_NAME, Sqlite
from orchestrator.model.errors import MissingExtra, OrchestratorError
from orchestrator.system.files import git_root, stored

FOLDER_NAME = ".orchestrator"
SCHEMES = ("postgresql://", "postgres://")


@dataclass(frozen=True, slots=True)
class Location:
    """Where a store is."""

    folder: Path
    """Holds the embedded database and the logs."""
    url: str | None = field(default=None, repr=False)
    """A PostgreSQL database, which then holds the journal."""

    @classmethod
    def find(cls, store: str | os.PathLike[str] | None) -> Self:
        """`store`, else `ORCHESTRATOR_STORE`, else a folder at the git root or here."""
        named = os.fspath(store or os.environ.get("ORCHESTRATOR_STORE") or "")
        named = expanded(named) if named.startswith("${") else named
        if named.startswith(SCHEMES):
            return cls(_default_folder(), url=named)
        if "://" in named or named.startswith(("postgresql:", "postgres:")):
            raise OrchestratorError(
                f"The store cannot be that {named.partition(':')[0]}: URL. "
                "Name a folder, or postgresql://USER@HOST/DATABASE."
            )
        folder = Path(named).expanduser().resolve() if named else _default_folder()
        if folder.exists() and not folder.is_dir():
            raise OrchestratorError(f"The store {folder} is a file. Name a folder.")
        return cls(folder)

    @property
    def root(self) -> Path:
        """The project root, to which stored paths are relative."""
        return self.folder.parent

    @property
    def exists(self) -> bool:
        return self.url is not None or (self.folder / FILE_NAME).exists()

    def stored(self, path: Path) -> str:
        return stored(path, self.root)

    def command(self, *words: str) -> str:
        """That `orchestrator` command ready to paste: quoted, and with `--store` if it needs one."""
        # A URL from the environment is still there, with the password that could not be shown.
        found = (
            self.url == os.environ.get("ORCHESTRATOR_STORE") if self.url else self.folder == _default_folder()
        )
        return shlex.join(["orchestrator", *words, *(() if found else ("--store", str(self)))])

    def __str__(self) -> str:
        return without_password(self.url) if self.url else str(self.folder)

    def open(self) -> Database:
        if self.url is None:
            return Sqlite(self.folder)
        try:
            from orchestrator.journal.postgres import Postgres
        except ImportError as error:
            raise MissingExtra("A PostgreSQL store", "cluster") from error
        return Postgres(self.url)


def _default_folder() -> Path:
    return (git_root(Path.cwd()) or Path.cwd()) / FOLDER_NAME
