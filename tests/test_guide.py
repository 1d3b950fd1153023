"""The day that the guide walks through, with its own task file and commands, against the mock."""

import json
import re
import shlex
from pathlib import Path

from support.cli import PASS, cli
from support.mock_api import Answer, MockApi
from support.repos import git, make_repo

GUIDE = (Path(__file__).parents[1] / "docs/guide.md").read_text()
FIELDS = 'def split_fields(line):\n    return line.split(" ")\n'
TEST = "from fields import split_fields\n\n\ndef test_{}():\n    assert split_fields({!r}) == ['a', 'b']\n"
RESERVATION = {
    "dimension": "correctness",
    "location": "fields.py:2",
    "issue": "Two spaces no longer give an empty field.",
    "blocking": False,
}


def model(seen):
    is_tabs = "accept tabs" in seen.text
    if seen.is_judge:
        opinion = {"confidence": 72, "findings": [RESERVATION]} if is_tabs else {"confidence": 90}
        return json.dumps(json.loads(PASS) | opinion)
    if seen.turn:
        return "split_fields now splits at any white space." if is_tabs else "Added the limit."
    if is_tabs:
        edit = ("edit", {"path": "fields.py", "old": 'split(" ")', "new": "split()"})
        return Answer(
            tools=[edit, ("write", {"path": "test_tabs.py", "content": TEST.format("tabs", "a\tb")})]
        )
    if "In bytes" not in seen.text:
        return "NEED_DECISION: Is the limit in bytes or in characters?"
    return Answer(tools=[("write", {"path": "limits.py", "content": "LONGEST_LINE_BYTES = 4096\n"})])


def test_the_day_in_the_guide(monkeypatch):
    files = {"fields.py": FIELDS, "test_fields.py": TEST.format("spaces", "a b")}
    files["orchestrator.yaml"] = "repo_checks: [python -m pytest -q]\n"
    files["tasks.yaml"] = re.search(r"```yaml\n(.*?)```", GUIDE, re.S)[1]
    monkeypatch.chdir(make_repo(Path("repo").resolve(), files))

    def typed(line, **options):
        assert f"orchestrator {line}" in GUIDE
        return cli(*shlex.split(line), env=api.env, **options).stdout

    with MockApi(model) as api:
        said = typed("run tasks.yaml", code=1) + typed("inbox")
        said += typed('retry line-limit --guidance "In bytes."')
        said += typed("inbox --review", stdin="a\na\n") + typed("land --reviewed")
    for shown in re.findall(r"```text\n(.*?)```", GUIDE, re.S)[1:]:
        for line in shown.splitlines():
            assert all(piece.strip() in said for piece in line.split("…")), line
    assert git(".", "rev-list", "--count", "--branches=orchestrator/*", "^main").strip() == "2"
