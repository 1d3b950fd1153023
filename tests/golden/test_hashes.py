"""The hash of a piece of work, by which a label or a rejection names it."""

from golden.kit import PASS, assert_kept, make_repository, rows

from orchestrator import Orchestrator, Reply


def work(request):
    if request.task_id == "text":
        return "Grüße\n"
    (request.workspace / "run.sh").write_text("echo hi\n")
    (request.workspace / "run.sh").chmod(0o755)
    (request.workspace / ("old.txt" if request.task_id == "files" else "output.txt")).unlink()
    return Reply(text="Done.", files={"data/blob.bin": b"\xff\x00"})


def test_artifacts_keep_their_hashes():
    make_repository()
    tasks = [
        {"id": "text", "prompt": "Write."},
        {
            "id": "files",
            "prompt": "Write.",
            "files": {"old.txt": "Old.", "kept.txt": "Kept."},
            "unprotect": ["old.txt"],
        },
        {"id": "patch", "prompt": "Write.", "repo": "repo"},
    ]
    with Orchestrator() as o:
        run = o.run(tasks, workflow={"ladder": [work], "judge": lambda request: PASS})
        assert run.accepted, [task.reason for task in run.tasks]
        assert [o.log(task["id"]).history[0].kind for task in tasks] == ["text", "files", "patch"]
    assert_kept("hashes-artifacts", (" = ".join(row) for row in rows("SELECT id, artifact FROM tasks")))
