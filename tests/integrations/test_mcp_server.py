"""The official client, against `orchestrator mcp` over stdio."""

import asyncio
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from support.cli import cli, write_tasks
from support.hooks import PYTEST, RETESTED, RIGHT, TESTED, WRONG, configure, logs, project
from support.repos import write

WORKER = f"""\
def work(request):
    (request.workspace / "calc.py").write_text({WRONG!r} if "Fail" in request.prompt else {RIGHT!r})
"""
LADDER = ["python:working:work"]


def served(conversation, **env):
    async def talk():
        server = StdioServerParameters(
            command=sys.executable, args=["-m", "orchestrator", "mcp"], env=os.environ | env
        )
        async with Client(server) as client:
            await conversation(client)

    asyncio.run(talk())


async def result(client, tool, progress=None, **arguments):
    answer = await client.call_tool(tool, arguments, progress_callback=progress)
    assert not answer.is_error, answer.content[0].text
    return answer.structured_content


async def error(client, tool, **arguments):
    answer = await client.call_tool(tool, arguments)
    assert answer.is_error
    return answer.content[0].text


def test_every_tool_gives_a_typed_result_and_none_decides():
    Path("working.py").write_text(WORKER)
    project(ladder=LADDER)
    news = []

    async def hear(_step, _total, message):
        news.append(message)

    async def conversation(client):
        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == {"grade", "delegate", "status", "log", "inbox"}
        assert all(tool.output_schema for tool in tools)
        assert "no runs" in await error(client, "status")
        good = await result(client, "delegate", hear, prompt="Write add.", repo=True)
        assert good["state"] == "accepted" and "+    return a + b" in good["output"]
        assert Path("calc.py").read_text() == "" and "accepted" in news[-1]
        lenient = {"workflow": {"checks": []}, "judge": "none", "checks": ["true"]}
        bad = await result(client, "delegate", prompt="Fail to add.", repo=True, **lenient)
        assert (bad["state"], bad["output"]) == ("handoff", None)
        assert [task["id"] for task in (await result(client, "inbox"))["tasks"]] == [bad["id"]]
        assert (await result(client, "status", run=good["run"]))["tasks"][0]["accepted_by"] == "gate"
        assert "gave -1" in (await result(client, "log", task=bad["id"]))["history"][0]["grade"]["critique"]
        await error(client, "approve", task=bad["id"])
        Path("calc.py").write_text(RIGHT)
        assert (await result(client, "grade", hear, bar="It adds.", path="."))["passed"]
        assert news[-4:] == ["started", "rules and checks", "asking the judge", "graded"]
        configure(checks=[])
        verdict = await result(client, "grade", bar="A poem.", text="shoddy")
        assert not verdict["passed"] and verdict["findings"][0]["dimension"] == "correctness"
        assert "outside the project" in await error(client, "grade", bar="x", path="..")
        assert "either" in await error(client, "grade", bar="x")
        assert "prompt" in await error(client, "delegate", prompt=" ")
        configure(checks=[], judge="none", ladder=LADDER)
        assert "nothing would grade" in await error(client, "delegate", prompt="Go.", checks=["true"])

    served(conversation)
    assert [log.state for log in logs()] == ["accepted", "handoff"]


def test_hidden_output_and_the_reference_stay_hidden_and_a_worker_cannot_delegate():
    hidden = {"run": "echo classified-$((6 * 7))", "name": "held-out", "hidden": True}
    project(checks=[hidden])
    task = {"id": "t", "prompt": "Say it.", "reference": "The golden answer"}
    cli("run", write_tasks(task, extends="orchestrator.yaml", ladder=["command:echo hi"]))
    assert "classified-42" in str(logs()) and "golden" in str(logs())

    async def conversation(client):
        said = [await result(client, "log", task="t"), await result(client, "grade", bar="Hi.", text="Hi.")]
        assert str(said).count("held-out") == 2
        assert "classified-42" not in str(said) and "golden" not in str(said)
        assert "cannot delegate" in await error(client, "delegate", prompt="Go.")

    served(conversation, ORCHESTRATOR_ROLE="worker")


def test_a_verdict_names_what_needs_sign_off_and_the_workflows_setup_runs():
    project(files=TESTED, setup=["touch made"], checks=[PYTEST, "test -f made"])
    write(".", RETESTED)

    async def conversation(client):
        verdict = await result(client, "grade", bar="It adds.", path=".")
        assert (verdict["action"], verdict["passed"], verdict["proved"]) == ("sign_off", False, True)
        assert [each["test"] for each in verdict["sign_off"]] == ["test_calc.py::test_add"]

    served(conversation)
