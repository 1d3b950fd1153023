"""A task as a run stores it: resolved, so that it needs no file but its repository.

Paths are POSIX, and relative to the project root (the store's parent) when they lie under it.
"""

from typing import Any, Literal

from orchestrator.model.base import Blob, Data, Record, Text

ArtifactType = Literal["code", "api_response", "document", "screenshot", "test_output", "custom"]

DEFAULT_OUTPUT = "output.txt"
CONVENTIONS = ("AGENTS.md", "CLAUDE.md")
"""The files in which a repository instructs agents. A task has them in its `context`, under these names."""


class ServiceSpec(Record):
    """A server that a check or a worker gets for itself alone. With no `run`, it is a ready-made one."""

    name: str
    run: str | None = None
    ready: str | None = None
    port: int | None = None
    variables: dict[str, str] = {}
    timeout: float = 60


class CheckSpec(Record):
    """A command that the gate runs on a clean copy of the work."""

    name: str
    run: Text
    files: dict[str, Blob] = {}
    hidden: bool = False
    timeout: float = 600
    junit: str | None = None
    expect: Text | None = None
    known_failures: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    network: bool = False
    exclusive: bool = False
    probe: str | None = None
    sources: tuple[str, ...] = ()
    """The user's files that a hidden check was read from. A sandboxed worker cannot read them."""
    services: tuple[ServiceSpec, ...] | None = None
    """None stands for the task's."""
    package: tuple[str, ...] = ()
    """The folders of a monorepo that it checks."""
    only_if_touched: bool = False
    """It spares tasks about the whole repository and changes to shared files, unless its package changes."""
    if_touched: bool = False
    """The task is about another package, so this check holds only for work that reaches into its own."""


class RepoSpec(Record):
    """Where a repository task starts: `commit`, with `patches` applied in order."""

    source: str
    """The path of the user's checkout, or a URL."""
    commit: str
    patches: tuple[Blob, ...] = ()
    """Uncommitted edits (`base: worktree`), then the changes of the tasks that this one needs."""
    link: tuple[str, ...] = ()


class TaskSpec(Record):
    """One piece of work to delegate."""

    id: str
    prompt: Text
    criteria: tuple[Text, ...] = ()
    type: ArtifactType = "custom"
    output: str | None = None
    files: dict[str, Blob] = {}
    checks: tuple[CheckSpec, ...] = ()
    """The workflow's checks, then the task's own. Names are unique."""
    context: dict[str, Text] = {}
    """Shown to worker and judge, by name."""
    reference: Blob | None = None
    """Shown to the judge alone: text or an image."""
    json_schema: dict[str, Any] | bool | None = None
    required_fields: tuple[str, ...] = ()
    repo: RepoSpec | None = None
    setup: tuple[Text, ...] = ()
    protect: tuple[str, ...] = ()
    unprotect: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    continues: str | None = None
    """One of `needs`, whose accepted work is this task's first draft and not part of its start."""
    row: Data | None = None
    """The row of `each` that this task stands for, as the worker and the judge see it."""
    read_only: bool = False
    """The worker may read `repo`, and its reply is the work: a plan, a review, research."""
    external: bool = False
    """Someone else runs the worker, and hands its work in with `submit`."""
    dir: str = "."
    """The folder of the task file."""
    require_proof: bool = False
    """The work fails unless some test fails without it and passes with it."""
    whole_row: Data | None = None
    """All the columns, for exports, where `row` holds only some."""
    preamble: int = 0
    """How many characters of `prompt` are a phase's instructions, before the user's own words."""
    subfolder: str = ""
    """The folder inside the repository that `repo` named, unless that is its top."""
    hidden_sources: tuple[str, ...] = ()
    """The user's files behind the hidden checks of the whole run. A confined worker cannot read them."""
    services: tuple[ServiceSpec, ...] = ()

    def services_of(self, check: CheckSpec) -> tuple[ServiceSpec, ...]:
        return self.services if check.services is None else check.services

    @property
    def lines(self) -> list[str]:
        """Every shell line of its `setup`, checks and services."""
        services = (*self.services, *(each for check in self.checks for each in check.services or ()))
        serving = (line for each in services for line in (each.run, each.ready) if line)
        return [*self.setup, *(check.run for check in self.checks), *serving]

    @property
    def output_name(self) -> str:
        """The file that a reply is saved as."""
        return self.output or DEFAULT_OUTPUT

    @property
    def links(self) -> tuple[str, ...]:
        return self.repo.link if self.repo else ()
