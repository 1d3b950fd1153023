"""Pushes a branch and opens its pull request, with the user's git and `gh`."""

import json
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from orchestrator.delivery import messages
from orchestrator.git.branch import Branch, run_as_user
from orchestrator.git.repository import setting, user_git
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.model.history import History
from orchestrator.model.task import TaskSpec
from orchestrator.reports import github

BASE_REMOTES = ("upstream", "github", "origin")
"""The order in which `gh` looks for the repository that gets the pull request."""

_ADDRESS = re.compile(r"https?://\S+/pull/\d+")
_ISSUE = re.compile(r"https?://[\w.:-]+/[\w.-]+/[\w.-]+/issues/\d+")
_OWNER = re.compile(r"([^/:]+)/[^/]+/?$")


def require_gh() -> None:
    if not shutil.which("gh"):
        raise OrchestratorError(
            "Pull requests need GitHub's `gh` on PATH. Install it, then run `gh auth login`."
        )


@dataclass(frozen=True, slots=True)
class Remote:
    """Where a branch is pushed. If that is a fork, it is not the `base`, and `owner` is whose it is."""

    branch: Branch
    name: str
    base: str
    owner: str | None

    @classmethod
    async def of(cls, branch: Branch) -> Self:
        checkout = branch.checkout
        names = (await user_git(checkout, "remote")).decode(errors="replace").split()
        if not names:
            raise OrchestratorError(f"{checkout} has no remote to push to. Add one with `git remote add`.")
        name = await setting(checkout, "remote.pushDefault") or ("origin" if "origin" in names else names[0])
        chosen = {each: await setting(checkout, f"remote.{each}.gh-resolved") for each in names}
        base = [*filter(chosen.get, names), *(each for each in BASE_REMOTES if each in names), name][0]
        pushed = await setting(checkout, f"remote.{name}.pushurl")
        owner = _owner(pushed or await setting(checkout, f"remote.{name}.url"))
        target = chosen.get(base, "")
        if "/" not in target:  # It is not `OWNER/NAME`.
            target = await setting(checkout, f"remote.{base}.url")
        return cls(branch, name, base, owner if owner != _owner(target) else None)

    async def fetch(self) -> str | None:
        """The tip of the branch as it was pushed, with anyone else's commits. None if it never was."""
        url = await self._git("remote", "get-url", "--push", "--", self.name)
        rows = (await self._git("ls-remote", "--", url, self.branch.ref)).splitlines()
        tip = next((commit for commit, ref in map(str.split, rows) if ref == self.branch.ref), None)
        if tip and not await self.branch.find(tip):
            await self._git(
                "fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", url, self.branch.ref
            )
        return tip

    async def push(self) -> None:
        await self._git("push", "--", self.name, f"{self.branch.ref}:{self.branch.ref}")

    async def open_pull_request(self, histories: list[History], onto: str | None, below: str | None) -> str:
        """The address of the pull request for these tasks, which may have been open already.

        With `below`, it is stacked on that pull request, whose branch is `onto`.
        """
        name = self.branch.name
        title = messages.subject(histories[0])
        if len(histories) > 1:
            title += f" (and {len(histories) - 1} more)"
        issues = [issue for each in histories if (issue := await self._issue(each.task))]
        options = ["--head", f"{self.owner}:{name}" if self.owner else name, "--title", title]
        # A fork's branches are not in the base repository, so nothing can be stacked on them.
        base = onto if below and not self.owner else await self._base_branch(None if below else onto)
        if base:
            options += ["--base", base]
        body = github.pull_request([(messages.subject(each), each) for each in histories], issues, below)
        try:
            said = await run_as_user(
                self.branch.checkout, "gh", "pr", "create", *options, "--body-file", "-", stdin=body
            )
        except SetupError as error:  # It fails too where the pull request exists, and then names it.
            if not _ADDRESS.search(said := str(error)):
                raise
        return str([said, *_ADDRESS.findall(said)][-1])

    async def _base_branch(self, onto: str | None) -> str | None:
        """The branch that `onto` names, or else the user's own, if the base repository has it."""
        target = await self._git("rev-parse", "--verify", "--abbrev-ref", onto or "HEAD")
        target = target.removeprefix(f"{self.base}/").removeprefix(f"{self.name}/")
        theirs = target != "HEAD" and await self.branch.find(f"refs/remotes/{self.base}/{target}")
        return target if theirs and (onto or await self.branch.holds(theirs)) else None

    async def _issue(self, task: TaskSpec) -> str | None:
        """The issue that the task's row stands for, as `gh issue list` gives it."""
        row = messages.columns(task)
        if _ISSUE.fullmatch(row.get("url", "")):
            return row["url"]
        if not (row.get("number", "").isdecimal() and "title" in row):
            return None
        with suppress(SetupError, ValueError):  # Other tables have numbers and titles too.
            found = await run_as_user(
                self.branch.checkout, "gh", "issue", "view", row["number"], "--json", "title"
            )
            if json.loads(found)["title"].strip() != row["title"]:
                return None
        return f"#{row['number']}"

    async def _git(self, *args: str) -> str:
        return await run_as_user(self.branch.checkout, "git", *args)


def _owner(url: str) -> str | None:
    found = _OWNER.search(url)
    return found[1] if found else None
