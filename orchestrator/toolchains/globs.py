"""The one dialect in which toolchains name files."""

import re
from fnmatch import translate
from functools import lru_cache


def matches(path: str, globs: tuple[str, ...]) -> bool:
    """Whether `path`, or a folder that holds it, has one of these names.

    A glob that ends with `/` names only folders, and one that starts with `/` holds only at the top.
    """
    return _pattern(globs).search(f"/{path}") is not None


@lru_cache(maxsize=128)
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    """One pattern for all the globs, since every file of a repository is tried."""
    return re.compile("/(?:" + ("|".join(map(_translated, globs)) or "(?!)") + ")")


def _translated(glob: str) -> str:
    pieces = (translate(piece).removeprefix("(?s:")[: -len(r")\Z")] for piece in glob.strip("/").split("*"))
    start = "(?<=^/)" if glob.startswith("/") else ""
    return start + "[^/]*".join(pieces) + ("/" if glob.endswith("/") else "(?:/|$)")
