"""A loopback server that speaks Messages (in batches too, and as the clouds), Chat, Responses and Gemini.

A script is a plain function from the request (`Seen`) to a text or an `Answer`. Each call has its own thread.

    def script(seen):
        if seen.is_judge:
            return json.dumps(VERDICT)
        if "the critique" in seen.text:
            api.hang()                     # until api.release(), or the end of the `with` block
        return Answer(status=529) if seen.number == 1 else "def add(a, b): ..."

    with MockApi(script) as api:           # or MockApi("one text"), or MockApi(in_order(a, b, c))
        subprocess.Popen([...], env=os.environ | api.env)
        api.wait_for(lambda seen: seen.is_judge)
        assert len(api.requests) == 2
"""

import base64
import contextlib
import json
import struct
import threading
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "dummy-key-for-the-mock"
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class Seen:
    """One request. `number` counts from 1, across all of them."""

    number: int
    path: str
    headers: dict
    body: dict

    @property
    def model(self):
        return self.body.get("model")

    @property
    def messages(self):
        return self.body.get("messages") or self.body.get("input") or self.body.get("contents") or []

    @property
    def text(self):
        """Every string of the system prompt and the messages, tool results included."""
        return "\n".join(_strings([self.body.get("system"), self.messages]))

    @property
    def tools(self):
        groups = (tool.get("functionDeclarations", [tool]) for tool in self.body.get("tools") or ())
        return [tool.get("function", tool).get("name") for group in groups for tool in group]

    @property
    def turn(self):
        """How many times the model has already answered in this conversation."""
        said = [
            m.get("role") in ("assistant", "model") or m.get("type") == "function_call" for m in self.messages
        ]
        return sum(now and not before for before, now in zip([False, *said], said, strict=False))

    @property
    def is_judge(self):
        """A judge asks for structured output, and so does a worker whose task has a schema."""
        return self.is_structured and "You have been handed a task" not in self.text

    @property
    def is_structured(self):
        formats = self.body.get("output_config", {}).get("format") or self.body.get("response_format")
        return bool(formats or self.body.get("text", {}).get("format")) or "StructuredOutput" in self.tools


@dataclass(frozen=True)
class Answer:
    text: str = ""
    """With a `status`, the error's message."""
    tools: Sequence[tuple[str, dict]] = ()
    thinking: str | None = None
    stop: str | None = None
    """In the protocol's own words, such as `max_tokens` or `length`."""
    usage: tuple[int, int, int, int] | None = (1000, 100, 0, 0)
    """Uncached input, output, cache reads and cache writes."""
    status: int = 200
    code: str | None = None
    """The error's code, such as `enforced_spend_limit_reached`."""
    headers: dict = field(default_factory=dict)
    cut: str | None = None
    """After the content, in place of the ending: `error` (an event), `drop`, `end` (cleanly), or `hang`."""
    body: bytes | None = None
    """Sent as it is, in place of everything else."""
    category: str | None = "cyber"
    """Of a refusal."""


def in_order(*answers):
    """A script that gives these answers one by one, and then repeats the last."""
    return lambda seen: answers[min(seen.number, len(answers)) - 1]


def limited(per_second, script):
    """A script that refuses a request if it has taken `per_second` of them in the last second."""
    lock, taken = threading.Lock(), []

    def answer(seen):
        with lock:
            now = time.monotonic()
            if len(taken) >= per_second and now < taken[-per_second] + 1:
                return Answer("This would exceed your rate limit", status=429, headers={"retry-after": "1"})
            taken.append(now)
        return script(seen)

    return answer


def _objection(seen):
    """The 400 that the real server gives this request, if any."""
    if "/chat/" in seen.path and seen.tools and seen.model.startswith("gpt-5.6"):
        return f"Function tools are not supported for {seen.model} here. To use them, use /v1/responses."
    if (
        "/model/" in seen.path
        and "-4-6" in seen.path
        and seen.body.get("anthropic_version") != "bedrock-2023-05-31"
    ):
        return "Invalid API version"
    return None


