"""A task's schema as an API worker's structured output, through the real SDK against a loopback server."""

import pytest
from support.calls import set_environment
from support.mock_api import Answer, MockApi, in_order

from orchestrator import Orchestrator

LABEL = {"type": "object", "properties": {"label": {"enum": ["good", "bad"]}}, "required": ["label"]}


@pytest.mark.parametrize(
    ("keys", "structured"),
    [
        ({}, True),
        ({"schema": {"type": "object"}}, False),
        ({"schema": LABEL | {"additionalProperties": {"type": "string"}}}, False),
        ({"schema": LABEL | {"properties": {"label": {}}}}, False),
        ({"schema": LABEL | {"properties": LABEL["properties"] | {"more": {"type": "object"}}}}, False),
        ({"required_fields": ["why"]}, False),
    ],
)
def test_a_worker_gets_it_where_it_allows_all_that_is_asked(monkeypatch, keys, structured):
    with MockApi(in_order('{"label": 3}', '{"label": "good", "why": "Kind."}')) as api, Orchestrator() as o:
        set_environment(monkeypatch, api.env)
        [task] = o.run({"prompt": "Label it.", "schema": LABEL, **keys}, workflow={"judge": "none"}).tasks
    first = api.requests[0]
    assert task.state == "accepted"
    assert (first.is_structured, "begin your reply with" not in first.text) == (structured, structured)
    assert not structured or task.attempts == 2  # The gate validates it all the same.


@pytest.mark.parametrize("closed", [{}, {"additionalProperties": False}])
@pytest.mark.parametrize("worker", ["haiku", "openai:gpt-5"])
def test_a_worker_can_still_give_up_and_the_field_for_it_is_never_delivered(monkeypatch, worker, closed):
    replies = (
        '{"label": "bad", "CANNOT_COMPLETE": "No review."}',
        '{"label": "good", "CANNOT_COMPLETE": null}',
    )
    tasks = [{"id": name, "prompt": f"Label {name}.", "schema": LABEL | closed} for name in "ab"]
    with MockApi(in_order(*replies)) as api, Orchestrator() as o:
        set_environment(monkeypatch, api.env)
        a, b = o.run(tasks, workflow={"ladder": [{"worker": worker}], "judge": "none"}, jobs=1).tasks
        assert (a.cause, b.state, o.output("b").strip()) == ("gave_up", "accepted", '{"label": "good"}')
    body = api.requests[0].body
    form = body["output_config"]["format"] if worker == "haiku" else body["response_format"]["json_schema"]
    assert "CANNOT_COMPLETE" in form["schema"]["properties"]
    assert worker == "haiku" or form["strict"] == bool(closed)


@pytest.mark.parametrize(("stops", "attempts"), [(1, 1), (2, 2)])
def test_a_reply_that_the_provider_failed_to_shape_is_sent_again_once(monkeypatch, stops, attempts):
    replies = [Answer(text="{", stop="schema_enforcement_failed")] * stops
    with MockApi(in_order(*replies, '{"label": "good"}')) as api, Orchestrator() as o:
        set_environment(monkeypatch, api.env)
        [task] = o.run({"prompt": "Label it.", "schema": LABEL}, workflow={"judge": "none"}).tasks
    assert (task.state, task.attempts) == ("accepted", attempts)
    assert api.requests[0].body == api.requests[1].body


def test_a_worker_is_shown_the_schema_that_is_enforced_and_no_rule_on_commands_that_it_cannot_run(
    monkeypatch,
):
    task = {"prompt": "Label it.", "schema": LABEL | {"additionalProperties": False}}
    with MockApi(in_order('{"label": "good"}')) as api, Orchestrator() as o:
        set_environment(monkeypatch, api.env)
        o.run(task, workflow={"judge": "none"})
    [request] = api.requests
    assert '"required": ["label", "CANNOT_COMPLETE"]' in request.text
    assert not any(words in request.text for words in ("command", "checks", "BEGIN"))
