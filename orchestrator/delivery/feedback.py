"""Reads a pull request's open review comments and failed CI runs, with the user's `gh`."""

import json
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any
from urllib.parse import urlsplit

from orchestrator.git.branch import run_as_user
from orchestrator.model.errors import SetupError
from orchestrator.model.text import excerpt
from orchestrator.system.secrets import mask

REMARK_LIMIT = 12_000
TITLE_LIMIT = 100
NO_LOG = (
    "The log of {} cannot be read, so that failure is left for a later `land --feedback`. Wait for its run "
    "to end or, if the log has expired, run the job again. {}"
)

_QUERY = """
query($owner: String!, $name: String!, $number: Int!, $endCursor: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    %s(first: 100, after: $endCursor) { pageInfo { hasNextPage endCursor } nodes { %s } }
  } }
}"""
_REVIEW = "id body state authorCanPushToRepository author { login }"
_THREAD = """isResolved path line comments(first: 100) {
  nodes { id body diffHunk author { login } pullRequestReview { state authorCanPushToRepository } }
}"""


@dataclass(frozen=True, slots=True)
class Remark:
    """Something for a worker to address, in the file `path` if it names one. `ids` are GitHub's."""

    ids: tuple[str, ...]
    text: str
    path: str | None = None

    @property
    def title(self) -> str:
        """Its first line, which says who wrote it or where, and its last, in short."""
        first, _, rest = self.text.strip().partition("\n")
        last = rest.rpartition("\n")[2]
        return f"{first} {shorten(last, TITLE_LIMIT)}"


class PullRequest:
    """The pull request at `address`."""

    def __init__(self, checkout: Path, address: str) -> None:
        parts = urlsplit(address)
        self._checkout, self._host = checkout, parts.netloc
        self._owner, self._name, _, self._number = parts.path.split("/")[-4:]
        self._path = f"repos/{self._owner}/{self._name}"

    async def head(self) -> str | None:
        """Its latest commit. None once it is merged or closed."""
        [found] = await self._api(f"{self._path}/pulls/{self._number}", ".")
        return str(found["head"]["sha"]) if found["state"] == "open" else None

    async def remarks(self, head: str, taken: Container[str], warn: Callable[[str], None]) -> list[Remark]:
        """All that is open and has not been `taken`. A CI run waits until its log can be read."""
        found = [
            *reviews(await self._nodes("reviews", _REVIEW), taken),
            *threads(await self._nodes("reviewThreads", _THREAD), taken),
        ]
        commit = f"{self._path}/commits/{head}"
        for run in await self._api(f"{commit}/check-runs", ".check_runs[]"):
            if run["conclusion"] in ("failure", "timed_out") and run["node_id"] not in taken:
                try:
                    log = await self._log(run)
                except SetupError as error:
                    warn(NO_LOG.format(run["name"], error))
                else:
                    found.append(Remark((run["node_id"],), f"CI failed in {run['name']}:\n{log}"))
        for status in await self._api(f"{commit}/status", ".statuses[]"):
            if status["state"] == "failure" and status["node_id"] not in taken:
                text = f"CI failed in {status['context']}:\n{status['description'] or ''}"
                found.append(Remark((status["node_id"],), text))
        return [Remark(each.ids, mask(excerpt(each.text, REMARK_LIMIT)), each.path) for each in found]

    async def _log(self, run: dict[str, Any]) -> str:
        """What a check run says of itself and, for GitHub Actions, the log of its failed steps."""
        said = [run["output"].get(part) for part in ("title", "summary", "text")]
        if (run["app"] or {}).get("slug") == "github-actions":
            repo = f"{self._host}/{self._owner}/{self._name}"
            asked = ("--repo", repo, "--job", str(run["id"]), "--log-failed")
            said.append(await run_as_user(self._checkout, "gh", "run", "view", *asked))
        return "\n".join(filter(None, said))

    async def _nodes(self, connection: str, fields: str) -> list[Any]:
        texts = ["-f", f"query={_QUERY % (connection, fields)}"]
        texts += ["-f", f"owner={self._owner}", "-f", f"name={self._name}"]
        selected = f".data.repository.pullRequest.{connection}.nodes[]"
        return await self._api("graphql", selected, *texts, "-F", f"number={self._number}")

    async def _api(self, path: str, selected: str, *options: str) -> list[Any]:
        asked = ("--hostname", self._host, "--paginate", "--jq", f"{selected} | @json", *options)
        said = await run_as_user(self._checkout, "gh", "api", path, *asked)
        return [json.loads(line) for line in said.split("\n") if line]


def reviews(nodes: list[Any], taken: Container[str]) -> Iterator[Remark]:
    """The texts of reviews by people with write access, unless they have approved since."""
    approved = {_author(each): number for number, each in enumerate(nodes) if each["state"] == "APPROVED"}
    for number, review in enumerate(nodes):
        is_since_approval = number > approved.get(_author(review), -1)
        is_open = review["state"] in ("CHANGES_REQUESTED", "COMMENTED") and is_since_approval
        if is_open and _counts(review) and review["body"].strip() and review["id"] not in taken:
            yield Remark((review["id"],), f"{_author(review)} wrote:\n{review['body']}")


def threads(nodes: list[Any], taken: Container[str]) -> Iterator[Remark]:
    """The new comments by people with write access in each thread that is not resolved."""
    for thread in nodes:
        trusted = (each for each in thread["comments"]["nodes"] if _counts(each["pullRequestReview"]))
        new = [each for each in trusted if each["id"] not in taken]
        if new and not thread["isResolved"]:
            place = f"{thread['path']}:{thread['line']}" if thread["line"] else thread["path"]
            said = (f"{_author(each)} wrote:\n{each['body']}" for each in new)
            lines = "\n".join(new[0]["diffHunk"].splitlines()[-10:])
            yield Remark(
                tuple(each["id"] for each in new), "\n".join([f"At {place}:", lines, *said]), thread["path"]
            )


def _counts(review: dict[str, Any] | None) -> bool:
    return bool(review and review["authorCanPushToRepository"] and review["state"] != "PENDING")


def _author(node: dict[str, Any]) -> str:
    return str(node["author"]["login"]) if node["author"] else "Someone"