class MockBatch:
    """A Message Batch. It stays in progress until `end`, which is when the script sees its requests."""

    def __init__(self, api, headers, requests):
        self.api, self.headers, self.requests = api, headers, requests
        self.id, self.created = f"msgbatch_{uuid.uuid4().hex[:12]}", datetime.now(UTC)
        self.results, self.cancelled = None, False

    def end(self, undone=None):
        """`undone`, such as `expired`, is the result of every request in place of the script's answer."""
        self.results = [
            {
                "custom_id": each["custom_id"],
                "result": {"type": undone} if undone else self._result(each["params"]),
            }
            for each in reversed(self.requests)
        ]

    def _result(self, params):
        seen = self.api._record("/v1/messages/batches", self.headers, params)
        answer = self.api.script(seen)
        answer = Answer(answer) if isinstance(answer, str) else answer
        if answer.status != 200:
            return {"type": "errored", "error": _error(answer, answer.status)}
        (start, *_), (ending, _) = _messages(seen, answer)
        message = start["message"] | ending["delta"] | {"content": [{"type": "text", "text": answer.text}]}
        return {"type": "succeeded", "message": message | {"usage": message["usage"] | ending["usage"]}}

    def status(self):
        ended = self.results is not None
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        counts |= (
            Counter(each["result"]["type"] for each in self.results)
            if ended
            else {"processing": len(self.requests)}
        )
        return {
            "id": self.id,
            "type": "message_batch",
            "created_at": self.created.isoformat(),
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": counts,
            "results_url": f"{self.api.url}/v1/messages/batches/{self.id}/results" if ended else None,
        }


class MockApi:
    def __init__(self, script):
        self.script = script if callable(script) else in_order(script)
        self.requests = []
        self.batches = {}
        self.on_batch = lambda batch: batch.end()
        """Is given each new `MockBatch`, before its sender hears of it. It may return an error `Answer`."""
        self._arrived = threading.Condition()
        self._released = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def hang(self):
        """For a script: wait here until `release`."""
        self._released.wait()

    def release(self):
        """Let every hanging call go on. Later ones do not hang."""
        self._released.set()

    def wait_for(self, wanted=lambda seen: True, count=1, timeout=60):
        """Block until `count` requests that `wanted` accepts have arrived."""
        with self._arrived:
            arrived = self._arrived.wait_for(
                lambda: sum(map(bool, map(wanted, self.requests))) >= count, timeout
            )
        assert arrived, f"the awaited request never came; {len(self.requests)} others did"

    def _record(self, path, headers, body):
        with self._arrived:
            seen = Seen(len(self.requests) + 1, path, headers, body)
            self.requests.append(seen)
            self._arrived.notify_all()
        return seen


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def do_GET(self):
        batches = self.server.api.batches
        name, _, results = self.path.partition("?")[0].removeprefix("/v1/messages/batches")[1:].partition("/")
        if not name:
            self._answer(
                {"data": [each.status() for each in reversed([*batches.values()])], "has_more": False}
            )
        elif name not in batches:
            self._answer(_error(Answer(), 404), status=404)
        else:
            self._answer(*batches[name].results if results else [batches[name].status()])

    def _post_batch(self, headers, data):
        api = self.server.api
        if self.path.endswith("/cancel"):
            batch = api.batches[self.path.split("/")[-2]]
            if batch.results is None:
                batch.cancelled = True
                batch.end("canceled")
            return self._answer(batch.status())
        batch = MockBatch(api, headers, json.loads(data)["requests"])
        api.batches[batch.id] = batch
        if error := api.on_batch(batch):
            return self._answer(_error(error, error.status), status=error.status)
        return self._answer(batch.status())

    def _answer(self, *lines, status=200):
        self._start(Answer(status=status), "application/json")
        self._send("\n".join(map(json.dumps, lines)).encode())
        self.wfile.write(b"0\r\n\r\n")

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        if len(data := self.rfile.read(length)) < length:
            return
        api, headers = self.server.api, {name.lower(): value for name, value in self.headers.items()}
        if "/batches" in self.path:
            self._post_batch(headers, data)
            return
        seen = api._record(self.path, headers, json.loads(data))
        answer = Answer(said, status=400) if (said := _objection(seen)) else api.script(seen)
        answer = Answer(answer) if isinstance(answer, str) else answer
        if answer.body is not None or answer.status != 200:
            self._start(answer, "application/json")
            self._send(
                json.dumps(_error(answer, answer.status)).encode() if answer.body is None else answer.body
            )
        else:
            self._stream(seen, answer)
        if answer.cut == "hang":
            api.hang()
        if answer.cut in ("drop", "hang"):
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _stream(self, seen, answer):
        by_path = {"/chat/": _chat, "/responses": _responses, ":streamGenerateContent": _gemini}
        protocol = next((each for part, each in by_path.items() if part in seen.path), _messages)
        content, ending = protocol(seen, answer)
        if answer.cut:
            ending = [_error(Answer(), 529)] if answer.cut == "error" else []
        frame = _aws_frame if "invoke-with-response-stream" in seen.path else _sse_frame
        self._start(
            answer, "text/event-stream" if frame is _sse_frame else "application/vnd.amazon.eventstream"
        )
        self._send(b"".join(map(frame, content + ending)))

    def _start(self, answer, kind):
        self.send_response(answer.status)
        for name, value in {"content-type": kind, "transfer-encoding": "chunked", **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, data):
        if data:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _sse_frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event) if event else '[DONE]'}\n\n".encode()


