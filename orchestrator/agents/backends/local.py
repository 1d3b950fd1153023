"""The `command:` and `replay:` backends, and the base class that they share with `python:`."""

import json
import os
import re
import shlex
import subprocess
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from orchestrator.agents.backend import Backend, outage, setup_fault, tail, timed_out
from orchestrator.agents.backends.headless import printed_too_much
from orchestrator.agents.backends.launch import (
    agent_environment,
    call_environment,
    confine_command,
    find_program,
    missing_sandbox,
)
from orchestrator.agents.budget import cost, likely_tokens, likely_usage
from orchestrator.model.agent import Quote, Reply, Request, Usage
from orchestrator.model.errors import InputError, SetupError
from orchestrator.model.text import decode
from orchestrator.system import process
from orchestrator.system.sandbox import system_sandbox

REPLY_LIMIT = 16 * 1024 * 1024

PROGRAM = re.compile(r"\s*(\w[\w.+-]*|[./][\w./+-]+)(?:\s+(?![\s(])|$)")
SCRIPT = re.compile(
    r"""(?P<before>(?:^|[;&|\n])\s*(?:\w+=\S*\s+)*(?:exec\s+)?
        (?P<interpreter>(?P<program>(?:\S*/)?(?:python[\d.]*|(?:ba|da|z)?sh|node|ruby|perl|php|uv\ run))\s+
            (?:-[uBeEx]+\s+)*)?)
        (?P<quote>["']?)(?P<path>(?<=["'])[^"'$]+|[\w./+-]+)(?P=quote)(?=[\s;&|<>]|$)""",
    re.VERBOSE,
)
"""A word that the shell would run. Other words stay as they are: they may name files to write."""

PROBLEMS_SHOWN = 10


class LocalBackend(Backend):
    """The base backend for a command, a function or a recording. Calls are free unless a price is given."""

    settings = (*Backend.settings, "max_tokens")
    is_local = True

    async def answer(self, request: Request) -> Reply:
        raise NotImplementedError

    def quote(self, request: Request) -> Quote:
        price = self.spec.price
        if price is None:
            return Quote()
        usage = Usage(input_tokens=likely_tokens(request.prompt), output_tokens=request.max_tokens)
        # Nothing holds such an agent to `max_tokens`, so only a price for each call is a true bound.
        return Quote(fixed_usd=cost(price, usage), soft=bool(price.input or price.output))

    async def call(self, request: Request) -> Reply:
        reply, price = await self.answer(request), self.spec.price
        if reply.cost_usd is not None:
            return reply
        if price is None:
            return reply.model_copy(update={"cost_usd": 0.0})
        usage = reply.usage or likely_usage(request.content, reply.text or reply.raw)
        estimated = reply.usage is None and bool(price.input or price.output)
        return reply.model_copy(update={"cost_usd": cost(price, usage), "cost_estimated": estimated})


class CommandBackend(LocalBackend):
    settings = (*LocalBackend.settings, "args", "env", "sandbox")

    def problem(self) -> str | None:
        try:
            environment = agent_environment(self.spec)
        except SetupError as unset:
            return f"{self.spec.use}: {unset}"
        if problem := missing_sandbox(self.spec):
            return problem
        found = PROGRAM.match(self.spec.target)
        if found is None:
            return None
        if "/" in found[1]:
            return self._script_problem(self.folder / found[1])
        # Only the shell knows its own built-in commands and keywords.
        lookup = ["/bin/sh", "-c", 'command -v "$1"', "sh", found[1]]
        if subprocess.run(lookup, env=environment, capture_output=True, check=False).returncode:
            return f"{self.spec.use}: `{found[1]}` is not on the PATH. Install it, or write ./{found[1]}"
        return None

    def _script_problem(self, script: Path) -> str | None:
        if not script.is_file():
            return f"{self.spec.use}: there is no {script}. A script goes beside the file that names it."
        if not os.access(script, os.X_OK):
            return f"{self.spec.use}: the script is not executable. Run: chmod +x {shlex.quote(str(script))}"
        return None

    async def answer(self, request: Request) -> Reply:
        try:
            line, env = self._line(request.workspace), call_environment(self.spec, request)
            done = await process.run(
                confine_command(self.spec, request, line, env, self._own_files()),
                cwd=request.workspace,
                env=env,
                timeout=request.timeout,
                stdin=request.prompt.encode(errors="replace"),
                limit=REPLY_LIMIT,
                most=(REPLY_LIMIT, process.ENDLESS),
            )
        except (SetupError, OSError) as error:
            return setup_fault(f"{self.spec.use} could not start: {error}")
        if done.timed_out:
            return timed_out(request).model_copy(update={"raw": tail(done.stdout), "cost_usd": None})
        if done.endless:
            return printed_too_much(done)
        if done.code:
            said = tail(done.stderr) or tail(done.stdout) or "It printed nothing."
            return outage(f"{self.spec.use} exited with code {done.code}: {said}")
        return Reply(text=done.stdout)

    def _own_files(self) -> list[Path]:
        """The scripts that the line runs, and their folders, in which they may keep their modules."""
        named = (self.folder / word["path"] for word in SCRIPT.finditer(self.spec.target))
        scripts = [path for path in named if os.path.isfile(path)]  # noqa: PTH113  any word is safe here
        return [*scripts, *(path.parent for path in scripts if path.parent not in system_sandbox().temporary)]

    def _line(self, workspace: Path) -> str:
        """The shell line to run, with full paths for scripts beside the file that names the agent."""

        def locate(word: re.Match[str]) -> str:
            path = word["path"]
            named = path.startswith(("./", "../"))
            implied = (word["interpreter"] or "/" in path) and not os.path.lexists(workspace / path)
            if (named or implied) and os.path.isfile(self.folder / path):  # noqa: PTH113  any word is safe here
                return self._with_own_interpreter(word) + shlex.quote(str(self.folder / path))
            return word[0]

        return " ".join([SCRIPT.sub(locate, self.spec.target).rstrip(), *map(shlex.quote, self.spec.args)])

    def _with_own_interpreter(self, word: re.Match[str]) -> str:
        """What comes before a script. An agent's script needs the user's libraries, not the project's."""
        before, name = word["before"], word["program"]
        if not name or "/" in name or "PATH=" in self.spec.target:
            return before
        found = find_program(self.spec, name)
        return shlex.quote(found).join(before.rsplit(name, 1)) if found else before


