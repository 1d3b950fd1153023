"""The pool of slots: no workspace sees what another left, and each costs only what changed."""

import asyncio
import time
from pathlib import Path

import pytest
from support.projects import PROJECTS
from support.repos import (
    PATIENCE,
    SANDBOX_MODES,
    changed,
    check,
    commit,
    make_repo,
    needs_sandbox,
    repo_task,
    sh,
    with_workspaces,
    work,
    write,
)
from support.scripted import run_one

from orchestrator.git import clones
from orchestrator.model.errors import SetupError, UnusableWork
from orchestrator.model.task import TaskSpec

SHOW = """find . ../* -path '*/.git' -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort
git status --short; git stash list; git log --all --format=%s; git config --get alias.x; ls -A .. $GOCACHE
python3 -S -c 'import os; print([os.listxattr(each) for each in ("..", ".", "d", "a")])'"""
LEFTOVERS = [
    "echo x > new; mkdir -p empty build/deep d/__pycache__; touch build/deep/a x.log d/__pycache__/b.pyc",
    "cp -p a ../a; echo 9 > a; touch -r ../a a",
    "chmod 0 a; chmod 500 d; mkfifo pipe; ln d/b ../hard; chmod 700 .",
    "mv d e; ln -s e d; rm a; mkdir a; git init -q e",
    "git config alias.x y; echo 9 > a; git stash -q; git commit -qm mine --allow-empty; git branch kept",
    "cp -p deps/x ../x; echo 9 > deps/x; touch -r ../x deps/x; mkdir deps/.cache; rm deps/y",
    "echo 9 > node_modules/m; touch node_modules/more",
    "rm -r deps node_modules; ln -s d deps",
    'mkdir -p "$GOCACHE"; touch "$GOCACHE/poison"',
    """python3 -S -c 'import os; [os.setxattr(each, "user.x", b"") for each in ("..", ".", "d", "a")]'""",
    """python3 -S -c 'import os; [(os.mkdir("deep"), os.chdir("deep")) for _ in range(1500)]'""",
    # A default access list, which would give new files other modes.
    """python3 -S -c 'import os; os.setxattr("d", "system.posix_acl_default", bytes.fromhex("02000000"
        "01000700ffffffff" "04000000ffffffff" "20000000ffffffff"))'""",
    "cd ..; mv work moved; ln -s moved work",
]


@pytest.fixture
def repo(tmp_path):
    ignored = "build\n*.log\ndeps\nnode_modules\n"
    write(tmp_path / "repo", {"deps/x": "1\n", "deps/y": "2\n"})
    return make_repo(tmp_path / "repo", {"a": "1\n", "d/b": "2\n", "d/c": "3\n", ".gitignore": ignored})


async def output(workspaces, task, command, artifact=None, sandbox="off", **options):
    async with workspaces.open(task, artifact, sandbox=sandbox, **options) as workspace:
        return (await workspace.run(command, timeout=PATIENCE)).stdout


def test_no_attempt_sees_anything_that_another_left(repo):
    task = repo_task(repo, link=["deps"], setup=["mkdir node_modules; echo 1 > node_modules/m"])

    async def use(workspaces):
        clean = await output(workspaces, task, SHOW)
        assert "./deps/x" in clean and "./node_modules/m" in clean
        for script in LEFTOVERS:
            assert await output(workspaces, task, f"set -e; {script}", mending=True) == ""
            assert await output(workspaces, task, SHOW) == clean, script
        return clean

    assert with_workspaces(use) == check(task, SHOW, sandbox="off").stdout


@pytest.mark.parametrize("in_repository", [True, False])
def test_work_in_folders_past_the_limit_is_unusable(repo, in_repository):
    task = repo_task(repo) if in_repository else TaskSpec(id="t", prompt="Do it.")
    assert work(task, f"mkdir -p {'e/' * 200}; echo 1 > {'e/' * 200}f").kind != "text"
    with pytest.raises(UnusableWork, match="over 200 deep"):
        work(task, f"mkdir -p {'e/' * 1500}; echo 1 > {'e/' * 1500}f")
    for name, depth in (("n" * 200, 30), ("e", 3000)):
        steps = f'[(os.mkdir("{name}"), os.chdir("{name}")) for _ in range({depth})]; open("f", "w")'
        with pytest.raises(UnusableWork, match="over 3,000 bytes"):
            work(task, f"python3 -S -c 'import os; {steps}'")


def test_a_slot_that_changed_between_processes_is_put_right(repo):
    task = repo_task(repo)
    sh(check(task, "pwd").stdout.strip(), "echo 9 > a; rm d/b; touch x.log")
    assert check(task, "cat a d/b; ls").stdout == "1\n2\na\nd\n"


@pytest.mark.parametrize("cache_home", ["", "relative", "{}/.cache"])
def test_no_folder_on_the_way_to_a_workspace_starts_with_a_dot(repo, monkeypatch, cache_home):
    monkeypatch.setenv("XDG_CACHE_HOME", cache_home.format(Path.home()))
    assert "/." not in check(repo_task(repo), "pwd -P").stdout


def test_prune_frees_slots_whose_clone_is_gone_and_nothing_of_the_users(repo):
    slot = Path(check(repo_task(repo), "pwd").stdout.strip())
    sh(Path.home(), "rm -r .cache; mkdir orchestrator-workspaces/mine; touch -t 200101010000 */mine")
    assert clones.prune(Path.cwd()) > 0 and not slot.exists()
    assert [path.name for path in Path.home().glob("orchestrator-workspaces/*")] == ["mine"]


