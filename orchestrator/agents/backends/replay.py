"""`replay:FILE`: recorded replies, one JSON object on each line."""

import json
import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from orchestrator.agents.backend import (
    setup_fault,
)
from orchestrator.agents.backends.local import LocalBackend
from orchestrator.model.agent import Reply, Request
from orchestrator.model.errors import InputError
from orchestrator.model.text import decode

PROBLEMS_SHOWN = 10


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
        return None if os.path.isfile(folder / target) else f"{target} does not exist. Check the path"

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
