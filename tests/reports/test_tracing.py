"""Spans, as a collector on loopback receives them over OTLP."""

import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.cli import PASS
from support.mock_api import MockApi, in_order

from orchestrator import Orchestrator, Task

TASK = Task(id="t", prompt="A private question.", checks=["grep -q right output.txt"])


@pytest.fixture
def traced(monkeypatch):
    """Runs a task that passes at its second attempt, and gives what the collector got, by path."""
    bodies = defaultdict(bytes)

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies[self.path] += self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    def run(**variables):
        with MockApi(in_order("A private mistake", "A private right answer", PASS)) as api:
            endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
            for name, value in (api.env | endpoint | variables).items():
                monkeypatch.setenv(name, value)
            with Orchestrator() as o:
                assert o.run(TASK).accepted
        return dict(bodies)

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield run
        server.shutdown()


def spans(received):
    request = ExportTraceServiceRequest.FromString(received["/v1/traces"])
    return [span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans]


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_a_run_is_one_tree_of_spans_with_usage_and_grades_and_no_prompt(traced):
    received = traced()
    found = spans(received)
    kinds = {span.span_id: span.name.split()[0] for span in found}
    assert Counter((kinds.get(span.parent_span_id), kinds[span.span_id]) for span in found) == {
        (None, "invoke_workflow"): 1,
        ("invoke_workflow", "task"): 1,
        ("task", "attempt"): 2,
        ("attempt", "chat"): 3,
        ("attempt", "check"): 2,
    }
    grades = [attributes(span)["gen_ai.evaluation.score.label"] for span in found if span.name == "attempt"]
    call = attributes(next(span for span in found if span.name.startswith("chat")))
    assert grades == ["fail", "pass"]
    assert call["gen_ai.provider.name"] == "anthropic" and call["gen_ai.usage.output_tokens"] > 0
    assert b"private" not in b"".join(received.values())


def test_a_grade_is_an_event_under_its_attempt(traced):
    received = traced()
    request = ExportLogsServiceRequest.FromString(received["/v1/logs"])
    events = [
        event for each in request.resource_logs for scope in each.scope_logs for event in scope.log_records
    ]
    assert {event.event_name for event in events} == {"gen_ai.evaluation.result"}
    assert [attributes(event)["gen_ai.evaluation.score.label"] for event in events] == ["fail", "pass"]
    attempts = [span.span_id for span in spans(received) if span.name == "attempt"]
    assert [event.span_id for event in events] == attempts


def test_events_can_be_turned_off_for_a_collector_that_takes_only_traces(traced):
    assert list(traced(OTEL_LOGS_EXPORTER="none")) == ["/v1/traces"]


def test_prompts_and_replies_are_sent_when_asked_for(traced):
    received = traced(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY")["/v1/traces"]
    assert b"A private question." in received and b"A private mistake" in received


def test_the_standard_switch_turns_it_off(traced):
    assert not traced(OTEL_SDK_DISABLED="true")
