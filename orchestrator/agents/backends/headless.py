"""The base class for agent CLIs, which run in the workspace and print JSON lines."""

import asyncio
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from orchestrator.agents import budget
from orchestrator.agents.backend import (
    Backend,
    Json,
    last_words,
    outage,
    printed_too_much,
    setup_fault,
    tail,
    timed_out,
)
from orchestrator.agents.backends.http_errors import from_status
from orchestrator.agents.backends.launch import (
    Needs,
    call_environment,
    confine_cli,
    find_program,
    missing_sandbox,
)
from orchestrator.model.agent import Quote, Reply, Request, ToolCall, Usage
from orchestrator.model.errors import SetupError
from orchestrator.system import process
from orchestrator.system.secrets import expand, mask

USAGE_LIMIT = re.compile(r"hit your (?!.{0,20}spend).{0,20}limit|usage limit (has been )?reached", re.I)
"""A subscription's limit, which resets by itself. A limit on spending needs a person."""
NEVER_IGNORED = ("base_url", "api_key", "tools", "deny_tools")
"""An agent file, which is written for another program, may hold settings that a backend does not take."""


@dataclass
class CliTranscript:
    """What has been read so far from the output of one call to an agent CLI."""

    workspace: Path
    text: str = ""
    ending: Reply | None = None
    """How it ended, without cost and tool calls. None until the program has said."""
    calls: dict[str, ToolCall] = field(default_factory=dict)
    denied: list[str] = field(default_factory=list)
    """The files that it was not allowed to edit."""
    protected: set[str] = field(default_factory=set)
    """Those of `denied` that the program guards itself, whatever its settings allow."""
    refusal: str = ""
    """The permission that it was refused, if that is the last thing that happened."""
    resets_at: float | None = None
    """When the usage limit that it has met ends, in seconds since the epoch."""
    usages: dict[str, Usage] = field(default_factory=dict)
    cost_usd: float | None = None
    """The program's own figure."""
    model: str | None = None

    def relative(self, path: str) -> str:
        """Make `path` relative to the workspace. One outside it stays absolute, for the rules to see."""
        whole = Path(os.path.normpath(self.workspace / path))
        for root in (self.workspace, self.workspace.resolve()):
            if whole.is_relative_to(root):
                return whole.relative_to(root).as_posix()
        return str(whole)

    @property
    def usage(self) -> Usage | None:
        totals = {
            name: sum(getattr(each, name) for each in self.usages.values()) for name in Usage.model_fields
        }
        return Usage(**totals) if self.usages else None


