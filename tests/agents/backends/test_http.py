"""What holds for both protocols, through the real SDKs."""

import asyncio
import socket
import subprocess
import sys
import time

import pytest
from support.calls import agent, call, request
from support.mock_api import KEY, Answer, MockApi, in_order

from orchestrator.model.agent import PriceSpec

SCHEMA = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}


@pytest.fixture(params=["anthropic:claude-sonnet-5-6", "openai:gpt-5"])
def use(request):
    return request.param


@pytest.mark.parametrize(
    ("answer", "cause", "transient", "shared", "fix"),
    [
        (Answer(status=400), "setup", False, False, "settings"),
        (
            Answer("The provided model identifier is invalid", status=400),
            "setup",
            False,
            True,
            "model's name",
        ),
        (Answer("This model needs 30-day data retention", status=400), "setup", False, True, "retention"),
        (Answer("Your credit balance is too low", status=400), "setup", False, True, "add credit"),
        (Answer("image input is not supported", status=500), "setup", False, False, "sees images"),
        (Answer(status=401), "setup", False, True, "_API_KEY"),
        (Answer(status=402), "setup", False, True, "add credit"),
        (Answer(status=403), "setup", False, True, "_API_KEY"),
        (Answer(status=404), "setup", False, True, "model's name"),
        (Answer(status=429, code="enforced_spend_limit_reached"), "setup", False, True, "limit"),
        (Answer(status=429, code="contract_spend_limit_reached"), "setup", False, True, "limit"),
        (Answer(status=429, code="insufficient_quota"), "setup", False, True, "limit"),
        *[
            (Answer(status=status), "outage", True, False, str(status))
            for status in (408, 409, 429, 500, 503, 529)
        ],
        (Answer(status=500, headers={"x-should-retry": "false"}), "outage", False, False, "again"),
        (Answer(status=502, body=b"<html>Bad gateway</html>"), "outage", True, False, "Bad gateway"),
        (Answer(body=b""), "outage", True, False, "base_url"),
        (Answer(body=b"<html>Sign in</html>"), "outage", True, False, "base_url"),
    ],
)
def test_an_error_is_a_free_fault_with_a_fix_after_one_try(api, use, answer, cause, transient, shared, fix):
    api.script = in_order(answer)
    reply = call(agent(use))
    assert (reply.fault.cause, reply.fault.transient, reply.fault.shared) == (cause, transient, shared)
    assert use in reply.fault.message and fix in reply.fault.message
    assert (reply.cost_usd, len(api.requests)) == (0, 1)


@pytest.mark.parametrize("answer", [Answer(status=413), Answer("prompt is too long: 9 > 8", status=400)])
def test_a_prompt_that_does_not_fit_is_too_large(api, use, answer):
    api.script = in_order(answer)
    assert call(agent(use)).stop == "too_large"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"retry-after": "7"}, 7), ({"retry-after-ms": "250"}, 0.25), ({"retry-after": "nan"}, None)],
)
def test_the_wait_that_a_server_asks_for_is_passed_on(api, use, headers, seconds):
    api.script = in_order(Answer(status=429, headers=headers))
    assert call(agent(use)).fault.retry_after == seconds


@pytest.mark.parametrize("cut", ["error", "drop", "end"])
def test_a_broken_stream_is_charged_and_its_text_is_not_work(api, use, cut):
    api.script = in_order(Answer("x" * 400, cut=cut))
    reply = call(agent(use))
    assert (reply.fault.transient, reply.text, reply.raw) == (True, "", "x" * 400)
    assert reply.usage.output_tokens == 100 and reply.cost_usd > 0.001 and reply.cost_estimated


def test_a_stream_that_hangs_times_out(api, use):
    api.script = in_order(Answer("half", cut="hang"))
    reply = call(agent(use), timeout=1)
    assert (reply.stop, reply.text) == ("timed_out", "") and reply.cost_usd > 0


def test_a_server_that_is_down_is_a_passing_outage(api, use):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        reply = call(agent(use, base_url=f"http://127.0.0.1:{unserved.getsockname()[1]}"))
    assert reply.fault.transient and "127.0.0.1" in reply.fault.message and reply.cost_usd == 0


def test_cancelling_a_call_is_not_an_outage(api, use):
    api.script = in_order(Answer(cut="hang"))

    async def cancel():
        model = agent(use)
        running = asyncio.create_task(model.call(request()))
        await asyncio.to_thread(api.wait_for)
        running.cancel()
        await asyncio.wait([running])
        await model.aclose()
        return running.cancelled()

    assert asyncio.run(cancel())


def test_a_server_without_structured_output_is_told_the_schema_and_remembered(api, use):
    refusal = Answer("json_schema is not supported", status=400)
    api.script = lambda seen: refusal if seen.is_judge else '{"score": 1}'
    judge = agent(use)
    assert [call(judge, schema=SCHEMA).text for _ in range(2)] == ['{"score": 1}'] * 2
    assert [seen.is_judge for seen in api.requests] == [True, False, False]
    assert '"required": ["score"]' in api.requests[1].text


