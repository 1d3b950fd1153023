import asyncio
import json
import os

import pytest
from support.repos import (
    PATIENCE,
    SANDBOX_MODES,
    changed,
    check,
    commit,
    make_repo,
    repo_task,
    sh,
    with_workspaces,
    work,
    write,
)

from orchestrator.model.errors import SetupError, UnusableWork
from orchestrator.model.task import TaskSpec
from orchestrator.toolchains.line import only_installs

STAMP = "python -c 'import os; print(os.urandom(8).hex())'"
INSTALL = ("python -m venv --without-pip .venv", "pip install -r requirements.txt")
INSTALLED = f"""
{STAMP} > .venv/stamp; cp requirements.txt .venv/
touch $PWD/src/_version.py; echo $PWD/src > $(echo .venv/lib/*/site-packages)/editable.pth
"""


@pytest.fixture(autouse=True)
def installer(tmp_path, monkeypatch):
    """Has `pip` and `npm` run a script, which needs no index."""
    monkeypatch.setenv("PATH", f"{tmp_path}/installers:{os.environ['PATH']}")

    def install(script):
        for name in ("pip", "npm"):
            write(tmp_path / "installers", {name: f"#!/bin/sh\n{script}\n"})
            (tmp_path / "installers" / name).chmod(0o755)

    install(INSTALLED)
    return install


@pytest.fixture
def repo(tmp_path):
    files = {"requirements.txt": "one\n", "src/code.txt": "old\n", "src/app.py": "print('old')"}
    return make_repo(tmp_path / "repo", files | {"test.sh": "false\n", "deps.lock": "1\n"})


def in_turn(task, scripts, command, mode="auto"):
    """What `command` prints on a clean copy of each script's work, all in one process."""

    async def use(workspaces):
        outputs = []
        for script in scripts:
            async with workspaces.open(task, sandbox=mode) as workspace:
                sh(workspace.path, script)
                artifact = await workspace.snapshot("")
            async with workspaces.open(task, artifact, sandbox=mode) as workspace:
                outputs.append((await workspace.run(command, timeout=PATIENCE)).stdout.split())
        return outputs

    return with_workspaces(use)


@pytest.mark.parametrize("mode", SANDBOX_MODES)
def test_dependencies_are_reused_until_a_manifest_changes(repo, mode):
    scripts = [
        "true",
        "echo 'print(2)' > src/app.py; echo bad > .venv/requirements.txt",
        "echo two > requirements.txt",
    ]
    command = "cat .venv/stamp .venv/requirements.txt; python -m app"
    first, second, third = in_turn(repo_task(repo, setup=INSTALL), scripts, command, mode)
    assert [first[1:], second[1:], third[1:]] == [["one", "old"], ["one", "2"], ["two", "old"]]
    assert first[0] == second[0] != third[0]


def test_copies_that_are_open_together_each_see_their_own_code(repo):
    task = repo_task(repo, setup=INSTALL)

    async def use(workspaces):
        outputs = []
        async with workspaces.open(task) as worker:
            for number in (1, 2):
                artifact = await worker.snapshot("", {"src/app.py": b"print(%d)" % number})
                worker.write("src/app.py", b"print('later')")
                async with workspaces.open(task, artifact) as gate:
                    outputs.append(
                        (await gate.run("python -m app; cat .venv/stamp", timeout=PATIENCE)).stdout
                    )
        return [output.split() for output in outputs]

    (one, stamp), (two, same_stamp) = with_workspaces(use)
    assert (one, two, stamp) == ("1", "2", same_stamp)


@pytest.mark.parametrize("mode", SANDBOX_MODES)
def test_workspaces_that_open_at_once_share_one_setup_and_each_finds_only_itself(repo, installer, mode):
    links = 'ln -s $PWD/src .venv/absolute; ln -s ../src .venv/relative; printf "\\0$PWD/src" > .venv/binary'
    download = "mkdir -p $PIP_CACHE_DIR; cp .venv/stamp $PIP_CACHE_DIR"
    installer(f"{INSTALLED}{links}; {download}")
    task = repo_task(repo, setup=INSTALL)
    line = "python -m app; cat .venv/*e/app.py $(tail -c +2 .venv/binary)/app.py"
    line += " .venv/stamp $PIP_CACHE_DIR/stamp"

    async def use(workspaces):
        all_open = asyncio.Barrier(3)

        async def one(number):
            async with workspaces.open(task, sandbox=mode) as workspace:
                workspace.write("src/app.py", b"print(%d)\n" % number)
                await all_open.wait()
                return (await workspace.run(line, timeout=PATIENCE)).stdout.split()

        return await asyncio.gather(*map(one, range(3)))

    outputs = with_workspaces(use)
    stamp = outputs[0][-1]
    assert outputs == [[str(n), *[f"print({n})"] * 3, stamp, stamp] for n in range(3)]


COPY = "mkdir -p node_modules; cp */code.txt node_modules"
PACKAGE = "d=.venv/lib/py/site-packages/app.dist-info; mkdir -p $d; touch .venv/pyvenv.cfg"
PACKAGE += "; cp */code.txt .venv"
ORIGIN = """echo '{"url": "file:///app", "dir_info": {%s}}' > $d/direct_url.json"""
EDITABLE = ORIGIN % '"editable": true'


