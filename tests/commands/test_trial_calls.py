"""`doctor --live`, through the real SDK against a loopback server."""

import pytest
from support.calls import set_environment
from support.cli import PASS
from support.mock_api import Answer, MockApi

from orchestrator import Orchestrator

WORKFLOW = {"ladder": [{"worker": "haiku"}, {"worker": "haiku"}, {"worker": "sonnet"}], "judge": "sonnet"}


@pytest.fixture
def doctor(monkeypatch):
    def doctor(script, live=True):
        with MockApi(script) as api, Orchestrator() as o:
            set_environment(monkeypatch, api.env)
            found = [
                each for each in o.doctor(workflow=WORKFLOW, live=live) if each.name in ("worker", "judge")
            ]
        assert len(api.requests) == len(found)
        return found

    return doctor


def test_each_agent_is_called_once_in_each_role_and_only_on_request(doctor):
    assert doctor("unused", live=False) == []
    found = doctor(lambda seen: PASS if seen.is_judge else Answer(tools=[(seen.tools[0], {})]))
    assert [(each.name, each.status) for each in found] == [
        ("worker", "ok"),
        ("worker", "ok"),
        ("judge", "ok"),
    ]
    assert all("It cost $0.00" in each.detail for each in found)


def test_what_does_not_work_comes_with_its_cure(doctor):
    unknown, toolless, wordy = doctor(
        lambda seen: Answer(status=404) if "haiku" in seen.model else "Looks fine."
    )
    assert unknown.status == "problem" and "model's name" in unknown.detail
    assert toolless.status == "warning" and "tool calling" in toolless.detail
    assert wordy.status == "problem" and "no verdict object" in wordy.detail
