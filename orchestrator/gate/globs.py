"""Paths against globs, in the syntax of `.gitignore`."""

from functools import lru_cache
from typing import TYPE_CHECKING

from orchestrator.model.errors import SetupError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def matches(path: str, globs: tuple[str, ...]) -> bool:
    """Whether `path`, or a folder that holds it, matches one of `globs`."""
    return bool(globs) and _compile(globs).match_file(path)


@lru_cache(maxsize=256)
def _compile(globs: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(glob[1:] if glob.startswith("./") else glob for glob in globs)
    except ValueError as error:
        raise SetupError(f"{error}. Write globs as in a .gitignore file.") from error
