"""`command:SHELL LINE`: the prompt goes to standard input, and standard output is the reply."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from orchestrator.agents.base import outage, setup_fault, tail, timed_out
from orchestrator.agents.child import agent_environment, call_environment
from orchestrator.agents.local import LocalAgent
from orchestrator.model.agent import Reply, Request
from orchestrator.model.errors import SetupError
from orchestrator.workspace import process

REPLY_LIMIT = 16 * 1024 * 1024

PROGRAM = re.compile(r"\s*(\w[\w.+-]*|[./][\w./+-]+)(?:\s+(?![\s(])|$)")
SCRIPT = re.compile(
    r"""(?P<before>(?:^|[;&|\n])\s*(?:\w+=\S*\s+)*(?:exec\s+)?
        (?P<interpreter>(?:\S*/)?(?:python[\d.]*|(?:ba|da|z)?sh|node|ruby|perl|php|uv\ run)\s+
            (?:-[uBeEx]+\s+)*)?)
        (?P<quote>["']?)(?P<path>(?<=["'])[^"'$]+|[\w./+-]+)(?P=quote)(?=[\s;&|<>]|$)""",
    re.VERBOSE,
)
"""A word that the shell would run. Other words stay as they are: they may name files to write."""


class CommandAgent(LocalAgent):
    def problem(self) -> str | None:
        try:
            environment = agent_environment(self.spec)
        except SetupError as unset:
            return f"{self.spec.use}: {unset}"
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
            done = await process.run(
                self._line(request.workspace),
                cwd=request.workspace,
                env=call_environment(self.spec, request),
                timeout=request.timeout,
                stdin=request.prompt.encode(errors="replace"),
                limit=REPLY_LIMIT,
            )
        except (SetupError, OSError) as error:
            return setup_fault(f"{self.spec.use} could not start: {error}")
        if done.timed_out:
            return timed_out(request).model_copy(update={"raw": tail(done.stdout), "cost_usd": None})
        if done.code:
            said = tail(done.stderr) or tail(done.stdout) or "It printed nothing."
            return outage(f"{self.spec.use} exited with code {done.code}: {said}")
        if done.truncated and len(done.stdout.encode()) >= REPLY_LIMIT:
            return Reply(
                stop="cut_off", detail=f"It printed over {REPLY_LIMIT} bytes.", raw=tail(done.stdout)
            )
        return Reply(text=done.stdout)

    def _line(self, workspace: Path) -> str:
        """The shell line, with the scripts that lie beside the naming file given by their full paths."""

        def locate(word: re.Match[str]) -> str:
            path = word["path"]
            named = path.startswith(("./", "../"))
            implied = (word["interpreter"] or "/" in path) and not os.path.lexists(workspace / path)
            if (named or implied) and os.path.isfile(self.folder / path):  # noqa: PTH113  any word is safe here
                return word["before"] + shlex.quote(str(self.folder / path))
            return word[0]

        return " ".join([SCRIPT.sub(locate, self.spec.target).rstrip(), *map(shlex.quote, self.spec.args)])
