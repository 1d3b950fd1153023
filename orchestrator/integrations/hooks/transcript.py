"""Reads Claude Code's transcripts: an agent's prompts and tool uses, and which agent changed a file."""

import json
import math
import os
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import dropwhile
from pathlib import Path
from typing import Any

from orchestrator.agents.backends.claude_code import EDITORS
from orchestrator.gate.tool_policy import denial
from orchestrator.integrations.hooks.policy import HANDBACK, PLUMBING, is_plumbing
from orchestrator.model.agent import ToolCall
from orchestrator.model.base import scrub
from orchestrator.model.workflow import ToolPolicy
from orchestrator.system.secrets import mask

READERS = ("Read", "Grep", "Glob", "WebFetch", "WebSearch", "TodoWrite", "AskUserQuestion", "Skill")
WAITERS = ("TaskOutput", "SendMessage", "ExitPlanMode")
CLOCK_SLACK = 0.02
"""The clock of file times ticks more coarsely than that of a transcript."""

_DETACHES = re.compile(r"(?<![&>|])&(?![&>])|\b(nohup|setsid)\b")


@dataclass
class Use:
    """One use of a tool, and the time in which it could have changed files."""

    name: str
    input: dict[str, Any]
    began: float
    ended: float = math.inf
    error: str | None = None

    @property
    def detached(self) -> bool:
        """Whether it may have left a process running."""
        return bool(self.input.get("run_in_background") or _DETACHES.search(self.command or ""))

    @property
    def command(self) -> str | None:
        return command if isinstance(command := self.input.get("command"), str) else None

    def denied(self, policy: ToolPolicy | None) -> bool:
        """Whether the tool policy refused this use, so that the tool never ran."""
        reason = denial(self.name, policy.allow, policy.deny) if policy else None
        return bool(reason and self.error and reason in self.error)

    @property
    def opaque(self) -> bool:
        """Whether it may have written any file, as a shell or an MCP tool can."""
        return self.name not in (*EDITORS, *READERS, *WAITERS, *PLUMBING)

    def wrote(self, checkout: Path) -> str | None:
        """The file of the checkout that it wrote, if it is an edit."""
        named = self.input.get("file_path") or self.input.get("notebook_path")
        if self.name not in EDITORS or self.error is not None or not isinstance(named, str):
            return None
        path = Path(os.path.realpath(checkout / named))
        return path.relative_to(checkout).as_posix() if path.is_relative_to(checkout) else None

    def call(self, checkout: Path) -> ToolCall:
        return ToolCall(
            name=self.name,
            input={key: mask(each) if isinstance(each, str) else each for key, each in self.input.items()},
            command=self.command and mask(self.command),
            writes=tuple(filter(None, [self.wrote(checkout)])),
            builtin=is_plumbing(self.name),
        )


@dataclass
class Transcript:
    """One agent's prompts, tool uses, last reply and model. Feedback from hooks is not a prompt."""

    prompts: list[str] = field(default_factory=list)
    uses: dict[str, Use] = field(default_factory=dict)
    report: str = ""
    model: str | None = None

    @classmethod
    def read(cls, path: Path) -> "Transcript":
        """Parse a transcript, skipping unreadable lines: the host may be writing, or add new kinds."""
        transcript = cls()
        with suppress(OSError), path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, LookupError, TypeError, AttributeError):
                    transcript._take(scrub(json.loads(line)))
        return transcript

    def ends_with(self, use: str) -> bool:
        """Whether no work followed the tool use with that id, which the host may not have written yet."""
        later = list(dropwhile(lambda name: name != use, self.uses))
        return all(self.uses[name].name == HANDBACK for name in later)

    def _take(self, line: dict[str, Any]) -> None:
        content, at = line["message"]["content"], line.get("timestamp")
        text, blocks = _text(content), content if isinstance(content, list) else []
        time = datetime.fromisoformat(at).timestamp() if at else None
        if line["type"] == "assistant":
            self.report, self.model = text or self.report, self.model or line["message"].get("model")
            for block in (block for block in blocks if block["type"] == "tool_use"):
                self.uses[block["id"]] = Use(block["name"], dict(block["input"]), time or 0)
                if block["name"] == HANDBACK:
                    self.report = str(block["input"]["message"])
        elif line["type"] == "user":
            results = [block for block in blocks if block["type"] == "tool_result"]
            from_parent = (line.get("origin") or {}).get("kind") == "coordinator"
            is_hosts = line.get("isCompactSummary") or (line.get("isMeta") and not from_parent)
            if text and not (results or is_hosts):
                self.prompts.append(text)
            for block in results:
                use = self.uses[block["tool_use_id"]]
                use.error = _text(block.get("content") or "") if block.get("is_error") else None
                use.ended = time or math.inf


class Authors:
    """Finds which agents changed a file, from the paths of edits and the times at which commands ran."""

    def __init__(self, checkout: Path, transcripts: Mapping[str, Transcript]) -> None:
        self._checkout = checkout
        uses = [(agent, use) for agent, each in transcripts.items() for use in each.uses.values()]
        self._opaque = [(agent, use) for agent, use in uses if use.opaque]
        self._edits: dict[str | None, list[tuple[str, Use]]] = {}
        for agent, use in uses:
            self._edits.setdefault(use.wrote(checkout), []).append((agent, use))

    def of(self, name: str, since: float) -> set[str]:
        """The agents that changed the file `name` after `since`. Empty if the user changed it."""
        edits = [(agent, use) for agent, use in self._edits.get(name, ()) if use.ended >= since]
        earliest, latest = self._last_change(name, since)
        begun = [(agent, use) for agent, use in (*edits, *self._opaque) if use.began - CLOCK_SLACK <= latest]
        running = [(agent, use) for agent, use in begun if earliest <= use.ended + CLOCK_SLACK]
        if not (suspects := running or [(agent, use) for agent, use in begun if use.detached]):
            return {agent for agent, _ in edits}
        # Of commands that overlap, one that names the file is likelier, and then a short one.
        last, _ = min(suspects, key=lambda each: (not _names(each[1], name), each[1].ended - each[1].began))
        return {last, *(agent for agent, _ in edits)}

    def only(self, name: str, since: float, agents: Set[str]) -> bool:
        """Whether these agents made the last change to the file, and no other agent one after `since`."""
        earliest, latest = self._last_change(name, since)
        uses = (use for agent, use in (*self._edits.get(name, ()), *self._opaque) if agent in agents)
        made_last = any(
            use.began - CLOCK_SLACK <= latest and earliest <= use.ended + CLOCK_SLACK for use in uses
        )
        return made_last and self.of(name, since) <= agents

    def _last_change(self, name: str, since: float) -> tuple[float, float]:
        """The earliest and latest time of a file's last change. A deletion is dated by its folder."""
        path = self._checkout / name
        nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
        latest = nearest.lstat().st_ctime
        return latest if nearest == path else since, latest


def _text(content: str | list[dict[str, Any]]) -> str:
    texts = [content] if isinstance(content, str) else (block.get("text", "") for block in content)
    return "\n".join(texts).strip()


def _names(use: Use, name: str) -> bool:
    return any(Path(name).name in each for each in use.input.values() if isinstance(each, str))
