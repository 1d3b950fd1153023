"""Grades Claude Code's subagents as external workers: each time that one stops is an attempt."""

import asyncio
import os
import re
import time
from collections.abc import Iterable
from contextlib import chdir, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from orchestrator.gate.gate import would_grade
from orchestrator.integrations.hooks import messages
from orchestrator.integrations.hooks.changes import Change, Separation, Subagent, snapshot
from orchestrator.integrations.hooks.policy import HANDBACK, workflow_file
from orchestrator.integrations.hooks.session import TOKEN, Session
from orchestrator.integrations.hooks.transcript import Transcript
from orchestrator.journal.backlog import Backlog
from orchestrator.loading.task_list import Loaded, load
from orchestrator.loading.workflows import PROJECT_FILES
from orchestrator.model.agent import AgentSpec
from orchestrator.model.artifact import Artifact
from orchestrator.model.base import scrub
from orchestrator.model.errors import NeedsPerson, OrchestratorError, SetupError, StoreError, UnusableWork
from orchestrator.model.status import WORKING, State
from orchestrator.model.task import CONVENTIONS, TaskSpec
from orchestrator.model.workflow import RungSpec
from orchestrator.project import Project
from orchestrator.reports.task_log import TaskLog, task_log
from orchestrator.runs.drive import drive_tasks
from orchestrator.runs.external import abandon, add_task
from orchestrator.runs.rework import hand_in
from orchestrator.system import files
from orchestrator.system.files import git_root
from orchestrator.system.secrets import mask

Json = dict[str, Any]
PROBLEMS = (OrchestratorError, SetupError, NeedsPerson, UnusableWork, OSError)
FAILURES = ("exhausted", "blocked", "gave_up")
"""The causes of a handoff that say that the work is bad."""
TOKEN_BYTES = 12
DEFAULT_WORKFLOW = "claude-code"
UNKNOWN_PROMPT = "(The subagent's transcript could not be read.)"
NO_GATE = "Nothing would grade it. Give orchestrator.yaml a judge or `checks`."


