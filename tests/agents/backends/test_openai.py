import json

import pytest
from support.calls import agent, call
from support.mock_api import Answer, in_order

from orchestrator.agents.backends.openai import OpenAIBackend
from orchestrator.model.agent import Image, Tool, ToolResult, Turn, Usage

GPT = "openai:gpt-5"
READ = Tool("read", "Read a file.", {"type": "object"})


def chunks(*deltas):
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": "stop"}]
    return Answer(body="".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices).encode())


def test_cached_tokens_are_not_also_charged_as_input(api):
    api.script = in_order(Answer("hi", usage=(1000, 100, 8000, 0)))
    reply = call(agent(GPT))
    assert reply.usage == Usage(input_tokens=1000, output_tokens=100, cache_read_tokens=8000)
    assert reply.cost_usd == pytest.approx(0.00125 + 0.001 + 0.001)


def test_a_server_that_reports_no_usage_is_charged_an_estimate(api):
    api.script = in_order(Answer("x" * 400, usage=None))
    reply = call(agent(GPT), "y" * 4000)
    assert (reply.stop, reply.cost_estimated, reply.cost_usd) == ("end", True, pytest.approx(0.00225))


@pytest.mark.parametrize("answer", [Answer("42", thinking="Hm."), Answer("<think>Hm.</think>\n\n42")])
def test_reasoning_is_kept_but_is_not_the_work(api, answer):
    api.script = in_order(answer)
    reply = call(agent(GPT))
    assert reply.text == "42" and "Hm." in reply.raw


@pytest.mark.parametrize(
    ("answer", "stop"),
    [
        (Answer("half", stop="length"), "cut_off"),
        (Answer("half", stop="content_filter"), "refused"),
        (chunks({"refusal": "No."}), "refused"),
    ],
)
def test_an_unfinished_reply_gives_no_text(api, answer, stop):
    api.script = in_order(answer)
    reply = call(agent(GPT))
    assert (reply.stop, reply.text) == (stop, "")


def test_tool_calls_and_their_results_make_the_next_turn(api):
    api.script = in_order(
        Answer(thinking="Hm.", tools=[("read", {"path": "a"}), ("read", {"path": "b"})]), "ok"
    )
    first = call(agent(GPT), system="Work.", tools=(READ,))
    results = tuple(ToolResult(id=each.id, output=each.input["path"] * 2) for each in first.tool_calls)
    assert call(agent(GPT), system="Work.", tools=(READ,), turns=(Turn(first, results),)).stop == "end"
    system, _, assistant, *answers = api.requests[1].messages
    assert (system["content"], assistant["reasoning_content"], api.requests[1].tools) == (
        "Work.",
        "Hm.",
        ["read"],
    )
    assert [each["id"] for each in assistant["tool_calls"]] == [each["tool_call_id"] for each in answers]
    assert [each["content"] for each in answers] == ["aa", "bb"]


def test_calls_that_share_an_index_lack_an_id_or_have_broken_arguments_are_still_calls(api):
    pieces = [
        {"index": 0, "function": {"name": "read", "arguments": '{"path": '}},
        {"index": 0, "id": "b", "function": {"name": "read", "arguments": {"path": "b"}}},
    ]
    api.script = in_order(chunks(*({"tool_calls": [piece]} for piece in pieces)))
    reply = call(agent(GPT), tools=(READ,))
    assert reply.stop == "tool_use"
    assert [(each.id, each.input) for each in reply.tool_calls] == [("call_0_0", {}), ("b", {"path": "b"})]


def test_parameters_that_a_server_refuses_are_left_out_or_renamed(api):
    def script(seen):
        if "max_tokens" in seen.body:
            return Answer("'max_tokens' is not supported. Use 'max_completion_tokens' instead.", status=400)
        return Answer("Unknown field stream_options", status=422) if "stream_options" in seen.body else "ok"

    api.script = script
    assert call(agent(GPT), max_tokens=77).text == "ok"
    assert api.requests[-1].body["max_completion_tokens"] == 77


def test_pictures_go_as_data_urls(api):
    call(agent(GPT), images=(Image("the work", "image/png", b"png"),))
    assert "data:image/png;base64,cG5n" in api.requests[0].text


def test_a_hosted_model_needs_a_key():
    assert "OPENAI_API_KEY" in agent(GPT).problem()


def test_signed_reasoning_goes_back_unchanged(api):
    signature, details = (
        {"google": {"thought_signature": "abc"}},
        [{"type": "reasoning.encrypted", "data": "x"}],
    )
    piece = {"id": "a", "function": {"name": "read", "arguments": "{}"}, "extra_content": signature}
    api.script = in_order(chunks({"reasoning_details": details}, {"tool_calls": [piece]}), "ok")
    first = call(agent(GPT), tools=(READ,))
    call(agent(GPT), tools=(READ,), turns=(Turn(first, (ToolResult(id="a", output="text"),)),))
    said = api.requests[1].messages[1]
    assert (said["reasoning_details"], said["tool_calls"][0]["extra_content"]) == (details, signature)


@pytest.mark.parametrize("required", [["a"], []])
def test_a_schema_is_strict_where_openai_allows_that(api, required):
    schema = {"type": "object", "properties": {"a": {}}, "required": required, "additionalProperties": False}
    call(agent(GPT), schema=schema)
    assert api.requests[0].body["response_format"]["json_schema"]["strict"] == bool(required)


def test_a_model_that_refuses_tools_in_chat_gets_them_through_responses(api):
    api.script = lambda seen: "ok" if seen.turn else Answer(thinking="Hm.", tools=[("read", {"path": "a"})])
    first = call(agent("openai:gpt-5.6"), tools=(READ,))
    turn = Turn(first, (ToolResult(id=first.tool_calls[0].id, output="text"),))
    assert call(agent("openai:gpt-5.6"), tools=(READ,), turns=(turn,)).text == "ok"
    assert [seen.path for seen in api.requests] == ["/v1/chat/completions", *["/v1/responses"] * 2]
    _, reasoning, asked, result = api.requests[2].messages
    assert (reasoning["encrypted_content"], result["call_id"]) == ("sealed", asked["call_id"])
    assert api.requests[2].body["store"] is False


def test_openai_itself_is_called_through_responses(api, monkeypatch):
    monkeypatch.setattr(OpenAIBackend, "home", "127.0.0.1")
    api.script = in_order(
        Answer("{}", usage=(1000, 100, 8000, 0)),
        Answer("half", stop="max_output_tokens"),
        Answer(cut="error"),
    )
    model = agent(GPT, effort="low")
    whole = call(model, schema={"type": "object"}, images=(Image("the work", "image/png", b"png"),))
    assert (whole.text, whole.cost_usd) == ("{}", pytest.approx(0.00325))
    [seen] = api.requests
    assert (seen.path, seen.is_judge, seen.body["reasoning"]) == ("/v1/responses", True, {"effort": "low"})
    assert "data:image/png;base64,cG5n" in seen.text
    assert call(model).stop == "cut_off" and call(model).fault.transient