def test_a_file_in_the_place_of_the_slots_is_named_with_the_cure(repo):
    write(Path.home(), {"orchestrator-workspaces": "mine"})
    with pytest.raises(SetupError, match=r"in .*orchestrator-workspaces\. Set XDG_CACHE_HOME"):
        check(repo_task(repo), "true")


@needs_sandbox
def test_a_sandboxed_check_cannot_read_another_slot(repo):
    async def use(workspaces):
        async with workspaces.open(repo_task(repo)) as other:
            return await output(workspaces, other.task, f"cat {other.path}/a", sandbox="required")

    assert "No such file" in with_workspaces(use)


def test_only_what_changed_is_written_again_even_for_another_commit(repo):
    first, stamp = repo_task(repo), "stat -c '%i %z' .gitignore deps/x"
    before = check(repo_task(repo, link=["deps"]), stamp).stdout
    work(first, "echo 9 > a")
    sh(repo, "git rm -qr d a; mkdir a")
    commit(repo, {"a/in": "4\n", "d": "5\n"})
    assert check(repo_task(repo, link=["deps"]), f"{stamp}; cat a/in d").stdout == f"{before}4\n5\n"
    assert check(first, "cat a d/*; git status --short").stdout == "1\n2\n3\n"


def test_work_that_was_only_read_is_gone_afterwards(repo):
    task = repo_task(repo)
    artifact = work(task, "rm -r a d; mkdir -p a n/m; echo 9 | tee a/in d n/m/o")

    async def use(workspaces):
        clean = await output(workspaces, task, SHOW)
        async with workspaces.open(task, artifact, reading=True) as workspace:
            assert await workspace.names() == [".gitignore", "a/in", "d", "n/m/o"]
        assert await output(workspaces, task, SHOW) == clean
        await output(workspaces, task, "touch judge.log; echo 9 > .gitignore", artifact, reading=True)
        assert await output(workspaces, task, SHOW) == clean

    with_workspaces(use)


def test_an_edit_that_keeps_size_and_time_is_in_the_patch(repo):
    task = repo_task(repo)
    assert changed(task, work(task, LEFTOVERS[1])) == {"a": b"9\n"}


def test_a_python_worker_that_outlives_its_time_writes_into_no_later_workspace(repo):
    folders = []

    def worker(request):
        folders.append(request.workspace)
        time.sleep(2 if request.attempt == 1 else 0)
        write(request.workspace, {"new": "1"} if request.attempt == 2 else {})

    ladder = [{"worker": {"use": worker, "timeout": 0.2}}, {"worker": worker}]
    run_one({"ladder": ladder, "judge": "none"}, repo=str(repo), checks=["test -e new"])
    assert len(set(folders)) == 2


@pytest.mark.parametrize("mode", SANDBOX_MODES)
def test_caches_are_shared_only_by_what_met_no_work(repo, mode):
    task, fill = repo_task(repo), "mkdir -p $UV_CACHE_DIR; cd $UV_CACHE_DIR; echo {0} | tee {0} common"
    artifact = work(task, "touch new")

    async def use(workspaces):
        await output(workspaces, task, fill.format("baseline"), sandbox=mode)
        await output(workspaces, task, fill.format("check"), artifact, mode)
        await output(workspaces, task, fill.format("worker"), sandbox=mode, mending=True)
        async with workspaces.open(task, sandbox=mode) as workspace:
            workspace.write("hidden_test", b"secret")
            await workspace.run(fill.format("hidden"), timeout=PATIENCE)

    async def look(workspaces):
        command = "cd $UV_CACHE_DIR; ls; cat common"
        return await asyncio.gather(*(output(workspaces, task, command, artifact, mode) for _ in "ab"))

    with_workspaces(use)
    assert with_workspaces(look) == ["baseline\ncommon\nbaseline\n"] * 2


@pytest.mark.toolchains
def test_cargo_compiles_only_the_change_and_never_runs_another_attempts_binary():
    project = PROJECTS["cargo"]
    files = {"Cargo.toml": f'{project.files["Cargo.toml"]}[dependencies]\nbase = {{path = "base"}}\n'}
    files |= {"base/Cargo.toml": '[package]\nname = "base"\nversion = "0.1.0"\n', "base/src/lib.rs": ""}
    task, command = TaskSpec(id="t", prompt="p", repo=project.repo(files)), "cargo test --offline --lib"
    assert "Compiling base" in check(task, command).stdout
    fixed = check(task, command, work(task, "sed -i 's/a - b/a + b/' src/lib.rs"))
    other = check(task, command, work(task, "echo >> src/lib.rs"))
    assert (fixed.code, other.code) == (0, 101)
    assert "Compiling calc" in other.stdout and "Compiling base" not in other.stdout
    given = task.model_copy(update={"files": {name: text.encode() for name, text in project.fix.items()}})
    assert (check(given, command).code, check(task, command).code) == (0, 101)


@pytest.mark.toolchains
def test_go_compiles_only_the_change():
    files = {"go.mod": "module m\ngo 1.21\n", "one/a.go": "package one\n", "two/a.go": "package two\n"}
    task = repo_task(make_repo(Path("go").absolute(), files))
    assert set(check(task, "go build -v ./...").stdout.split()) == {"m/one", "m/two"}
    assert check(task, "go build -v ./...", work(task, "echo 'var X = 1' >> two/a.go")).stdout == "m/two\n"
