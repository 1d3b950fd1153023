"""Random SIGKILLs, mixed with outages, garbage from the judge and a full disk; then an audit of the promises.

Each runner is a forked process, so that a kill costs no start-up. The `anthropic` agent calls a loopback
server in a process of its own, which writes down each call as it arrives. Every other run uses batches,
and the rest have repository tasks with a tester. Further kills hit `land --mend`.
"""

import json
import os
import random
import re
import resource
import signal
import sqlite3
import sys
import time
import traceback
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from support.cli import FAIL, PASS
from support.mock_api import Answer, MockApi
from support.repos import git, sh

from orchestrator import Orchestrator
from orchestrator.agents import batches
from orchestrator.model.errors import StoreError

JOBS, TASKS = 4, 24
KILLS_A_RUN = 15
KILLS_TO_A_LANDING_KILL = 5
TOKENS, CALL_USD = 950, 0.95
"""What each answered call gives and costs: nearly the dollar that it reserves."""
SMALL_BUDGET = 60
AGENT = {"use": "anthropic:soak", "max_tokens": 1000, "price": {"input": 0, "output": 1000}}
BATCHED = {"batch": True, "price": {"input": 0, "output": 2000}}
"""Twice the price, so that a call in a batch costs the same."""
SPANS = (0.1, 0.1, 0.5)
"""Seconds from a first call within which a kill comes. The longer reaches the checks of a repository."""
REPOSITORY_EVERY = 4
CHECK = "! grep plainly work.json && for test in tests/*.sh; do sh $test || exit 1; done"
TEST = "# independent of the work\n! grep 'quietly wron[g]' work.json"
WRONG_TEST = TEST + " && echo mistaken && false"
"""Right work fails it with one message. Wrong work fails it with its own, which has its call's number."""


def answer(seen, chance):
    """Only the user's gate sees plain faults, only the judge subtle ones, and only the tester quiet ones."""
    in_repository, tool = "Fill in work.json" in seen.text, None
    if seen.is_judge:
        work = seen.text.partition("# Your earlier review")[0]
        text = "Splendid!" if chance.random() < 0.2 else FAIL if '"subtly wrong", "call"' in work else PASS
        tool = "read", {"path": "tests/old.sh"}
    elif is_tester(seen):
        text, test = "Done.", chance.choice([TEST, TEST, WRONG_TEST])
        if "tests so far" not in seen.text:
            tool = "write", {"path": "tests/new.sh", "content": test}
    else:
        quality = chance.choice(
            ["right", "subtly wrong", "plainly wrong", *["quietly wrong"] * in_repository]
        )
        text = json.dumps({"quality": quality, "call": seen.number})
        tool = "write", {"path": "work.json", "content": text}
    if in_repository and tool and not seen.turn:
        return Answer(tools=[tool], usage=(0, TOKENS, 0, 0))
    return Answer("Done." if in_repository and not seen.is_judge else text, usage=(0, TOKENS, 0, 0))


def is_tester(seen):
    return "You write tests" in seen.text


def serve(api, seed, record):
    chance, file = random.Random(seed), record.open("a", buffering=1)

    def script(seen):
        time.sleep(chance.uniform(0, 0.01))
        task, down = re.search(r"Task (\S+)\.", seen.text)[1], chance.random() > 0.9
        leak = ('"quality"' if is_tester(seen) else "independent of the work") in seen.text
        file.write(json.dumps({"task": task, "down": down, "leak": leak}) + "\n")
        return Answer(status=529, headers={"retry-after-ms": "1"}) if down else answer(seen, chance)

    def on_batch(batch):
        batch.end("expired" if chance.random() < 0.1 else None)
        time.sleep(chance.uniform(0, 0.05))  # Kills land between the sending and the recording of the id.

    api.script, api.on_batch = script, on_batch
    with api:
        signal.pause()


def fork(work):
    if pid := os.fork():
        return pid
    try:
        work()
    except StoreError:
        os._exit(3)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
        os._exit(1)
    os._exit(0)


