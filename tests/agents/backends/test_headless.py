"""Rare endings, printed by a stand-in. The real programs are driven in tests/integration."""

import json
import os
import time
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from support.agent_clis import call_with_money
from support.calls import agent, call, request

from orchestrator.model.agent import PriceSpec
from orchestrator.model.errors import OrchestratorError

RESULT = {"type": "result", "subtype": "success", "is_error": False, "result": "done", "total_cost_usd": 0.25}
TOKENS = {"input_tokens": 1000, "output_tokens": 100}
MESSAGE = {
    "type": "assistant",
    "message": {"id": "m", "model": "claude-opus-5-6", "content": [], "usage": TOKENS},
}
TURN = {"type": "turn.completed", "usage": TOKENS}


@pytest.fixture
def prints(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")

    def install(program, *events, then="exit 0"):
        lines = "".join(json.dumps(event) + "\n" for event in events)
        Path(program).write_text(f"#!/bin/sh\necho 'A warning'\ncat <<'END'\n{lines}END\n{then}\n")
        Path(program).chmod(0o755)

    return install


def step(reason="stop", cost=0):
    tokens = {"input": 1000, "output": 60, "reasoning": 40, "cache": {"read": 0, "write": 0}}
    return {"type": "step_finish", "part": {"reason": reason, "cost": cost, "tokens": tokens}}


def test_a_program_that_prints_its_result_and_stays_alive_has_answered(prints):
    prints("claude", RESULT, {"type": "system"}, then="sleep 600")
    reply = call(agent("claude-code:opus"), "x" * 10**6, timeout=600)
    assert (reply.stop, reply.text, reply.cost_usd, reply.cost_estimated) == ("end", "done", 0.25, False)


def test_opencode_that_stays_alive_keeps_its_result_at_the_time_limit(prints):
    prints("opencode", {"type": "text", "part": {"text": "done"}}, step(cost=0.1), then="sleep 600")
    assert call(agent("opencode:a/b"), timeout=2).text == "done"


def test_the_last_of_several_results_counts(prints):
    prints("claude", RESULT | {"result": "early"}, MESSAGE, RESULT)
    assert call(agent("claude-code:opus")).text == "done"


def test_a_run_that_times_out_is_charged_what_it_had_used(prints):
    prints("claude", MESSAGE, MESSAGE, then="sleep 600")
    reply = call(agent("claude-code:opus"), timeout=2)
    assert (reply.stop, reply.cost_usd, reply.cost_estimated) == ("timed_out", pytest.approx(0.006), True)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ({"result": "API Error: 529 Overloaded"}, "outage"),
        ({"result": "API Error: 401 No."}, "setup"),
        ({"is_error": True, "result": "You've hit your session limit"}, "outage"),
        ({"is_error": True, "result": "You've hit your monthly spend limit"}, "setup"),
        ({"terminal_reason": "stop_hook_prevented"}, "outage"),
        ({"permission_denials": [{"tool_name": "Edit", "tool_input": {"file_path": "a.py"}}]}, "setup"),
    ],
)
def test_a_failure_with_exit_code_zero_is_not_work_and_is_still_charged(prints, result, cause):
    prints("claude", RESULT | result)
    reply = call(agent("claude-code:opus"))
    assert (reply.text, reply.fault.cause, reply.cost_usd) == ("", cause, 0.25)


def test_being_kept_from_a_file_outside_the_workspace_is_no_fault(prints):
    prints(
        "claude",
        RESULT | {"permission_denials": [{"tool_name": "Edit", "tool_input": {"file_path": "../a"}}]},
    )
    assert call(agent("claude-code:opus")).stop == "end"


@pytest.mark.parametrize("code", [0, 2])
def test_a_program_that_ends_without_a_result_is_an_outage(prints, code):
    prints("codex", [], {"type": "item.completed"}, then=f"echo 'unknown flag' >&2; exit {code}")
    reply = call(agent("codex:gpt-5"))
    assert "unknown flag" in reply.fault.message and reply.cost_usd == 0


