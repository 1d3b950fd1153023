"""Converts files as `git add` would: by the user's clean filters, Git LFS among them, and line ends."""

import os
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.system.files import FILE, PROGRAM, Edits, FileEntry


class Filters:
    """Converts the files of trees in `repository`, by the settings of the user's `checkout`."""

    def __init__(self, repository: git.Repository, checkout: Path, tip: str) -> None:
        self._repository, self._checkout, self._tip = repository, checkout, tip
        self._unfiltered: dict[tuple[str, bytes], bytes] = {}
        """What a file held before it was converted, by its name and what it holds now."""

    async def clean(self, commit: str, tree: str) -> str:
        """`tree`, with each file that differs from the user's `commit` as git would store it."""
        before, after = await self._repository.diff(commit, tree)
        written = {name: entry for name, entry in after.items() if entry and entry.mode in (FILE, PROGRAM)}
        attributes = await self._attributes(tree, list(before))
        # A workspace holds files as they are stored, so one that was only moved is converted already.
        stored = {(attributes[name].get("filter"), entry.data) for name, entry in before.items() if entry}
        edits: Edits = {}
        for name, entry in written.items():
            driver = attributes[name].get("filter")
            gained_crlf = _has_crlf(entry) and not _has_crlf(before[name])
            if (driver or gained_crlf) and (driver, entry.data) not in stored:
                data = await self._convert(name, entry.data, attributes[name])
                if data != entry.data:
                    edits[name] = FileEntry(entry.mode, data)
                    self._unfiltered[name, data] = entry.data
        return await self._with(tree, edits)

    async def undo(self, tree: str) -> str:
        """`tree`, with each file that `clean` converted as it was before, which is how checks passed it."""
        if not self._unfiltered:
            return tree
        found = await self._repository.read(tree, {name for name, _ in self._unfiltered})
        edits: Edits = {
            name: FileEntry(entry.mode, self._unfiltered[name, entry.data])
            for name, entry in found.items()
            if entry and (name, entry.data) in self._unfiltered
        }
        return await self._with(tree, edits)

    async def _with(self, tree: str, edits: Edits) -> str:
        if not edits:
            return tree
        return (await self._repository.commit_and_tree(await self._repository.commit_tree(tree), edits))[1]

    async def _attributes(self, tree: str, names: list[str]) -> dict[str, dict[str, str]]:
        """Each file's attributes: those that `tree` gives it, else the branch, else the checkout."""
        found: dict[str, dict[str, str]] = {name: {} for name in names}
        for source in (None, self._tip, tree):
            asked = await self._repository.attributes(self._checkout, source, names, "filter", "text", "eol")
            for name, attribute, value in asked:
                found[name][attribute] = value
        return found

    async def _convert(self, name: str, data: bytes, attributes: dict[str, str]) -> bytes:
        """This runs in the checkout, since a filter may name a script there, or keep a key in `.git`."""
        file = self._repository.folder / "attributes"
        words = (git.attribute(attribute, value) for attribute, value in attributes.items())
        file.write_bytes(os.fsencode(f"* {' '.join(words)}\n"))
        settings = ("-c", f"core.attributesFile={file}", "-c", "core.safecrlf=false")
        env = {"GIT_OBJECT_DIRECTORY": str(self._repository.folder / "objects")}
        asked = ("hash-object", "-w", "--stdin", f"--path={name}")
        blob = await git.user_git(self._checkout, *settings, *asked, env=env, stdin=data)
        return await self._repository.git("cat-file", "blob", blob.decode().strip())


def _has_crlf(entry: FileEntry | None) -> bool:
    return bool(entry and b"\r\n" in entry.data)
