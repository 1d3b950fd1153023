"""`acp:` against a scripted agent in a real subprocess. The real agents are in tests/integration."""

import asyncio
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import support.calls
from support.calls import agent, call, request, workspace
from support.repos import needs_sandbox

from orchestrator.model.agent import PriceSpec

SCRIPT = Path(support.calls.__file__).with_name("acp_agent.py")
END = {"result": {"stopReason": "end_turn"}}


def playing(*steps, **settings):
    Path("steps.json").write_text(json.dumps(steps))
    return agent(f"acp:{sys.executable} -I -S {SCRIPT} ./steps.json", **settings)


def says(text):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}


def tool(name, update="tool_call_update", **fields):
    return {"sessionUpdate": update, "toolCallId": name, **fields}


def costs(amount, currency="USD"):
    return {
        "sessionUpdate": "usage_update",
        "used": 1,
        "size": 9,
        "cost": {"amount": amount, "currency": currency},
    }


def test_the_prompt_arrives_whole_and_the_reply_is_the_last_message_with_every_tool_call():
    steps = [
        says("First I look."),
        tool("1", "tool_call", title="bash", kind="execute", rawInput={}),
        tool("1", title="Tidy up", rawInput={"command": ["rm", "a b"]}),
        tool("1", status="completed"),
        tool("2", title="git push", kind="execute"),
        tool("3", kind="edit", locations=[{"path": str(workspace() / "a.py")}], status="completed"),
        tool("4", kind="edit", locations=[{"path": "b.py"}], status="failed"),
        tool("5", "tool_call", title="jira_search", kind="of a later version"),
        *map(says, ("It is ", "done.")),
    ]
    prompt = "é\n" * 200_000
    reply = call(playing(*steps, END, {"exit": 3}), prompt)
    assert (reply.stop, reply.text, (workspace() / "prompt.txt").read_text()) == (
        "end",
        "It is done.",
        prompt,
    )
    assert [(each.name, each.command, each.writes) for each in reply.tool_calls] == [
        ("Bash", "rm 'a b'", ()),
        ("Bash", "git push", ()),
        ("Edit", None, ("a.py",)),
        ("Edit", None, ()),
        ("jira_search", None, ()),
    ]


@pytest.mark.parametrize(
    ("kinds", "outcome"),
    [
        (["allow_always", "allow_once"], {"outcome": "selected", "optionId": "allow_once"}),
        (["allow_always", "reject_once"], {"outcome": "cancelled"}),
    ],
)
def test_a_permission_is_given_only_for_once_and_its_command_reaches_the_rules(kinds, outcome):
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    asked = {"options": options, "toolCall": {"toolCallId": "1", "kind": "execute", "title": "make"}}
    reply = call(playing({"ask": "session/request_permission", "params": asked}, END))
    assert json.loads((workspace() / "answer.json").read_text())["result"] == {"outcome": outcome}
    assert [each.command for each in reply.tool_calls] == ["make"]


def test_the_client_writes_no_file_for_the_agent():
    wanted = {"path": str(Path("outside").absolute()), "content": "x"}
    assert call(playing({"ask": "fs/write_text_file", "params": wanted}, END)).stop == "end"
    assert "error" in json.loads((workspace() / "answer.json").read_text())
    assert not Path("outside").exists()


@pytest.mark.parametrize(
    ("steps", "settings", "charged"),
    [
        ([costs(0.1), costs(0.3)], {}, (0.3, False)),
        ([], {}, (0.7, True)),
        ([costs(0)], {}, (0.7, True)),
        ([costs(40, "JPY")], {}, (0.7, True)),
        ([costs(0.3)], {"price": PriceSpec(call=0)}, (0, False)),
    ],
)
def test_it_is_charged_the_dollars_that_it_reports_or_else_its_allowance(steps, settings, charged):
    reply = call(playing(*steps, END, allowance=0.7, **settings))
    assert (reply.cost_usd, reply.cost_estimated) == charged


def test_it_is_stopped_when_it_reports_more_than_is_left():
    worker = playing(costs(0.3), {"run": "sleep 100"}, END)
    reply = asyncio.run(worker.call(replace(request(), usd_left=0.2)))
    assert (reply.stop, reply.out_of_money, reply.cost_usd) == ("cut_off", True, 0.3)


@pytest.mark.parametrize(
    ("steps", "stop", "cause"),
    [
        ([{"result": {"stopReason": "refusal"}}], "refused", None),
        ([{"result": {"stopReason": "max_tokens"}}], "cut_off", None),
        ([END, {"run": "sleep 100"}], "end", None),
        ([{"result": {}}], "fault", "outage"),
        ([{"exit": 0}], "fault", "outage"),
        ([{"error": {"code": -32000, "message": "Log in"}}], "fault", "setup"),
        ([{"error": {"code": 401, "message": "No"}}], "fault", "setup"),
        ([{"error": {"code": -32603, "message": "Internal error"}}], "fault", "outage"),
    ],
)
def test_how_a_call_ends(steps, stop, cause):
    reply = call(playing(*steps))
    assert (reply.stop, reply.fault and reply.fault.cause) == (stop, cause)
    assert not (cause and reply.cost_usd)


def test_a_cancelled_call_leaves_nothing_running():
    os.mkfifo(pipe := workspace() / "held")

    async def cancel():
        calling = asyncio.create_task(playing({"run": "exec sleep 100 > held"}).call(request()))
        with await asyncio.to_thread(pipe.open) as held:
            calling.cancel()
            await asyncio.wait([calling])
            return await asyncio.wait_for(asyncio.to_thread(held.read), 30)

    assert asyncio.run(cancel()) == ""


@pytest.mark.parametrize(
    ("use", "settings", "said"),
    [
        ("acp:true", {}, "speak ACP"),
        ("acp:sleep 100", {}, "speak ACP"),
        ("acp:no-such-agent --acp", {}, "not on the PATH"),
        ("acp:./agent", {}, "no executable file"),
        ("acp:true", {"price": PriceSpec(input=1)}, "does not count its tokens"),
    ],
)
def test_a_command_that_is_no_agent_is_a_free_set_up_fault(use, settings, said, monkeypatch):
    monkeypatch.setattr(
        "orchestrator.agents.backends.acp_session.GREETING_SECONDS", 0.1 if "sleep" in use else 60
    )
    reply = call(agent(use, **settings))
    assert (reply.fault.cause, reply.cost_usd) == ("setup", 0) and said in reply.fault.message


@needs_sandbox
def test_it_gets_only_the_credentials_and_folders_that_it_names(monkeypatch):
    monkeypatch.setenv("OWN_API_KEY", "own-value")
    monkeypatch.setenv("OTHER_API_KEY", "other-value")
    line = 'echo "$OWN_API_KEY,$OTHER_API_KEY" > ~/.agent/seen; touch ~/outside'
    call(playing({"run": line}, END, env={"OWN_API_KEY": "${OWN_API_KEY}"}, state=("~/.agent",)))
    assert (Path.home() / ".agent/seen").read_text() == "own-value,\n"
    assert not (Path.home() / "outside").exists()
