"""`command:LINE`: a shell line that reads the prompt on standard input, and prints its reply."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from orchestrator.agents.backend import last_words, outage, printed_too_much, setup_fault, tail, timed_out
from orchestrator.agents.backends.launch import (
    agent_environment,
    call_environment,
    confine_command,
    find_program,
    missing_sandbox,
)
from orchestrator.agents.backends.local import LocalBackend
from orchestrator.model.agent import Reply, Request
from orchestrator.model.errors import SetupError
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
            return outage(f"{self.spec.use} exited with code {done.code}: {last_words(done)}")
        return Reply(text=done.stdout)

    def _own_files(self) -> list[Path]:
        """The scripts that the line runs, and their folders, in which they may keep their modules."""
        named = (self.folder / word["path"] for word in SCRIPT.finditer(self.spec.target))
        scripts = [path for path in named if os.path.isfile(path)]
        return [*scripts, *(path.parent for path in scripts if path.parent not in system_sandbox().temporary)]

    def _line(self, workspace: Path) -> str:
        """The shell line to run, with full paths for scripts beside the file that names the agent."""

        def locate(word: re.Match[str]) -> str:
            path = word["path"]
            named = path.startswith(("./", "../"))
            implied = (word["interpreter"] or "/" in path) and not os.path.lexists(workspace / path)
            if (named or implied) and os.path.isfile(self.folder / path):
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
