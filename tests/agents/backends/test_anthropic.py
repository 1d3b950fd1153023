import json
from pathlib import Path

import pytest
from support.calls import agent, call
from support.mock_api import Answer, in_order

from orchestrator.model.agent import Image, Reply, Tool, ToolResult, Turn

SONNET = "anthropic:claude-sonnet-5-6"
READ = Tool("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})


def test_the_text_after_the_thinking_is_the_reply_and_each_token_is_priced_once(api):
    api.script = in_order(Answer("héllo", thinking="Hm.", usage=(1000, 100, 10_000, 2000)))
    reply = call(agent(SONNET, effort="low"), system="Be brief.", max_tokens=50_000)
    assert (reply.text, reply.stop, reply.model, reply.usage.total) == ("héllo", "end", SONNET[10:], 13_100)
    assert reply.cost_usd == pytest.approx(0.002 + 0.001 + 0.001 + 0.005) and not reply.cost_estimated
    assert api.requests[0].body == {
        "model": "claude-sonnet-5-6",
        "max_tokens": 50_000,
        "stream": True,
        "output_config": {"effort": "low"},
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Write add."}]}],
    }


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("max_tokens", "cut_off"),
        ("refusal", "refused"),
        ("model_context_window_exceeded", "too_large"),
        ("schema_enforcement_failed", "unusable"),
        ("pause_turn", "unusable"),
        ("a_reason_of_the_future", "unusable"),
    ],
)
def test_an_unfinished_reply_is_charged_and_gives_neither_text_nor_tools(api, reason, stop):
    api.script = in_order(Answer("A good start", tools=[("read", {})], stop=reason))
    reply = call(agent(SONNET))
    assert (reply.stop, reply.text, reply.tool_calls) == (stop, "", None)
    assert reason in reply.detail and "A good start" in reply.raw
    assert reply.cost_usd == pytest.approx(0.003)


def test_a_refusal_says_why(api):
    api.script = in_order(Answer(stop="refusal"))
    assert call(agent(SONNET)).detail == "refusal: cyber: Declined."


def test_a_judge_gets_structured_output_and_labelled_pictures(api):
    schema = {"type": "object", "properties": {"score": {"type": "number", "maximum": 1}}}
    call(agent(SONNET), schema=schema, images=(Image("the work", "image/png", b"png"),))
    sent = api.requests[0].body["output_config"]["format"]["schema"]
    assert sent["additionalProperties"] is False and "maximum" not in sent["properties"]["score"]
    label, picture, _ = api.requests[0].messages[0]["content"]
    assert (label["text"], picture["source"]["data"]) == ("the work", "cG5n")


def test_a_local_server_is_also_told_the_schema_in_words(api):
    call(agent("anthropic:smol"), schema={"type": "object"})
    assert api.requests[0].is_judge and '{"type": "object"}' in api.requests[0].text


def test_turns_are_only_appended_and_empty_signed_thinking_goes_back(api):
    api.script = in_order(Answer("Looking.", thinking="", tools=[("read", {"path": "a"})]))
    model, turns = agent(SONNET), ()
    for _ in range(3):
        reply = call(model, tools=(READ,), turns=turns)
        assert (reply.stop, reply.tool_calls[0].input) == ("tool_use", {"path": "a"})
        stored = Reply.model_validate_json(reply.model_dump_json())
        turns += (Turn(stored, (ToolResult(id=reply.tool_calls[0].id, output="", is_error=True),)),)
    second, third = (seen.messages for seen in api.requests[1:])
    assert all(sent[-1]["content"][-1].pop("cache_control") for sent in (second, third))
    assert third[:3] == second and "cache_control" not in json.dumps(third)
    assert second[1]["content"][0] == {"type": "thinking", "thinking": "", "signature": "signed"}
    assert set(second[1]["content"][1]) == {"type", "text"}
    assert second[2]["content"][0]["tool_use_id"] == "toolu_1_0" and second[2]["content"][0]["content"]


@pytest.mark.parametrize(
    ("kind", "cause"), [("overloaded_error", "outage"), ("authentication_error", "setup")]
)
def test_an_error_as_the_first_event_is_read_by_its_type(api, kind, cause):
    event = json.dumps({"type": "error", "error": {"type": kind, "message": "No."}})
    api.script = in_order(Answer(body=f"event: error\ndata: {event}\n\n".encode()))
    assert call(agent(SONNET)).fault.cause == cause


def test_no_credentials_lists_the_ways_to_get_going():
    problem = agent(SONNET).problem()
    for way in ("ANTHROPIC_API_KEY", "--workflow claude-code", "base_url", "orchestrator demo"):
        assert way in problem
    assert call(agent(SONNET)).fault.message == problem


def test_a_profile_on_disk_counts_as_credentials(api, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    files = {
        "configs": {"authentication": {"type": "user_oauth"}},
        "credentials": {"type": "oauth_token", "access_token": "dummy-profile-token"},
    }
    for name, content in files.items():
        path = Path.home() / ".config" / "anthropic" / name / "default.json"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(content))
        path.chmod(0o600)
    assert call(agent(SONNET)).text == "done"
    assert api.requests[0].headers["authorization"] == "Bearer dummy-profile-token"


def test_a_missing_profile_is_named(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_PROFILE", "mistyped")
    assert "mistyped" in agent(SONNET).problem()


@pytest.mark.parametrize(
    ("text", "category", "billed"),
    [("", "cyber", False), ("", None, False), ("", "bio", True), ("Here", "cyber", True)],
)
def test_most_refusals_before_any_output_are_free(api, text, category, billed):
    api.script = in_order(Answer(text, stop="refusal", category=category))
    reply = call(agent("anthropic:claude-opus-5-6"))
    assert (reply.stop, reply.cost_usd > 0) == ("refused", billed)
