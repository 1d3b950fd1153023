"""Runs whose outcome is written in each task's id, for tests of statistics."""

from support.cli import FAIL, PASS

from orchestrator import Orchestrator, Reply


def cheap(request):
    return Reply(
        text=f"{'NONSENSE' if request.task_id.startswith(('hard', 'never')) else 'fine'} work", cost_usd=0.01
    )


def strong(request):
    return Reply(text=f"{'NONSENSE' if request.task_id.startswith('never') else 'fine'} again", cost_usd=0.1)


def judge(request):
    return Reply(text=FAIL if "| NONSENSE" in request.prompt else PASS, cost_usd=0.001)


def run(*ids, fresh=False, **workflow):
    """`hard…` passes on the second rung, `never…` is handed off, and the rest pass at once."""
    ladder = [{"worker": cheap, "attempts": 1}, {"worker": strong, "attempts": 1}]
    tasks = [{"id": each, "prompt": f"Do {each}."} for each in ids]
    with Orchestrator() as orchestrator:
        return orchestrator.run(
            tasks, workflow={"ladder": ladder, "judge": judge} | workflow, fresh=fresh
        ).run


def many(count, prefix="t"):
    return [f"{prefix}{number}" for number in range(count)]
