"""The likely cost of tasks: from the sizes of their prompts, corrected by what similar tasks have cost."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice

from orchestrator.agents.budget import likely_tokens
from orchestrator.agents.roster import Roster
from orchestrator.gate.judge.judge import judge_prompt
from orchestrator.gate.tester.suite import checks_for
from orchestrator.loop.attempt import brief
from orchestrator.model.agent import AgentSpec, Usage
from orchestrator.model.event import Created
from orchestrator.model.history import History
from orchestrator.model.status import State
from orchestrator.model.task import TaskSpec
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.project import Project
from orchestrator.reports.wording import counted

REPLY_TOKENS = {"JSON": 40, "text": 800, "repository": 4000}
ROW_VERDICT_TOKENS = 70
VERDICT_TOKENS = 400
"""Unlike a row's, this verdict lists what the task requires."""
EVIDENCE_TOKENS = 100
TESTER_CALLS = 2
"""Each is taken to be the size of the worker's."""
REPOSITORY_READING = Usage(cache_write_tokens=30_000, cache_read_tokens=200_000)
"""What a worker reads of a repository, over all its turns."""
SHORTEST_CACHED = 512
LATEST_TASKS = 200
GUESS = "one attempt, a reply of {:,} tokens and a verdict of {}, with no thinking"


class Estimator:
    """Estimates the tasks of one run, in order."""

    def __init__(self, project: Project, roster: Roster) -> None:
        self._roster = roster
        self._cached: set[Hashable] = set()
        self._used: dict[Hashable, str] = {}
        self._earlier: defaultdict[Hashable, list[tuple[float, float]]] = defaultdict(list)
        """What earlier tasks cost and would have been guessed to cost, under each of their likenesses."""
        for run, history in islice(_finished(project), LATEST_TASKS):
            if guess := self._guess(history.given, history.workflow, run):
                for likeness in _likenesses(history.given, history.workflow):
                    self._earlier[likeness].append((history.cost_usd, guess))

    def cost(self, task: TaskSpec, workflow: WorkflowSpec) -> float:
        guess = self._guess(task, workflow, "")
        like = next((each for each in _likenesses(task, workflow) if each in self._earlier), None)
        if like is None:
            self._used[_kind(task)] = GUESS.format(REPLY_TOKENS[_kind(task)], _verdict_tokens(task))
            return guess
        spent, guessed = zip(*self._earlier[like], strict=True)
        self._used[like] = f"what {counted(len(spent), 'similar task')} cost in this store"
        return guess * float(sum(spent) / sum(guessed))

    @property
    def basis(self) -> str:
        """What the estimates so far rest on, as a sentence."""
        grounds = "; ".join(dict.fromkeys(self._used.values())) or "nothing, as there is nothing to do"
        return f"It rests on the prompts' sizes, the prices, and {grounds}."

    def _guess(self, task: TaskSpec, workflow: WorkflowSpec, run: str) -> float:
        """The cost of one attempt that passes."""
        history = History(Created(task=task, workflow=workflow, fingerprint=""))
        prompt, reply = brief(history, 1, may_write=False, carries_on=False), REPLY_TOKENS[_kind(task)]
        reading = REPOSITORY_READING if task.repo else Usage()
        usage = reading.model_copy(
            update={"input_tokens": likely_tokens(prompt.body), "output_tokens": reply}
        )
        cost = 0 if task.external else self._call(workflow.ladder[0].worker, run, prompt.system, usage)
        if workflow.tester and checks_for(task, workflow):
            cost += TESTER_CALLS * self._call(workflow.tester.agent, run, "", usage)
        if workflow.judge:
            prompt = judge_prompt(task, workflow, work=())
            read = likely_tokens(prompt.body) + reply + EVIDENCE_TOKENS
            usage = Usage(input_tokens=read, output_tokens=_verdict_tokens(task))
            cost += self._call(workflow.judge, run, prompt.system, usage)
        return cost

    def _call(self, agent: AgentSpec, run: str, system: str, usage: Usage) -> float:
        """The cost of a call with that system prompt beside `usage`. A run's first such call caches it."""
        tokens, key = likely_tokens(system + (agent.system or "")), (run, agent.use, hash(system))
        cached = "cache_read_tokens" if key in self._cached else "cache_write_tokens"
        self._cached.add(key)
        count = cached if tokens >= SHORTEST_CACHED else "input_tokens"
        return self._roster[agent].backend.price(
            usage.model_copy(update={count: getattr(usage, count) + tokens})
        )


def _finished(project: Project) -> Iterator[tuple[str, History]]:
    """The tasks that were worked on to their end, the latest run's first."""
    for run in project.index.runs():
        for task in project.index.run_status(project.index.run(run.run)).tasks:
            if task.state in (State.ACCEPTED, State.HANDOFF, State.REJECTED) and task.cost_usd:
                yield run.run, project.look_up(task)[1]


def _verdict_tokens(task: TaskSpec) -> int:
    return VERDICT_TOKENS if task.row is None else ROW_VERDICT_TOKENS


def _kind(task: TaskSpec) -> str:
    return "repository" if task.repo else "text" if task.json_schema is None else "JSON"


def _likenesses(task: TaskSpec, workflow: WorkflowSpec) -> tuple[Hashable, Hashable]:
    """What makes tasks alike, the closest first: the same prompt, or just the same kind and agents."""
    alike = _kind(task), *(agent.use for agent in workflow.agents)
    return (alike, task.prompt), alike