class Subagents:
    """Starts, grades and hands off one conversation's subagents, in one run. Grading ends by `deadline`."""

    def __init__(self, project: Project, session: Session, deadline: float) -> None:
        self._project, self._session, self._deadline = project, session, deadline
        self._store = project.location.folder

    async def start(self, payload: Json) -> Json:
        """Note the gate and the checkout, before the subagent can change either."""
        known = self._load(payload["agent_id"])
        if known and self._session.get("open", known.id):
            return {}
        agent = known or _new_subagent(payload, Path(self._session.root), self._project.root)
        if not agent.workflow.subagents:
            return {}
        agent = self._save(agent, began=time.time(), before=None, handback=None)
        self._session.put("open", agent.id, "working")
        with suppress(*PROBLEMS):  # `stop` hits the same problem, and reports it.
            self._save(agent, before=await snapshot(agent.checkout, self._store))
        return {}

    async def hand_back(self, payload: Json, problem: str | None) -> Json:
        """Grade a subagent before its `SubagentHandback` call, after which nothing can make it retry."""
        report = {"last_assistant_message": payload["tool_input"].get("message")}
        answer = await self.stop(payload | report, problem)
        if "reason" not in answer and (agent := self._load(payload["agent_id"])):
            self._save(agent, handback=payload.get("tool_use_id"))
        return answer

    async def stop(self, payload: Json, problem: str | None) -> Json:
        """Grade what the subagent hands in."""
        path = Path(payload.get("agent_transcript_path") or _transcript(payload))
        known = self._load(payload["agent_id"])
        if not known and not path.is_file():
            return {}  # One of the host's own.
        agent = known or _new_subagent(payload, Path(self._session.root), self._project.root)
        transcript = Transcript.read(path)
        agent = self._identify(self._save(agent, transcript=path), transcript)
        if not agent.graded:
            return self._close(agent)
        stopped = payload.get("hook_event_name") == "SubagentStop"
        if stopped and agent.handback and transcript.ends_with(agent.handback):
            return {}
        if agent.token or self._state(agent) not in (None, State.GENERATING, State.ACCEPTED):
            return await self._stop_without_attempts(agent, transcript)
        self._session.put("open", agent.id, "working")
        if problem := problem or agent.problem:
            return await self._give_up(agent, transcript, problem)
        report = scrub(str(payload.get("last_assistant_message") or transcript.report))
        try:
            async with asyncio.timeout(self._deadline - time.monotonic()):
                return await self._grade(agent, transcript, report)
        except StoreError:
            raise
        except PROBLEMS as error:
            reason = messages.OUT_OF_TIME if isinstance(error, TimeoutError) else mask(str(error))
            return await self._give_up(self._load(agent.id) or agent, transcript, reason)

    async def settle(self, names: Iterable[str], *, heard: bool = True) -> Json:
        """Hand off the tasks of subagents that have ended without a pass. Unless `heard`, no file changes."""
        for name in names:
            if self._session.get("open", name) and (agent := self._load(name)):
                transcript = Transcript.read(agent.transcript)
                agent = self._identify(agent, transcript)
                if agent.graded:
                    reason = messages.NOT_DELEGATED if agent.token else messages.CUT_SHORT
                    await self._give_up(agent, transcript, reason, failed=heard and bool(agent.token))
                self._close(agent)
        return {}

    async def end(self, sessions: Iterable[Session]) -> Json:
        """Hand off the open tasks of conversations that are over, and delete their session files."""
        for session in sessions:
            await Subagents(self._project, session, self._deadline).settle(session.names("open"), heard=False)
            files.remove(Path(session.folder))
        return {}

    def _identify(self, agent: Subagent, transcript: Transcript) -> Subagent:
        """Read a subagent's task from its prompt. With a token, it takes over that token's task."""
        if not transcript.prompts:
            return self._save(agent, problem=messages.NO_TRANSCRIPT.format(agent.transcript))
        if agent.ref:
            return agent
        agent = self._save(agent, task=_asked(agent, transcript))
        if not (tokens := re.findall(TOKEN, transcript.prompts[0])):
            return agent
        offer = self._session.take("redeemed", tokens[-1]) or self._session.take("tokens", tokens[-1])
        if not (earlier := offer and self._load(offer["agent"])):
            return self._save(agent, problem=messages.BAD_TOKEN)
        inherited = ("graded", "task", "workflow", "problem", "ref", "files", "origin")
        forerunners = earlier.forerunners | {earlier.id: earlier.began}
        agent = self._save(
            agent, forerunners=forerunners, **{name: getattr(earlier, name) for name in inherited}
        )
        self._session.put("open", agent.id, "working")
        self._close(earlier)
        return agent

    async def _grade(self, agent: Subagent, transcript: Transcript, report: str) -> Json:
        change = await self._work(agent, transcript, report)
        if agent.ref and (passed := self._project.look_up(agent.ref)[1].accepted):
            # It was made to go on after its pass. Whatever is new makes a new task.
            same_task = len(transcript.prompts) == agent.prompts
            if same_task and passed.artifact and passed.artifact.hash == change.artifact.hash:
                return self._close(agent)
            agent = self._save(agent, ref=None)
        if change.task.read_only and not agent.workflow.judge:
            self._session.tell(agent.id, messages.not_graded(agent, messages.NO_JUDGE))
            return self._close(agent)
        agent = self._save(
            agent, files=change.files, origin=change.task.repo, prompts=len(transcript.prompts)
        )
        agent, ref = await self._ensure_task(agent, transcript)
        task = change.task.model_copy(
            update={"id": agent.task.id, "prompt": agent.task.prompt, "external": True}
        )
        await hand_in(self._project, self._project.index.task(ref), change.artifact, task=task)
        return await self._announce(agent, ref, transcript)

    async def _work(self, agent: Subagent, transcript: Transcript, report: str) -> Change:
        """Collect the subagent's work: a patch with its report or, if it changed no file, the report."""
        uses = [use for use in transcript.uses.values() if not use.denied(agent.workflow.rules.tools)]
        calls = tuple(use.call(agent.checkout) for use in uses if use.name != HANDBACK)
        if agent.files or any(use.opaque or use.wrote(agent.checkout) for use in uses):
            others = [self._load(name) for name in self._session.names("open") if name != agent.id]
            async with self._project.gate() as gate:
                change = await Separation(gate, self._store, agent, [*filter(None, others)]).change()
            if change.files:
                artifact = change.artifact.model_copy(
                    update={"text": mask(report, work=True), "tool_calls": calls}
                )
                return Change(change.task, artifact, change.files)
        keys = {"type": "document", "read_only": True, "checks": (), "criteria": (messages.NO_FILES,)}
        task = agent.task.model_copy(update=keys | {"repo": agent.before})
        return Change(task, Artifact.of_text(report, calls), ())

    async def _announce(self, agent: Subagent, ref: str, transcript: Transcript) -> Json:
        """Report the grade: a critique to the subagent if it may retry, else a message to its parent."""
        log = self._log(ref)
        if log.state is State.ACCEPTED:
            self._session.tell(agent.id, messages.passed(agent, log), passed=True)
            return self._close(agent)
        if log.state is not State.GENERATING:
            failed = log.state is State.HANDOFF and log.cause in FAILURES
            return await self._give_up(agent, transcript, log.reason or messages.CUT_SHORT, failed=failed)
        if log.history[-1].rung == log.history[-2].rung:
            return {"decision": "block", "reason": messages.critique(log)}
        agent = self._save(agent, token=(token := os.urandom(TOKEN_BYTES).hex()))
        offer = {"agent": agent.id, "asked": log.prompt, "input": messages.delegation(agent, log)}
        self._session.put("tokens", token, offer)
        self._session.put("open", agent.id, "spent")
        return self._session.tell(agent.id, *messages.escalation(agent, log))

    async def _stop_without_attempts(self, agent: Subagent, transcript: Transcript) -> Json:
        """Handle a subagent that stops again with no attempt left. Its new work is not graded."""
        if not agent.token:
            return await self._give_up(agent, transcript, messages.CUT_SHORT)
        if self._session.get("tokens", agent.token) and agent.ref:
            return self._session.tell(agent.id, *messages.escalation(agent, self._log(agent.ref)))
        if self._session.get("open", agent.id) == "working":
            self._close(agent)
        return self._session.tell(agent.id, messages.not_graded(agent, "it has no attempt left"))

    async def _give_up(
        self, agent: Subagent, transcript: Transcript, reason: str, *, failed: bool = False
    ) -> Json:
        """Hand off the task, unless it is already, and tell the parent. Work that `failed` is set aside."""
        if self._state(agent) is State.ACCEPTED:
            agent = self._save(agent, ref=None)
        agent, ref = await self._ensure_task(agent, transcript)
        if self._state(agent) in (*WORKING, State.PAUSED):
            await abandon(self._project, ref, reason)
        if agent.token:
            self._session.take("tokens", agent.token)
        self._close(agent)
        edits = await self._set_aside(agent, ref) if failed and agent.files else messages.EDITS_STAY
        news = messages.handed_off(agent, self._log(ref), edits, self._project.location)
        return self._session.tell(agent.id, *news)

    async def _set_aside(self, agent: Subagent, ref: str) -> str:
        """Take the last attempt's edits out of the checkout; the journal has them. Says what was done."""
        history = self._project.look_up(ref)[1]
        number, work = history.attempt_with_work(None)
        if not (agent.before and history.task.repo and work.patch):  # The earlier files are not known.
            return messages.EDITS_STAY
        async with self._project.gate() as gate:
            restored, left = await Separation(gate, self._store, agent, ()).put_back(
                history.task.repo, work.patch
            )
        return messages.set_aside(ref, number, restored, left, self._project.location)

    async def _ensure_task(self, agent: Subagent, transcript: Transcript) -> tuple[Subagent, str]:
        """Add the subagent's task to the journal, if it is new. Its own model becomes the first rung."""
        if agent.ref:  # Cluster workers may have been given the run, and they cannot see this checkout.
            Backlog(self._project.journal).withdraw(self._project.index.task(agent.ref).run)
            return agent, agent.ref
        task, workflow = _asked(agent, transcript), agent.workflow
        if transcript.model:
            first, *rest = workflow.ladder
            chosen = AgentSpec(use=f"claude-code:{transcript.model}")
            workflow = workflow.replace(ladder=(RungSpec(worker=chosen, attempts=first.attempts), *rest))
        loaded = Loaded(task.model_copy(update={"repo": agent.origin or agent.before}), workflow, agent.id)
        ref = add_task(self._project, loaded, f"Claude Code {self._session.name}")
        agent = self._save(agent, ref=str(ref), task=task.model_copy(update={"id": ref.id}))
        Backlog(self._project.journal).withdraw(ref.run)
        await drive_tasks(self._project, [ref])
        return agent, str(ref)

    def _log(self, ref: str) -> TaskLog:
        return task_log(self._project.journal, self._project.index.task(ref))

    def _state(self, agent: Subagent) -> State | None:
        return self._project.look_up(agent.ref)[1].state if agent.ref else None

    def _load(self, name: str) -> Subagent | None:
        """Load a saved subagent. If its task was deleted, it gets a problem and no fresh attempts."""
        if not (kept := self._session.get("agents", str(name))):
            return None
        agent = Subagent.model_validate(kept)
        if agent.ref and not self._project.index.named(*agent.ref.split("/", 1)):
            return self._save(agent, ref=None, problem=messages.LOST_TASK)
        return agent

    def _save(self, agent: Subagent, **changes: object) -> Subagent:
        agent = agent.model_copy(update=changes)
        self._session.put("agents", agent.id, agent.model_dump(mode="json"))
        return agent

    def _close(self, agent: Subagent) -> Json:
        self._session.take("open", agent.id)
        return {}


