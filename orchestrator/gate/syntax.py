"""Parses a worker's JSON and YAML within limits."""

import json
from typing import Any, NoReturn

MAX_DEPTH = 200
MAX_YAML_NODES = 1_000_000
"""Counted with aliases expanded, so a small file cannot stand for an endless one."""


def parse_json(source: bytes) -> Any:
    try:
        return json.loads(source, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg} (line {error.lineno}, column {error.colno})") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def scan_yaml(source: bytes) -> None:
    """Check YAML's syntax and size without loading it, so that custom tags such as `!Ref` are allowed."""
    import yaml

    total, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    try:
        for event in yaml.parse(source, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.AliasEvent):
                if event.anchor not in sizes:
                    raise ValueError(f"the alias *{event.anchor} has no finished anchor before it")
                total += sizes[event.anchor]
            elif isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = 1 + len(event.value) // MAX_DEPTH
                total += sizes[event.anchor]
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, total))
                total += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = opened.pop()
                sizes[anchor] = total - start
            if len(opened) > MAX_DEPTH or total > MAX_YAML_NODES:
                raise ValueError(f"it is over {MAX_DEPTH} levels deep, or over {MAX_YAML_NODES:,} values")
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<byte string>", ', "at ").split())) from error


def parse_yaml(source: bytes) -> Any:
    """One document, as the JSON data that it stands for: dates and keys become text."""
    import yaml

    scan_yaml(source)
    try:
        data = yaml.load(source, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return json.loads(json.dumps(data, default=str))
    except (yaml.YAMLError, RecursionError, TypeError, LookupError, AttributeError) as error:
        # PyYAML lets plain errors out for a value that does not fit its tag, such as `!!bool maybe`.
        raise ValueError(" ".join(str(error).split())) from error