def test_a_server_that_keeps_refusing_is_not_asked_for_ever(api, use):
    api.script = in_order(Answer("bad schema", status=400))
    assert call(agent(use), schema=SCHEMA).fault.cause == "setup"
    assert len(api.requests) == 2


def test_a_key_is_read_from_its_variable_and_kept_out_of_faults(api, use, monkeypatch):
    model = agent(use, api_key="${MINE}")
    assert "MINE is not set" in model.problem() and "MINE is not set" in call(model).fault.message
    monkeypatch.setenv("MINE", "a-very-private-value")
    api.script = lambda seen: Answer(f"Refused {seen.headers['authorization']}", status=401)
    assert "Refused Bearer ${MINE}" in call(model).fault.message


def test_a_key_with_a_stray_line_break_is_a_problem_not_an_outage(api, use, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, KEY + "\r\nx")
    assert "line break" in agent(use).problem()


@pytest.mark.parametrize("backend", ["anthropic", "openai"])
def test_a_local_model_needs_no_key_and_is_free_unless_priced(api, backend, monkeypatch):
    monkeypatch.delenv(f"{backend.upper()}_API_KEY")
    assert call(agent(f"{backend}:deepseek-chat")).cost_usd == 0
    assert call(agent(f"{backend}:smol", price=PriceSpec(input=1, output=10))).cost_usd == pytest.approx(
        0.002
    )


def test_a_base_url_without_a_scheme_is_a_problem(use):
    assert "not a URL" in agent(use, base_url="localhost:8080").problem()


def test_checking_an_agent_that_has_a_key_imports_no_sdk(api):
    code = """
import sys, pathlib
from orchestrator.agents.roster import AgentSpec, create
for use in "anthropic:claude-opus-5-6", "openai:gpt-5":
    assert create(AgentSpec(use=use), pathlib.Path(), {}).problem() is None
assert not {"anthropic", "openai"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_usage_limit_that_names_its_end_is_an_outage_until_then(api, use):
    tomorrow = time.strftime("%Y-%m-%d at %H:%M UTC", time.gmtime(time.time() + 86_400))
    api.script = in_order(
        Answer("You have reached your usage limit", status=429, headers={"retry-after": "900"}),
        Answer(f"You have reached your specified API usage limits. Back on {tomorrow}.", status=400),
    )
    faults = [call(agent(use)).fault for _ in range(2)]
    assert {(fault.cause, fault.shared) for fault in faults} == {("outage", True)}
    assert [fault.retry_after for fault in faults] == [900, pytest.approx(86_400, abs=120)]


def test_the_environments_key_goes_only_to_the_environments_server(api, use, monkeypatch):
    monkeypatch.setenv("MINE", "the-agents-own-key")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    with MockApi(in_order("done", "done", Answer(status=401))) as other:
        call(agent(use, base_url=other.url))
        call(agent(use, base_url=other.url, api_key="${MINE}"))
        cure = f'`api_key: "${{{use.partition(":")[0].upper()}_API_KEY}}"`'
        assert cure in call(agent(use, base_url=other.url)).fault.message
        assert cure not in call(agent(use, base_url=other.url, api_key="${MINE}")).fault.message
    assert KEY not in str([seen.headers for seen in other.requests])
    assert other.requests[1].headers["authorization"] == "Bearer the-agents-own-key"
    assert cure in agent(use, base_url="https://models.example.com").problem()
    assert agent(use, base_url=f"https://api.{use.partition(':')[0]}.com/v1").problem() is None


@pytest.mark.parametrize(
    ("model", "paid"),
    [
        *((name, True) for name in ("claude-sonnet-4-6", "gemini-2.5-pro", "openai/gpt-5.6", "xai/grok-4")),
        *((name, True) for name in ("anthropic/claude-sonnet-5-6", "bedrock/us.anthropic.claude-sonnet-4-6")),
        *((name, False) for name in ("openai/gpt-oss-20b", "deepseek-r1:8b", "gemma-3-27b-it", "llama3")),
    ],
)
def test_a_vendors_model_behind_a_nearby_proxy_is_paid_for(api, model, paid):
    assert (agent(f"openai:{model}").quote(request()).token_usd > 0) == paid


@pytest.mark.parametrize("backend", ["anthropic", "openai"])
@pytest.mark.parametrize(("read", "stop"), [(2050, "too_large"), (4400, "end")])
def test_a_reply_to_a_prompt_that_the_server_shortened_is_not_used(api, backend, read, stop):
    api.script = in_order(Answer("pass", usage=(read, 5, 0, 0)))
    reply = call(agent(f"{backend}:qwen3"), "The quick fox jumps over it. " * 620)
    assert (reply.stop, "OLLAMA_CONTEXT_LENGTH" in reply.detail) == (stop, stop != "end")
