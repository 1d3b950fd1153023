"""Makes the fixture store of the current format: `python tests/golden/stores/make.py FOLDER`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1]))

from support.cli import cli, start  # noqa: E402
from support.mock_api import Answer, MockApi  # noqa: E402

PROJECT = ("flow.yaml", "tasks.yaml", "worker.sh", "judge.sh", "repo.sh")


def make_store():
    def script(seen):
        """A failed attempt; then a recorded turn, one that a kill loses, and a key that is refused."""
        retrying = "did not pass" in seen.text
        if seen.turn == 0:
            edit = {"old": "again", "new": "more"} if retrying else {"old": "so far", "new": "again"}
            return Answer(tools=[("edit", {"path": "output.txt", **edit})])
        if not retrying:
            return "Done."
        api.hang()
        return Answer(status=401)

    subprocess.run(["sh", "repo.sh"], check=True)
    Path("first.yaml").write_text("{id: carried, prompt: Write a line., workflow: flow.yaml}")
    cli("run", "first.yaml")
    with MockApi(script) as api:
        process = start("run", "tasks.yaml", "--jobs", 1, env=api.env)
        api.wait_for(lambda seen: seen.number == 4)
        process.kill()
        process.communicate()
        api.release()
        with Path("flow.yaml").open("a") as flow:
            flow.write("budget: {usd: 6}\n")
        cli("resume", "--reload", env=api.env, code=3)
    cli("approve", "approved")
    cli("submit", "submitted", "-", stdin="my own line\n")
    cli("audit", "--json")
    cli("audit", "accepted", "--good")


def main(target):
    target.mkdir()
    with TemporaryDirectory() as scratch:
        project, home = Path(scratch, "project"), Path(scratch, "home")
        project.mkdir()
        home.mkdir()
        for name in PROJECT:
            shutil.copy(HERE / "1" / name, project)
            shutil.copy(HERE / "1" / name, target)
        os.chdir(project)
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=str(home), PATH=path)
        make_store()
        shutil.copytree(".orchestrator/logs", target / "store" / "logs")
        shutil.copy(".orchestrator/journal.db", target / "store")
        os.chdir(HERE)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
