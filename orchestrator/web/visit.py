"""One request for a page, and the addresses that pages link to."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from orchestrator.journal.index import TaskRef
from orchestrator.model.errors import OrchestratorError
from orchestrator.web.state import WebState

T = TypeVar("T")
Context = dict[str, Any]
AHEAD = 3
"""How many items the browser loads before they are asked for."""


@dataclass(slots=True)
class Visit:
    """One request for a page."""

    state: WebState
    path: str
    query: Mapping[str, str]
    recent: Sequence[str] = ()
    """The addresses at which this tab last decided something, the latest first."""
    revision: str = ""
    current: bool = True
    """False once it has used something that `revision` does not cover. The browser then goes on asking."""

    def total(self, question: Callable[..., T], *arguments: object, **options: object) -> T:
        key = (question, *arguments, *options.items())
        value, current = self.state.total(key, self.revision, lambda: question(*arguments, **options))
        self.current &= current
        return value

    def here(self, **changes: object) -> str:
        """This page's address, with those parameters changed."""
        return link(self.path, **{**self.query, **changes})

    def pin(self, **shown: object) -> None:
        """Name what is shown in the address, so that a refresh never puts something else in its place."""
        self.query = {**self.query, **{name: str(value) for name, value in shown.items() if value}}

    def decided(self) -> list[TaskRef]:
        """The tasks that this tab last decided on this kind of page."""
        found = []
        for path, _, query in (address.partition("?") for address in self.recent):
            if path == self.path:
                with suppress(OrchestratorError):  # Its run was pruned.
                    found.append(self.state.project.index.task(dict(parse_qsl(query)).get("task", "")))
        return list(dict.fromkeys(found))

    def neighbours(self, before: Sequence[str], after: Sequence[str], run: str | None = None) -> Context:
        """The links from an item of a queue: back, on, to where a decision leads, and those to load ahead."""
        ahead = [link(self.path, run=run, task=name) for name in after[:AHEAD]]
        return {
            "previous": link(self.path, run=run, task=before[-1]) if before else None,
            "following": ahead[0] if ahead else None,
            "then": ahead[0] if ahead else link(self.path, run=run),
            "ahead": ahead,
        }


def link(path: str, /, **parameters: object) -> str:
    """Names go in the query, since an id may hold slashes and dots."""
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path
