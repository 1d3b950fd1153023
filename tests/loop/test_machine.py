"""Whatever agents and people do, in any order, the machine keeps its promises."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from support.cli import FAIL, PASS
from transitions import MachineError

from orchestrator import Orchestrator, OrchestratorError, Reply, Task
from orchestrator.loading.task_list import load
from orchestrator.loop.machine import MACHINE, TABLE, advance
from orchestrator.model.event import Created, Resumed
from orchestrator.model.history import History
from orchestrator.model.status import SETTLED, State

WORK = st.lists(
    st.sampled_from(["good", "bad", "same", "outage", "cut off", "give up", "garbled"]), max_size=5
)
PRICE = 0.01


def test_only_a_pass_a_person_or_an_earlier_pass_accepts():
    ways = {(row["trigger"], row["conditions"]) for row in TABLE if row["dest"] is State.ACCEPTED}
    assert ways == {
        ("decide", "passed"),
        ("approve", None),
        ("approve", "sent_back"),
        ("recheck", "still_passes"),
    }
    assert not any(name.startswith("to_") for name in MACHINE.events)


@pytest.mark.parametrize("trigger", ["approve", "abandon"])
def test_a_trigger_that_the_table_or_a_guard_refuses_is_an_error(trigger):
    [loaded] = load([{"prompt": "Do it."}], root=Path.cwd())
    history = History(Created(task=loaded.task, workflow=loaded.workflow, fingerprint=""))
    with pytest.raises(MachineError):
        advance(history, Resumed(), trigger)
    assert history.state is State.QUEUED


class OneTask(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.o = Orchestrator(self.folder.name)
        self.task = Task(id="t", prompt="Do it.")
        self.script, self.paid, self.extra, self.first_rung, self.settled = [], 0, 0, 2, None

        async def worker(request):
            kind = self.script.pop(0) if self.script else "bad"
            if kind == "outage":
                raise ConnectionError
            self.paid += 1
            text = {"same": "work: bad", "give up": "CANNOT_COMPLETE: no"}.get(
                kind, f"work: {kind} {self.paid}"
            )
            return Reply(text=text, stop="cut_off" if kind == "cut off" else "end", cost_usd=PRICE)

        async def judge(request):
            self.paid += 1
            text = (
                "?"
                if "| work: garbled" in request.prompt
                else PASS
                if "| work: good" in request.prompt
                else FAIL
            )
            return Reply(text=text, cost_usd=PRICE)

        self.worker, self.judge = worker, judge

    def workflow(self, **keys):
        rungs = [{"worker": self.worker, "attempts": self.first_rung}, {"worker": self.worker}]
        return {"ladder": rungs, "judge": self.judge, **keys}

    def decide(self, action, *arguments, **options):
        """A decision works on a handoff, on a person's retry that could not be made, or to take work back."""
        log = self.o.log("t")
        stalled = action != "submit" and any("--worker AGENT" in command for command in log.next)
        has_work = any(each.grade for each in log.history)
        undoing = ("retry", "reject") if log.state == "accepted" else ("retry", "approve")
        taken_back = log.state in SETTLED and action in undoing
        fits = (log.state == "handoff" or stalled or taken_back) and (action != "approve" or has_work)
        try:
            getattr(self.o, action)("t", *arguments, **options)
        except OrchestratorError:
            assert not fits
        else:
            assert fits
            self.extra, self.settled = self.extra + 1, None

    @initialize(script=WORK)
    def run(self, script):
        self.script = script
        self.o.run(self.task, workflow=self.workflow())

    @rule(script=WORK)
    def resume(self, script):
        self.script = script
        self.o.resume()

    @rule(longer=st.booleans(), min_score=st.sampled_from([1, 2]))
    def reload(self, longer, min_score):
        self.first_rung += longer
        self.o.resume(reload=self.task, workflow=self.workflow(min_score=min_score))

    @rule(script=WORK)
    def retry(self, script):
        self.script = script
        self.decide("retry", guidance="Try harder.")

    @rule(text=st.sampled_from(["work: good", "work: bad", "work: garbled", ""]))
    def submit(self, text):
        self.decide("submit", text=text)

    @rule(action=st.sampled_from(["approve", "reject"]))
    def settle(self, action):
        self.decide(action)

    @rule()
    def cancel(self):
        if self.o.log("t").state not in SETTLED:
            self.o.cancel("t")

    @invariant()
    def promises_hold(self):
        log = self.o.log("t")
        assert log.state in (*SETTLED, "handoff", "paused") and log.state == log.path[-1]
        assert log.state == (self.settled or log.state)
        self.settled = log.state if log.state in SETTLED else None
        assert log.attempts <= self.first_rung + 1 + self.extra
        assert round(log.cost_usd / PRICE) == self.paid == round(sum(a.cost_usd for a in log.history) / PRICE)
        assert bool(log.reason) == (log.state != "accepted") and "inside orchestrator" not in (
            log.reason or ""
        )
        if log.accepted_by == "gate":
            assert self.o.output("t").startswith("work: good")

    def teardown(self):
        self.o.close()
        self.folder.cleanup()


TestOneTask = OneTask.TestCase
TestOneTask.settings = settings(max_examples=60, stateful_step_count=10)
