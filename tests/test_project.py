"""Progress, as a caller in Python hears it."""

import asyncio

from support.cli import PASS
from support.scripted import Script, drafts, ladder

from orchestrator import Orchestrator, Task


def test_an_async_listener_hears_what_a_plain_one_does_in_order_and_before_the_method_returns(tmp_path):
    plain, awaited = [], []

    async def slow(progress):
        await asyncio.sleep(0.02 if len(awaited) % 2 else 0)
        awaited.append(progress.event)

    for name, listener in (("plain", lambda progress: plain.append(progress.event)), ("slow", slow)):
        worker = Script(drafts)
        with Orchestrator(tmp_path / name, on_progress=listener) as o:
            o.run(Task(id="t", prompt="Do it."), workflow=ladder(worker, worker, Script(PASS)))
            o.reject("t")
    assert [each for each in awaited if each != "worked"] == [each for each in plain if each != "worked"]
    assert awaited[-2:] == ["graded", "decided"]
