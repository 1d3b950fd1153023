"""Lends a workspace ignored paths of the user's checkout, as copies that lead to the workspace's own code."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.git import repository as git
from orchestrator.model.errors import SetupError
from orchestrator.model.task import TaskSpec
from orchestrator.system import files
from orchestrator.system.copies import copy_file, to_the_end
from orchestrator.workspace.slots import Slot

INCLUDE_FILE = ".worktreeinclude"
SCRIPT_BYTES = 200_000
"""A larger file is no launcher or import hook, and is copied as it is."""

_HOLDS_PATHS = re.compile(r"/(\.?bin|site-packages|node_modules)/[^/]+$|/direct_url\.json$")
_MAKES_VENV = re.compile(r"\b(venv|virtualenv|uv sync|poetry install)\b")
_INTERPRETER = re.compile(r"/bin/(python|pypy)[\d.]*$")


@dataclass(frozen=True)
class LentPaths:
    """Where the user's checkout and each lent path, given by its name there, lie for one workspace.

    What a lent link leads to outside the checkout is lent too, and is given by its full path.
    """

    checkout: Path
    workspace: Path
    places: Mapping[str, Path]
    in_place: tuple[Path, ...] = ()
    """What the copies still lead to elsewhere: programs, and editable installs. No worker may edit these."""

    def moved(self, path: str) -> str:
        """The workspace's counterpart of an absolute path. One outside the checkout has none, and stays."""
        folder, name = os.path.split(path)
        for spelling in (os.path.normpath(path), f"{os.path.realpath(folder)}/{name}".rstrip("/")):
            for theirs, ours in self._pairs:
                if f"{spelling}/".startswith(f"{theirs}/"):
                    end = "/" if path.endswith("/") else ""
                    return f"{ours}{spelling.removeprefix(str(theirs))}{end}"
        return path

    def search(self, folders: str) -> str:
        """A search path, in which each folder that the workspace has too is the workspace's."""
        moved = (
            (each, self.moved(each) if each.startswith("/") else "") for each in folders.split(os.pathsep)
        )
        return os.pathsep.join(ours if os.path.lexists(ours) else theirs for theirs, ours in moved)

    def copy(self, source: str, target: str) -> None:
        """Copy one lent file. Links, launchers and editable installs are pointed at the workspace."""
        old, new = Path(source), Path(target)
        if old.is_symlink():
            aim = os.path.normpath(old.parent / old.readlink())
            aim = aim if _INTERPRETER.search(source) and "/" in str(old.readlink()) else self.moved(aim)
            inside = Path(aim).is_relative_to(self.workspace)
            new.symlink_to(os.path.relpath(aim, new.parent) if inside else aim)
        elif old.name != ".git":  # a submodule's, which leads into the user's repository
            copy_file(source, target)
            if _HOLDS_PATHS.search(source) and old.stat().st_size <= SCRIPT_BYTES:
                text = os.fsdecode(old.read_bytes())
                if "\0" not in text and (moved := self._paths.sub(lambda m: self.moved(m[0]), text)) != text:
                    new.chmod(new.stat().st_mode | 0o200)
                    new.write_bytes(os.fsencode(moved))

    def make_editable(self, venv: Path, tracked: Collection[str]) -> None:
        """Where the lent `venv` holds an installed copy of the project, import the workspace's instead."""
        for origin in venv.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError, LookupError):
                about = json.loads(origin.read_bytes())
                project = Path(self.moved(unquote(urlsplit(about["url"]).path)))
                if project.is_relative_to(self.workspace) and not about.get("dir_info", {}).get("editable"):
                    self._replace_copy(origin.parent, project if "dir_info" in about else None, tracked)

    def _replace_copy(self, record: Path, project: Path | None, tracked: Collection[str]) -> None:
        """`project` is None for a wheel, which need not have been built from this repository."""
        names = [line.split(",")[0] for line in (record / "RECORD").read_text().splitlines()]
        modules = [name for name in names if name.endswith((".py", ".so")) and files.is_safe(name)]
        top, pure = project or self.workspace, all(name.endswith(".py") for name in modules)
        for root in (top / "src", top, *sorted(top.glob("[!.]*/"))):
            if pure and any(os.path.relpath(root / name, self.workspace) in tracked for name in modules):
                for package in {name.partition("/")[0] for name in modules}:
                    files.remove(record.parent / package)
                (record.parent / f"{record.stem}.pth").write_bytes(bytes(root) + b"\n")
                return
        if project and project.is_dir() and modules:
            raise SetupError(
                f"the lent virtual environment holds {record.stem} as an installed copy, so checks would run "
                "the old code. Install it as editable (`pip install -e .`), or use `setup`."
            )

    @cached_property
    def _pairs(self) -> list[tuple[Path, Path]]:
        lent = [
            (spelling, place)
            for name, place in self.places.items()
            for spelling in (self.checkout / name, (self.checkout / name).resolve())
        ]
        return [*lent, (self.checkout, self.workspace)]

    @cached_property
    def _paths(self) -> re.Pattern[str]:
        return re.compile(rf"""(?<![\w.}})-])({re.escape(str(self.checkout))}|/(?!/))[^\s"':;]*""")


