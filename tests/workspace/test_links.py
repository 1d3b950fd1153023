"""What a workspace takes from the user's checkout, and what of it comes back."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.repos import (
    SANDBOX_MODES,
    changed,
    check,
    commit,
    fingerprint,
    git,
    make_repo,
    repo_task,
    sh,
    with_workspaces,
    work,
    write,
)

from orchestrator import Orchestrator, OrchestratorError
from orchestrator.git.checkout import pin
from orchestrator.model.errors import SetupError

NEW_CODE = "echo \"print('new')\" > src/app.py"


@pytest.fixture
def repo(tmp_path):
    files = {"src/app.py": "print('old')\n", ".gitignore": ".venv\nnode_modules\nlib/\n*.log\n.env*\n"}
    return make_repo(tmp_path / "repo", files)


def install(repo, editable=True):
    """A `.venv` that holds the project and its console script, as pip leaves them."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    [site] = repo.glob(".venv/lib/*/site-packages")
    origin = json.dumps({"url": repo.as_uri(), "dir_info": {"editable": editable}})
    write(site, {"app-1.dist-info/direct_url.json": origin, "app-1.dist-info/RECORD": "app.py,,\n"})
    write(site, {"app.pth": f"{repo}/src\n"} if editable else {"app.py": "print('old')\n"})
    write(repo, {".venv/bin/app": f"#!{repo}/.venv/bin/python -I\nimport app\n"})
    (repo / ".venv/bin/app").chmod(0o755)
    return site


def run(repo, script, checks=("true",), attempts=1, **keys):
    """The state of a task whose worker is `script`, and all that the user was told."""
    told, workflow = [], {"ladder": [{"worker": f"command:{script}", "attempts": attempts}], "judge": "none"}
    with Orchestrator(repo.parent / "store", on_progress=lambda each: told.append(each.message)) as o:
        task = {"id": "t", "prompt": "Change it.", "repo": str(repo), "checks": list(checks), **keys}
        state = o.run(task, workflow=workflow).tasks[0].state
        return state, "\n".join(told), o.log("t")


@pytest.mark.parametrize("mode", SANDBOX_MODES)
@pytest.mark.parametrize("editable", [True, False])
def test_a_console_script_runs_the_work_and_the_users_venv_stays_as_it_was(repo, mode, editable):
    install(repo, editable)
    task, before = repo_task(repo, link=[".venv"]), fingerprint(repo)
    meddle = 'python -c \'import site; open(site.getsitepackages()[0] + "/app.pth", "w")\''
    assert check(task, f"app; {meddle}", work(task, NEW_CODE), sandbox=mode).stdout == "new\n"
    assert check(task, "app", sandbox=mode).stdout == "old\n"
    assert fingerprint(repo) == before


def test_an_installed_copy_that_cannot_be_redirected_pauses(repo):
    write(install(repo, editable=False), {"app-1.dist-info/RECORD": "app.py,,\n_app.so,,\n"})
    with pytest.raises(SetupError, match="installed copy"):
        check(repo_task(repo, link=[".venv"]), "app")


@pytest.mark.parametrize("link", [[".venv"], []], ids=["linked", "only activated"])
def test_a_worker_runs_its_own_edit_in_a_copy_of_the_activated_venv(repo, tmp_path, monkeypatch, link):
    install(repo)
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin:{os.environ['PATH']}")
    before = fingerprint(repo)
    script = f"{NEW_CODE}; app > {tmp_path}/saw; rm $(command -v app)"
    assert run(repo, script, [{"run": "app", "expect": "new"}], link=link)[0] == "accepted"
    assert (tmp_path / "saw").read_text() == "new\n" and fingerprint(repo) == before


@pytest.mark.parametrize("mode", SANDBOX_MODES)
def test_tools_and_setup_can_write_in_a_lent_folder_whose_links_lead_to_the_work(repo, mode):
    sh(repo, "mkdir -p node_modules/.cache/tool; ln -s $PWD/src node_modules/own")
    task = repo_task(repo, link=["node_modules"], setup=["echo set > node_modules/up"])
    before, command = fingerprint(repo), "cd node_modules; touch .cache/tool/a own/b; cat up own/app.py"
    assert check(task, command, work(task, NEW_CODE), sandbox=mode).stdout == "set\nprint('new')\n"
    assert fingerprint(repo) == before


def test_worktreeinclude_lends_what_it_names_if_git_ignores_that(repo):
    commit(repo, {".worktreeinclude": ".env*\n!.env.prod\nnotes\nlib/made/\n"})
    write(repo, {".env": "a", ".env.prod": "b", "notes": "c", "lib/made/x": "d", "lib/other": "e"})
    task = repo_task(repo)
    assert check(task, "cat .env* notes lib/made/x lib/other 2> /dev/null").stdout == "ad"
    assert work(task, "true").empty


def test_a_checked_out_attempt_has_a_venv_of_its_own(repo, tmp_path):
    install(repo)
    task = repo_task(repo, link=[".venv"])
    artifact = work(task, NEW_CODE)
    with_workspaces(lambda workspaces: workspaces.export(task, artifact, tmp_path / "mend"))
    assert subprocess.check_output([tmp_path / "mend/.venv/bin/app"]) == b"new\n"


def test_litter_and_the_users_own_ignored_dot_files_stay_out_of_the_patch(repo):
    write(Path.home(), {".config/git/ignore": ".someagent/\n"})
    write(repo, {".git/info/exclude": ".notes\n"})
    script = """mkdir .claude .someagent; touch .claude/settings.local.json .claude/settings.json nohup.out
        touch .aider.chat.history.md .someagent/state .notes .editorconfig"""
    task = repo_task(repo)
    assert set(changed(task, work(task, script))) == {".claude/settings.json", ".editorconfig"}


def test_edits_that_no_patch_can_carry_are_named(repo):
    write(repo, {".env": "1", "node_modules/p/a.js": "1", "node_modules/q/a": "1", "node_modules/q/b": "1"})
    task = repo_task(repo, link=[".env", "node_modules"], setup=["echo 1 > made"])
    script = """echo 2 | tee .env made node_modules/p/a.js debug.log; rm node_modules/q/b
        mkdir -p src/lib src/__pycache__ node_modules/.cache
        touch src/lib/a src/__pycache__/b node_modules/.cache/c"""
    assert work(task, script).left_out == (
        ".env",
        "made",
        "node_modules/p/a.js",
        "node_modules/q/",
        "src/lib/a",
    )
    assert work(task, "mkdir lib; cd lib; touch $(seq 50)").left_out == ("lib/",)
    assert work(task, NEW_CODE).left_out == ()


def test_the_worker_and_the_user_are_told_of_an_ignored_file(repo, tmp_path):
    script = f"cat > {tmp_path}/prompt; {NEW_CODE}; mkdir src/lib; touch src/lib/a.py"
    state, told, log = run(repo, script, ["grep -q old src/app.py || test -e src/lib/a.py"], attempts=2)
    assert state == "handoff"
    for text in (told, "".join(log.notes), (tmp_path / "prompt").read_text()):
        assert "ignored by git" in text and "src/lib/a.py" in text


@pytest.mark.parametrize("link", [[], ["vendor/unit"]])
def test_a_submodule_is_there_and_an_edit_to_it_is_named(repo, tmp_path, link):
    add = "git -c protocol.file.allow=always submodule -q"
    make_repo(tmp_path / "inner", {"i": "inner\n"})
    sh(make_repo(tmp_path / "unit", {"u": "pinned\n"}), f"{add} add ../inner; git commit -qm inner")
    sh(repo, f"{add} add ../unit vendor/unit; {add} update --init --recursive; git commit -qm unit")
    commit(repo / "vendor/unit", {"u": "newer\n"})
    task, before = repo_task(repo, link=link), fingerprint(repo)
    artifact = work(task, f"{NEW_CODE}; echo mine >> vendor/unit/u")
    assert artifact.left_out == ("vendor/unit/u",) and set(changed(task, artifact)) == {"src/app.py"}
    seen = check(task, "cat vendor/unit/u vendor/unit/inner/i", artifact).stdout
    assert seen == ("newer" if link else "pinned") + "\ninner\n" and fingerprint(repo) == before
    git(tmp_path, "clone", "-q", repo, "plain")
    assert "has not fetched its submodules (vendor/unit)" in pin("plain", "HEAD", tmp_path)[1][0]


@pytest.mark.toolchains
def test_lfs_files_have_their_content(repo, tmp_path, monkeypatch):
    sh(repo, "git lfs install > /dev/null; git lfs track '*.dat' > /dev/null")
    commit(repo, {"a.dat": "content\n"})
    task = repo_task(repo)
    assert check(task, "cat a.dat; git status --short").stdout == "content\n"
    edited = work(task, "echo other > a.dat")
    assert edited.empty and edited.left_out == ("a.dat",)
    assert work(task, "grep -q content a.dat; touch a.dat").left_out == ()
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    git(tmp_path, "clone", "-q", repo, "pointers")
    assert "Git LFS files such as a.dat" in pin("pointers", "HEAD", tmp_path)[1][0]
    task = repo_task(tmp_path / "pointers")
    assert check(task, "cat a.dat").stdout.startswith("version")
    git(tmp_path / "pointers", "lfs", "pull")
    assert check(task, "cat a.dat").stdout == "content\n"


def test_work_outside_a_sparse_cone_is_applied_but_a_deletion_is_refused(repo):
    commit(repo, {"far/a": "1\n", "far/b": "2\n"})
    git(repo, "sparse-checkout", "set", "src")
    with Orchestrator(repo.parent / "store") as o:
        run(repo, "rm far/b")
        with pytest.raises(OrchestratorError, match="deletes far/b, outside your sparse checkout"):
            o.apply("t")
        run(repo, "echo more >> far/a", prompt="Add more.")
        assert o.apply("t").exact
    assert git(repo, "diff", "--numstat") == "1\t0\tfar/a"


def test_missing_blobs_are_named_with_a_cure_that_works(repo, tmp_path):
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", "--sparse", repo.as_uri(), "thin")
    task = repo_task(tmp_path / "thin")
    with pytest.raises(SetupError, match="lacks blobs") as caught:
        check(task, "true")
    sh(tmp_path / "thin", str(caught.value).rpartition("resume: ")[2])
    assert check(task, "cat src/app.py").stdout == "print('old')\n"


def test_a_checkout_of_another_owner_needs_only_the_entry_that_git_asks_for(repo, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    with pytest.raises(OrchestratorError, match=r"safe\.directory"):
        repo_task(repo)
    git(Path.home(), "config", "--global", "safe.directory", str(repo))
    assert check(repo_task(repo), "cat src/app.py").stdout == "print('old')\n"


@pytest.mark.toolchains
@pytest.mark.parametrize("mode", SANDBOX_MODES)
@pytest.mark.parametrize(
    "keys", [{"link": [".venv"]}, {"setup": ["uv sync --offline"]}], ids=["link", "setup"]
)
def test_uv_run_runs_the_work_and_leaves_the_users_venv_alone(tmp_path, mode, keys):
    settings = 'project = {name = "app", version = "1", requires-python = ">=3.8"}\n'
    settings += 'build-system = {requires = ["uv_build"], build-backend = "uv_build"}\n'
    write(repo := tmp_path / "repo", {"pyproject.toml": settings, "src/app/__init__.py": "print('old')"})
    sh(repo, "uv -q sync --offline")
    task, before = repo_task(make_repo(repo, {}), **keys), fingerprint(repo)
    artifact = work(task, "echo 'print(2)' > src/app/__init__.py")
    assert check(task, "uv -q run python -c 'import app'", artifact, sandbox=mode).stdout == "2\n"
    assert fingerprint(repo) == before


@pytest.mark.toolchains
@pytest.mark.parametrize("mode", SANDBOX_MODES)
def test_pnpm_has_a_store_that_it_can_write_to(repo, tmp_path, mode):
    write(tmp_path, {"package/package.json": '{"name": "p", "version": "1.0.0"}', "package/index.js": "1"})
    sh(tmp_path, "tar -czf repo/p.tgz package")
    commit(repo, {"package.json": '{"dependencies": {"p": "file:p.tgz"}}'})
    task = repo_task(repo, setup=["pnpm install --offline"])
    assert check(task, "pnpm exec cat node_modules/p/index.js", sandbox=mode).stdout == "1"
    assert not list(Path.home().glob(".local/share/pnpm/store"))