class Row(BaseModel):
    """One recorded reply. Other keys are passed over, since recordings often come with more."""

    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)

    task: str
    reply: str
    attempt: int | None = Field(None, ge=1, strict=True)
    files: dict[str, str] = {}

    @field_validator("reply", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        """Turn a reply written as a JSON object or list into text, so that it needs no quoting."""
        return json.dumps(value) if isinstance(value, dict | list) else value


class ReplayBackend(LocalBackend):
    sees_images = True

    @classmethod
    def target_problem(cls, target: str, folder: Path) -> str | None:
        found = os.path.isfile(folder / target)  # noqa: PTH113  pathlib raises for a name that is too long
        return None if found else f"{target} does not exist. Check the path"

    @cached_property
    def _rows(self) -> dict[str, list[Row]]:
        path = self.folder / self.spec.target
        try:
            text = decode(path.read_bytes())
        except OSError as error:
            where = "The path is relative to the file that names it."
            raise InputError([f"{self.spec.use}: cannot read {path}: {error.strerror}. {where}"]) from None
        except UnicodeDecodeError:
            raise InputError([f"{path}: this is not Unicode text. Save it as UTF-8."]) from None
        rows, problems = defaultdict(list), []
        for number, line in enumerate(text.split("\n"), start=1):
            try:
                if line.strip():
                    row = _parse(line)
                    rows[row.task].append(row)
            except (ValueError, RecursionError) as error:
                problems.append(
                    f'{path}:{number}: {error}. Write each line as {{"task": ID, "reply": TEXT}}.'
                )
        if problems:
            raise InputError(problems[:PROBLEMS_SHOWN])
        return dict(rows)

    def problem(self) -> str | None:
        try:
            return None if self._rows else f"{self.spec.use} holds no rows. Add one for each task."
        except InputError as error:
            return str(error)

    async def answer(self, request: Request) -> Reply:
        if problem := self.problem():
            return setup_fault(problem)
        row = _choose(self._rows.get(request.task_id, []), request.attempt)
        if row is None:
            missing = f"task {request.task_id!r}, attempt {request.attempt}"
            return setup_fault(f"{self.spec.use} has no row for {missing}. Add one.", shared=False)
        files = {name: text.encode(errors="replace") for name, text in row.files.items()}
        return Reply(text=row.reply, files=files)


def _parse(line: str) -> Row:
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON at column {error.colno}: {error.msg}") from None
    if not isinstance(value, dict):
        raise ValueError("not an object")
    try:
        return Row.model_validate({"reply": ""} | value if "files" in value else value)
    except ValidationError as error:
        raise ValueError("; ".join(f"`{each['loc'][0]}`: {each['msg']}" for each in error.errors())) from None


def _choose(rows: list[Row], attempt: int) -> Row | None:
    """The row that names this attempt. Else the unnumbered rows serve in order, and the last repeats."""
    unnumbered = [row for row in rows if row.attempt is None][:attempt]
    named = [row for row in rows if row.attempt == attempt]
    return next(reversed(named or unnumbered), None)
