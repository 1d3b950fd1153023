"""`orchestrator hook`: answers one Claude Code hook event. It exits 0, since 2 would block the event."""

import json
import os
import re
import sys
import time

from orchestrator.integrations.hooks.policy import DELEGATORS, HANDBACK, refusal
from orchestrator.integrations.hooks.session import TOKEN, Session, project_root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from orchestrator.integrations.hooks.session import Json
    from orchestrator.integrations.hooks.subagents import Subagents

HOST_SECONDS = 600
"""How long Claude Code waits for a hook, unless its settings say otherwise."""
GRADING_SHARE, WAITING_SHARE = 0.8, 0.95
"""Shares of the hook's time limit: when grading is cancelled, and when the process exits regardless."""
NOT_AGENTS = ("shell", "monitor")
USAGE = "Write `orchestrator hook [--timeout SECONDS] [--store STORE]`."
SPENT_TOKEN = (
    "orchestrator: this task token is unknown or has been used. If its task was handed off, a person decides "
    "on it: tell the user to see `{}`."
)


def run(arguments: list[str]) -> int:
    """Answer the payload on standard input."""
    if "ORCHESTRATOR_ROLE" in os.environ:  # An agent that we started has a gate of its own.
        return 0
    sys.stdout = sys.stderr  # What a user's judge or rule prints is no part of the answer.
    try:
        answer = Hook(json.loads(sys.stdin.buffer.read()), arguments).answer()
    except (Exception, SystemExit) as error:
        answer = _broken(error)
    _say(answer)
    return 0


