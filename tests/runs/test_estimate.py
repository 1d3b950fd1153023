"""The likely cost in a plan, for a table of tasks against a loopback server."""

from pathlib import Path

import pytest
from support.calls import set_environment
from support.cli import PASS
from support.mock_api import Answer, MockApi

from orchestrator import Orchestrator

LABEL = {"type": "object", "properties": {"label": {"enum": ["good", "bad"]}}, "required": ["label"]}


@pytest.fixture
def api(monkeypatch):
    with MockApi(
        lambda seen: Answer(PASS if seen.is_judge else '{"label": "good"}', usage=(900, 700, 0, 0))
    ) as api:
        set_environment(monkeypatch, api.env)
        yield api


def table(**keys):
    Path("rows.csv").write_text("review\n" + "".join(f"Review number {n}.\n" for n in range(20)))
    return {"id": "row", "prompt": "Label it.", "each": "rows.csv", "schema": LABEL, **keys}


def test_a_first_estimate_follows_the_prompts_and_the_prices(api):
    def likely(task, **agent):
        agent = {"use": "sonnet", **agent}
        return o.plan(task, workflow={"ladder": [{"worker": agent}], "judge": agent}).likely_cost_usd

    with Orchestrator() as o:
        assert "one attempt" in o.plan(table()).basis
        assert (
            0
            < likely(table(), batch=True)
            < 0.6 * likely(table())
            < likely(table(prompt="Label it. " * 4000))
        )
        assert likely(table(), price=0) == 0 and not api.requests


def test_a_few_finished_rows_correct_the_estimate_of_the_rest(api):
    with Orchestrator() as o:
        first = o.run(table(), limit=10).cost_usd
        plan = o.plan(table())
        assert "10 similar tasks" in plan.basis
        assert plan.likely_cost_usd == pytest.approx(o.run(table()).cost_usd - first, rel=0.05)
        assert o.plan(table()).likely_cost_usd == 0
