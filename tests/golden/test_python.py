"""The public names, their fields and their signatures."""

import dataclasses
import inspect
from importlib import metadata
from pathlib import Path

from golden.kit import assert_kept, requires, restore_format_1
from pydantic import BaseModel

import orchestrator
from orchestrator import Orchestrator

PLAIN = (type(None), bool, int, float, str, bytes)


def default_facts(subject, value):
    if isinstance(value, tuple | list | dict) and not value:
        yield f"{subject} defaults to empty"
    elif type(value) in PLAIN or (isinstance(value, tuple) and all(type(each) in PLAIN for each in value)):
        yield f"{subject} defaults to {float(value) if type(value) is int else value!r}"


def signature_facts(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'blocking'}"
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield requires(name, (each.name for each in named if each.default is each.empty))
    for position, each in enumerate(parameters):
        subject = f"{name}({each.name})"
        if each.kind is each.VAR_POSITIONAL:
            yield f"{name} takes any number from position {position}"
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{subject} is at position {position}"
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{subject} is a keyword"
        yield from default_facts(subject, each.default)


def field_names(kind):
    if issubclass(kind, BaseModel):
        return list(kind.model_fields)
    return [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []


def class_facts(name, kind):
    yield name
    yield from (f"{name}.{field}" for field in field_names(kind) if not field.startswith("_"))
    if issubclass(kind, Exception):
        bases = (base.__name__ for base in kind.__mro__[1:])
        yield from (f"{name} extends {base}" for base in bases if base != "object")
    elif issubclass(kind, BaseModel) and name in ("Task", "Check", "Workflow", "Reply", "Usage"):
        keys = {field.alias or key: field for key, field in kind.model_fields.items()}
        yield requires(name, (key for key, field in keys.items() if field.is_required()))
        for key, field in keys.items():
            yield f"{name}({key}) is a keyword"
            if not field.is_required():
                yield from default_facts(f"{name}({key})", field.get_default(call_default_factory=True))


def test_the_public_names_keep_their_fields():
    names = {name: getattr(orchestrator, name) for name in orchestrator.__all__}
    classes = {name: kind for name, kind in names.items() if inspect.isclass(kind)}
    assert_kept("python-names", (fact for each in classes.items() for fact in class_facts(*each)))


def test_the_methods_keep_their_signatures():
    facts = [*signature_facts("Orchestrator", Orchestrator)]
    for name, method in inspect.getmembers(Orchestrator, inspect.isroutine):
        if not name.startswith("_"):
            facts += signature_facts(name, method)
    assert_kept("python-methods", facts)
    assert all(hasattr(Orchestrator, f"__{name}__") for name in ("enter", "exit", "aenter", "aexit"))


def attributes(path, value):
    """The fields of a result, and of the results inside it."""
    yield path
    if isinstance(value, list | tuple):
        for item in value:
            yield from attributes(f"{path}[]", item)
    for name in field_names(type(value)):
        if not name.startswith("_"):
            yield from attributes(f"{path}.{name}", getattr(value, name))


def test_results_keep_their_fields():
    restore_format_1()
    with Orchestrator() as o:
        run, log = o.status(), o.log("approved")
        results = {
            "status": run,
            "log": [log, o.log("accepted")],
            "runs": list(o.runs()),
            "inbox": o.inbox(),
            "tasks": o.tasks(run.run),
            "stats": o.stats(),
            "pending": o.pending(),
            "exhibit": o.exhibit("accepted"),
            "calibrate": o.calibrate(),
            "plan": o.plan(Path("first.yaml")),
        }
        assert not run.accepted and o.log("accepted").history[0].grade.passed
        assert log.ref == f"{run.run}/approved" and o.status(run).run == run.run
        assert all(each.to_json() for each in (run, run.tasks[0], log))
    assert_kept("python-results", (fact for each in results.items() for fact in attributes(*each)))


def test_installed_scripts_find_their_entry_point():
    script = metadata.EntryPoint("orchestrator", "orchestrator.cli:main", "console_scripts")
    assert callable(script.load())
