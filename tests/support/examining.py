"""Tier 1 on real workspaces, without the loop."""

import asyncio
import subprocess
from pathlib import Path

from orchestrator.gate.gate import Gate
from orchestrator.git.checkout import pin
from orchestrator.loading.workflows import load_workflow
from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.model.workflow import RulesSpec
from orchestrator.toolchains.junit import JUnitReader
from orchestrator.toolchains.report import Results
from orchestrator.workspace.workspaces import Workspaces

PYTEST = "python -m pytest -q"
RIGHT = "def double(x):\n    return 2 * x\n"
WRONG = "def double(x):\n    return x\n"
TESTS = """from calc import double

def test_zero():
    assert double(0) == 0

def test_two():
    assert double(2) == 4
"""


def encoded(files):
    return {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}


def change(path, before="old", after="new"):
    return FileChange(path, *(side if side is None else side.encode() for side in (before, after)))


def check(run, name="check", files=None, **keys):
    return CheckSpec(name=name, run=run, files=encoded(files or {}), **keys)


def task(*checks, files=None, prompt="Do it.", **keys):
    specs = tuple(check(each) if isinstance(each, str) else each for each in checks)
    return TaskSpec(id="t", prompt=prompt, checks=specs, files=encoded(files or {}), **keys)


def workflow(sandbox="auto", **rules):
    """The shipped defaults, with no judge."""
    standard = load_workflow("standard", root=Path.cwd())
    merged = RulesSpec.model_validate(standard.rules.model_dump() | rules)
    return standard.replace(judge=None, sandbox=sandbox, rules=merged)


def write(folder, files):
    """None deletes a file."""
    for name, data in encoded(files).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if data is None else path.write_bytes(data)


def commit(folder, files):
    write(folder, files)
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


def repository(files):
    commit(Path("project"), files)
    return pin("project", "HEAD", Path.cwd())[0]


def examining(steps, functions=None):
    """Runs `steps(gate, workspaces)`."""

    async def main():
        workspaces = Workspaces(Path.cwd(), None)
        try:
            return await steps(Gate(workspaces, Path.cwd(), functions), workspaces)
        finally:
            await workspaces.aclose()

    return asyncio.run(main())


def baseline(spec, flow=None):
    return examining(lambda gate, _: gate.baseline(spec, flow or workflow()))


def examine(spec, work, flow=None, calls=None, functions=None, method="examine"):
    """`work` is a reply, or the files that a worker wrote."""
    flow = flow or workflow()

    async def steps(gate, workspaces):
        before = await gate.baseline(spec, flow)
        if isinstance(work, str):
            artifact = Artifact.of_text(work, calls)
        else:
            async with workspaces.open(spec) as workspace:
                write(workspace.path, work)
                artifact = await workspace.snapshot("Done.", tool_calls=calls)
        return await getattr(gate, method)(await gate.unpack(spec, flow, artifact, before))

    return examining(steps, functions)


def broken(evidence):
    return {violation.rule: violation.detail for violation in evidence.rules.violations}


def read_reports(documents, names=()):
    results = Results()
    for document in documents:
        JUnitReader(results, names=names).read(document)
    return results.report()