def _asked(agent: Subagent, transcript: Transcript) -> TaskSpec:
    prompt = mask("\n\n".join(transcript.prompts), work=True)
    return agent.task.model_copy(update={"prompt": prompt or agent.task.prompt})


def _transcript(payload: Json) -> Path:
    """Where the host keeps a subagent's transcript. Only `SubagentStop` names it."""
    parent = Path(payload.get("transcript_path") or "missing")
    return parent.with_suffix("") / "subagents" / f"agent-{payload['agent_id']}.jsonl"


def _new_subagent(payload: Json, project: Path, root: Path) -> Subagent:
    """Build the record of a new subagent in the folder `project`. Stored paths are relative to `root`."""
    name, kind = str(payload["agent_id"]), str(payload["agent_type"])
    checkout = _checkout(Path(payload.get("cwd") or project), project)
    try:
        gate = _gate(Path(workflow_file(str(project)) or DEFAULT_WORKFLOW), checkout, root)
        problem = None if would_grade(gate.task, gate.workflow) else NO_GATE
    except OrchestratorError as error:
        problem = f"The workflow cannot be loaded:\n{error}"
        with chdir(nowhere := Path(root.anchor)):  # Every load reads the project's file, for its aliases.
            gate = _gate(Path(DEFAULT_WORKFLOW), nowhere, nowhere)
    return Subagent(
        id=name,
        type=kind,
        graded=any(fnmatchcase(kind.lower(), glob.lower()) for glob in gate.workflow.subagents),
        checkout=checkout,
        transcript=_transcript(payload),
        parent_transcript=Path(payload.get("transcript_path") or "missing"),
        task=gate.task.model_copy(update={"id": f"{kind}-{name[:8]}", "protect": PROJECT_FILES}),
        workflow=gate.workflow,
        problem=problem,
    )


def _gate(workflow: Path, checkout: Path, root: Path) -> Loaded:
    paths = (checkout / name for name in CONVENTIONS)
    context = {path.name: {"from": str(path)} for path in paths if path.is_file() and not path.is_symlink()}
    task = {"prompt": UNKNOWN_PROMPT, "type": "code", "context": context}
    return next(iter(load([task], root=root, workflow=workflow, overrides={"phases": []}, in_repo=True)))


def _checkout(folder: Path, project: Path) -> Path:
    """The checkout that a subagent works in: its own git worktree if it has one, else the project."""
    top = git_root(folder)
    linked = top and (top / ".git").is_file() and b"/worktrees/" in (top / ".git").read_bytes()
    return top if top and linked else project
