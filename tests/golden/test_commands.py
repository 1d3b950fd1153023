"""The command line: arguments, options, exit codes, JSON, exports, schemas and start-up."""

import csv
import io
import json
import re
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from golden.kit import (
    COMMAND,
    FAIL,
    PASS,
    assert_kept,
    cli,
    each_of,
    fields,
    report,
    requires,
    restore_format_1,
    rows,
    schema_facts,
    write,
)

COMMANDS = (
    *("demo", "run", "resume", "status", "runs", "inbox", "log", "output", "approve", "reject", "cancel"),
    *("retry", "checkout", "submit", "apply", "grade", "stats", "audit", "calibrate", "ui", "export", "init"),
    *("validate", "schema", "graph", "doctor", "prune", "install", "hook", "mcp", "worker"),
)
STATES = (
    *("queued", "generating", "scoring", "judging", "retrying", "escalating"),
    *("paused", "handoff", "accepted", "rejected", "cancelled"),
)


def entries(text, heading):
    """Each entry under a heading of `--help`, as its name column and the rest on one line."""
    section = re.search(rf"^{heading}:\n((?:  .*\n?)+)", text, re.MULTILINE)
    for entry in re.split(r"\n(?=  \S)", section[1]) if section else ():
        name, *rest = re.split(r"\s{2,}", entry.strip())
        yield name, " ".join(rest)


def entry_facts(subject, name, rest):
    if choices := re.search(r"<(\S+\|\S+)>", name):
        yield from (f"{subject} may be {choice}" for choice in choices[1].split("|"))
    if default := re.search(r"\[default: ([^;\]]+)", rest):
        yield from (f"{subject} reads {variable}" for variable in re.findall(r"\$\w+", default[1]))
        if re.fullmatch(r"[\w.]+", default[1]):
            yield f"{subject} defaults to {default[1]}"


def help_facts(command, text):
    needed = []
    for position, (name, rest) in enumerate(entries(text, "Arguments"), 1):
        subject = f"{command} argument {position}"
        yield subject
        if "..." in name:
            yield f"{subject} repeats"
        yield from entry_facts(subject, name, rest)
        if "[required]" in rest:
            needed.append(str(position))
    for name, rest in entries(text, "Options"):
        flags = re.findall(r"(?<!\S)--?[\w-]+", name)
        takes = "is a switch" if name.endswith(flags[-1]) else "takes a value"
        for flag in flags:
            yield f"{command} {flag} {takes}"
            yield from entry_facts(f"{command} {flag}", name, rest)
        if "[required]" in rest:
            needed.append(flags[-1])
    yield requires(command, needed)


def test_commands_keep_their_arguments_options_and_defaults():
    helps = each_of(lambda name: cli(*name.split(), "--help", COLUMNS="200").stdout, ("", *COMMANDS))
    facts = (fact for name, text in helps.items() for fact in help_facts(name or "orchestrator", text))
    assert_kept("help", facts)


def test_the_file_schemas_keep_their_keys_types_and_defaults():
    schemas = each_of(lambda kind: json.loads(cli("schema", kind).stdout), ("task", "workflow", "rubric"))
    for kind, schema in schemas.items():
        assert_kept(f"schema-{kind}", schema_facts(kind, schema))


def test_commands_that_read_keep_their_json():
    restore_format_1()
    Path("scores.csv").write_text("score,good\n" + "90,true\n" * 130 + "20,false\n" * 30)
    lines = (
        *("status", "runs", "inbox", "log approved", "log accepted", "log accepted --events"),
        *("output accepted", "export", "stats", "calibrate scores.csv", "graph"),
        *("validate first.yaml", "run first.yaml --dry-run", "doctor --workflow flow.yaml"),
    )
    cli("runs")  # A later release upgrades the store here, before the commands that run side by side.
    reports = each_of(lambda line: report(*line.split()), lines)
    assert_kept(
        "json-reading", (fact for line, each in reports.items() for fact in fields(f"`{line}`", each))
    )
    assert all(state in str(reports["graph"]) for state in STATES)
    assert reports["output accepted"]["output"] == cli("output", "accepted").stdout == "line 1\n"


def test_commands_that_act_keep_their_json_and_exit_codes():
    flow = {"ladder": ["command:echo wrong"], "judge": "none", "checks": ["grep right output.txt"]}
    names = ("approved", "rejected", "cancelled", "retried", "submitted")
    write("tasks.yaml", {"workflow": flow, "tasks": [{"id": name, "prompt": "Write."} for name in names]})
    write("down.yaml", {"prompt": "Write.", "workflow": flow | {"ladder": ["command:exit 1"]}})
    right = {"ladder": ["command:echo right"], "checks": ["true"], "judge": "none"}
    write("shipped.yaml", {"id": "shipped", "prompt": "Write.", "output": "shipped.txt", "workflow": right})
    Path("right.txt").write_text("right\n")
    steps = (
        (1, "run", "tasks.yaml"),
        (0, "checkout", "submitted", "mending"),
        (0, "approve", "approved", "--note", "Fine."),
        (0, "reject", "rejected"),
        (0, "cancel", "cancelled"),
        (0, "retry", "retried", "--worker", "command:echo right"),
        (0, "submit", "submitted", "right.txt"),
        (0, "apply", "retried"),
        (0, "audit"),
        (0, "audit", "--with", "true"),
        (0, "audit", "retried", "--bad"),
        (2, "approve", "approved"),
        (2, "run", "missing.yaml"),
        (2, "status", "--no-such-option"),
        (3, "run", "down.yaml"),
        (3, "resume"),
        (0, "run", "shipped.yaml"),
        (0, "apply", "shipped"),
        (0, "prune", "--older-than", "0"),
    )
    facts = [
        fact for code, *line in steps for fact in fields(f"`{' '.join(line)}`", report(*line, code=code))
    ]
    assert_kept("json-acting", facts)