class HeadlessBackend(Backend):
    """The base backend for an agent CLI. Subclasses give the command line, and read the events."""

    settings = (*Backend.settings, "effort", "allowance", "args", "env", "sandbox")
    can_judge = False

    program: str
    package: ClassVar[str]
    """Its name in npm."""
    login: ClassVar[str]
    keeps_budget: ClassVar[bool] = False
    """It stops by itself at `Request.usd_left`, counting at list prices."""
    logs_usage: ClassVar[bool] = False
    """While it works, it reports its usage only on standard error."""

    def arguments(self, request: Request) -> list[str]:
        raise NotImplementedError

    def read(self, event: Json, transcript: CliTranscript) -> bool:
        """Add one event. True if nothing can follow it, so that a program that lingers may be ended."""
        raise NotImplementedError

    def read_log(self, line: str, transcript: CliTranscript) -> None:
        """Add one line that is no event, such as one of the program's standard error."""

    def command(self, request: Request) -> list[str]:
        program = find_program(self.spec, self.program) or self.program
        return [program, *self.arguments(request), *map(expand, self.spec.args)]

    def variables(self, request: Request, inherited: dict[str, str]) -> dict[str, str]:
        """The program's whole environment."""
        return inherited

    def needs(self, env: Mapping[str, str]) -> Needs:
        raise NotImplementedError

    def stdin(self, request: Request) -> str:
        return request.prompt

    @cached_property
    def model(self) -> str:
        """The model's name, or an empty text to let the program choose."""
        return expand(self.spec.target)

    @property
    def missing(self) -> str:
        """What to say where the program is not found."""
        return f"`{self.program}` is not on the PATH. Install it: npm install -g {self.package}"

    def list_price(self, model: str) -> budget.Tariff | None:
        return budget.list_price(model)

    def failure(
        self, status: int | None, said: str, transcript: CliTranscript, headers: Mapping[str, str] = {}
    ) -> Reply:
        """The reply for an error that the program passes on from its server."""
        if not (transcript.resets_at or USAGE_LIMIT.search(said)):
            return from_status(self.spec.use, status, said, self.login, headers)
        wait = transcript.resets_at and max(transcript.resets_at - time.time(), 1)
        message = f"{self.spec.use} is at its usage limit: {tail(said).rstrip('.')}."
        return outage(message, shared=True, retry_after=wait)

    def problem(self) -> str | None:
        """Report a bad setting or a missing program. Login is left to the first call, which fails free."""
        use = self.spec.use
        for name in NEVER_IGNORED:
            if getattr(self.spec, name) and name not in self.settings:
                return f"{use} takes no `{name}`. Set that in {self.program}'s own configuration."
        try:
            for text in (self.spec.target, self.spec.base_url, self.spec.api_key, *self.spec.args):
                expand(text or "")
            found = find_program(self.spec, self.program)
        except SetupError as unset:
            return f"{use}: {unset}"
        if found is None:
            return f"{use}: {self.missing}"
        return missing_sandbox(self.spec)

    def price(self, usage: Usage) -> float:
        return super().price(usage) if self.spec.price else self.spec.allowance

    def quote(self, request: Request) -> Quote:
        price = self.spec.price
        if price and not price.counts_tokens:
            return Quote(fixed_usd=price.call)
        return Quote(fixed_usd=self.spec.allowance, soft=True)

    async def call(self, request: Request) -> Reply:
        if problem := self.problem():
            return setup_fault(problem)
        transcript = CliTranscript(request.workspace)
        try:
            done = await self.exchange(request, transcript)
        except (SetupError, OSError) as error:
            return setup_fault(f"{self.spec.use} could not start: {error}")
        reply = self._outcome(request, transcript, done)
        cost, estimated = await asyncio.to_thread(self._cost, transcript, reply)  # it may load the price list
        facts = {
            "cost_usd": cost,
            "cost_estimated": estimated,
            "usage": transcript.usage,
            "model": transcript.model or self.model or None,
            "tool_calls": tuple(transcript.calls.values()),
            "raw": mask(done.stdout),
        }
        if reply.stop == "cut_off" and request.usd_left is not None and cost >= request.usd_left:
            facts["out_of_money"] = True
        return reply.model_copy(update=facts)

    async def exchange(self, request: Request, transcript: CliTranscript) -> process.Completed:
        """Give the program its prompt, and read what it says into `transcript`."""
        return await self.run(request, transcript, self.stdin(request).encode(errors="replace"), self.read)

    async def run(
        self,
        request: Request,
        transcript: CliTranscript,
        stdin: bytes | process.Feed,
        read: Callable[[Json, CliTranscript], bool],
    ) -> process.Completed:
        """Start the program in the sandbox, and stop it where its money ends."""
        over, reported = False, Reply()
        limit = None if self.keeps_budget and not self.spec.price else request.usd_left

        def on_line(line: str) -> bool:
            nonlocal over, reported
            # A line of a shape that we do not know stays in the raw reply.
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                if line.lstrip().startswith("{"):
                    over = read(json.loads(line), transcript)
                else:
                    self.read_log(line, transcript)
            if transcript.ending is None:
                spent = self._spent(transcript) or 0
                so_far = Reply(text=transcript.text, cost_usd=spent, tool_calls=(*transcript.calls.values(),))
                if request.report and so_far != reported:
                    request.report(reported := so_far)
                if limit is not None and spent > limit + 1e-9:
                    transcript.ending = Reply(stop="cut_off")
                    raise process.StopCommand
            return over

        command, env = self.command(request), self.variables(request, call_environment(self.spec, request))
        command, env = confine_cli(self.spec, request, command, env, self.needs(env))
        return await process.run(
            command,
            cwd=request.workspace,
            env=env,
            timeout=request.timeout,
            stdin=stdin,
            most=(process.ENDLESS, process.ENDLESS),
            on_line=on_line,
            watch_stderr=self.logs_usage,
        )

    def _outcome(self, request: Request, transcript: CliTranscript, done: process.Completed) -> Reply:
        use, ending = self.spec.use, transcript.ending
        if done.endless:
            return printed_too_much(done)
        if ending is None and done.timed_out:
            return timed_out(request)
        if ending is not None and ending.stop != "end":
            return ending
        denials = self._denials(transcript)
        if denials and not any(call.writes for call in transcript.calls.values()):
            return setup_fault(denials, shared=False)
        if ending is None and transcript.refusal and not done.code:
            return Reply(
                stop="cut_off", detail=f"It stopped when it was not allowed to {transcript.refusal}."
            )
        if ending is None or (done.code and not done.timed_out):
            return outage(f"{use} exited with code {done.code} before it had finished: {last_words(done)}")
        return ending.model_copy(update={"detail": denials})

    def _denials(self, transcript: CliTranscript) -> str:
        """Names the files of the workspace that the program was kept from editing, with the fix."""
        written = {path for call in transcript.calls.values() for path in call.writes}
        denied = {path for path in transcript.denied if not Path(path).is_absolute()} - written
        protected = (
            f"{self.program} protects such paths, and no rule allows them. Use another worker for that."
        )
        fix = f"Allow edits in {self.program}'s own permission settings, and in the agent's `tools`."
        groups = ((denied & transcript.protected, protected), (denied - transcript.protected, fix))
        return " ".join(
            f"{self.spec.use} was not allowed to edit {', '.join(sorted(paths))}. {why}"
            for paths, why in groups
            if paths
        )

    def _spent(self, transcript: CliTranscript) -> float | None:
        """The dollars for the turns reported so far. None if there are none, or they have no known price."""
        if self.spec.price:
            return budget.cost(self.spec.price, transcript.usage or Usage())
        if transcript.cost_usd:
            return transcript.cost_usd
        used = [usage for usage in transcript.usages.values() if usage.total]
        tariff = self.list_price(transcript.model or self.model) if used else None
        return sum(map(tariff, used)) if tariff else None

    def _cost(self, transcript: CliTranscript, reply: Reply) -> tuple[float, bool]:
        """The call's cost in dollars, and whether that is an estimate. An unknown cost is not zero."""
        if (spent := self._spent(transcript)) is not None:
            return spent, reply.stop == "timed_out" or not (self.spec.price or transcript.cost_usd)
        used = any(usage.total for usage in transcript.usages.values())
        if not (used or transcript.calls or transcript.text) and reply.stop == "fault":
            return 0, False
        return (self.spec.allowance, True) if used or transcript.cost_usd is None else (0, False)


def options(**values: object) -> list[str]:
    """`--name value` for each value that is set."""
    return [
        word
        for name, value in values.items()
        if value
        for word in (f"--{name.replace('_', '-')}", str(value))
    ]