class Hook:
    """Handles one hook event from Claude Code, the host."""

    def __init__(self, payload: "Json", arguments: list[str]) -> None:
        if not isinstance(payload, dict):
            raise ValueError("standard input must hold one JSON object")
        self._payload, self._began = payload, time.monotonic()
        self._event, self._agent = payload.get("hook_event_name"), str(payload.get("agent_id") or "")
        self._seconds, self._problem = _read_options(arguments)
        root = project_root(os.environ.get("CLAUDE_PROJECT_DIR") or payload.get("cwd") or ".")
        os.chdir(root)
        self._session = Session(root, str(payload.get("session_id") or "unknown"))

    def answer(self) -> "Json":
        payload, session = self._payload, self._session
        named = self._agent and payload.get("agent_type")  # The host's internal agents have no type.
        match self._event:
            case "PreToolUse" if named and payload.get("tool_name") == HANDBACK:
                answer = self._with_project(lambda subagents: subagents.hand_back(payload, self._problem))
                return self._deny(answer["reason"]) if "reason" in answer else answer
            case "PreToolUse":
                return self._before_tool(str(payload.get("tool_name")), payload.get("tool_input") or {})
            case "SubagentStart" if named:
                return self._with_project(lambda subagents: subagents.start(payload))
            case "SubagentStop" if named:
                return self._with_project(lambda subagents: subagents.stop(payload, self._problem))
            case "PostToolUse" | "UserPromptSubmit":
                return self._inform_parent()
            case "Stop":
                return self._stop()
            case "SessionStart" | "SessionEnd":
                own = [session] if self._event == "SessionEnd" and session.names("agents") else []
                if over := own or session.expired_sessions():
                    return self._with_project(lambda subagents: subagents.end(over))
        return {}

    def _before_tool(self, tool: str, given: "Json") -> "Json":
        if reason := refusal(self._session.root, tool):
            return self._deny(reason)
        if tool not in DELEGATORS or not (token := self._token_for(str(given.get("prompt")))):
            return {}
        if not (offer := self._session.take("tokens", token)):
            from orchestrator.journal.location import Location

            return self._deny(SPENT_TOKEN.format(Location.find(None).command("inbox")))
        self._session.put("redeemed", token, offer)
        return self._reply(updatedInput=given | offer["input"])

    def _token_for(self, prompt: str) -> str | None:
        """Find the task token in a prompt, or by its text, so that omitting it gains no new attempts."""
        if found := re.search(TOKEN, prompt):
            return found[1]
        offers = ((token, self._session.get("tokens", token)) for token in self._session.names("tokens"))
        return next((token for token, offer in offers if offer and offer["asked"] == prompt.strip()), None)

    def _inform_parent(self) -> "Json":
        """Give a parent agent the results of its finished subagents, before its next turn."""
        result, prompt = self._payload.get("tool_response"), str(self._payload.get("prompt"))
        ended = re.findall("<task-id>(.+?)</task-id>", prompt) if "<task-notification>" in prompt else []
        if isinstance(result, dict) and result.get("status") == "completed" and result.get("agentId"):
            ended.append(str(result["agentId"]))
        cut_short = [agent for agent in ended if self._session.get("open", agent) == "working"]
        trouble = self._with_project(lambda subagents: subagents.settle(cut_short)) if cut_short else {}
        return trouble | self._deliver(self._take_news(ended if self._agent else None))

    def _stop(self) -> "Json":
        """Handle the main agent's stop. It is told only of failures, since any context makes it go on."""
        news = self._take_news()
        if not all(each["passed"] for each in news):
            return self._deliver(news)
        tasks = self._payload.get("background_tasks") or ()
        busy = any(each.get("status") == "running" and each.get("type") not in NOT_AGENTS for each in tasks)
        if not busy and (left := self._session.names("open")):
            if trouble := self._with_project(lambda subagents: subagents.settle(left)):
                return trouble
            news += self._take_news()
        return _for_user(news)

    def _take_news(self, agents: list[str] | None = None) -> "list[Json]":
        names = self._session.names("news") if agents is None else agents
        return [news for name in names if (news := self._session.take("news", name))]

    def _deliver(self, news: "list[Json]") -> "Json":
        context = "\n\n".join(each["text"] for each in news)
        return self._reply(additionalContext=context) | _for_user(news) if news else {}

    def _deny(self, reason: str) -> "Json":
        return self._reply(permissionDecision="deny", permissionDecisionReason=reason)

    def _reply(self, **fields: object) -> "Json":
        return {"hookSpecificOutput": {"hookEventName": self._event, **fields}}

    def _with_project(self, work: "Callable[[Subagents], Awaitable[Json]]") -> "Json":
        """Run `work` on the project, and answer within the host's time limit even if `work` hangs."""
        import asyncio
        import threading
        from contextlib import closing

        def give_up() -> None:
            _say(self._ungraded(TimeoutError(f"it ran out of its {self._seconds:g} seconds")))
            os._exit(0)

        async def main() -> "Json":
            from orchestrator.integrations.hooks.subagents import Subagents
            from orchestrator.project import Project

            with closing(Project()) as project:
                return await work(
                    Subagents(project, self._session, self._began + self._seconds * GRADING_SHARE)
                )

        watchdog = threading.Timer(self._began + self._seconds * WAITING_SHARE - time.monotonic(), give_up)
        watchdog.start()
        try:
            return asyncio.run(main())
        except Exception as error:
            return self._ungraded(error)
        finally:
            watchdog.cancel()

    def _ungraded(self, error: Exception) -> "Json":
        from contextlib import suppress

        if self._event in ("SubagentStop", "PreToolUse"):
            with suppress(OSError):
                text = f"the work of subagent {self._agent} is UNGRADED, since the hook failed: {error}"
                return self._session.tell(self._agent, text)
        return _broken(error)


def _read_options(arguments: list[str]) -> tuple[float, str | None]:
    """The host's time limit, and what is wrong with the arguments."""
    words = [word for each in arguments for word in (each.split("=", 1) if each[:2] == "--" else [each])]
    given = dict(zip(words[::2], words[1::2], strict=False))
    if store := given.pop("--store", None):
        os.environ["ORCHESTRATOR_STORE"] = store
    limit = given.pop("--timeout", str(HOST_SECONDS))
    if given or len(words) % 2 or not limit.isdecimal() or not int(limit):
        return HOST_SECONDS, f"The hook cannot read its arguments, {' '.join(arguments)!r}. {USAGE}"
    return int(limit), None


def _for_user(news: "list[Json]") -> "Json":
    return {"systemMessage": "\n".join(each["systemMessage"] for each in news)} if news else {}


def _broken(error: BaseException) -> "Json":
    return {"systemMessage": f"orchestrator: the hook failed, so this step is ungraded: {error}"}


def _say(answer: "Json") -> None:
    if "systemMessage" in answer:  # It is shown in a terminal, and may quote a check or a file.
        answer["systemMessage"] = re.sub("[\0-\t\v-\x1f\x7f-\x9f]", " ", answer["systemMessage"])
    if answer and sys.__stdout__:
        sys.__stdout__.write(json.dumps(answer) + "\n")
        sys.__stdout__.flush()
