"""Turns recorded events into OpenTelemetry spans: one for each run, task, attempt, call and check.

A grade is also an event, which the GenAI conventions send as a log record.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import entry_points

from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.util.types import AttributeValue

from orchestrator.model import event as e
from orchestrator.model.agent import Reply
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.grade import CheckResult, Grade
from orchestrator.model.status import WORKING
from orchestrator.system.secrets import mask

NANOSECONDS = 10**9
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LOG_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")
PROVIDERS = {
    "anthropic": "anthropic",
    "openai": "openai",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
}
"""The conventions' name for each backend that calls a model itself. The others run an agent."""

Attributes = dict[str, AttributeValue | None]


@dataclass(slots=True)
class _OpenSpans:
    """The spans of one task that have not ended."""

    task: Span
    attempt: Span | None = None
    calls: dict[str, Span] = field(default_factory=dict)
    checks_shown: bool = False


class Tracing:
    """A listener on the event log. Its providers are private, so the application's own are left alone."""

    def __init__(self) -> None:
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "orchestrator"}))
        self._provider = TracerProvider(resource=resource)
        for exporter in _exporters("traces", "otlp"):
            self._provider.add_span_processor(BatchSpanProcessor(exporter()))
        self._events = LoggerProvider(resource=resource)
        for exporter in _exporters("logs", "otlp" if any(map(os.getenv, LOG_ENDPOINTS)) else "none"):
            self._events.add_log_record_processor(BatchLogRecordProcessor(exporter()))
        self._tracer = self._provider.get_tracer("orchestrator")
        self._logger = self._events.get_logger("orchestrator")
        self._captures = os.getenv(CAPTURE, "").upper() in ("TRUE", "SPAN_ONLY", "SPAN_AND_EVENT")
        self._runs: dict[str, Span] = {}
        self._tasks: dict[tuple[str, str], _OpenSpans] = {}

    def close(self) -> None:
        self._provider.shutdown()
        self._events.shutdown()

    @contextmanager
    def run(self, run: str) -> Iterator[None]:
        """The span of a run, for as long as this process drives it."""
        attributes: Attributes = {"gen_ai.agent.name": "orchestrator", "orchestrator.run": run}
        span = self._runs[run] = self._start("invoke_workflow orchestrator", None, None, attributes)
        try:
            yield
        finally:
            for key in [key for key in self._tasks if key[0] == run]:
                self._end_task(key, None)
            self._runs.pop(run, None)
            span.end()

    def __call__(self, run: str, task: str | None, entry: e.Entry) -> None:
        if task is None or ((run, task) not in self._tasks and entry.state not in WORKING):
            return
        if (run, task) not in self._tasks:
            names: Attributes = {"orchestrator.run": run, "orchestrator.task": task}
            self._tasks[run, task] = _OpenSpans(self._start("task", self._runs.get(run), entry.at, names))
        self._take(self._tasks[run, task], entry, f"{run}/{task}")
        if entry.state not in WORKING:
            self._tasks[run, task].task.set_attribute("orchestrator.state", str(entry.state))
            self._end_task((run, task), entry.at)

    def _take(self, spans: _OpenSpans, entry: e.Entry, conversation: str) -> None:
        event, at = entry.event, entry.at
        if not isinstance(
            event, e.AttemptStarted | e.CallStarted | e.CallFinished | e.Scored | e.Graded | e.Failed
        ):
            return
        if spans.attempt is None:  # A resumed or submitted attempt has no first event here.
            spans.attempt = self._start("attempt", spans.task, at, {"orchestrator.attempt": entry.attempt})
            spans.checks_shown = isinstance(event, e.CallStarted) and event.role == "judge"
        attempt = spans.attempt
        match event:
            case e.AttemptStarted():
                attempt.set_attribute("orchestrator.rung", event.rung)
            case e.CallStarted():
                spans.calls[event.call] = self._start_call(event, attempt, at, conversation)
            case e.CallFinished() if event.call in spans.calls:
                self._end_call(spans.calls.pop(event.call), event.reply, at)
            case e.Scored():
                self._checks(event.evidence.checks, attempt, at)
                spans.checks_shown = True
            case e.Graded():
                if not spans.checks_shown:
                    self._checks(event.grade.checks, attempt, at)
                self._grade(event.grade, attempt, at)
        if isinstance(event, e.Graded | e.Failed):
            spans.attempt = None
            attempt.end(_stamp(at))

    def _start_call(self, event: e.CallStarted, attempt: Span, at: float, conversation: str) -> Span:
        backend, _, target = event.agent.partition(":")
        attributes: Attributes = {"gen_ai.conversation.id": conversation, "orchestrator.role": event.role}
        if self._captures:
            attributes["gen_ai.system_instructions"] = json.dumps([{"type": "text", "content": event.system}])
            attributes["gen_ai.input.messages"] = _message("user", "\n\n".join(event.prompt))
        if backend not in PROVIDERS:  # A command's own text is the user's, and may hold anything.
            return self._start(
                f"invoke_agent {backend}", attempt, at, attributes | {"gen_ai.agent.name": backend}
            )
        attributes |= {"gen_ai.provider.name": PROVIDERS[backend], "gen_ai.request.model": target}
        attributes["gen_ai.request.max_tokens"] = event.max_tokens
        return self._start(f"chat {target}", attempt, at, attributes, SpanKind.CLIENT)

    def _end_call(self, span: Span, reply: Reply, at: float) -> None:
        attributes: Attributes = {
            "gen_ai.response.model": reply.model,
            "gen_ai.response.finish_reasons": [reply.stop],
            "gen_ai.output.messages": _message("assistant", reply.text) if self._captures else None,
            "orchestrator.cost_usd": reply.cost_usd,
        }
        if usage := reply.usage:
            attributes |= {
                "gen_ai.usage.input_tokens": usage.prompt_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
            }
        if reply.fault:
            attributes["error.type"] = reply.fault.cause
            span.set_status(StatusCode.ERROR)
        span.set_attributes(_given(attributes))
        span.end(_stamp(at))

    def _grade(self, grade: Grade, attempt: Span, at: float) -> None:
        result: Attributes = {
            "gen_ai.evaluation.name": "gate",
            "gen_ai.evaluation.score.value": float(grade.score),
            "gen_ai.evaluation.score.label": grade.verdict,
            "orchestrator.proved": grade.proved,
            "orchestrator.confidence": grade.confidence,
        }
        attempt.set_attributes(_given(result))  # For viewers that show only traces.
        self._logger.emit(
            event_name="gen_ai.evaluation.result",
            attributes=_given(result),
            context=set_span_in_context(attempt),
            timestamp=_stamp(at),
        )

    def _checks(self, checks: Sequence[CheckResult], attempt: Span, at: float) -> None:
        """Checks run one after another, and are recorded when the last has ended."""
        for check in reversed(checks):
            ended, at = at, at - check.seconds
            span = self._start(
                f"check {check.name}", attempt, at, {"orchestrator.check.passed": check.passed}
            )
            span.end(_stamp(ended))

    def _end_task(self, key: tuple[str, str], at: float | None) -> None:
        spans = self._tasks.pop(key)
        for span in filter(None, (*spans.calls.values(), spans.attempt, spans.task)):
            span.end(_stamp(at))

    def _start(
        self,
        name: str,
        parent: Span | None,
        at: float | None,
        attributes: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        operation = name.split()[0]
        if operation in ("chat", "invoke_agent", "invoke_workflow"):
            attributes["gen_ai.operation.name"] = operation
        context = set_span_in_context(parent) if parent else None
        return self._tracer.start_span(name, context, kind, _given(attributes), start_time=_stamp(at))


def _exporters(signal: str, default: str) -> Iterator[type]:
    """The classes of the exporters that the standard variables choose for `traces` or `logs`."""
    protocol = os.getenv(f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL") or os.getenv(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    otlp = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    chosen = os.getenv(f"OTEL_{signal.upper()}_EXPORTER") or default
    for name in {each.strip() for each in chosen.split(",")} - {"none"}:
        name = otlp if name == "otlp" else name
        if not (found := entry_points(group=f"opentelemetry_{signal}_exporter", name=name)):
            raise OrchestratorError(
                f"The OpenTelemetry exporter {name} is not installed. Install it, or choose another."
            )
        yield found[name].load()


def _message(role: str, text: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": mask(text, work=True)}]}])


def _given(attributes: Attributes) -> dict[str, AttributeValue]:
    return {name: value for name, value in attributes.items() if value is not None}


def _stamp(at: float | None) -> int | None:
    return None if at is None else int(at * NANOSECONDS)
