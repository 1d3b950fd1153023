"""The commands `demo`, `run` and `resume`, and the summary or plan that they print."""

import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from orchestrator.bundled import WORKFLOWS
from orchestrator.cli import options
from orchestrator.cli.output import command, emit_json, join, say, styled, table, warn
from orchestrator.cli.status import exit_code, run_lines
from orchestrator.cli.watch import watch
from orchestrator.journal.database import without_password
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.status import JOBS, RunStatus, State
from orchestrator.reports.wording import counted, dollars

if TYPE_CHECKING:
    from orchestrator.runs.plan import Plan

commands = typer.Typer()
LONGEST_TABLE = 40
SCRIPTED = (
    "The model replies in this demo are scripted. The state machine, the journal and the checks are real."
)
AFTER_DEMO = """
Read the failure log of the task that was handed off:
  {command} log {task}

Then run with a real model:
  {command} init
  export ANTHROPIC_API_KEY=...   # or, with a Claude Code login, add --workflow claude-code below
  {command} run tasks.yaml"""


@commands.command()
def demo(store: options.Store = None, as_json: options.Json = False) -> None:
    """Run four example tasks with scripted model replies. Needs no key."""
    (warn if as_json else say)(styled(SCRIPTED, bold=True), "")
    status = watch(
        store, lambda o: o.arun(WORKFLOWS / "demo" / "tasks.yaml", fresh=True), as_json, temporal=""
    )
    handed_off = [task.id for task in status.tasks if task.state is State.HANDOFF]
    if len(handed_off) != 1 or exit_code(status) > 1:
        finish(status, as_json)
    if as_json:
        emit_json(status)
        return
    script = Path(sys.argv[0])
    command = "orchestrator" if shutil.which("orchestrator") else str(script)
    command = f"{sys.executable} -m orchestrator" if script.name == "__main__.py" else command
    *summary, _ = run_lines(status, status.tasks)
    say(
        "",
        *summary,
        AFTER_DEMO.format(
            command=command, task=handed_off[0] + (f" --store {without_password(store)}" if store else "")
        ),
    )


@commands.command()
def run(
    files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Task files.")] = None,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Run one task, with no file.")] = None,
    name: Annotated[
        str | None, Option("--id", metavar="ID", help="With --prompt: its id, under which it can be edited.")
    ] = None,
    check: options.Checks = None,
    repo: Annotated[
        str | None, Option(metavar="DIR", help="With --prompt: the repository to change.")
    ] = None,
    output: Annotated[
        str | None, Option(metavar="NAME", help="With --prompt: the reply's file name.")
    ] = None,
    workflow: options.Workflow = None,
    jobs: options.Jobs = JOBS,
    budget: options.Budget = None,
    wait: options.Wait = None,
    only: Annotated[list[str] | None, Option(metavar="ID", help="Just this task, and what it needs.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Just the first N tasks.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Start anew, and pay again for what was done.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan, its likely cost and the most that it can cost.")
    ] = False,
    temporal: options.Temporal = None,
    detach: options.Detach = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Run tasks, without paying again for what is done."""
    tasks = _tasks(files, prompt, id=name, checks=check, repo=repo, output=output)
    chosen: dict[str, Any] = {
        "workflow": workflow,
        "budget": budget,
        "only": only or (),
        "limit": limit,
        "fresh": fresh,
        "name": name,
    }
    if dry_run:
        _show_plan(watch(store, lambda o: o.aplan(tasks, **chosen), as_json, temporal=temporal), as_json)
    else:
        chosen |= {"jobs": jobs, "detach": detach, "wait": wait}
        status = watch(store, lambda o: o.arun(tasks, **chosen), as_json, temporal=temporal)
        (_detached if detach else finish)(status, as_json)


@commands.command()
def resume(
    run: options.Run = None,
    jobs: options.Jobs = JOBS,
    budget: options.Budget = None,
    wait: options.Wait = None,
    reload: Annotated[
        bool, Option("--reload", help="Adopt edited agents, checks and limits, and grade stored work again.")
    ] = False,
    workflow: options.Workflow = None,
    temporal: options.Temporal = None,
    detach: options.Detach = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Continue a run, or the latest unfinished one."""
    chosen: dict[str, Any] = {"jobs": jobs, "budget": budget, "reload": reload, "workflow": workflow}
    status = watch(
        store, lambda o: o.aresume(run, detach=detach, wait=wait, **chosen), as_json, temporal=temporal
    )
    (_detached if detach else finish)(status, as_json)


def _detached(status: RunStatus, as_json: bool) -> None:
    following = command("status", status.run)
    emit_json(status) if as_json else say(f"Submitted. To see how it goes: {following}")


def finish(status: RunStatus, as_json: bool, advice: Iterable[str] = ()) -> NoReturn:
    """Print the tasks' results, and exit with the code that their states call for."""
    if as_json:
        emit_json(status)
    else:
        many = len(status.tasks) > LONGEST_TABLE
        shown = [task for task in status.tasks if not (many and task.state is State.ACCEPTED)]
        say("", *run_lines(status, shown[:LONGEST_TABLE]), *advice)
        if many:
            say(f"For every task: {command('status', status.run)}")
    raise typer.Exit(exit_code(status))


def _tasks(files: list[Path] | None, prompt: str | None, **keys: Any) -> list[Path] | dict[str, Any]:
    given = {key: value for key, value in keys.items() if value or (key == "id" and value is not None)}
    if bool(files) == (prompt is not None):
        raise OrchestratorError(
            "Give either task files or --prompt TEXT. `orchestrator init` writes a task file."
        )
    if files and given:
        raise OrchestratorError(
            f"--id, --check, --repo and --output go with --prompt. In a file, use: {', '.join(given)}."
        )
    if "repo" in given and Path(given["repo"]).exists():
        given["repo"] = str(Path(given["repo"]).resolve())
    return files or {"prompt": prompt, **given}


def _show_plan(plan: "Plan", as_json: bool) -> None:
    if as_json:
        emit_json(plan)
        return
    rows = [
        (
            task.id,
            "done" if task.done else dollars(task.max_cost_usd),
            ", ".join(task.checks) or "none",
            task.judge or "none",
            " > ".join(task.ladder) + (f", after {', '.join(task.needs)}" if task.needs else ""),
        )
        for task in plan.tasks
    ]
    to_do = counted(sum(not task.done for task in plan.tasks), "task")
    which = f"Continues run {plan.continues}" if plan.continues else "A new run"
    say(*table(("task", "at most", "checks", "judge", "attempts"), rows), "")
    say(
        styled(
            f"{which}: {to_do} to do, for at most {dollars(plan.max_cost_usd)}. Nothing was run.", bold=True
        )
    )
    say("That is what the budgets allow. An agent CLI, or an agent that reports its own cost, can overshoot.")
    say(join(styled(f"The likely cost is {dollars(plan.likely_cost_usd)}. ", bold=True), plan.basis))
    warn(*(f"It would not start: {problem}" for problem in plan.problems))
