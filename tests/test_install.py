"""The package as users get it: from a wheel, and from a git URL."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import orchestrator

PROJECT = Path(__file__).parents[1]
SHIPPED = ("orchestrator", "configs", "workflows", "pyproject.toml", "README.md", ".gitignore")


def test_every_public_name_can_be_imported():
    assert [getattr(orchestrator, name).__name__ for name in orchestrator.__all__] == orchestrator.__all__


@pytest.mark.parametrize("start", ["import orchestrator.__main__", "from orchestrator import Orchestrator"])
def test_windows_is_sent_to_wsl(start):
    program = f"import sys; sys.modules['fcntl'] = None; {start}"
    done = subprocess.run([sys.executable, "-c", program, "doctor"], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.endswith("inside WSL.\n")
    assert "Traceback" not in done.stderr or "Orchestrator" in start


@pytest.fixture
def shell(tmp_path, installer_environment):
    def shell(*command, cwd=tmp_path):
        done = subprocess.run(
            command, cwd=cwd, env=os.environ | installer_environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return shell


@pytest.mark.packaging
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_the_demo_runs_in_an_empty_folder(form, tmp_path, shell):
    source, empty = tmp_path / "source", tmp_path / "empty"
    source.mkdir()
    empty.mkdir()
    shell("cp", "-R", *(PROJECT / name for name in SHIPPED), source)
    if form == "wheel":
        shell(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source)
        [target] = tmp_path.glob("*.whl")
    else:
        shell("sh", "-c", "git init -q && git add . && git commit -qm source", cwd=source)
        target = f"git+{source.as_uri()}"
    shell(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = (sys.executable, "-m", "pip", "--python", "venv/bin/python")
    shell(*pip, "install", "--no-compile", "-c", PROJECT / "constraints.txt", target)
    shutil.rmtree(source)
    assert "3 accepted, 1 handoff" in shell(tmp_path / "venv/bin/orchestrator", "demo", cwd=empty)
    missing = subprocess.run([tmp_path / "venv/bin/orchestrator", "ui"], capture_output=True, text=True)
    assert missing.returncode == 2 and "[web]" in missing.stderr


IMPORT_ALL = """import importlib, pkgutil, orchestrator
for module in pkgutil.walk_packages(orchestrator.__path__, "orchestrator."):
    if "toolchains.hooks" not in module.name and "__main__" not in module.name:
        importlib.import_module(module.name)
"""


@pytest.mark.packaging
def test_the_lowest_versions_that_are_allowed_install_together_and_work(tmp_path, shell):
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = {name: needs for name, needs in project["optional-dependencies"].items() if name != "dev"}
    needs = [*project["dependencies"], *(need for each in extras.values() for need in each)]
    lowest = [re.sub(r">=([^,]+).*", r"==\1", need) for need in needs]
    shell(sys.executable, "-m", "venv", "--without-pip", "venv")
    shell(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "venv/bin/python",
        "install",
        "--no-compile",
        PROJECT,
        *lowest,
    )
    shell("venv/bin/python", "-c", IMPORT_ALL)
    assert '"properties"' in shell("venv/bin/orchestrator", "schema")
    assert "3 accepted, 1 handoff" in shell("venv/bin/orchestrator", "demo")
