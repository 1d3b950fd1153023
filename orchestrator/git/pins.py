"""Makes pins: bare repositories that hold one commit, its history and the tags in that, and no other object.

A pin's packs are hard links to layers, which all the pins of a repository share. A line of 13 commits has
the layers 1-8, 9-12 and 13, after the binary digits of its length. So a pin has few packs, a new commit
seldom needs more than a small one, and pins may come in any order.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.model.base import digest
from orchestrator.system import files


def layers(line: Sequence[str]) -> list[list[str]]:
    """The revisions that select each layer of a line of commits, which begins with the oldest."""
    spans, end = [], len(line)
    while end:
        start = end & (end - 1)  # without its lowest binary digit
        spans.append([line[end - 1], f"^{line[start - 1]}"] if start else [line[end - 1]])
        end = start
    return spans


async def make_pin(pin: Path, commit: str, source: Path, *, with_history: bool) -> None:
    """Make `pin` from the git directory `source`, which is only read. One caller at a time may do so."""
    draft = git.Repository(pin.with_name("draft"))
    files.remove(draft.folder)
    git.create(draft.folder, commit, source)
    shallow = draft.folder / "shallow"
    if not with_history:
        shallow.write_text(f"{commit}\n")
    ends = shallow.read_text() if shallow.exists() else ""

    line = (await draft.id("rev-list", "--first-parent", "--reverse", commit, "--")).split()
    made = [await _layer(draft, ends + " ".join(span), span) for span in layers(line)]
    if tags := await _keep_tags(draft, source, commit):
        made.append(await _layer(draft, f"tags {tags}", [*tags, f"^{commit}"]))

    (draft.folder / "objects/pack").mkdir(exist_ok=True)
    for name, path in {path.name: path for layer in made for path in layer.iterdir()}.items():
        os.link(path, draft.folder / "objects/pack" / name)
    (draft.folder / "objects/info/alternates").unlink()
    (draft.folder / "refs/heads/work").write_text(f"{commit}\n")
    draft.folder.rename(pin)


async def _keep_tags(draft: git.Repository, source: Path, commit: str) -> list[str]:
    """Give `draft` those tags of `source` that name a commit in its history, and return their ids."""
    listing = ("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    refs = draft.folder / "packed-refs"
    refs.write_bytes(await git.user_git(source, *listing, env={"GIT_DIR": str(source)}))
    if refs.stat().st_size:
        refs.write_bytes(await draft.git(*listing, f"--merged={commit}"))
    return [row.split()[0].decode() for row in refs.read_bytes().splitlines()]


async def _layer(draft: git.Repository, key: str, revisions: Sequence[str]) -> Path:
    """A folder with a pack of what `revisions` select. It is made once for each `key`."""
    layer = draft.folder.parent / f"layer-{digest(key.encode())}"
    if not layer.exists():
        (packing := draft.folder / "packing").mkdir()
        asked = "".join(f"{revision}\n" for revision in revisions).encode()
        await draft.git("pack-objects", "-q", "--revs", "--delta-base-offset", f"{packing}/pack", stdin=asked)
        packing.rename(layer)
    return layer