class Soak:
    def __init__(self, folder, seed):
        self.folder, self.chance, self.totals = Path(folder), random.Random(seed), Counter()
        self.record = self.folder / "calls.jsonl"
        self.record.touch()
        self.api = MockApi("")
        self.seed = seed

    def run(self, kills):
        import anthropic  # noqa: F401 - once, before any fork

        batches.GATHER_SECONDS = 0.02
        server = fork(lambda: serve(self.api, self.seed, self.record))
        try:
            while self.totals["kills"] < kills:
                self.round(min(kills, self.totals["kills"] + KILLS_A_RUN))
        finally:
            os.kill(server, signal.SIGKILL)
            os.waitpid(server, 0)
        while self.totals["landing kills"] < (most := kills // KILLS_TO_A_LANDING_KILL):
            self.landing(most)
        return self.totals

    def round(self, kills):
        """One run, in a store of its own, from its start to its end."""
        number = self.totals["runs"] = self.totals["runs"] + 1
        store, budget = self.folder / f"store-{number}", SMALL_BUDGET if number % 3 == 2 else 1000
        schema = {"properties": {"quality": {"enum": ["right", "subtly wrong"]}}}
        tasks = [
            {"id": f"{number}-{n}", "prompt": f"Task {number}-{n}.", "schema": schema} for n in range(TASKS)
        ]
        agent = AGENT | {"base_url": self.api.url} | (BATCHED if number % 2 == 0 else {})
        ladder = [{"worker": agent, "attempts": 2}, {"worker": agent}]
        workflow = {"ladder": ladder, "judge": agent, "budget": {"usd": 1000}}
        if "batch" not in agent:  # A call in a batch has no tools.
            repo = self.repository(
                f"start-{number}", "mkdir tests; touch work.json; echo true > tests/old.sh"
            )
            workflow |= {"tester": agent, "sandbox": "off"}
            for n, task in list(enumerate(tasks))[::REPOSITORY_EVERY]:
                prompt = f"{task['prompt']} Fill in work.json."
                tasks[n] = {"id": task["id"], "prompt": prompt, "repo": str(repo), "checks": [CHECK]}

        def runner(disk):
            if disk:
                sys.dont_write_bytecode = True  # Python would keep a cache file that the limit cut short.
                resource.setrlimit(resource.RLIMIT_FSIZE, (disk, disk))
            run = Orchestrator(store).run(tasks, workflow=workflow, jobs=JOBS, budget=budget)
            if any(task.state == "paused" and task.cause != "budget" for task in run.tasks):
                os._exit(4)

        stops, code = 0, None
        while code != 0:
            disk = self.chance.randrange(50_000, 900_000) if self.chance.random() < 0.1 else None
            if stops and not self.totals["full disks"]:  # However short the soak, it meets one.
                disk = 50_000
            before = self.record.stat().st_size
            code = self.wait(fork(lambda disk=disk: runner(disk)), before, self.totals["kills"] < kills)
            assert code in (0, 3, 4, -signal.SIGKILL), f"a runner broke with exit {code}"
            self.totals[{0: "finished", 3: "full disks", 4: "pauses"}.get(code, "kills")] += 1
            stops += code not in (0, 4)
        self.audit(store, [task["id"] for task in tasks], budget, stops, "batch" in agent)

    def repository(self, name, fill):
        repo = (self.folder / name).resolve()
        repo.mkdir()
        sh(repo, "git init -qb main; git config user.name soak; git config user.email soak@example.invalid")
        sh(repo, f"{fill}; git add .; git commit -qm start")
        return repo

    def landing(self, kills):
        """Four tasks, of which two conflict, landed and mended through kills at any moment."""
        number = self.totals["landings"] = self.totals["landings"] + 1
        repo, ids = self.repository(f"repo-{number}", "touch ab cd"), ["a", "b", "c", "d"]
        sh(repo, "echo edited > ab")
        tasks = [
            {"id": name, "prompt": f"Add {name}.", "repo": str(repo), "checks": [f"grep -q {name} ab cd"]}
            for name in ids
        ]
        tasks[3]["needs"] = ["c"]

        def worker(request):
            sh(request.workspace, f"echo {request.task_id} >> $(ls *{request.task_id}*)")
            return "Added."

        def runner(then):
            with Orchestrator(repo / ".orchestrator") as o:
                o.run(tasks, workflow={"ladder": [{"worker": worker}], "judge": "none", "sandbox": "off"})
                then(o)

        began = time.monotonic()
        assert os.waitpid(fork(lambda: runner(lambda o: None)), 0)[1] == 0
        span, code = time.monotonic() - began, None
        while code != 0:
            pid = fork(lambda: runner(lambda o: o.land(branch="landed", mend=True)))
            if self.totals["landing kills"] < kills:
                time.sleep(self.chance.uniform(0, span))
                os.kill(pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            assert code in (0, -signal.SIGKILL), f"a landing broke with exit {code}"
            self.totals["landing kills"] += code != 0
        self.audit_landing(repo)

    def audit_landing(self, repo):
        with Orchestrator(repo / ".orchestrator") as o:
            tasks = [task for task in o.status().tasks if task.cause != "crashes"]
        rows = [line.split() for line in git(repo, "log", "--format=%s %H", "main..landed").splitlines()]
        commits = {name: commit for _, name, commit in rows}
        assert len(rows) == len(commits) == len(tasks), "a task landed twice, or not at all"
        assert all(task.delivered.endswith(commits[task.id][:12]) for task in tasks), "the journal differs"
        assert sorted(git(repo, "show", "landed:ab", "landed:cd").split()) == sorted(commits)
        assert git(repo, "status", "--short") == "M ab" and (repo / "ab").read_text() == "edited\n"
        self.totals["tasks landed"] += len(commits)

    def wait(self, pid, before, kill):
        """Most kills land among the calls, and the rest anywhere from the start."""
        among_calls = self.chance.random() < 0.8
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if kill and (not among_calls or self.record.stat().st_size > before):
                time.sleep(self.chance.uniform(0, self.chance.choice(SPANS) if among_calls else 0.3))
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            time.sleep(0.002)
        return os.waitstatus_to_exitcode(ended[1])

    def audit(self, store, ids, budget, stops, batched):
        with closing(sqlite3.connect(store / "journal.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert database.execute("SELECT reserved FROM runs").fetchall() == [(0,)]
        arrived = [json.loads(line) for line in self.record.read_text().splitlines()]
        assert not any(call["leak"] for call in arrived), "the tester saw the work, or another its tests"
        with Orchestrator(store) as o:
            run = o.status()
            assert [task.id for task in run.tasks] == ids, "a task was lost"
            lost = sum(
                self.audit_task(o, task, sum(call["task"] == task.id for call in arrived))
                for task in run.tasks
            )
        billed = CALL_USD * sum(call["task"] in ids and not call["down"] for call in arrived)
        assert billed - 1e-6 <= run.cost_usd <= budget + 1e-6, "the budget was passed"
        self.totals["most billed of a small budget"] = max(
            self.totals["most billed of a small budget"], round(billed, 2) * (budget == SMALL_BUDGET)
        )
        assert not batched or (not lost and abs(billed - run.cost_usd) < 1e-6), "a batch was paid for twice"
        assert lost <= stops * JOBS, "a call that was not in flight was lost"
        self.totals.update(
            {"calls lost in flight": lost, "outages": sum(c["down"] for c in arrived if c["task"] in ids)}
        )

    def audit_task(self, o, task, arrived):
        log = o.log(task)
        calls = [(attempt, call) for attempt in log.history for call in attempt.calls]
        lost = sum(call.stop == "lost" for _, call in calls)
        sent = {
            (e["data"]["call"], bool(e["data"]["batch"])) for e in o.events(task) if e["event"] == "batched"
        }
        answered = {
            e["data"]["call"]
            for e in o.events(task)
            if e["event"] == "call_finished" and e["data"]["reply"]["usage"]
        }
        self.totals["calls in batches"] += len({call for call, _ in sent})
        self.totals["calls found without a batch's id"] += sum(
            (call, True) not in sent for call, _ in sent if call in answered
        )
        assert arrived <= len(calls), "a call was made that the journal does not know"
        assert sent or len(calls) - lost <= arrived, "a recorded call was never made"
        steps = Counter(
            (0 if call.role == "tester" else attempt.number, call.role, call.stop)
            for attempt, call in calls
            if call.stop in ("end", "tool_use") and call.reply != "Splendid!"
        )
        for (_, role, stop), times in steps.items():
            # The tester replies twice, and a judge that is asked again looks again.
            garbled = sum(call.reply == "Splendid!" for _, call in calls)
            most = {("tester", "end"): 2, ("judge", "tool_use"): 1 + garbled}.get((role, stop), 1)
            assert times <= most, "a recorded call was made again"
        assert task.state in ("accepted", "handoff") or task.cause == "budget", task
        assert task.attempts <= 3
        assert task.state != "accepted" or '"quality": "right"' in o.output(task), "bad work was accepted"
        grades = [attempt.grade for attempt in log.history if attempt.grade]
        self.totals["repository tasks with tests"] += bool(log.independent_tests)
        self.totals["attempts stopped by the tester"] += sum(each.stopped_by_tester for each in grades)
        self.totals["tests set aside"] += any(each.set_aside for each in grades)
        self.totals["tester's calls lost"] += sum(c.role == "tester" and c.stop == "lost" for _, c in calls)
        self.totals.update({"tasks": 1, "calls": arrived, f"ended {task.cause or task.state}": 1})
        self.totals["garbled verdicts"] += sum(call.reply == "Splendid!" for _, call in calls)
        return lost


if __name__ == "__main__":
    print(json.dumps(Soak(sys.argv[1], seed=1).run(int(sys.argv[2])), indent=1, sort_keys=True))
