"""Commits to one branch of the user's repository, without its working tree or index."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from orchestrator.git.clones import Cache
from orchestrator.git.repository import (
    GitError,
    require_version,
    setting,
    user_environment,
    user_git,
)
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.system.secrets import mask


class Branch:
    """A branch in `checkout`. Until it exists, `tip` is where it will start."""

    def __init__(self, checkout: Path, source: str, name: str, cache: Cache) -> None:
        self.checkout, self.source, self.name = checkout, source, name
        self.base = self.tip = ""
        self.exists = False
        self.ref = f"refs/heads/{name}"
        self._env = {"GIT_INDEX_FILE": str(cache.new_folder() / "index")}

    async def open(self, start: str, onto: str | None) -> None:
        """Find the tip: that of the branch, else `onto`, else `start`. Refuses what could not be done."""
        require_version()
        try:
            await self._git("check-ref-format", "--branch", self.name)
        except GitError:
            raise OrchestratorError(f"{self.name!r} cannot be the name of a branch.") from None
        await self._refuse_if_checked_out()
        await self._git("var", "GIT_AUTHOR_IDENT")
        found, base = await self.find(self.ref), await self.find(onto or start)
        if not base:
            raise OrchestratorError(f"{self.checkout} has no {onto or start!r}. Give --onto a ref it has.")
        self.exists, self.base, self.tip = bool(found), base, found or base
        if self.tip != base and await self.is_ancestor(self.tip, base):  # It has been merged.
            await self.move(base)
        if onto and not await self.holds(base):
            raise OrchestratorError(
                f"The branch {self.name} exists, and does not hold {onto}. "
                "Name a new one with --branch, or leave out --onto to continue it."
            )

    async def holds(self, commit: str) -> bool:
        return await self.is_ancestor(commit, self.tip)

    async def is_ancestor(self, commit: str, later: str) -> bool:
        with suppress(GitError):
            return not await self._git("merge-base", "--is-ancestor", commit, later)
        return False

    async def merge_base(self, commit: str) -> str:
        """The last commit that the branch shares with `commit`. Raises GitError if they are unrelated."""
        return await self._git("merge-base", commit, self.tip)

    async def log(self, since: str) -> list[tuple[str, str, str]]:
        """The id, first parent and message of each commit after `since`, oldest first."""
        shown = ("--no-commit-header", "--format=%H %P%x00%B%x00", "--ignore-missing")
        log = await self._git("rev-list", "--reverse", "--topo-order", *shown, self.tip, f"^{since}", "--")
        fields = log.split("\0")[:-1]
        rows = ((ids.split(), message) for ids, message in zip(fields[::2], fields[1::2], strict=True))
        return [(ids[0], ids[1], message) for ids, message in rows if len(ids) > 1]

    async def commit(
        self, parent: str, patch: bytes, tree: str, message: str, merged: str | None = None
    ) -> str:
        """Make a commit as the user, of the `tree` that `patch` leads to. The branch does not move."""
        await self._git("read-tree", parent)
        if patch:
            await self._git("apply", "--cached", "--whitespace=nowarn", stdin=patch)
        if await self._git("write-tree", "--missing-ok") != tree:
            raise SetupError("this repository's settings give another tree than the one that was checked")
        signed = ["-S"] if await setting(self.checkout, "commit.gpgSign", "--type=bool") == "true" else []
        parents = ["-p", parent, "-p", merged] if merged else ["-p", parent]
        asked = ("git", "commit-tree", *signed, *parents, tree)
        return await run_as_user(self.checkout, *asked, stdin=message)

    async def move(self, commit: str) -> None:
        """Point the branch at `commit`, making it if need be. Fails if someone else has moved it."""
        await self._refuse_if_checked_out()
        expected = self.tip if self.exists else ""
        await self._git("update-ref", "-m", "orchestrator land", self.ref, commit, expected)
        self.exists, self.tip = True, commit

    async def _refuse_if_checked_out(self) -> None:
        if f"branch {self.ref}" in (await self._git("worktree", "list", "--porcelain")).splitlines():
            raise OrchestratorError(
                f"The branch {self.name} is checked out, and its files would not follow it. "
                "Switch away from it, or name another with --branch."
            )

    async def find(self, ref: str) -> str | None:
        with suppress(GitError):
            return await self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return None

    async def _git(self, *args: str, stdin: bytes = b"") -> str:
        # A split index would leave its shared part in the user's repository.
        whole = ("-c", "core.splitIndex=false") if args[0] in ("read-tree", "apply", "write-tree") else ()
        return os.fsdecode(await user_git(self.checkout, *whole, *args, env=self._env, stdin=stdin)).strip()


async def run_as_user(folder: Path, *argv: str, stdin: str = "") -> str:
    """Run a program with the user's hooks, and their terminal for any passphrase. Raises SetupError."""
    process = await asyncio.create_subprocess_exec(
        *argv, cwd=folder, env=user_environment(), stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    try:
        out, err = await process.communicate(stdin.encode(errors="replace"))
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        said = mask((out + err).decode(errors="replace").strip())
        raise SetupError(f"{' '.join(argv[:2])} failed: {said}")
    return out.decode(errors="replace").strip()
