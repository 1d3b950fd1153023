"""A user's days with one task file, as a state machine over the real product.

Its invariants are the laws of a task's history:

- Accepted work passes the task's checks as they are now, on the start as it is now.
- A landed branch is its base, the user's own changes and the current work of each landed task, once.
- A decision or a label stands until a person changes it or edits the task. Paid work can be had back.
- An unchanged task is never paid for twice, and the bill stays within the budget.

The oracle is plain git, `sh` and the few fields of `Expected`. It uses only what the user docs show.
`python -m support.histories COUNT [SEED]` runs that many histories.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from orchestrator import Orchestrator, OrchestratorError, Reply

PRICE, BUDGET = 0.25, 20
BRANCH = "out"
MOST_TASKS = 4
STEPS = 10
PICK = st.integers(0, MOST_TASKS - 1)
SEEN = Counter()
"""How often each thing happened, over all histories."""


@dataclass
class Expected:
    """What the user knows of one task."""

    needs: str | None
    fails: bool
    """Its worker writes work that the checks refuse."""
    wording: int = 0
    checks: int = 0
    listed: bool = True
    may_pay: bool = True
    """Something has happened since its last result that gives a reason to call its worker."""
    decided: str | None = None
    bad: str | None = None
    """The work that a person labelled bad."""
    works: dict = field(default_factory=dict)
    """The line that each paid attempt wrote."""


def git(*arguments, cwd="repo", text=None, check=True):
    done = subprocess.run(["git", *arguments], cwd=cwd, input=text, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done


class Days(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.before, self.home = Path.cwd(), Path(tempfile.mkdtemp())
        os.chdir(self.home)
        self.tasks, self.bill, self.stop_after, self.down = {}, 0, None, False
        self.banned, self.own, self.own_on_branch, self.unpaid = [], 0, [], []
        self.o = Orchestrator(self.home / "store")
        SEEN["histories"] += 1

        async def worker(request):
            name, task = request.task_id, self.tasks[request.task_id]
            if self.down:
                raise ConnectionError
            if self.stop_after == 0:
                self.stop_after = None
                self.stop()
                await asyncio.Event().wait()
            self.stop_after = self.stop_after and self.stop_after - 1
            if not task.may_pay:
                self.unpaid.append(name)
            self.bill += 1
            line = f"{'wrong' if task.fails else 'right'} {name} wording {task.wording} call {self.bill}."
            task.works[request.attempt] = line
            (request.workspace / f"{name}.txt").write_text(f"{line}\n")
            return Reply(text="Done.", cost_usd=PRICE)

        self.workflow = {"judge": "none", "sandbox": "off", "ladder": [{"worker": worker, "attempts": 1}]}

    def teardown(self):
        self.o.close()
        os.chdir(self.before)
        shutil.rmtree(self.home)

    # The user's files

    @initialize(first_fails=st.booleans(), chained=st.booleans())
    def begin(self, first_fails, chained):
        Path("repo").mkdir()
        git("init", "-q", "-b", "main")
        self.commit("README", "Shop\n")
        self.write_script()
        self.tasks["t0"] = Expected(None, first_fails and not chained)
        self.tasks["t1"] = Expected("t0" if chained else None, False)
        self.run()

    def commit(self, name, text):
        Path("repo", name).write_text(text)
        git("add", "-A")
        git("commit", "-q", "--allow-empty", "-m", f"Change {name}")

    def write_script(self):
        """The check: right work that is not banned, by the script or by a file of the repository."""
        lines = ['grep -q right "$1.txt" || exit 1', '! grep -qsFxf banned.list "$1.txt" || exit 1']
        lines += (f'! grep -qFx "{line}" "$1.txt" || exit 1' for line in self.banned)
        Path("check.sh").write_text("\n".join(lines))

    def write_tasks(self):
        tasks = [
            {
                "id": name,
                "prompt": f"Write {name}.txt, in wording {task.wording}.",
                "repo": "repo",
                "checks": [f'sh "$ORCHESTRATOR_TASK_DIR/check.sh" {name} {task.checks}'],
                "needs": [task.needs] if task.needs else [],
            }
            for name, task in self.tasks.items()
            if task.listed
        ]
        Path("tasks.json").write_text(json.dumps(tasks))

    def pick(self, number, *states):
        """A task that has been run, in one of these states."""
        names = [name for name in self.listed() if not states or self.state(name) in states]
        return names[number % len(names)] if names else None

    def listed(self):
        return [name for name, task in self.tasks.items() if task.listed and self.state(name)]

    def state(self, name):
        with suppress(OrchestratorError):
            return self.o.log(name).state
        return None

    def work(self, name):
        """The line of the task's accepted work."""
        [line] = (line for line in self.tasks[name].works.values() if f"+{line}\n" in self.o.output(name))
        return line

    def built_on(self, name):
        for other, task in self.tasks.items():
            if task.needs == name:
                yield other
                yield from self.built_on(other)

    def allow_paying(self, name):
        for each in (name, *self.built_on(name)):
            self.tasks[each].may_pay = True
            if each != name and self.tasks[each].decided == "accepted":
                self.tasks[each].decided = None

    @precondition(lambda self: len(self.tasks) < MOST_TASKS)
    @rule(need=st.none() | PICK, fails=st.booleans())
    def add_task(self, need, fails):
        self.tasks[f"t{len(self.tasks)}"] = Expected(None if need is None else self.pick(need), fails)
        self.run()

    @rule(number=PICK, prompt=st.booleans())
    def edit_task(self, number, prompt):
        name = self.pick(number)
        task = self.tasks[name]
        task.wording += prompt
        task.checks += not prompt
        # Accepted work passes the reworded check, so it is graded and not bought again.
        if prompt or task.decided or task.bad or self.state(name) != "accepted":
            self.allow_paying(name)
        for each in self.built_on(name):  # One that was handed off starts again.
            self.tasks[each].may_pay |= self.state(each) != "accepted"
        task.decided = task.bad = None
        self.run()

    @rule(number=PICK)
    def leave_out_and_put_back(self, number):
        name = self.pick(number)
        if len(self.listed()) > 1 and not any(self.built_on(name)):
            self.tasks[name].listed = False
            self.run()
            self.tasks[name].listed = True
            self.run()

    @rule(number=PICK, how=st.sampled_from(["script", "repository", "conflict"]))
    def outdate_work(self, number, how):
        """Make one task's accepted work fail its check, or conflict with the start."""
        if not (name := self.pick(number, "accepted")):
            return
        if how == "script":
            self.banned.append(self.work(name))
            self.write_script()
        elif how == "repository":
            self.commit("banned.list", f"{self.read('HEAD', 'banned.list') or ''}{self.work(name)}\n")
        else:
            self.own += 1
            self.commit(f"{name}.txt", f"The user's own line {self.own}.\n")
        self.tasks[name].decided = None
        self.allow_paying(name)
        self.run()

    @rule(number=st.none() | PICK)
    def commit_and_run(self, number):
        """Commit something else, or one task's accepted work."""
        self.own += 1
        if number is not None and (name := self.pick(number, "accepted")) and not self.tasks[name].fails:
            self.commit(f"{name}.txt", f"{self.work(name)}\n")
            SEEN["work committed"] += 1
        else:
            self.commit("notes", f"{self.own}\n")
        self.run()

    # Running

    @rule(jobs=st.integers(1, 3))
    def run(self, jobs=2):
        self.write_tasks()
        status = self.o.run(Path("tasks.json"), workflow=self.workflow, jobs=jobs, budget=BUDGET)
        SEEN["runs"] += 1
        assert [task.id for task in status.tasks] == [n for n, task in self.tasks.items() if task.listed]
        assert not self.unpaid, f"paid again with no cause: {self.unpaid}"
        assert status.cost_usd == self.bill * PRICE <= BUDGET
        for task in status.tasks:
            SEEN[f"ended {task.state}"] += 1
            assert self.down or task.state in ("accepted", "handoff", "rejected", "cancelled", "queued")
            assert task.state != "queued" or task.cause == "needs"
            if task.state == "accepted" and not self.tasks[task.id].fails:
                self.assert_passes(task.id)
            if task.state in ("accepted", "handoff", "rejected"):
                self.tasks[task.id].may_pay = False

    def assert_passes(self, name):
        line, task = self.work(name), self.tasks[name]
        assert f"wording {task.wording} " in line, f"{name} is accepted with work for another prompt"
        if self.o.log(name).accepted_by == "gate":
            banned = [*self.banned, *(self.read("HEAD", "banned.list") or "").splitlines()]
            assert line not in banned, f"{name} is accepted, and fails its check"
            before = [row[1:] for row in self.o.output(name).splitlines()[4:] if row[:2] in ("-T", "-r")]
            now = (self.read("HEAD", f"{name}.txt") or "").splitlines()
            assert now in (before, [line]), f"{name} is accepted, and conflicts with the start"

    @rule(number=PICK, calls=st.integers(0, 1), outage=st.booleans(), commit=st.booleans())
    def stop_in_the_middle(self, number, calls, outage, commit):
        """A run that has work to do meets Ctrl-C or an outage, and is run again."""
        name = self.pick(number)
        task = self.tasks[name]
        task.wording, task.decided, task.bad = task.wording + 1, None, None
        self.allow_paying(name)
        self.write_tasks()

        async def stopped():
            self.stop = asyncio.current_task().cancel
            with suppress(asyncio.CancelledError):
                await self.o.arun(Path("tasks.json"), workflow=self.workflow, jobs=1, budget=BUDGET, wait=0)

        self.down, self.stop_after = outage, None if outage else calls
        asyncio.run(stopped())
        self.down, self.stop_after = False, None
        for each, expected in self.tasks.items():
            expected.may_pay &= self.state(each) not in ("accepted", "handoff")
        if commit:
            self.own += 1
            self.commit("notes", f"{self.own}\n")
        self.run()

    # Decisions

    def is_free(self, name):
        """Whether a decision may accept it, since what it needs is accepted."""
        return not (needs := self.tasks[name].needs) or self.state(needs) == "accepted"

    @rule(number=PICK)
    def reject(self, number):
        if name := self.pick(number, "accepted", "handoff"):
            self.o.reject(name)
            self.tasks[name].decided, self.tasks[name].bad = "rejected", None
            for each in self.built_on(name):
                self.tasks[each].may_pay |= "handoff" in self.o.log(each).path
                if self.tasks[each].decided == "accepted":
                    self.tasks[each].decided = None
            SEEN["rejections"] += 1

    @rule(number=PICK)
    def approve(self, number):
        """Accept handed-off work, or take a rejection back."""
        if (name := self.pick(number, "handoff", "rejected")) and self.is_free(name):
            SEEN[f"approved from {self.state(name)}"] += 1
            was_handed_off = "handoff" in self.o.log(name).path
            self.o.approve(name)
            if was_handed_off:  # Its work may be other than what they were built on.
                for each in self.built_on(name):
                    self.allow_paying(each)
            self.tasks[name].decided = "accepted"

    @rule(number=PICK)
    def retry(self, number):
        if (name := self.pick(number, "accepted", "handoff", "rejected")) and self.is_free(name):
            self.allow_paying(name)
            self.tasks[name].decided = self.tasks[name].bad = None
            calls = self.bill
            self.o.retry(name)
            assert self.bill > calls
            self.run()

    @rule(number=PICK)
    def label_bad_then_audit_by_command(self, number):
        if (name := self.pick(number, "accepted")) and self.o.log(name).accepted_by == "gate":
            self.o.label(name, False)
            self.tasks[name].bad = self.work(name)
            self.o.audit_with("true")
            SEEN["labels"] += 1

    @rule()
    def prune(self):
        """Nothing goes while some work is undelivered, so this is kept for then."""
        if not all(map(self.is_elsewhere, self.listed())):
            assert not self.o.prune(older_than=0).runs

    def is_elsewhere(self, name):
        """Whether the task's work was delivered, or committed by the user."""
        if self.state(name) != "accepted":
            return False
        return bool(self.o.log(name).delivered) or self.read("HEAD", f"{name}.txt") == f"{self.work(name)}\n"

    # Landing

    def read(self, commit, name):
        done = git("show", f"{commit}:{name}", check=False)
        return None if done.returncode else done.stdout

    def has_branch(self):
        return not git("rev-parse", "--verify", "-q", BRANCH, check=False).returncode

    @rule(amend=st.booleans())
    def land(self, amend):
        try:
            landing = self.o.land(branch=BRANCH)
        except OrchestratorError:
            assert not self.pick(0, "accepted")
            return
        SEEN["landings"] += 1
        named = {task.id: task for task in landing.tasks}
        for name in self.listed() if self.has_branch() else ():
            held, task = self.read(BRANCH, f"{name}.txt"), self.tasks[name]
            if self.state(name) == "accepted" and named[name].commit:
                assert held == f"{self.work(name)}\n", f"the branch lacks the current work of {name}"
                assert not (task.bad == self.work(name) and not self.o.log(name).delivered)
                SEEN["tasks landed"] += 1
            elif self.state(name) == "accepted":
                assert not landing.landed
                assert self.has_cause_to_stay_out(name), f"{name} was left out: {named[name].reason}"
            elif self.state(name) == "rejected" and held and held.strip() in task.works.values():
                by_user = git("log", "--format=%H", f"-S{held.strip()}", "main").stdout
                assert by_user or not landing.landed, f"the rejected work of {name} stays, unsaid"
        for name in self.own_on_branch:
            assert self.read(BRANCH, name) == "Mine.\n", "the user's own change is gone"
        if amend and self.has_branch():
            self.own += 1
            git("switch", "-q", BRANCH)
            Path("repo", name := f"mine{self.own}").write_text("Mine.\n")
            git("add", "-A")
            is_ours = git("merge-base", "--is-ancestor", BRANCH, "main", check=False).returncode
            git("commit", "-q", *(["--amend", "--no-edit"] if is_ours else ["-m", "Add mine"]))
            git("switch", "-q", "main")
            self.own_on_branch.append(name)

    def has_cause_to_stay_out(self, name):
        """It is called bad, its file or its check has another past on the branch, or so has its need."""
        task = self.tasks[name]
        changed_by_user = git("log", "--format=%H", "main", "--", f"{name}.txt", "banned.list").stdout
        is_doubtful = self.o.log(name).flagged or self.o.log(name).accepted_by == "human"
        return is_doubtful or changed_by_user or (task.needs and self.has_cause_to_stay_out(task.needs))

    # What holds after every step

    @invariant()
    def decisions_and_labels_stand(self):
        for name in self.listed():
            task, log = self.tasks[name], self.o.log(name)
            if task.decided == "rejected":
                assert log.state == "rejected", f"{name} was rejected, and is {log.state}"
            if task.decided == "accepted":  # Approved work that the start has outdated goes back to a person.
                assert (log.state, log.accepted_by) in (("accepted", "human"), ("handoff", None))
            if task.bad and log.state == "accepted" and self.work(name) == task.bad:
                assert log.flagged == "audit", f"{name} has lost a person's label"

    @invariant()
    def paid_work_can_be_had_back(self):
        for name in self.listed():
            for attempt, line in self.tasks[name].works.items():
                assert f"+{line}\n" in self.o.output(name, attempt)


def live(count, number=0):
    """Run that many histories, from that seed."""
    phases, checks = [Phase.generate], list(HealthCheck)
    options = settings(
        max_examples=count,
        stateful_step_count=STEPS,
        phases=phases,
        suppress_health_check=checks,
        deadline=None,
        database=None,
        derandomize=False,
    )
    run_state_machine_as_test(seed(number)(Days), settings=options)
    return SEEN


if __name__ == "__main__":
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}
    print(json.dumps(dict(sorted(live(*map(int, sys.argv[1:])).items())), indent=2))