def test_grade_keeps_its_json_and_exit_codes():
    replies = {0: PASS, 1: FAIL, 3: "Looks great!"}

    def grade(code):
        Path(f"reply{code}").write_text(replies[code])
        judge = f'command:cat "$ORCHESTRATOR_TASK_DIR/reply{code}"'
        return report(
            "grade", "-", "--bar", "Greets", "--judge", judge, "--check=true", stdin="Hi.", code=code
        )

    grades = each_of(grade, replies)
    assert_kept(
        "json-grade", (fact for code, each in grades.items() for fact in fields(f"exit {code}", each))
    )


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_keeps_its_exit_code(number, code):
    worker = 'command:touch "$ORCHESTRATOR_TASK_DIR/started"; sleep 60'
    write(
        "t.yaml", {"prompt": "Wait.", "checks": ["true"], "workflow": {"ladder": [worker], "judge": "none"}}
    )
    # A shell starts a background job with Ctrl-C ignored, and the child would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*COMMAND, "run", "t.yaml"]) as process:
        signal.signal(signal.SIGINT, before)
        while process.poll() is None and not Path("started").exists():
            time.sleep(0.02)
        process.send_signal(number)
    assert process.returncode == code


def test_agents_and_notifiers_keep_their_variables_and_the_store_its_own():
    save = 'env > "$ORCHESTRATOR_TASK_DIR/$ORCHESTRATOR_ROLE.env"; '
    Path("reply").write_text(FAIL)
    flow = {
        "ladder": [f"command:{save}echo Hi."],
        "judge": f'command:{save}cat "$ORCHESTRATOR_TASK_DIR/reply"',
        "on_handoff": "env > notifier.env; cat > notice.json",
    }
    cli(
        "run",
        write("t.yaml", {"id": "t", "prompt": "Greet.", "workflow": flow}),
        code=1,
        ORCHESTRATOR_STORE="s",
    )
    assert rows("SELECT id, state FROM tasks", store="s") == [("t", "handoff")]
    facts = [*fields("notice", json.loads(Path("notice.json").read_text()))]
    for path in Path().glob("*.env"):
        for name, value in re.findall(r"^(ORCHESTRATOR_\w+)=(.*)", path.read_text(), re.MULTILINE):
            if name not in ("ORCHESTRATOR_PROCESS", "ORCHESTRATOR_STORE"):  # Internal, and inherited.
                facts.append(f"{path.stem} {name}" + ("" if "/" in value else f" = {value}"))
    assert_kept("variables", facts)


def elements(path, element):
    path = f"{path}/{element.tag}"
    yield from (path, *(f"{path}@{name}" for name in element.attrib))
    for child in element:
        yield from elements(path, child)


def test_exports_keep_their_fields_and_columns():
    restore_format_1()
    cli("runs")
    forms = ("csv", "jsonl", "junit", "html", "markdown")
    exports = each_of(lambda form: cli("export", "--format", form).stdout, forms)
    header, *lines = csv.reader(io.StringIO(exports["csv"]))
    facts = [f"csv column {name}" for name in header]
    for line in lines:
        row = dict(zip(header, line, strict=True))
        facts.append(f"csv row {row['id']}: {row['state']}, {row['attempts']} attempts")
    facts += (fact for line in exports["jsonl"].splitlines() for fact in fields("jsonl", json.loads(line)))
    facts += elements("junit ", ElementTree.fromstring(exports["junit"]))
    assert_kept("exports", facts)
    assert "<html" in exports["html"] and all("outage" in text for text in exports.values())


HEAVY = {
    *("anthropic", "openai", "transitions", "starlette", "uvicorn", "mcp", "temporalio", "psycopg", "jinja2"),
    *("jsonschema", "genai_prices", "tree_sitter", "httpx", "httpx2", "yaml", "rich"),
}
STORE = {"pydantic", "structlog", "zstandard"}


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [("status", HEAVY), ("--help", HEAVY | STORE), ("hook", HEAVY | STORE | {"typer", "asyncio", "sqlite3"})],
)
def test_quick_commands_import_nothing_heavy(line, unwanted):
    restore_format_1()
    payload = json.dumps({"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Read"})
    command = [COMMAND[0], "-X", "importtime", *COMMAND[1:], line]
    said = subprocess.run(command, input=payload, capture_output=True, text=True, check=True).stderr
    imported = set(re.findall(r"^import time:.*\| +(\w+)", said, re.MULTILINE))
    assert "orchestrator" in imported and not imported & unwanted
