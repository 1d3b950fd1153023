"""Workspaces of tasks that have no repository."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from support.repos import cached, changed, check, fingerprint, inside, sh, with_workspaces, work, write

from orchestrator.agents.replies import artifact_of
from orchestrator.git.clones import prune
from orchestrator.model.artifact import Artifact
from orchestrator.model.errors import OrchestratorError, SetupError, UnusableWork
from orchestrator.model.task import TaskSpec
from orchestrator.system import files

TASK = TaskSpec(id="../../x", prompt="p", output="out.py", files={"given.txt": b"given"})
DIES = """
import asyncio, os
from pathlib import Path
from orchestrator.workspace.workspaces import Workspaces

async def main():
    async with Workspaces(Path.cwd(), None).empty() as workspace:
        workspace.write("left", b"x" * 1000)
        os._exit(0)
asyncio.run(main())
"""


def reply(text, task=TASK, **options):
    return inside(task, lambda workspace: artifact_of(workspace, text, **options))


def test_a_text_task_touches_no_disk():
    assert changed(TASK, reply("x = 1")) == {"out.py": b"x = 1"}
    assert list(Path.home().iterdir()) == []


def test_a_check_finds_the_reply_and_the_task_files():
    assert check(TASK, "cat given.txt out.py", Artifact.of_text("!")).stdout == "given!"
    assert check(TaskSpec(id="t", prompt="p"), "cat output.txt", Artifact.of_text("!")).stdout == "!"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("```python\nx = 1\n```", "x = 1\n"),
        ("Here it is:\n\n```py\nx = 1\ny = 2\n```\nRun:\n```sh\nls\n```\nEnjoy!", "x = 1\ny = 2\n"),
        ("```\r\nx = 1\r\n```\r\n", "x = 1\r\n"),
        ('````\ns = """\n```\n"""\n````', 's = """\n```\n"""\n'),
        ('```py\ns = """\n```sh\nls\n```\n"""\n```', 's = """\n```sh\nls\n```\n"""\n'),
        ('HELP = """\n```\nls\n```\n"""\n', None),
        ("```python\nnever closed", "never closed\n"),
        pytest.param("```py\nx = 1\n```\n" * 1001, None, id="too many"),
    ],
)
def test_a_fence_around_code_is_removed(text, kept):
    assert reply(text).text == (kept or text)


@pytest.mark.parametrize("fields", [{"type": "document"}, {"output": "README.md", "type": "code"}, {}])
def test_a_fence_in_prose_stays(fields):
    text = "Run:\n```sh\nls\n```\n"
    assert reply(text, TaskSpec(id="t", prompt="p", **fields)).text == text


def test_files_that_a_worker_wrote_are_the_work():
    artifact = work(
        TASK, "mkdir d __pycache__; echo 'echo hi' > d/run; chmod +x d/run; touch __pycache__/a; rm g*"
    )
    assert (artifact.kind, artifact.text, artifact.deleted) == ("files", "Done.", ("given.txt",))
    assert changed(TASK, artifact) == {"d/run": b"echo hi\n", "given.txt": None}
    assert check(TASK, "d/run; ls", artifact).stdout == "hi\nd\n"


def test_a_retry_carries_on_from_the_last_files():
    first = work(TASK, "echo 1 > a")
    assert work(TASK, "true", first).hash == first.hash
    assert set(work(TASK, "echo 2 > b", first).files) == {"a", "b"}


def test_a_worker_that_leaves_only_caches_has_replied_with_text():
    assert (
        work(TASK, "mkdir .pytest_cache env; touch .pytest_cache/a env/pyvenv.cfg; mkfifo p").kind == "text"
    )


def test_the_files_of_a_reply_are_written():
    assert reply("report", files={"a/b": b"1"}).files == {"a/b": b"1"}


@pytest.mark.parametrize("name", ["../x", "a/../../x", ".git/config", "", "a\0b", "n" * 300])
def test_a_bad_name_in_a_reply_is_unusable_work(name):
    with pytest.raises(UnusableWork):
        reply("", files={name: b"1"})


def test_a_task_file_or_an_output_cannot_be_placed_outside():
    with pytest.raises(SetupError, match="leads out"):
        check(TASK.model_copy(update={"files": {"../x": b""}}), "true")
    with pytest.raises(SetupError, match="leads out"):
        check(TASK.model_copy(update={"output": "../x"}), "true", Artifact.of_text("1"))


def test_nothing_outside_is_read_written_or_deleted_through_a_link(tmp_path):
    write(tmp_path, {"outside/file": "mine"})
    before = fingerprint(tmp_path)

    async def meddle(workspace):
        sh(workspace.path, f"ln -s {tmp_path}/outside folder; ln -s {tmp_path}/outside/file file")
        for name in ("folder/file", "file", f"{tmp_path}/outside/file"):
            assert workspace.read(name) is None
        for name in ("folder/file", f"{tmp_path}/outside/file"):
            workspace.remove(name)
            with pytest.raises(UnusableWork):
                workspace.write(name, b"theirs")
        workspace.write("file", b"theirs")
        assert workspace.read("file") == b"theirs"
        with pytest.raises(UnusableWork, match="'folder' leads out"):
            await workspace.snapshot("")

    inside(TASK, meddle)
    assert fingerprint(tmp_path) == before


def test_work_past_a_limit_is_refused_and_the_limit_named(monkeypatch):
    with pytest.raises(UnusableWork, match=r"limit is 50,000,000. The largest is 'big'"):
        work(TASK, "dd if=/dev/null of=big bs=1 seek=50000001 2>/dev/null")
    monkeypatch.setattr(files, "WORK_FILES", 3)
    assert len(work(TASK, "touch a b").files) == 2
    with pytest.raises(UnusableWork, match="limit is 3"):
        work(TASK, "touch a b c")


def test_a_workspace_is_private_and_goes_even_with_read_only_folders():
    async def use(workspaces):
        async with workspaces.open(TASK) as workspace:
            sh(workspace.path, "mkdir -p a/b; touch a/b/c ../beside; chmod 500 a/b; chmod 0 a")
        return workspace.path.parent.exists()

    assert not with_workspaces(use) and cached("work/*") == []
    assert (Path.home() / ".cache/orchestrator").stat().st_mode & 0o777 == 0o700


def test_an_account_without_a_home_folder_is_told_to_name_a_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with pytest.raises(SetupError, match="Set XDG_CACHE_HOME"):
        check(TASK, "pwd")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert check(TASK, "pwd").stdout.startswith(f"{tmp_path}/orchestrator/")


def test_a_dead_owners_folders_are_swept_by_the_next_one():
    subprocess.run([sys.executable, "-c", DIES], check=True)
    assert cached("work/*/*/work/left")
    check(TASK, "true")
    assert cached("work/*") == []


def test_prune_frees_dead_workspaces_and_spares_living_ones(tmp_path):
    async def use(workspace):
        assert workspace.read("given.txt")
        await asyncio.to_thread(subprocess.run, [sys.executable, "-c", DIES], check=True)
        return prune(tmp_path), workspace.read("given.txt")

    assert inside(TASK, use) == (1000, b"given")


def test_a_person_can_mend_a_text_in_a_folder(tmp_path):
    folder = tmp_path / "mend"
    with_workspaces(lambda workspaces: workspaces.export(TASK, Artifact.of_text("x = 1"), folder))
    sh(folder, "echo 'x = 2' > out.py")
    for path in (folder, folder / "out.py"):
        assert with_workspaces(lambda w, path=path: w.capture(TASK, path)) == Artifact.of_text("x = 2\n")
    sh(folder, "echo y > more.py")
    assert set(with_workspaces(lambda w: w.capture(TASK, folder)).files) == {"out.py", "more.py"}
    with pytest.raises(OrchestratorError, match="not an empty folder"):
        with_workspaces(lambda w: w.export(TASK, Artifact.of_text(""), folder))


def test_a_submitted_file_may_be_binary_but_must_exist(tmp_path):
    write(tmp_path, {"shot.png": b"\x89PNG\xff"})
    assert with_workspaces(lambda w: w.capture(TASK, tmp_path / "shot.png")).content() == b"\x89PNG\xff"
    with pytest.raises(OrchestratorError, match="No such file"):
        with_workspaces(lambda w: w.capture(TASK, tmp_path / "missing"))
