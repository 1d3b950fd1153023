"""How each format's `store/` was made, in a copy of this folder, by the release of that format."""

import subprocess
from pathlib import Path

from support.cli import cli, start
from support.mock_api import Answer, MockApi


def script(seen):
    """A failed attempt; then a turn that is recorded, one that a kill loses, and a key that is refused."""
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
