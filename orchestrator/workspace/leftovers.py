"""Sorts the new files of a workspace into work, litter, and edits that no patch can carry."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.workspace import files, git

LITTER = files.matcher(
    *(".aider.chat.history.md", ".aider.input.history", ".aider.llm.history", ".aider.tags.cache.*"),
    *(".claude/*.local.json", ".claude/worktrees", ".opencode/bun.lock", ".crush", ".serena", ".specstory"),
    *(".playwright-mcp", "nohup.out", ".*.swp", ".eslintcache", ".git"),
)
"""What agents and their tools leave behind. A new file with such a name is never work."""
NAMES_KEPT = 10

_UNREMARKABLE = files.matcher("*.log", ".cache", ".vite*", ".tmp", ".gradle", "*.tsbuildinfo")


def written_since(top: Path, names: Iterable[str], since: int, given: Collection[str]) -> Iterator[str]:
    """The files at or under `names` that changed since then. Of tools' folders, only `given` are entered.

    In those, a folder that only lost a file is named too.
    """
    for name in names:
        with suppress(OSError):
            path = f"{top}/{name}"
            status, ours = os.lstat(path), files.is_under(name, given)
            if LITTER(name) or (files.is_cache(name.rpartition("/")[2]) and name not in given):
                continue
            if not stat.S_ISDIR(status.st_mode):
                yield from [name] * (status.st_ctime_ns >= since and files.is_file(Path(path)))
            elif files.is_too_deep(name):
                yield name
            elif ours or not files.is_venv(Path(path)):
                inside = [f"{name}/{child}" for child in os.listdir(path)]  # noqa: PTH208 - a hot loop
                yield from written_since(top, inside, since, given)
                if ours and status.st_ctime_ns >= since and _older(top, inside, since):
                    yield f"{name}/"


def _older(top: Path, names: Iterable[str], since: int) -> bool:
    return all((top / name).lstat().st_ctime_ns < since for name in names)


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


def worth_telling(names: Iterable[str]) -> tuple[str, ...]:
    """`names` without logs and caches. Where they are many, folders stand for their files."""
    left = {name for name in names if not _UNREMARKABLE(name)}
    while len(left) > NAMES_KEPT and (depth := max(name.rstrip("/").count("/") for name in left)):
        left = {
            "/".join([*n.split("/")[:depth], ""]) if n.rstrip("/").count("/") == depth else n for n in left
        }
    return tuple(sorted(left))
