"""`acp:COMMAND`: any agent CLI that speaks the Agent Client Protocol."""

import asyncio
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from orchestrator.agents.backend import Backend, last_words, setup_fault
from orchestrator.agents.backends.headless import CliTranscript, HeadlessBackend
from orchestrator.agents.backends.launch import Needs, StateFolder, home
from orchestrator.agents.backends.opencode import OpencodeBackend
from orchestrator.model.agent import AgentSpec, Request
from orchestrator.model.errors import MissingExtra
from orchestrator.system import process
from orchestrator.system.secrets import expand

BESIDE = ("./", "../")
"""How a word starts that is a path from the file which names the agent."""


@dataclass(frozen=True)
class Program:
    """Where a known agent keeps its settings and login, in the home folder."""

    folder: str
    variables: tuple[str, ...]
    logins: Sequence[str] = ()
    """The files of `folder` in which it saves a login that it has renewed."""
    history: Sequence[str] = ()
    """What in `folder` belongs to the user's own conversations. Each call starts without it."""
    caches: Sequence[str] = ()
    """Folders into which it unpacks programs that later runs start. Each call gets empty ones."""

    def needs(self, env: Mapping[str, str]) -> Needs:
        folder = home(env) / self.folder
        present = {path.name for path in folder.glob("*")}
        state = StateFolder(folder, sorted(present - {*self.logins, *self.history}), private=True)
        caches = [StateFolder(home(env) / name, private=True) for name in self.caches]
        return Needs([state, *caches], self.variables, renewed=[folder / name for name in self.logins])


PROGRAMS = {
    "gemini": Program(
        ".gemini",
        ("GEMINI_", "GOOGLE_"),
        logins=("oauth_creds.json",),
        history=("tmp", "history", "projects.json"),
    ),
    "qwen": Program(
        ".qwen",
        ("QWEN_", "DASHSCOPE_", "OPENAI_"),
        logins=("oauth_creds.json",),
        history=("tmp", "projects", "debug", "todos"),
    ),
    "copilot": Program(
        ".copilot", ("COPILOT_",), history=("session-state", "logs"), caches=(".cache/copilot",)
    ),
}


class AcpBackend(HeadlessBackend):
    settings = (*Backend.settings, "allowance", "args", "env", "sandbox", "state")
    is_local = True
    login = "Log in with the program itself, or name its key in the agent's `env`."

    def __init__(self, spec: AgentSpec, root: Path) -> None:
        super().__init__(spec, root)
        self._words = [self._located(word) for word in shlex.split(spec.target)]
        self.program = self._words[0]
        self._name = Path(self.program).name
        self._opencode = OpencodeBackend(AgentSpec(use="opencode:"), root)

    @classmethod
    def target_problem(cls, target: str, folder: Path) -> str | None:
        try:
            shlex.split(target)
        except ValueError as error:
            return f"the command cannot be split into words ({error}). Quote it as a shell would"
        return None

    def _located(self, word: str) -> str:
        if word.startswith(BESIDE):
            return os.path.normpath(self.folder / word)
        return os.path.expanduser(word)  # noqa: PTH111  most words are no paths

    @cached_property
    def model(self) -> str:
        return ""

    @property
    def missing(self) -> str:
        if "/" in self.program:
            return f"there is no executable file {self.program}. Correct the path, or run chmod +x on it."
        return f"`{self.program}` is not on the PATH. Install it, or write ./{self.program}"

    def problem(self) -> str | None:
        if find_spec("acp") is None:
            return str(MissingExtra(self.spec.use, "acp"))
        if self.spec.price and self.spec.price.counts_tokens:
            return f"{self.spec.use} does not count its tokens. Give it `price: {{call: USD}}`, or no price."
        return super().problem()

    async def open(self) -> str | None:
        if find_spec("acp"):
            await asyncio.to_thread(import_module, "acp")  # It takes a second, in which other tasks work.
        return None

    def arguments(self, request: Request) -> list[str]:
        return [expand(word) for word in self._words[1:]]

    def variables(self, request: Request, inherited: dict[str, str]) -> dict[str, str]:
        """The workspace's own settings could start programs, so they are turned off where they can be."""
        if self._name == "opencode":
            return self._opencode.variables(request, inherited)
        if self._name == "gemini" and "GEMINI_CLI_TRUST_WORKSPACE" not in self.spec.env:
            return inherited | {"GEMINI_CLI_TRUST_WORKSPACE": "false"}
        return inherited

    def needs(self, env: Mapping[str, str]) -> Needs:
        needs = Needs()
        if self._name == "opencode":
            needs = self._opencode.needs(env)
        elif self._name in PROGRAMS:
            needs = PROGRAMS[self._name].needs(env)
        folders = [StateFolder(self.folder / self._located(expand(path))) for path in self.spec.state]
        scripts = [Path(word) for word in self._words if word.startswith("/") and Path(word).is_file()]
        return replace(needs, state=[*needs.state, *folders], paths=[*needs.paths, *scripts])

    async def exchange(self, request: Request, transcript: CliTranscript) -> process.Completed:
        from orchestrator.agents.backends.acp_session import AcpSession

        session = AcpSession(self, request, transcript)
        talking = asyncio.create_task(session.talk())
        try:
            done = await self.run(request, transcript, session.input, session.read)
            session.hang_up()
            await talking
        finally:
            talking.cancel()
        if transcript.ending:
            return replace(done, code=0)  # It has answered, however it then takes the end of its input.
        if not (session.has_begun or done.timed_out or done.endless):
            said = last_words(done)
            transcript.ending = setup_fault(
                f"{self.spec.use} exited with code {done.code} before it began a session. Does the command "
                f"have the option that makes it speak ACP, and does `state` name its folders? {said}"
            )
        return done
