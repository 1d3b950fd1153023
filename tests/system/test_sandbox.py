import os
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.repos import (
    PATIENCE,
    SANDBOX_MODES,
    check,
    fingerprint,
    inside,
    make_repo,
    needs_sandbox,
    repo_task,
    with_workspaces,
    work,
    write,
)

from orchestrator.model.errors import SetupError
from orchestrator.model.task import CheckSpec, TaskSpec
from orchestrator.system import sandbox
from orchestrator.system.files import fewest
from orchestrator.system.sandbox import confine, sandbox_problem

TASK = TaskSpec(id="a/1", prompt="p")
FINDER = """
import importlib.util, sys
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {origin!r}) if name == "pkg" else None
sys.meta_path.append(Finder)
"""


def make_venv(path):
    venv.create(path, symlinks=True)
    return next(path.glob("lib/*/site-packages"))


@needs_sandbox
def test_only_the_workspace_and_what_is_named_can_be_written(tmp_path):
    (tmp_path / "reports").mkdir()
    script = f"touch here $TMPDIR/a {tmp_path}/reports/b && echo fine; touch {tmp_path}/c $HOME/d"
    done = check(TASK, script, writable=[tmp_path / "reports"])
    assert done.stdout.startswith("fine") and done.stdout.count("Read-only file system") == 2
    assert list(fingerprint(tmp_path)) == [tmp_path / "reports/b"]


@pytest.mark.parametrize("mode", SANDBOX_MODES)
def test_credential_files_and_the_store_are_hidden_only_by_the_sandbox(tmp_path, mode):
    write(Path.home(), {".ssh/id": "S", ".netrc": "S", ".npmrc": "S", "notes": "N"})
    write(tmp_path, {".orchestrator/journal": "S", ".env": "S"})
    script = (
        f"cd; cat .ssh/id .netrc .npmrc {tmp_path}/.orchestrator/journal {tmp_path}/.env notes 2>/dev/null"
    )
    done = check(TASK, script, store=tmp_path / ".orchestrator", sandbox=mode)
    assert done.stdout == ("SSSSSN" if mode == "off" else "N")


@needs_sandbox
def test_other_workspaces_are_hidden_but_git_history_is_not(tmp_path):
    task = repo_task(make_repo(tmp_path / "repo", {"a": "1"}))

    async def both(workspaces):
        async with workspaces.open(task) as one, workspaces.open(task) as other:
            script = f"test ! -e {other.path} && test ! -e {one.start.repository.folder} && git show HEAD:a"
            return await one.run(script, timeout=PATIENCE)

    assert with_workspaces(both).stdout == "1"


