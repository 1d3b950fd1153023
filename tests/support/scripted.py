"""Scripted models for tests that drive the loop in this process."""

from orchestrator import Orchestrator, Task


class Script:
    """An agent that gives these replies in order, then repeats the last. A callable one gets the request."""

    def __init__(self, *replies):
        self.requests = []

        async def agent(request):
            self.requests.append(request)
            reply = replies[min(len(self.requests), len(replies)) - 1]
            return reply(request) if callable(reply) else reply

        self.agent = agent

    @property
    def calls(self):
        return len(self.requests)


def drafts(request):
    """Different work at each attempt."""
    return f"draft {request.attempt} of {request.task_id}"


def ladder(first, second, judge, **keys):
    rungs = [{"worker": first.agent, "attempts": 2}, {"worker": second.agent, "attempts": 1}]
    return {"ladder": rungs, "judge": judge.agent if judge else "none", **keys}


def run_one(workflow, **keys):
    """The log of one task, run to rest."""
    with Orchestrator() as o:
        run = o.run(Task(id="t", prompt="Do it.", **keys), workflow=workflow)
        return o.log(run.tasks[0])
