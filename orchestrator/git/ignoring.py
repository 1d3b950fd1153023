"""Tells which new files are no part of the work: ignored ones, caches and agents' litter."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.system import files
from orchestrator.toolchains.roles import is_cache, is_litter


def walk(root: Path) -> dict[str, os.stat_result]:
    """What lies under `root`, without `.git`. A cache or a virtual environment is given as its folder."""
    found, waiting = {}, [""]
    while waiting:
        folder = waiting.pop()
        with suppress(OSError), os.scandir(root / folder) as entries:
            for entry in (each for each in entries if each.name != ".git"):
                name = folder + entry.name
                is_folder = entry.is_dir(follow_symlinks=False)
                if is_folder and not (
                    is_cache(name) or files.is_venv(root / name) or files.is_too_deep(name)
                ):
                    waiting.append(f"{name}/")
                else:
                    found[name] = entry.stat(follow_symlinks=False)
    return found


def names_in(root: Path) -> list[str]:
    """The files and links under `root`, without caches, and the folders that are too deep to enter."""
    return sorted(
        name
        for name in walk(root)
        if not is_cache(name) and (files.is_file(root / name) or files.is_too_deep(name))
    )


def without_noise(new: Iterable[str]) -> set[str]:
    """The new files that are no cache, no litter and no part of a virtual environment."""
    names = set(new)
    venvs = {name.rpartition("/")[0] for name in names if name.endswith(f"/{files.VENV_MARK}")}
    return {name for name in names if not (is_cache(name) or is_litter(name) or files.is_under(name, venvs))}


def with_nested(top: Path, found: Iterable[str]) -> set[str]:
    """What git found, with each nested repository's files. Git would record a commit id in their place."""
    names = set()
    for name in found:
        names.update([name + inner for inner in names_in(top / name)] if name.endswith("/") else [name])
    return names


async def ignored(repository: git.Repository, top: Path, names: set[str], checkout: Path | None) -> set[str]:
    """Those of `names` that the repository ignores, and the dot files that the user's own git does."""
    if not names:
        return names
    dotted = {name for name in names if "/." in f"/{name}"}
    personal = await _personal_rules(checkout) if checkout and dotted else b""
    (repository.folder / "info/exclude").write_bytes(personal)
    asked = git.join(f"./{name}" for name in names)
    args = ("check-ignore", "-z", "--stdin", "--no-index", "--verbose")
    fields = git.split(await repository.git(*args, stdin=asked, tree=top, codes=(0, 1)))
    rows = zip(fields[::4], fields[2::4], (name[2:] for name in fields[3::4]), strict=True)
    return {
        name for source, rule, name in rows if rule[0] != "!" and (name in dotted or source[-7:] != "exclude")
    }


async def _personal_rules(checkout: Path) -> bytes:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or files.home() / ".config", "git/ignore")
    named = await git.user_git(checkout, "config", "--type=path", f"--default={usual}", "core.excludesFile")
    paths = (checkout / os.fsdecode(named.strip()), await git.common_folder(checkout) / "info/exclude")
    return b"\n".join(path.read_bytes() for path in paths if path.is_file())
