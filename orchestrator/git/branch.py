"""Commits to one branch of the user's repository, without its working tree or index, and pushes it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.git.clones import Cache
from orchestrator.git.merging import merge
from orchestrator.git.repository import GIT_SECONDS, GitError, setting, user_git
from orchestrator.git.start import open_start
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.model.task import RepoSpec
from orchestrator.system.process import OUTPUT_LIMIT, Output, execute
from orchestrator.system.secrets import mask

TASK_TRAILER, WORK_TRAILER = "Orchestrator-Task", "Orchestrator-Work"
LONGEST_BODY = 65_536
"""GitHub refuses a pull request with more characters."""


@dataclass(frozen=True, slots=True)
class Merged:
    """Work merged with a branch's `tip`: the `patch` from there to `tree`, less the files that conflict."""

    tip: str
    tree: str
    patch: bytes
    conflicts: tuple[str, ...]


class Branch:
    """A branch in `checkout`. Until it exists, `tip` is where it will start."""

    def __init__(self, checkout: Path, source: str, name: str, cache: Cache) -> None:
        self.checkout, self.source, self.name = checkout, source, name
        self.tip, self.exists = "", False
        self._ref, self._cache = f"refs/heads/{name}", cache
        self._env = {"GIT_INDEX_FILE": str(cache.new_folder() / "index")}

    async def open(self, start: str, onto: str | None) -> None:
        """Find the tip: that of the branch, else `onto`, else `start`. Refuses what could not be done."""
        try:
            await self._git("check-ref-format", "--branch", self.name)
        except GitError:
            raise OrchestratorError(f"{self.name!r} cannot be the name of a branch.") from None
        await self._refuse_if_checked_out()
        await self._git("var", "GIT_AUTHOR_IDENT")
        found, base = await self._find(self._ref), await self._find(onto or start)
        if not base:
            raise OrchestratorError(f"{self.checkout} has no {onto or start!r}. Give --onto a ref it has.")
        self.exists, self.tip = bool(found), found or base
        if onto and not await self.holds(base):
            raise OrchestratorError(
                f"The branch {self.name} exists, and does not hold {onto}. "
                "Name a new one with --branch, or leave out --onto to continue it."
            )

    async def holds(self, commit: str) -> bool:
        with suppress(GitError):
            return not await self._git("merge-base", "--is-ancestor", commit, self.tip)
        return False

    async def landed(self, since: str) -> dict[str, tuple[str, str]]:
        """Each RUN/ID that was landed after `since`, with its latest commit and the hash of its work."""
        fields = (f"%(trailers:key={key},valueonly,separator=%x20)" for key in (TASK_TRAILER, WORK_TRAILER))
        shown = ("--no-commit-header", "--format=%H%x00" + "%x00".join(fields), "--ignore-missing")
        log = await self._git("rev-list", "--reverse", "--topo-order", *shown, self.tip, f"^{since}", "--")
        rows = (line.split("\0") for line in log.split("\n") if line)
        return {task: (commit, work) for commit, task, work in rows if task}

    async def merge(self, repo: RepoSpec, patch: bytes, replaces: str | None) -> Merged:
        """Merge the change that `patch` makes to `repo` with the tip, less the commit that it `replaces`."""
        async with open_start(self._cache, repo) as start:
            repository, tree, conflicts = start.repository, self.tip, list[str]()
            await repository.fetch_from(self.checkout, self.tip)
            changes = [(start.commit, await repository.apply(start.commit, patch))]
            if replaces:
                parent = await self._git("rev-parse", f"{replaces}^")
                await repository.fetch_from(self.checkout, replaces, parent)
                changes.insert(0, (replaces, parent))
            for before, after in changes:
                merged = await merge(repository, before, tree, after, self.checkout)
                tree = merged.tree
                conflicts += merged.conflicts
            return Merged(self.tip, tree, await repository.patch(self.tip, tree), tuple(conflicts))

    async def commit(self, merged: Merged, message: str) -> None:
        """Add a commit, as the user."""
        await self._git("read-tree", self.tip)
        await self._git("apply", "--cached", "--whitespace=nowarn", stdin=merged.patch)
        if await self._git("write-tree", "--missing-ok") != merged.tree:
            raise SetupError("this repository's settings give another tree than the one that was checked")
        signed = ["-S"] if await setting(self.checkout, "commit.gpgSign", "--type=bool") == "true" else []
        await self.move(
            await self._git("commit-tree", *signed, "-p", self.tip, merged.tree, stdin=message.encode())
        )

    async def move(self, commit: str) -> None:
        """Point the branch at `commit`, making it if need be. Fails if someone else has moved it."""
        await self._refuse_if_checked_out()
        await self._git("update-ref", "-m", "orchestrator land", self._ref, commit, self.tip * self.exists)
        self.exists, self.tip = True, commit

    async def open_pull_request(self, onto: str | None, title: str, body: str) -> str:
        """Push the branch, and give the address of its pull request, which may have been open already."""
        remotes = (await self._git("remote")).split()
        remote = await setting(self.checkout, "remote.pushDefault")
        remote = remote or (remotes[0] if len(remotes) == 1 else "origin")
        await _run_as_user(self.checkout, "git", "push", "--", remote, f"{self._ref}:{self._ref}")
        options = ["--head", self.name, "--title", title, "--body-file", "-"]
        target = await self._git("rev-parse", "--verify", "--abbrev-ref", onto or "HEAD")
        target = target.removeprefix(f"{remote}/")
        theirs = target != "HEAD" and await self._find(f"refs/remotes/{remote}/{target}")
        if theirs and (onto or await self.holds(theirs)):
            options += ["--base", target]
        try:
            said = await _run_as_user(
                self.checkout, "gh", "pr", "create", *options, stdin=body[:LONGEST_BODY]
            )
        except SetupError as error:
            if "already exists" not in (said := str(error)):
                raise
        return str([said, *re.findall(r"https?://\S+/pull/\d+", said)][-1])

    async def _refuse_if_checked_out(self) -> None:
        if f"branch {self._ref}" in (await self._git("worktree", "list", "--porcelain")).splitlines():
            raise OrchestratorError(
                f"The branch {self.name} is checked out, and its files would not follow it. "
                "Switch away from it, or name another with --branch."
            )

    async def _find(self, ref: str) -> str | None:
        with suppress(GitError):
            return await self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return None

    async def _git(self, *args: str, stdin: bytes = b"") -> str:
        # A split index would leave its shared part in the user's repository.
        whole = ("-c", "core.splitIndex=false") if args[0] in ("read-tree", "apply", "write-tree") else ()
        return os.fsdecode(await user_git(self.checkout, *whole, *args, env=self._env, stdin=stdin)).strip()


async def _run_as_user(folder: Path, *argv: str, stdin: str = "") -> str:
    """Run a program as the user would, hooks included, and give its output. Raises SetupError."""
    out, env = Output(OUTPUT_LIMIT), {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    code, _ = await execute(argv, folder, env, GIT_SECONDS, stdin.encode(), out, None)
    said = mask(bytes(out).decode(errors="replace").strip())
    if code:
        raise SetupError(f"{' '.join(argv[:2])} failed: {said}")
    return said