async def lend(checkout: Path, task: TaskSpec, slot: Slot) -> LentPaths:
    """Copy in what the task links, what `.worktreeinclude` names, and environments that are on the PATH."""
    top = slot.home / "work"
    asked = (name for name in await _included(checkout) if not os.path.lexists(top / name))
    places = {name: _place(checkout, top, name) for name in (*task.links, *asked)}
    places = {
        name: path for name, path in places.items() if not any(p in places for p in files.parents(name))
    }
    if not _MAKES_VENV.search(" ".join(task.setup)):
        active = (name for name in _activated(checkout) if not files.is_under(name, places))
        places |= {name: slot.home / "lent" / name for name in active}
    lent, links = LentPaths(checkout, top, places), []
    for name, place in places.items():
        links += await to_the_end(slot.copy_in, (checkout / name).resolve(), place, lent.copy)
        if files.is_venv(place):
            await to_the_end(lent.make_editable, place, slot.tracked.listing)
    return await to_the_end(_lend_targets, lent, slot, links)


def _editable_installs(venv: Path) -> Iterator[Path]:
    for origin in venv.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, LookupError):
            if (about := json.loads(origin.read_bytes()))["dir_info"]["editable"]:
                yield Path(unquote(urlsplit(about["url"]).path))
    for listing in venv.glob("lib/*/site-packages/*.pth"):
        with suppress(OSError):
            yield from (
                Path(line) for line in os.fsdecode(listing.read_bytes()).split("\n") if line[:1] == "/"
            )


def _lend_targets(lent: LentPaths, slot: Slot, links: Iterable[Path]) -> LentPaths:
    """Point each link that leads out at a copy of its target, so that nothing is written through it."""
    copies: dict[str, Path] = {}
    outside = slot.home / "outside"
    waiting = _leading_out(links, slot.home)
    for link in waiting:
        target = Path(os.path.realpath(link))
        if _is_out_of_reach(link, target) or target.is_relative_to(slot.home):
            continue
        if lent.checkout.is_relative_to(target) or slot.home.is_relative_to(target):
            raise SetupError(
                f"the lent link {link.name} leads to {target}, which holds the checkout or its workspaces, "
                "so it cannot be copied. Remove that link, or use `setup`."
            )
        # Node looks for a package's dependencies in each folder above its real place.
        above = [each / "node_modules" for each in target.parents] if "node_modules" in link.parts else []
        for source in (*filter(Path.is_dir, reversed(above)), target):
            if not any(map(source.is_relative_to, copies)):
                copies[str(source)] = place = outside / source.relative_to("/")
                waiting += _leading_out(slot.copy_in(source, place, lent.copy), slot.home)
        if link.is_symlink():
            link.unlink()
            link.symlink_to(outside / target.relative_to("/"))
    projects = (project for place in lent.places.values() for project in _editable_installs(place))
    reached = {Path(os.path.realpath(path)) for path in (*waiting, *projects)}
    return replace(
        lent,
        places={**lent.places, **{name: place for name, place in copies.items() if place.exists()}},
        in_place=tuple(
            path
            for path in reached
            if (path.is_file() or path.is_dir()) and not path.is_relative_to(slot.home)
        ),
    )


def _is_out_of_reach(link: Path, target: Path) -> bool:
    """Whether it is a device, is read-only anyway, or is a program, which may need its real place."""
    if not target.exists():
        return False
    if target.is_file():
        return link.parent.name in ("bin", ".bin") or not os.access(target, os.W_OK)
    return not (target.is_dir() and os.access(target, os.W_OK))


def _leading_out(links: Iterable[Path], home: Path) -> list[Path]:
    """The links in a copy that lead out of `home`. `LentPaths.copy` has made each of those absolute."""
    aims = ((link, link.readlink()) for link in links if link.is_symlink())
    return [link for link, aim in aims if aim.is_absolute() and not aim.is_relative_to(home)]


def _place(checkout: Path, top: Path, name: str) -> Path:
    real = files.resolve(top, name, follow=False)
    if real is None or not (checkout / name).exists():
        raise SetupError(f"`link` names {name!r}, which is not in a local checkout. Make it, or use `setup`.")
    if files.is_file(place := top / real) or (place.is_dir() and any(place.iterdir())):
        raise SetupError(f"`link` names {name!r}, which the repository tracks. Link only ignored paths.")
    return place


def _activated(checkout: Path) -> Iterator[str]:
    """The environments in `checkout` whose programs commands would find, lent or not."""
    inside = (folder for folder in files.active_environments() if checkout in folder.parents)
    return (folder.relative_to(checkout).as_posix() for folder in inside)


async def _included(checkout: Path) -> list[str]:
    """The ignored paths that the checkout's `.worktreeinclude` asks for."""
    if not (checkout / INCLUDE_FILE).is_file():
        return []
    options = ("-z", "--others", "--ignored", "--directory", f"--exclude-from={INCLUDE_FILE}")
    asked = await git.user_git(checkout, "ls-files", *options)
    ignored = await git.user_git(checkout, "check-ignore", "-z", "--stdin", stdin=asked, codes=(0, 1))
    return [name.rstrip("/") for name in git.split(ignored) if not (checkout / name).is_symlink()]
