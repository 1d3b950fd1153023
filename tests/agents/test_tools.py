import pytest
from support.repos import LINES, changed, fingerprint, inside, make_repo, repo_task, sh, write

from orchestrator.agents import tools
from orchestrator.model.agent import AgentSpec, ToolCall


@pytest.fixture
def task(tmp_path):
    write(tmp_path, {"outside/secret": "needle"})
    files = {
        "a.txt": LINES,
        "src/m.py": "needle = 1\n",
        "dos": "a\r\nb\r\n",
        "bin": b"\0",
        "latin": b"\xe9 x",
    }
    repo = make_repo(tmp_path / "repo", files | {".gitignore": "*.log\n"})
    sh(repo, f"ln -s {tmp_path}/outside out; chmod +x src/m.py; git add .; git commit -qm link")
    return repo_task(repo)


def session(task, *calls):
    """The answer to each call, and the work that they leave."""

    async def run_checks():
        return "2 passed"

    async def use(workspace):
        write(workspace.path, {"x.log": "needle"})
        asked = [ToolCall(id="7", name=name, input=given) for name, given in calls]
        return [await tools.use(workspace, call, run_checks) for call in asked], await workspace.snapshot("")

    return inside(task, use)


def test_a_worker_can_look_around(task):
    results, _ = session(
        task,
        ("write", {"path": "new.py", "content": "needle2"}),
        ("list", {}),
        ("list", {"path": "**/*.py"}),
        ("list", {"path": "src/"}),
        ("search", {"pattern": "needle"}),
        ("search", {"pattern": "needle", "path": "src"}),
        ("search", {"pattern": "--help", "path": None}),
        ("read", {"path": "a.txt", "start": 19, "lines": 5}),
        ("run_checks", {}),
    )
    assert [result.output for result in results[1:]] == [
        ".gitignore\na.txt\nbin\ndos\nlatin\nnew.py\nout\nsrc/m.py",
        "new.py\nsrc/m.py",
        "src/m.py",
        "new.py:1:needle2\nsrc/m.py:1:needle = 1",
        "src/m.py:1:needle = 1",
        "No matches.",
        "19\tline 19\n20\tline 20",
        "2 passed",
    ]


def test_edits_keep_modes_line_ends_and_encodings_and_replay_alike(task):
    calls = [
        ("edit", {"path": "src/m.py", "old": "e", "new": "E", "all": True}),
        ("edit", {"path": "dos", "old": "a\nb", "new": "a\nc\nb"}),
        ("edit", {"path": "latin", "old": "x", "new": "y"}),
        ("write", {"path": "deep/er/f", "content": ""}),
        ("write", {"path": "a.txt", "delete": True}),
    ]
    _, artifact = session(task, *calls)
    expected = {"src/m.py": b"nEEdlE = 1\n", "dos": b"a\r\nc\r\nb\r\n", "latin": b"\xe9 y"}
    assert changed(task, artifact) == expected | {"deep/er/f": b"", "a.txt": None}
    assert b"old mode" not in artifact.patch and session(task, *calls)[1] == artifact


def test_mistakes_are_answered_and_change_nothing(task, tmp_path):
    outside = ["../x", f"{tmp_path}/outside/secret", "out/secret", ".git/config", "a\0", "n" * 5000, ""]
    mistakes = [
        ("bash", {}),
        ("read", {}),
        ("read", {"path": 3}),
        ("read", {"file": "a.txt"}),
        ("read", {"path": "a.txt", "start": 21}),
        *(("read", {"path": path}) for path in [*outside, "src", "bin"]),
        *(("write", {"path": path, "content": "x"}) for path in [*outside, "src", "a.txt/x", "n" * 300]),
        *(("write", {"path": path, "delete": True}) for path in [*outside, "src"]),
        *(("edit", {"path": "a.txt", "old": old, "new": "x"}) for old in ["", "line", "absent"]),
        *(("search", {"pattern": "needle", "path": path}) for path in ["..", "out", str(tmp_path)]),
        *(("search", {"pattern": pattern}) for pattern in ["(", "\0"]),
        ("write", {"path": "a.txt"}),
    ]
    before = fingerprint(tmp_path)
    results, artifact = session(task, *mistakes)
    assert [call for call, result in zip(mistakes, results, strict=True) if not result.is_error] == []
    assert artifact.empty and fingerprint(tmp_path) == before


def test_a_long_answer_is_cut_and_says_how_to_go_on(task):
    content = "y" * 5000 + "\n" + "x\n" * 50_000
    results, _ = session(task, ("write", {"path": "f", "content": content}), ("read", {"path": "f"}))
    assert len(results[1].output) < tools.ANSWER_CHARACTERS + 100
    assert "[line cut]" in results[1].output and results[1].output.endswith("Read on with `start`.]")


@pytest.mark.parametrize(
    ("agent", "read_only", "offered"),
    [
        ({}, False, "list search read edit write run_checks"),
        ({}, True, "list search read"),
        ({"tools": ("Read", "Grep", "Glob", "WebFetch")}, False, "list search read"),
        ({"deny_tools": ("Write", "Edit", "Bash(rm:*)")}, False, "list search read run_checks"),
        ({"tools": ()}, False, ""),
    ],
)
def test_the_task_and_the_agent_decide_what_is_on_offer(task, agent, read_only, offered):
    found = tools.tools_for(
        task.model_copy(update={"read_only": read_only}), AgentSpec(use="openai:m", **agent)
    )
    assert [tool.name for tool in found] == offered.split()


def test_a_call_is_described_for_the_rules():
    calls = [ToolCall(name=name, input={"path": "./src//m.py"}) for name in ("edit", "read")]
    assert [(c.builtin, c.writes) for c in map(tools.describe, calls)] == [(True, ("src/m.py",)), (True, ())]