@needs_sandbox
@pytest.mark.parametrize("network", [False, True])
def test_the_network_must_be_asked_for(network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f'python -c "import socket; socket.create_connection({server.getsockname()})"'
        assert (check(TASK, script, network=network).code == 0) is network


@pytest.mark.parametrize("mode", SANDBOX_MODES)
def test_a_check_gets_only_the_credentials_it_names_and_they_are_masked(monkeypatch, mode):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-model-key")
    monkeypatch.setenv("DB_PASSWORD", "dummy-database-key")
    script = 'echo "[$OPENAI_API_KEY] $DB_PASSWORD $EXTRA" >&2'
    done = check(TASK, script, sandbox=mode, passed=["DB_PASSWORD"], env={"EXTRA": "x"})
    assert done.stdout == "[] ${DB_PASSWORD} x\n"


@pytest.mark.parametrize("mode", SANDBOX_MODES)
def test_a_script_beside_the_task_file_can_be_run(tmp_path, mode):
    write(tmp_path, {"tasks/check.sh": 'echo "$ORCHESTRATOR_TASK"'})
    task = TASK.model_copy(update={"dir": "tasks"})
    assert check(task, 'sh "$ORCHESTRATOR_TASK_DIR/check.sh"', sandbox=mode).stdout == "a/1\n"


@pytest.mark.parametrize("mode", SANDBOX_MODES)
def test_a_venv_on_the_path_works_from_the_temporary_folder(tmp_path_factory, monkeypatch, mode):
    folder = tmp_path_factory.mktemp("venv")
    write(make_venv(folder), {"only_here.py": "print('found')"})
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    assert check(TASK, "python -m only_here", sandbox=mode).stdout == "found\n"


def test_python_falls_back_to_our_own(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert check(TASK, "python -c 'import sys; print(sys.prefix)'").stdout == f"{sys.prefix}\n"


def confined(line, cwd, **paths):
    words = confine(["sh", "-c", line], cwd=cwd, env=os.environ, network=False, **paths)
    return subprocess.run(words, cwd=cwd, capture_output=True, text=True).stdout


@needs_sandbox
def test_of_nested_paths_the_inner_one_decides_even_behind_a_link(tmp_path):
    write(tmp_path, {"a/secret": "1", "a/open/seen": "2", "a/open/secret": "3", "w/fixed": "4"})
    (tmp_path / "a/link").symlink_to("open")
    paths = {
        "hidden": [tmp_path / "a", tmp_path / "a/open/secret"],
        "readable": [tmp_path / "a/link", tmp_path / "w/fixed"],
    }
    line = "echo 5 > fixed; echo 6 > new; cat ../a/secret ../a/link/seen ../a/link/secret fixed new"
    assert confined(line, tmp_path / "w", **paths) == "246\n"


@needs_sandbox
def test_a_hidden_home_folder_keeps_its_settings_and_programs(tmp_path, monkeypatch):
    write(
        Path.home(),
        {"task.yaml": "1", "checks/a.py": "2", ".gitconfig": "3", "conda/bin/a": "", "conda/lib": "4"},
    )
    monkeypatch.setenv("PATH", f"{Path.home()}/conda/bin:{os.environ['PATH']}")
    (tmp_path / "w").mkdir()
    line = "cd; cat task.yaml checks/a.py .gitconfig conda/lib"
    assert confined(line, tmp_path / "w", hidden=[Path.home(), Path("/")]) == "34"


@pytest.mark.parametrize(
    ("system", "said", "in_container", "cure"),
    [
        ("linux", "loopback: Failed RTM_NEWADDR: Operation not permitted", False, "apparmor_parser"),
        ("linux", "No permissions to create new namespace", True, "container forbids"),
        ("darwin", "sandbox_apply: Operation not permitted", False, "do not nest"),
    ],
)
def test_a_sandbox_that_does_not_work_says_why_and_what_cures_it(
    tmp_path, monkeypatch, system, said, in_container, cure
):
    for program in (tmp_path / "bwrap", tmp_path / "sandbox-exec"):
        program.write_text(f"#!/bin/sh\necho '{said}' >&2; exit 1\n")
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(sandbox, "CONTAINER_MARKS", [tmp_path] if in_container else [])
    assert said in sandbox_problem() and cure in sandbox_problem()


def test_without_bubblewrap_auto_goes_ahead_and_required_pauses(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")

    async def sandboxed(workspace):
        return workspace.sandboxed

    assert "bubblewrap" in sandbox_problem() and not inside(TASK, sandboxed)
    with pytest.raises(SetupError, match="sandbox: required"):
        check(TASK, "true", sandbox="required")


@pytest.mark.parametrize("mode", SANDBOX_MODES)
@pytest.mark.parametrize("layout", ["", "src/"])
@pytest.mark.parametrize("kind", ["pth", "finder"])
def test_tests_import_the_workspace_and_not_an_editable_install(tmp_path, mode, layout, kind):
    code = {f"{layout}pkg/__init__.py": "", f"{layout}pkg/a.py": "print('old')", f"{layout}pkg/b.py": ""}
    repo = make_repo(
        tmp_path / "repo", {**code, ".gitignore": ".venv/\n", "tests/t.py": "import pkg.a, pkg.b"}
    )
    site = make_venv(repo / ".venv")
    finder = FINDER.format(origin=f"{repo}/{layout}pkg/__init__.py")
    installed = {
        "pth": {"pkg.pth": f"{repo}/{layout}"},
        "finder": {"pkg.pth": "import __editable___pkg_finder", "__editable___pkg_finder.py": finder},
    }
    # Debian's standard library has a sitecustomize too, which would be found first.
    ahead = f"import os, sys; sys.path.insert(sys.path.index(os.path.dirname(os.__file__)), {str(site)!r})"
    write(site, {**installed[kind], "ahead.pth": ahead, "sitecustomize.py": "print('site')"})
    task, before = repo_task(repo, link=[".venv"]), fingerprint(repo)
    artifact = work(task, f"echo \"print('new')\" > {layout}pkg/a.py; rm {layout}pkg/b.py")
    output = check(task, "python tests/t.py", artifact, sandbox=mode).stdout
    assert {"site", "new"} <= set(output.splitlines()) and "No module named 'pkg.b'" in output
    assert fingerprint(repo) == before


@needs_sandbox
def test_writing_to_a_link_leaves_the_checkout_alone(tmp_path):
    repo = make_repo(tmp_path / "repo", {".gitignore": "data/\n.env\n"})
    write(repo, {"data/big": "kept ", ".env": "asked for"})
    task, before = repo_task(repo, link=["data", ".env"]), fingerprint(repo)
    done = check(task, "cat data/big .env; echo x > data/big")
    assert done.stdout.startswith("kept asked for")
    assert fingerprint(repo) == before


def test_a_python_that_came_with_the_work_is_never_used(tmp_path):
    task = repo_task(make_repo(tmp_path / "repo", {"a": "1"}))
    fake = "git init -q venv; cd venv; mkdir bin; touch pyvenv.cfg; echo : > bin/python; chmod +x bin/*"
    assert check(task, "python -c 'print(1)'", work(task, fake)).stdout == "1\n"


@needs_sandbox
@pytest.mark.parametrize("litter", [0, 5000])
@pytest.mark.parametrize("folder", ["", "lib/"])
def test_a_check_reads_no_later_history_and_only_the_ignored_files_that_were_lent(tmp_path, litter, folder):
    repo = make_repo(tmp_path / "repo", {".gitignore": "*.own\n*.o\nprivate/\n", "lib/a": "", "api/a": ""})
    secrets = ["a.own", "api/b.own", "lib/c.own", "private/deep/d"]
    write(repo, dict.fromkeys(secrets, "secret") | {"lent.own": "lent ", "private/named": "named"})
    write(repo, {f"{folder}{number}.o": "" for number in range(litter)})
    line = f"cat lent.own {repo}/private/named; cd {repo}; cat {' '.join(secrets)} .git/HEAD 2>/dev/null"
    task = repo_task(repo, link=["lent.own"], checks=[CheckSpec(name="c", run=line)])
    assert check(task, line).stdout == "lent named"


@needs_sandbox
def test_a_hidden_file_reads_as_an_empty_one():
    write(Path.home(), {".npmrc": "token"})
    done = check(TASK, "test -f ~/.npmrc && cat ~/.npmrc")
    assert (done.code, done.stdout) == (0, "")


@given(st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map(tuple)), st.integers(1, 9))
def test_fewer_paths_still_cover_every_one(names, most):
    paths = {Path("/top", *parts) for parts in names}
    kept = fewest(paths, most)
    assert len(kept) <= most and all(any(map(path.is_relative_to, kept)) for path in paths)
    assert all(path.is_relative_to("/top") for path in kept) and (kept == paths or len(paths) > most)


@pytest.mark.parametrize("target", ["../../shared/pkg", "{top}/shared/pkg", "../../alias"])
def test_nothing_is_written_through_a_link_out_of_a_lent_folder(tmp_path, target):
    repo = make_repo(tmp_path / "repo", {".gitignore": "node_modules\n"})
    write(tmp_path, {"shared/pkg/a": "1", "shared/node_modules/dep": "2", "far/b": "3"})
    (repo / "node_modules").mkdir()
    (repo / "node_modules/pkg").symlink_to(target.format(top=tmp_path))
    (tmp_path / "alias").symlink_to("shared/pkg")
    (tmp_path / "shared/pkg/far").symlink_to("../../far")
    (tmp_path / "shared/pkg/absent").symlink_to("../../far/absent")
    task = repo_task(repo, link=["node_modules"])
    line = "cd -P node_modules/pkg; cat a ../node_modules/dep far/b; echo x | tee a far/b absent >/dev/null"
    for first in "14":  # the second workspace starts from the first one's copies
        write(tmp_path, {"shared/pkg/a": first})
        before = fingerprint(tmp_path)
        assert check(task, line, sandbox="off").stdout == f"{first}23"
        assert fingerprint(tmp_path) == before
