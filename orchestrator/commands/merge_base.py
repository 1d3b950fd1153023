"""For `grade --base`: the merge base of a checkout, and a copy of it from which the gate is read."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.git.start import open_start
from orchestrator.loading.workflows import PROJECT_FILES, project_file
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import OrchestratorError, SetupError
from orchestrator.model.task import RepoSpec, TaskSpec
from orchestrator.project import Project
from orchestrator.system.files import git_root
from orchestrator.workspace import artifacts
from orchestrator.workspace.workspaces import Workspaces

SHALLOW = (
    "This clone is shallow, so it may lack that history. Run `git fetch --unshallow`, or in GitHub Actions "
    "give actions/checkout `fetch-depth: 0`."
)


@dataclass(frozen=True)
class MergeBase:
    """The commit at which the work in `checkout` began, with a `copy` of its files."""

    checkout: Path
    repo: RepoSpec
    copy: Path

    def at_base(self, path: Path) -> Path:
        """`path` as it was at the base. A path that the base does not have is given back."""
        path = Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would follow a link that the work made
        top = next((each for each in (*path.parents[::-1], path) if each.resolve() == self.checkout), None)
        return old if top and os.path.lexists(old := self.copy / path.relative_to(top)) else path

    def folders(self, root: Path) -> tuple[Path, Path]:
        """The `here` and `home` with which `load` reads no file of the work."""
        here, home = (
            self.copy / each.relative_to(self.checkout) if each.is_relative_to(self.checkout) else each
            for each in (Path.cwd(), root)
        )
        here = here if here.is_dir() else self.copy
        return here, home if project_file(home, self.copy) else self.copy

    def rebased(self, task: TaskSpec) -> TaskSpec:
        """`task`, starting from the base whatever repository and base it names."""
        return task.model_copy(update={"repo": self.repo.model_copy(update={"link": task.links})})

    async def work(self, workspaces: Workspaces, task: TaskSpec, staged: bool) -> Artifact:
        """All that changed since the base, or its staged part. The commit messages are its report."""
        assert task.repo
        # A link leads to the checkout's own files, so through one the work could replace a test runner.
        if task.repo.link and (inside := await self.changed(*task.repo.link)):
            raise OrchestratorError(f"The work commits {inside[0]}, which is linked. Remove it from git.")
        if staged:
            async with open_start(workspaces.roots.cache, task.repo) as start:
                _, edits = await start.unpack(await self._staged())
                artifact = await artifacts.of_patch(task, start, edits)
        else:
            artifact = await workspaces.capture(task, self.checkout)
        log = ("log", "--reverse", "--no-merges", "--no-show-signature", "--format=%B")
        messages = await git.user_git(self.checkout, *log, f"{self.repo.commit}..HEAD", "--")
        return artifact.model_copy(update={"text": messages.decode(errors="replace").strip()})

    async def changed(self, *names: str) -> list[str]:
        """The tracked files among or under `names` that differ from the base."""
        diff = ("diff", "-z", "--name-only", "--no-renames", "--ignore-submodules")
        return git.split(await git.user_git(self.checkout, *diff, self.repo.commit, "--", *names))

    async def _staged(self) -> bytes:
        # During `git commit -a` or `git commit FILE`, what is to be committed lies in another index.
        index = {name: value for name, value in os.environ.items() if name == "GIT_INDEX_FILE"}
        diff = ("diff-index", "--cached", "--binary", "--full-index", "--ita-invisible-in-index")
        return await git.user_git(self.checkout, *diff, self.repo.commit, "--", env=index)


@asynccontextmanager
async def merge_base(project: Project, path: Path | None, ref: str) -> AsyncIterator[MergeBase]:
    """The merge base of `ref` and the checkout that holds `path`. Its copy lasts until the block ends."""
    if not (path and path.is_dir() and (checkout := git_root(path))):
        raise OrchestratorError("--base and --staged grade a git checkout. Name its folder, such as `.`.")
    try:
        repo = RepoSpec(source=project.location.stored(checkout), commit=await _find(checkout, ref))
        task = TaskSpec(id="base", prompt="", repo=repo)
        async with project.gate() as gate, gate.workspaces.open(task) as workspace:
            base = MergeBase(checkout, repo, workspace.path)
            for name in await base.changed(*PROJECT_FILES):
                project.warn(f"The work changes {name}. That counts only once it is merged.")
            yield base
    except SetupError as error:
        raise OrchestratorError(str(error)) from None


async def _find(checkout: Path, ref: str) -> str:
    try:
        return (await git.user_git(checkout, "merge-base", "--end-of-options", ref, "HEAD")).decode().strip()
    except git.GitError as error:
        why = error.said.removeprefix("fatal: ") or "they have no commit in common"
    shallow = await git.user_git(checkout, "rev-parse", "--is-shallow-repository") == b"true\n"
    fix = SHALLOW if shallow else "Name a branch, tag or commit that this clone has, such as origin/main."
    raise OrchestratorError(f"HEAD has no merge base with {ref!r}: {why}. {fix}")
