"""`init`: writes a first task file and, in a repository, a workflow that it has tried on the code."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from orchestrator.bundled import WORKFLOWS
from orchestrator.gate.checks.execution import execute
from orchestrator.gate.checks.failures import Execution
from orchestrator.gate.checks.protection import Protection
from orchestrator.git import repository as git
from orchestrator.git.checkout import pin
from orchestrator.loading.workflows import PROJECT_FILES, project_file
from orchestrator.model.errors import OrchestratorError, SetupError, as_usage_error
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.system.files import git_root
from orchestrator.toolchains import detect
from orchestrator.toolchains.toolchain import Recipe
from orchestrator.workspace.workspaces import Workspaces

LINES_SHOWN = 20

Say = Callable[[str], object]


async def init(path: Path, say: Say) -> None:
    top = git_root(Path.cwd())
    with as_usage_error("cannot finish"):
        names = set(git.split(await git.user_git(top, "ls-files", "-z"))) if top else set()
        found = list(detect(top, names)) if top else []
        existing = top and project_file(top)
        if os.path.lexists(path) and (existing or not found):
            raise OrchestratorError(f"{path} exists, and is left as it is. Name another file.")
        if not os.path.lexists(path):
            path.write_bytes((WORKFLOWS / "examples" / "starter.yaml").read_bytes())
            say(f"Wrote {path}. Edit it, then: orchestrator run {path}")
        if top and existing and found:
            say(f"{existing.name} exists, and is left as it is. This repository would take:\n{_keys(found)}")
        elif top and found:
            recipes = [await _try(top, recipe, say) for recipe in found]
            (top / PROJECT_FILES[0]).write_text(f"{_workers()}{_keys(recipes)}\n")
            say(f'Wrote {PROJECT_FILES[0]}. Next: orchestrator run --prompt "..." --repo .')
        elif top and not existing:
            say(f"Found no test command at the top of {top}. Put `repo_checks` in {PROJECT_FILES[0]}.")


async def _try(top: Path, recipe: Recipe, say: Say) -> Recipe:
    """Run the commands on the last commit. If `setup` fails, try what the user has installed."""
    means = f"with your {recipe.installed}" if _links([recipe]) else f"after `{'; '.join(recipe.setup)}`"
    say(f"{recipe.name}: trying `{recipe.test}` {means if recipe.setup or recipe.installed else 'as it is'}")
    try:
        say(_seen(await _run(top, recipe)))
    except (SetupError, OrchestratorError) as error:
        say(f"It cannot run yet: {error}")
        if recipe.setup and recipe.installed and (top / recipe.installed).is_dir():
            return await _try(top, replace(recipe, setup=()), say)
    return recipe


async def _run(top: Path, recipe: Recipe) -> Execution:
    repo = pin(str(top), "HEAD", top)[0].model_copy(update={"link": tuple(_links([recipe]))})
    check = CheckSpec(name=recipe.name, run=recipe.test, network=recipe.network)
    task = TaskSpec(id="init", prompt="", repo=repo, setup=recipe.setup, checks=(check,))
    async with aclosing(Workspaces(top, None)) as workspaces, workspaces.open(task) as workspace:
        return await execute(workspace, check, Protection(task))


def _seen(run: Execution) -> str:
    tests = run.report.tests if run.report else {}
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(Counter(tests.values()).items()))
    if run.code == 0:
        return f"It passes: {counts or 'no report of single tests, so only its exit status will count'}."
    ending = "\n".join(run.output.strip().splitlines()[-LINES_SHOWN:])
    how = "passes its time limit" if run.timed_out else f"fails ({counts or f'exit {run.code}'})"
    return f"{ending}\nIt {how} on the untouched code. Work must mend that, or you set `known_failures`."


def _links(recipes: list[Recipe]) -> list[str]:
    return [recipe.installed for recipe in recipes if recipe.installed and not recipe.setup]


def _keys(recipes: list[Recipe]) -> str:
    keys: dict[str, list[object]] = {
        "setup:   # runs in each workspace, with the network": [c for each in recipes for c in each.setup],
        "link:   # copied from your checkout": [*_links(recipes)],
        "repo_checks:   # every task with a `repo` must pass them": [
            {"run": each.test, "network": True} if each.network else each.test for each in recipes
        ],
    }
    lists = ([key, *(f"  - {json.dumps(item)}" for item in items)] for key, items in keys.items() if items)
    return "\n".join(line for lines in lists for line in lines)


def _workers() -> str:
    """The key that chooses the agents."""
    if shutil.which("claude") and "ANTHROPIC_API_KEY" not in os.environ:
        return "extends: claude-code   # its login serves in place of an API key\n"
    return "extends: standard\n"