def _aws_frame(event):
    fields = {b":message-type": b"event", b":event-type": b"chunk"}
    head = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    frame += struct.pack(">I", zlib.crc32(frame)) + head + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def _error(answer, status):
    kind = ERROR_TYPES.get(status, "api_error")
    codes = {"code": answer.code, "details": {"error_code": answer.code}} if answer.code else {}
    return {"type": "error", "error": {"type": kind, "message": answer.text or kind, **codes}}


def _completed(value, schema):
    """A scripted verdict with the fields that it lacks, since Claude Code holds a model to the schema."""
    if isinstance(value, list):
        return [_completed(each, schema.get("items", {})) for each in value]
    if not isinstance(value, dict):
        return value
    fields, blanks = schema.get("properties", {}), {"array": [], "string": "", "integer": 90}
    missing = {
        name: fields[name].get("enum", [blanks.get(str(fields[name].get("type")))])[0] for name in fields
    }
    return missing | {name: _completed(each, fields.get(name, {})) for name, each in value.items()}


def _messages(seen, answer):
    text, tools, blocks = answer.text, answer.tools, []
    if "StructuredOutput" in seen.tools and text.startswith("{"):  # how Claude Code takes a verdict
        [schema] = (each["input_schema"] for each in seen.body["tools"] if each["name"] == "StructuredOutput")
        text, tools = "", [("StructuredOutput", _completed(json.loads(text), schema))]
    if answer.thinking is not None:
        deltas = [
            {"type": "thinking_delta", "thinking": answer.thinking},
            {"type": "signature_delta", "signature": "signed"},
        ]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": text}]))
    for index, (name, arguments) in enumerate(tools):
        block = {"type": "tool_use", "id": f"toolu_{seen.number}_{index}", "name": name, "input": {}}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]))
    fresh, output, read, written = answer.usage or (0, 0, 0, 0)
    usage = {"input_tokens": fresh, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    message = {"id": f"msg_{seen.number}", "type": "message", "role": "assistant", "model": seen.model}
    events = [{"type": "message_start", "message": message | {"content": [], "usage": usage}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": answer.stop or ("tool_use" if tools else "end_turn")}
    if answer.stop == "refusal":
        delta["stop_details"] = {"type": "refusal", "category": answer.category, "explanation": "Declined."}
    return events, [
        {"type": "message_delta", "delta": delta, "usage": {"output_tokens": output}},
        {"type": "message_stop"},
    ]


def _chat(seen, answer):
    def chunk(delta, finish=None):
        return {"model": seen.model, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    events = [
        chunk({"role": "assistant", "reasoning_content": answer.thinking}),
        chunk({"content": answer.text}),
    ]
    for index, (name, arguments) in enumerate(answer.tools):
        opening = {"index": index, "id": f"call_{seen.number}_{index}", "function": {"name": name}}
        rest = {"index": index, "function": {"arguments": json.dumps(arguments)}}
        events += [chunk({"tool_calls": [opening]}), chunk({"tool_calls": [rest]})]
    ending = [chunk({}, answer.stop or ("tool_calls" if answer.tools else "stop"))]
    if answer.usage:
        fresh, output, read, _ = answer.usage
        usage = {"prompt_tokens": fresh + read, "completion_tokens": output}
        ending.append({"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": read}}})
    return events, [*ending, {}]


def _gemini(seen, answer):
    parts = [{"text": answer.text}] if answer.text else []
    parts += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in answer.tools]
    fresh, output, read, _ = answer.usage or (0, 0, 0, 0)
    usage = {
        "promptTokenCount": fresh + read,
        "candidatesTokenCount": output,
        "cachedContentTokenCount": read,
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": answer.stop or "STOP"}
    return [], [{"candidates": [candidate], "usageMetadata": usage}]


def _responses(seen, answer):
    items = [
        {
            "type": "function_call",
            "call_id": f"call_{seen.number}_{index}",
            "name": name,
            "arguments": json.dumps(arguments),
        }
        for index, (name, arguments) in enumerate(answer.tools)
    ]
    if answer.text:
        items.insert(
            0,
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": answer.text}],
            },
        )
    if answer.thinking is not None:
        items.insert(0, {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"})
    fresh, output, read, _ = answer.usage or (0, 0, 0, 0)
    usage = {"input_tokens": fresh + read, "output_tokens": output, "total_tokens": fresh + read + output}
    response = {"id": f"resp_{seen.number}"}
    events = [{"type": "response.created", "response": response}]
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    usage["input_tokens_details"] = {"cached_tokens": read}
    ending = (
        response | {"usage": usage} | ({"incomplete_details": {"reason": answer.stop}} if answer.stop else {})
    )
    return events, [
        {"type": "response.incomplete" if answer.stop else "response.completed", "response": ending}
    ]
