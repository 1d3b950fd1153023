"""The examples in the README and the docs run, and their links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from support.cli import PASS
from support.mock_api import MockApi

from orchestrator import Orchestrator
from orchestrator.cli.app import app

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
WORK = """
import re, unicodedata

def add(a, b):
    return a + b

def slugify(text):
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", letters.lower()))
"""
MENTIONED = {
    "reviews.csv": "order,review\n1,It broke.\n",
    "issues.json": '[{"number": 1, "title": "Crash", "body": "It crashes."}]',
}
"""The user's own files that the examples name."""


def examples(language):
    found = [(page, block) for page in PAGES for block in BLOCK.finditer(page.read_text())]
    return [
        pytest.param(block[2], id=f"{page.name}:{block.string.count(chr(10), 0, block.start()) + 1}")
        for page, block in found
        if block[1] == language
    ]


@pytest.fixture
def project():
    for name, text in {"README": "A project.", **MENTIONED}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    subprocess.run("git init -q && git add . && git commit -qm start", shell=True, check=True)


@pytest.fixture
def model():
    with MockApi(lambda seen: PASS if seen.is_judge else WORK) as api:
        yield os.environ | api.env


@pytest.mark.parametrize("example", examples("yaml"))
def test_a_yaml_example_is_a_valid_file(example, project):
    Path("example.yaml").write_text(example)
    assert Orchestrator().validate("example.yaml") or "prompt:" not in example


@pytest.mark.parametrize("example", examples("python"))
def test_a_python_example_runs(example, project, model):
    done = subprocess.run([sys.executable, "-c", example], env=model, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(task.state != "paused" for task in Orchestrator().inbox())


@pytest.mark.parametrize("example", examples("console"))
def test_a_console_example_prints_what_it_shows(example, model):
    """Lines that start with `$` are run. Each other line must appear, but for what `…` leaves out."""
    printed = ""
    for line in example.splitlines():
        if line.startswith("$ "):
            done = subprocess.run(line[2:], shell=True, env=model, input="", capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            printed = done.stdout
        else:
            assert all(piece.strip() in printed for piece in line.split("…")), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_that_a_page_shows_has_those_options(page):
    commands = typer.main.get_command(app).commands
    shown = re.findall(r"(?:^|`|\$ |bin/)orchestrator ([a-z]+)([^`#\n]*)", page.read_text(), re.M)
    for name, rest in shown:
        known = {option for parameter in commands[name].params for option in parameter.opts} | {"--help"}
        assert {word for word in shlex.split(rest) if word.startswith("--")} <= known, f"{name}{rest}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_diagram_is_the_machines_own():
    assert Orchestrator.graph() in (PROJECT / "docs/machine.mmd").read_text()
