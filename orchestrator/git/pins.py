"""Makes pins: bare repositories that hold one commit, its history and the tags in that, and no other object.

A pin's packs are hard links to layers, which all the pins of a repository share. A line of 13 commits has
the layers 1-8, 9-12 and 13, after the binary digits of its length. So a pin has few packs, a new commit
seldom needs more than a small one, and pins may come in any order.

The user's own packs cannot be linked, since they hold later objects too, and to copy a long history takes
many seconds. So its pin starts *thin*: it has every commit, but the files of only the recent ones.
"""

import asyncio
import os
from collections.abc import Awaitable, Iterable, Sequence
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.model.base import digest
from orchestrator.system import files

LONG_LINE = 1000
"""With this many first parents, a pin starts thin."""
RECENT = 32
"""A thin pin has the files of at least this many first parents, and of fewer than twice as many."""
THIN_MARK = "thin"
BELL = "bell"
"""A named pipe in a thin pin. A workspace's git reads it to ask for the old files, and waits for its end."""


def layers(line: Sequence[str], after: Sequence[str] = ()) -> list[list[str]]:
    """The revisions that select each layer of a line of commits, oldest first, that follows `after`."""
    spans, end = [], len(line)
    while end:
        start = end & (end - 1)  # without its lowest binary digit
        earlier = [line[start - 1]] if start else after[-1:]
        spans.append([line[end - 1], *(f"^{commit}" for commit in earlier)])
        end = start
    return spans


def is_thin(pin: Path) -> bool:
    return (pin / THIN_MARK).exists()


async def make_pin(pin: Path, commit: str, source: Path, *, with_history: bool) -> None:
    """Make `pin` from the git directory `source`, which is only read. One caller at a time may do so."""
    draft = _Draft(pin, source, with_history=with_history)
    old, recent = await draft.line()
    wanted = [draft.layer(span) for span in layers(recent, old)]
    if old:
        # The last two hold each file of the commit, wherever in the history it first appeared.
        before, now = f"{old[-1]}^{{tree}}", f"{commit}^{{tree}}"
        wanted += [draft.layer([before]), draft.layer([now, f"^{before}"])]
        wanted += [draft.commits(span) for span in layers(old)]
    made = await _together([draft.tags(), *wanted])
    _link(made, draft.folder)
    if old:
        for pack in list(draft.folder.glob("objects/pack/*.pack")):
            pack.with_suffix(".promisor").touch()  # or git would call the old files lost
        (draft.folder / THIN_MARK).touch()
        os.mkfifo(draft.folder / BELL)
    (draft.folder / "objects/info/alternates").unlink()
    (draft.folder / "refs/heads/work").write_text(f"{commit}\n")
    draft.folder.rename(pin)


async def fill_pin(pin: Path, source: Path) -> None:
    """Give a thin pin its old files. One caller at a time may do so, or make a pin."""
    if is_thin(pin):
        draft = _Draft(pin, source, with_history=True)
        old, _ = await draft.line()
        _link(await _together(draft.layer(span) for span in layers(old)), pin)
        (pin / THIN_MARK).unlink()


class _Draft(git.Repository):
    """A scratch repository beside `pin`. It reads the objects of `source`, and packs them as layers."""

    def __init__(self, pin: Path, source: Path, *, with_history: bool) -> None:
        super().__init__(pin.with_name("draft"))
        self._commit, self._source = pin.name, source
        files.remove(self.folder)
        git.create(self.folder, self._commit, source)
        shallow = self.folder / "shallow"
        if not with_history:
            shallow.write_text(f"{self._commit}\n")
        self._ends = shallow.read_text() if shallow.exists() else ""

    async def line(self) -> tuple[list[str], list[str]]:
        """The first parents, oldest first: those whose files a thin pin lacks, and the rest."""
        line = (await self.id("rev-list", "--first-parent", "--reverse", self._commit, "--")).split()
        old = (len(line) // RECENT - 1) * RECENT if len(line) >= LONG_LINE else 0
        return line[:old], line[old:]

    async def layer(self, revisions: Sequence[str]) -> Path:
        """A folder with a pack of what `revisions` select."""
        return await self._pack(" ".join(revisions), revisions, "--revs")

    async def commits(self, revisions: Sequence[str]) -> Path:
        """A folder with a pack of the commits that `revisions` select, without their files."""
        key = f"commits {revisions}"
        if self._place(key).exists():
            return self._place(key)
        return await self._pack(key, (await self.id("rev-list", *revisions, "--")).split())

    async def tags(self) -> Path | None:
        """Take the tags that name a commit in the history, and pack those that are objects."""
        listing = ("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        refs = self.folder / "packed-refs"
        refs.write_bytes(await git.user_git(self._source, *listing, env={"GIT_DIR": str(self._source)}))
        if refs.stat().st_size:
            refs.write_bytes(await self.git(*listing, f"--merged={self._commit}"))
        tags = [row.split()[0].decode() for row in refs.read_bytes().splitlines()]
        # Each tag's own commit ends the walk, which is then a short one.
        ends = (f"^{tag}^{{commit}}" for tag in tags)
        return await self.layer([*tags, *ends]) if tags else None

    def _place(self, key: str) -> Path:
        return self.folder.parent / f"layer-{digest((self._ends + key).encode())}"

    async def _pack(self, key: str, asked: Sequence[str], *options: str) -> Path:
        """It is made once for each `key`. Deltas are kept where git has them, and none are searched for."""
        layer = self._place(key)
        if not layer.exists():
            (packing := self.folder / layer.name).mkdir()
            quick = ("-q", "--delta-base-offset", "--window=0", "--compression=1")
            stdin = "".join(f"{each}\n" for each in asked).encode()
            await self.git("pack-objects", *quick, *options, f"{packing}/pack", stdin=stdin)
            packing.rename(layer)
        return layer


async def _together(work: Iterable[Awaitable[Path | None]]) -> list[Path]:
    """Wait for all before any error is raised, so that none still writes when the next caller starts."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [result for result in results if isinstance(result, Path)]


def _link(made: Iterable[Path], repository: Path) -> None:
    """Git finds a pack by its index, so that comes last."""
    packs = repository / "objects/pack"
    packs.mkdir(exist_ok=True)
    paths = (path for layer in made for path in layer.iterdir())
    for path in sorted(paths, key=lambda path: path.suffix == ".idx"):
        if not (packs / path.name).exists():
            os.link(path, packs / path.name)
