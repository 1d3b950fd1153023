"""Finds where a repository task starts, and its project's conventions."""

import filecmp
import os
from pathlib import Path

from orchestrator.bundled import SAMPLE_TASKS
from orchestrator.git.checkout import pin
from orchestrator.git.clones import is_url
from orchestrator.loading.forms import Task
from orchestrator.loading.problems import Place
from orchestrator.loading.reader import Reader, locate
from orchestrator.loading.sources import read_text
from orchestrator.model.task import CONVENTIONS, RepoSpec


class Repositories:
    """Pins each repository and base once, so that all the tasks of a load start from the same commit."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._pinned: dict[tuple[str, str], tuple[RepoSpec | None, dict[str, str]]] = {}

    def start(self, task: Task, place: Place) -> tuple[RepoSpec | None, dict[str, str]]:
        """Where `task` starts, and the conventions of its repository."""
        if task.repo is None:
            for key in ("base", "link"):
                if getattr(task, key):
                    self._reader.problems.add(place.at(key), "applies only to a repository. Add `repo`")
            return None, {}
        source = task.repo
        if not is_url(source, place.folder):
            source = os.path.realpath(locate(source, place.folder))
        start = (source, task.base or "HEAD")
        if start not in self._pinned:
            self._pinned[start] = None, {}
            with self._reader.problems.catching(place.at("repo")):
                read = [locate(place.source, Path.cwd()), *self._reader.workflow_files]
                repo, warnings = pin(*start, self._reader.root, read + _sample_in(self._reader.root))
                self._reader.problems.warn(*warnings)
                self._pinned[start] = repo, _conventions(self._reader.root / repo.source)
        pinned, conventions = self._pinned[start]
        return pinned.model_copy(update={"link": task.link}) if pinned and task.link else pinned, conventions

    def subfolder(self, task: Task, place: Place, repo: RepoSpec | None) -> str:
        """The folder inside `repo` that the task names, or nothing if it names the top."""
        if not (task.repo and repo) or is_url(task.repo, place.folder):
            return ""
        named, top = locate(task.repo, place.folder).resolve(), (self._reader.root / repo.source).resolve()
        return named.relative_to(top).as_posix() if top in named.parents else ""


def _sample_in(root: Path) -> list[Path]:
    """The task file as `init` wrote it, which is no edit of the user's."""
    path = root / "tasks.yaml"
    return [path] if path.is_file() and filecmp.cmp(path, SAMPLE_TASKS, shallow=False) else []


def _conventions(checkout: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in CONVENTIONS:
        path = checkout / name
        # A link out of the repository would send some other file to the model.
        if os.path.isfile(path) and path.resolve().is_relative_to(checkout.resolve()):
            text = read_text(path)
            if text.strip() and text not in found.values():
                found[name] = text
    return found
