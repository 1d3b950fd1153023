"""Writes a first task file and, in a repository, a workflow that has been tried on the code."""

import os
import shutil
from contextlib import aclosing
from pathlib import Path

from orchestrator.bundled import SAMPLE_TASKS
from orchestrator.commands.init.draft import PackageKeys, render, untried
from orchestrator.commands.init.packages import find_packages
from orchestrator.commands.init.servers import suggested_services
from orchestrator.commands.init.trial import Say, Tryout
from orchestrator.git import repository as git
from orchestrator.loading.workflows import PROJECT_FILES, project_file
from orchestrator.model.errors import OrchestratorError, as_usage_error
from orchestrator.system.files import git_root
from orchestrator.workspace.services import READY_MADE
from orchestrator.workspace.workspaces import Workspaces


async def init(path: Path, say: Say, *, trial: bool = True) -> None:
    top = git_root(Path.cwd())
    with as_usage_error("cannot finish"):
        if not os.path.lexists(path):
            path.write_bytes(SAMPLE_TASKS.read_bytes())
            say(
                f"Wrote {path}, a sample." if top else f"Wrote {path}. Edit it, then: orchestrator run {path}"
            )
        elif top is None or project_file(top):
            raise OrchestratorError(f"{path} exists, and is left as it is. Name another file.")
        if top:
            await _set_up(top, say, trial)


async def _set_up(top: Path, say: Say, is_tried: bool) -> None:
    names = set(git.split(await git.user_git(top, "ls-files", "-z")))
    here = Path.cwd().resolve().relative_to(top.resolve())
    packages = find_packages(top, names, "/".join(here.parts), say)
    suggested = suggested_services(top, names)
    services = tuple(name for name in suggested if name in READY_MADE)
    others = [name for name in suggested if name not in READY_MADE]
    parts: list[PackageKeys] = [untried(package, services) for package in packages]
    if existing := project_file(top):
        say(f"{existing.name} exists, and is left as it is. This repository would take:")
        say(render(parts, others).rstrip())
        return
    for name, source in suggested.items():
        lack = "" if name in READY_MADE else " That one is not ready-made, so give it a command."
        say(f"{source} suggests the service {name}.{lack}")
    file, shown = top / PROJECT_FILES[0], os.path.relpath(top / PROJECT_FILES[0])
    file.write_text(written := _workers() + render(parts, others), "utf-8")
    if not packages:
        say(f"Found no test command in {top}. Wrote {shown}: put yours under `repo_checks`.")
        return
    if is_tried:
        say(f"Trying {shown} on your last commit. Ctrl-C leaves it untried, as --no-trial does.")
        async with aclosing(Workspaces(top, None)) as workspaces:
            trial = Tryout(workspaces, services, say)
            parts = [await trial.of(package) for package in packages]
        if file.read_text("utf-8") != written:
            say(f"{shown} was edited meanwhile, and is left alone. The trial gave:\n{render(parts, others)}")
            return
        file.write_text(_workers() + render(parts, others), "utf-8")
        if any(part.works for part in parts):
            for part in (each for each in parts if not each.works):
                run = part.test["run"]
                if folder := part.test.get("package"):
                    say(f"Work on {folder} must pass `{run}`, so mend that first. Other work is spared it.")
                else:
                    say(f"No task is held to `{run}` until you mend it and take its `#` away.")
    say(f'Wrote {shown}. Next: orchestrator run --prompt "..." --repo .')


def _workers() -> str:
    """The key that chooses the agents."""
    if shutil.which("claude") and "ANTHROPIC_API_KEY" not in os.environ:
        return "extends: claude-code   # its login serves in place of an API key\n"
    return "extends: standard\n"
