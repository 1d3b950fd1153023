"""What the golden tests share. They reach the product only as a user does, so no move of code changes them.

A file in `released/` lists what the user docs of a release promised, one fact on each line. New facts are
always allowed. Remove a line only with an upgrade step in `CHANGELOG.md`: a user's program would break.
"""

import asyncio
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from support.cli import cli as forked_cli

HERE = Path(__file__).parent
COMMAND = (sys.executable, "-m", "orchestrator")
REQUIRES = " requires:"
DIMENSIONS = ("completeness", "correctness", "code_quality", "format_compliance")
PASS = json.dumps({"dimensions": dict.fromkeys(DIMENSIONS, 9), "findings": [], "reasoning": "Good."})
FAIL = json.dumps(
    {
        "dimensions": dict.fromkeys(DIMENSIONS, 9) | {"correctness": 5},
        "findings": [{"dimension": "correctness", "issue": "Rude.", "fix": "Be kind."}],
        "reasoning": "Not yet.",
    }
)
WORDS = {"state", "cause", "accepted_by", "action", "verdict", "evidence", "kind", "event", "role", "stop"}
"""Fields whose values programs compare with, so the values are pinned too."""
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def assert_kept(name, facts):
    """Every released fact is among `facts`, except that a list of requirements may shrink."""
    facts = set(facts)
    required = [fact.split(REQUIRES) for fact in facts if REQUIRES in fact]

    def holds(fact):
        subject, requires, names = fact.partition(REQUIRES)
        if requires:
            return any(each == subject and set(now.split()) <= set(names.split()) for each, now in required)
        return fact in facts

    released = (HERE / "released" / f"{name}.txt").read_text().splitlines()
    lost = [fact for fact in released if not holds(fact)]
    assert released and not lost, f"No longer true, from released/{name}.txt:\n" + "\n".join(lost)


def requires(subject, names):
    """The fact that a caller need give no more than these names."""
    return " ".join([subject + REQUIRES, *sorted(names)])


def fields(path, value, word=False):
    """The facts of a JSON value: each field, its type, and the value of each of `WORDS`."""
    yield path
    if value is not None:
        yield f"{path}: {JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields(f"{path}.{key}", item, key in WORDS)
    elif isinstance(value, list):
        for item in value:
            yield from fields(f"{path}[]", item)
    elif word and isinstance(value, str) and re.fullmatch(r"[a-z_]+", value):
        yield f"{path} = {value}"


def values(path, value):
    """The facts of a value that is pinned whole. A mapping may gain keys."""
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from values(f"{path}.{key}", item)
    else:
        yield f"{path} = {json.dumps(value)}"


def schema_facts(path, schema, output=False, definitions=None):
    """The keys, types, choices and defaults of a JSON Schema, each under its path in a document."""
    yield path
    if not isinstance(schema, dict):
        return
    definitions = schema.get("$defs", definitions or {})
    name = schema.get("$ref", "").rpartition("/")[2]
    if name in definitions:
        others = {key: each for key, each in definitions.items() if key != name}  # Ends a recursive one.
        yield from schema_facts(path, definitions[name], output, others)
    types = schema.get("type", [])
    yield from (f"{path}: {name}" for name in ([types] if isinstance(types, str) else types))
    choices = [schema["const"]] if "const" in schema else schema.get("enum", [])
    yield from (f"{path} may be {json.dumps(choice)}" for choice in choices)
    if not output and schema.get("default") is not None:
        yield from values(f"{path} default", schema["default"])
    if not output and "properties" in schema:
        yield requires(path, schema.get("required", []))
    inner = [
        *((path, each) for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, [])),
        *((f"{path}.{key}", each) for key, each in schema.get("properties", {}).items()),
    ]
    for key, suffix in {"items": "[]", "additionalProperties": ".*", "propertyNames": " keys"}.items():
        if schema.get(key):
            inner.append((path + suffix, schema[key]))
    for where, each in inner:
        yield from schema_facts(where, each, output, definitions)


def cli(*arguments, code=0, stdin="", **env):
    """Run a command in the scratch folder and environment that each test has, and require its exit code."""
    return forked_cli(*arguments, code=code, stdin=stdin, env=env)


def report(*arguments, **options):
    """What a command prints with `--json`."""
    return json.loads(cli(*arguments, "--json", **options).stdout)


def each_of(function, items):
    return {item: function(item) for item in items}


def rows(query, *parameters, store=".orchestrator"):
    with closing(sqlite3.connect(Path(store, "journal.db"))) as database:
        return database.execute(query, parameters).fetchall()


def restore_format_1():
    """Copy the released store and its project to the current folder, with the store in the usual place."""
    shutil.copytree(HERE / "stores" / "1", ".", dirs_exist_ok=True)
    Path("store").rename(".orchestrator")
    Path("first.yaml").write_text("{id: carried, prompt: Write a line., workflow: flow.yaml}")
    make_repository()


def make_repository():
    """Make `repo/`, whose one commit has the same id every time."""
    subprocess.run(["sh", HERE / "stores" / "1" / "repo.sh"], check=True)


def write(name, value):
    """Write a task or workflow file. JSON is also YAML."""
    Path(name).write_text(json.dumps(value))
    return name


def converse(conversation):
    """Give an async function the official MCP client, connected to `orchestrator mcp`."""
    from mcp import Client, StdioServerParameters

    async def talk():
        server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp"], env=dict(os.environ))
        async with Client(server) as client:
            return await conversation(client)

    return asyncio.run(talk())