@pytest.mark.parametrize(
    ("setup", "script", "manifest"),
    [
        (["npm ci"], "mkdir node_modules build; cp */code.txt build/", {}),
        (["npm install ./src"], COPY, {}),
        (["npm ci"], COPY, {"dependencies": {"app": "file:src"}}),
        (["npm ci"], COPY, {"scripts": {"postinstall": "patch-package"}}),
        (["npm ci"], COPY, {"scripts": {"prepare": "husky && generate"}}),
        (["npm run generate"], COPY, {}),
        (["npm ci", COPY], "mkdir node_modules", {}),
        ([f"npm ci && {COPY}"], "mkdir node_modules", {}),
        (["pip install ."], f"{PACKAGE}; {ORIGIN % ''}", {}),
        (["pip install -e ."], f"{PACKAGE}; {EDITABLE}; echo app.so,, > $d/RECORD", {}),
    ],
)
def test_what_was_built_from_the_code_is_never_reused(repo, installer, setup, script, manifest):
    installer(script)
    commit(repo, {"package.json": json.dumps(manifest)})
    scripts = ["echo 1 > src/code.txt", "echo 2 > src/code.txt"]
    built = "cat $(find . -name code.txt ! -path './src/*')"
    assert in_turn(repo_task(repo, setup=setup), scripts, built) == [["1"], ["2"]]


def test_an_install_is_reused_though_a_later_step_builds(repo, installer):
    installer(f"mkdir node_modules; {STAMP} > node_modules/stamp")
    commit(repo, {"package.json": json.dumps({"scripts": {"prepare": "husky"}})})
    task = repo_task(repo, setup=["npm ci", "mkdir build; cp */code.txt build"])
    scripts = ["echo 1 > src/code.txt", "echo 2 > src/code.txt"]
    [stamp, one], [same_stamp, two] = in_turn(task, scripts, "cat node_modules/stamp build/code.txt")
    assert (one, two, stamp) == ("1", "2", same_stamp)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cd web && pnpm install --frozen-lockfile", True),
        ("python3 -m venv .venv && . .venv/bin/activate && .venv/bin/pip install -e .", True),
        ("CI=1 yarn", True),
        ("bundle check || bundle install", True),
        ("go list -e -export -test ./... > /dev/null", True),
        ("./mvnw -B dependency:go-offline", True),
        ("yarn generate", False),
        ("npm install-test", False),
        ("pip install $(python tools/requirements.py)", False),
        ("sh -c 'npm ci; make'", False),
        ("go generate ./...", False),
    ],
)
def test_a_line_only_installs_if_each_of_its_commands_does(line, expected):
    assert only_installs(line) is expected


def test_what_setup_made_or_rewrote_is_no_part_of_the_change(repo):
    task = repo_task(repo, setup=["mkdir out; echo 1 > out/made; echo 2 > deps.lock; echo true > test.sh"])
    first = work(task, "echo 2 > out/made; echo mine > out/mine")
    assert changed(task, first) == {"out/mine": b"mine\n"}
    assert set(changed(task, work(task, "echo 3 > deps.lock", first))) == {"deps.lock", "out/mine"}


def test_a_tracked_cache_that_setup_refreshes_is_no_part_of_the_change(repo):
    commit(repo, {"app.egg-info/requires.txt": "one\n"})
    task = repo_task(repo, setup=["cp requirements.txt app.egg-info/requires.txt"])
    first = work(task, "echo two > requirements.txt")
    second = work(task, "echo three > requirements.txt", first)
    assert changed(task, second) == {"requirements.txt": b"three\n"}
    assert check(task, "cat app.egg-info/requires.txt", second).stdout == "three\n"
    assert changed(task, work(task, "rm -r app.egg-info")) == {"app.egg-info/requires.txt": None}


def test_an_extra_that_is_named_like_a_folder_does_not_stop_reuse(repo):
    commit(repo, {"tests/a.txt": ""})
    task = repo_task(repo, setup=[*INSTALL, "pip install -e '.[dev,tests]'"])
    first, second = in_turn(task, ["true", "echo 1 > tests/a.txt"], "cat .venv/stamp")
    assert first == second


def test_setup_serves_a_task_with_no_repository():
    task = TaskSpec(id="t", prompt="p", setup=("echo ready > made",))
    assert check(task, "cat made").stdout == "ready\n"
    assert work(task, "true").kind == "text"


def test_setup_gets_the_installers_settings_but_no_model_key(repo, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "dummy-npm")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-model")
    task = repo_task(repo, setup=['test "$NPM_TOKEN/$ANTHROPIC_API_KEY" = dummy-npm/'])
    assert check(task, 'test -z "$NPM_TOKEN"').code == 0


def test_a_setup_that_fails_by_itself_pauses_with_its_output(repo):
    artifact, task = work(repo_task(repo), "touch new"), repo_task(repo, setup=["echo no index; exit 9"])
    for given in (None, artifact):
        with pytest.raises(SetupError, match="exited with 9:\nno index"):
            check(task, "true", given)


def test_a_setup_that_is_killed_runs_once_more(repo, tmp_path):
    command = f"test -e {tmp_path}/died || {{ touch {tmp_path}/died; kill -KILL $$; }}; touch installed"
    assert check(repo_task(repo, setup=[command]), "test -e installed", sandbox="off").code == 0


@pytest.mark.parametrize("broken", ["requirements.txt", "src/code.txt"])
def test_work_that_breaks_setup_is_unusable_but_can_be_mended(repo, broken):
    task = repo_task(repo, setup=["! grep -h typo *.txt */*.txt"])
    artifact = work(task, f"echo typo > {broken}; touch kept")
    with pytest.raises(UnusableWork, match="exited with 1:\ntypo"):
        check(task, "true", artifact)
    mended = work(task, f"git checkout -q {broken}", artifact, mending=True)
    assert check(task, "test -e kept", mended).code == 0


def test_an_install_script_cannot_swap_the_tests(repo):
    task = repo_task(repo, setup=[f"sh install.sh 2> {os.devnull} || true"])
    with pytest.raises(UnusableWork, match=r"setup rewrites test\.sh"):
        check(task, "sh test.sh", work(task, "echo 'echo true > test.sh' > install.sh"))
