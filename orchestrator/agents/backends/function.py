"""`python:MODULE:FUNCTION`: a sync or async function that gets the request and returns the reply."""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.agents.backend import outage, setup_fault, timed_out
from orchestrator.agents.backends.local import LocalBackend
from orchestrator.agents.functions import explain, in_thread, load_function, name_problem
from orchestrator.model.agent import AgentSpec, Reply, Request
from orchestrator.model.errors import OrchestratorError


class FunctionBackend(LocalBackend):
    sees_images = True

    def __init__(self, spec: AgentSpec, root: Path, function: Callable[..., Any] | None = None) -> None:
        super().__init__(spec, root)
        self._function = function

    @classmethod
    def target_problem(cls, target: str, folder: Path) -> str | None:
        return name_problem(f"python:{target}")

    def _load(self) -> Callable[..., Any]:
        if self._function is None:
            self._function = load_function(self.spec.use, self.folder)
        return self._function

    def problem(self) -> str | None:
        try:
            self._load()
        except OrchestratorError as error:
            return str(error)
        return None

    async def answer(self, request: Request) -> Reply:
        if problem := self.problem():
            return setup_fault(problem)
        function = self._load()
        try:
            async with asyncio.timeout(request.timeout) as limit:
                direct = inspect.iscoroutinefunction(function)
                result = function(request) if direct else (await in_thread(function, request)).result()
                if inspect.isawaitable(result):
                    result = await result
        except (Exception, SystemExit) as error:
            if limit.expired():
                return timed_out(request)
            return outage(f"{self.spec.use} raised an exception:\n{explain(error)}")
        is_verdict = isinstance(result, Mapping) and result.keys() - Reply.model_fields.keys()
        if request.role == "judge" and is_verdict:
            result = json.dumps(dict(result), default=_plain)
        return self._read(result)

    def _read(self, result: object) -> Reply:
        if isinstance(result, str) or result is None:  # None: it only wrote files
            return Reply(text=result or "", cost_usd=None if self.spec.price else 0.0)
        try:
            reply = Reply.model_validate(result)
        except ValidationError as error:
            first = error.errors()[0]
            why = f" ({first['loc'][0]}: {first['msg']})" if first["loc"] else ""
            kind = type(result).__name__
            message = (
                f"{self.spec.use} returned a {kind}{why}. Return text or a Reply; for JSON, use json.dumps."
            )
            return setup_fault(message, shared=False)
        if reply.fault is None and reply.stop != "fault":
            return reply
        fault = reply.fault or outage(f"{self.spec.use} reported a fault. {reply.detail}").fault
        return reply.model_copy(update={"stop": "fault", "fault": fault})


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)