def test_a_cost_that_the_program_does_not_know_is_not_zero(prints):
    prints("opencode", step("tool-calls"), step())
    costs = [call(agent(f"opencode:{model}")).cost_usd for model in ("anthropic/claude-opus-5-6", "ollama/x")]
    assert costs == pytest.approx([0.012, 0])
    prints("codex", TURN)
    unknown = call(agent("codex:mystery", allowance=0.4))
    assert (unknown.cost_usd, unknown.cost_estimated) == (0.4, True)
    assert call(agent("codex:mystery", price=PriceSpec(input=1))).cost_usd == pytest.approx(0.001)


def test_codex_is_not_charged_as_if_all_its_requests_were_one_long_prompt(prints):
    def cost(requests):
        usage = {"input_tokens": 50_000, "cached_input_tokens": 40_000, "output_tokens": 1000}
        prints("codex", TURN | {"usage": {name: count * requests for name, count in usage.items()}})
        return call(agent("codex:gpt-5.6")).cost_usd

    assert cost(20) == pytest.approx(20 * cost(1)) and cost(1) < 1


@pytest.mark.parametrize(
    "said",
    [
        "Quota exceeded. Check your plan and billing details.",
        "Your workspace is out of credits. Add credits to continue.",
        "You hit your spend cap set in your workspace. Increase your spend cap to continue.",
    ],
)
def test_a_spent_codex_account_is_not_tried_again(prints, said):
    prints("codex", {"type": "turn.failed", "error": {"message": said}})
    fault = call(agent("codex:gpt-5")).fault
    assert (fault.cause, fault.shared, fault.transient) == ("setup", True, False)


def test_a_reset_time_in_codexs_words_is_read_as_local_time(prints):
    reset = datetime.now() + timedelta(days=3)
    said = f"You\u2019ve hit your usage limit. Try again at {reset:%b %d}th, {reset:%Y %I:%M %p}."
    prints("codex", {"type": "turn.failed", "error": {"message": said}})
    fault = call(agent("codex:gpt-5")).fault
    assert (fault.cause, fault.shared) == ("outage", True)
    assert 0 <= time.time() + fault.retry_after - reset.timestamp() <= 90


def test_a_limit_that_was_not_reached_is_not_blamed_for_another_error(prints):
    limit = {
        "type": "rate_limit_event",
        "rate_limit_info": {"status": "allowed", "resetsAt": time.time() + 99},
    }
    prints("claude", limit, RESULT | {"result": "API Error: 529 Overloaded"})
    fault = call(agent("claude-code:opus")).fault
    assert (fault.transient, fault.shared, fault.retry_after) == (True, False, None)


@pytest.mark.parametrize(
    ("use", "event", "price"),
    [("opencode:a/b", step("tool-calls", 0.6), None), ("claude-code:opus", MESSAGE, PriceSpec(input=600))],
)
def test_a_program_that_does_not_count_our_money_is_stopped_when_it_is_spent(prints, use, event, price):
    prints(use.partition(":")[0].removesuffix("-code"), event, event, then="sleep 600")
    reply = call_with_money(agent(use, price=price), usd_left=0.5)
    assert (reply.stop, reply.out_of_money, reply.cost_usd) == ("cut_off", True, pytest.approx(0.6))


def test_a_program_that_prints_without_end_is_stopped(prints):
    prints("claude", MESSAGE, then=f"yes {'x' * 4000}")
    reply = call(agent("claude-code:opus"))
    assert (reply.stop, reply.cost_usd) == ("cut_off", pytest.approx(0.006))


def test_the_quote_is_the_allowance():
    quote = agent("codex:gpt-5", allowance=3).quote(request())
    assert (quote.fixed_usd, quote.soft) == (3, True)


def test_what_a_program_cannot_do_is_refused(prints):
    prints("codex", TURN)
    assert "`tools`" in agent("codex:gpt-5", tools=("read",)).problem()


def test_a_missing_program_names_its_package():
    assert "npm install -g opencode-ai" in agent("opencode:a/b", env={"PATH": "/nowhere"}).problem()


def test_an_unknown_back_end_lists_the_known_ones():
    with pytest.raises(OrchestratorError, match="claude-code"):
        agent("claude:opus")
