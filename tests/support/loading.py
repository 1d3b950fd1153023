"""Writes users' files in the current folder, and loads them."""

import textwrap
from pathlib import Path

import pytest

from orchestrator.loading.task_list import load
from orchestrator.model.errors import InputError


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
    )
    return path


def loaded(source, name="tasks.yaml", **options):
    """`source` is the content of a task file, or a list of sources."""
    sources = source if isinstance(source, list) else [write(name, source)]
    return list(load(sources, root=Path.cwd(), **options))


def tasks(source, name="tasks.yaml", **options):
    return [each.task for each in loaded(source, name, **options)]


def ids(source, name="tasks.yaml", **options):
    return [task.id for task in tasks(source, name, **options)]


def faults(source, name="tasks.yaml", **options):
    with pytest.raises(InputError) as caught:
        loaded(source, name, **options)
    return list(caught.value.problems)


def workflow(text, name="flow.yaml", **options):
    return loaded([{"prompt": "x"}], workflow=write(name, text), **options)[0].workflow


def workflow_faults(text, name="flow.yaml", **options):
    return faults([{"prompt": "x"}], workflow=write(name, text), **options)
