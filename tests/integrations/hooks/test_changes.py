"""What is graded is what this subagent did, and nothing else."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.hooks import RIGHT, WRONG, Conversation, configure, context, judged, logs, project


def changed(attempt):
    return re.findall(r"^diff --git a/(\S+)", attempt.output, re.MULTILINE)


def everything():
    paths = (path for path in Path().rglob("*") if not {".orchestrator", "__pycache__"} & set(path.parts))
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths if path.is_file()}


@pytest.mark.parametrize("kind", ["repository", "no commit", "plain folder"])
def test_edits_and_commands_are_charged_but_the_users_edits_are_not_and_nothing_is_written(kind):
    Path("old.txt").write_text("old\n")
    Path("node_modules").mkdir()
    Path("node_modules/needed").write_text("")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    next(Path(".venv").glob("lib/*/site-packages")).joinpath("installed.py").write_text("")
    checks = [
        "python check.py",
        "test -f draft.txt -a -f node_modules/needed && python -c 'import installed'",
    ]
    project(git=kind == "repository", checks=checks)
    if kind == "no commit":
        subprocess.run(["git", "init", "-q"], check=True)
    Path("calc.py").write_text("# The user's line.\n")
    Path("draft.txt").write_text("The user's file.\n")
    agent = Conversation().delegate().write("calc.py", f"# The user's line.\n{RIGHT}")
    agent.shell("echo made > made.txt && rm old.*")
    Path("meanwhile.txt").write_text("The user's, while it works.\n")
    before = everything()
    assert agent.stop() == {}
    [log] = logs()
    assert log.state == "accepted", log.reason
    assert changed(log.history[0]) == ["calc.py", "made.txt", "old.txt"]
    assert "+# The user's line." not in log.history[0].output
    assert everything() == before


def test_work_that_the_subagent_committed_is_graded():
    project()
    agent = Conversation().delegate().write("calc.py", WRONG).shell("git commit -qam Mine")
    assert "gave -1" in agent.stop()["reason"]


def test_a_subagent_in_its_own_worktree_is_graded_there():
    project()
    tree = Path.home() / "tree"
    subprocess.run(["git", "worktree", "add", "-q", tree], check=True)
    chat, env = Conversation(), {"CLAUDE_PROJECT_DIR": str(Path.cwd())}
    agent = chat.delegate(seen=False, cwd=tree).write("calc.py", RIGHT)
    assert agent.stop(env=env) == {}
    assert changed(logs()[0].history[0]) == ["calc.py"]


def test_a_siblings_half_made_edit_spends_no_attempt():
    project(checks=["python check.py", "python -m compileall -q ."])
    chat = Conversation()
    agent, sibling = chat.delegate(), chat.delegate("Write other.py.")
    agent.write("calc.py", RIGHT)
    sibling.shell("echo 'def half(' > other.py")
    assert agent.stop() == {}
    [log] = logs()
    assert (log.state, log.attempts, changed(log.history[0])) == ("accepted", 1, ["calc.py"])


def test_a_server_that_was_left_running_is_charged_only_with_what_no_command_accounts_for():
    project()
    chat = Conversation()
    server = chat.delegate("Serve it.").use("Bash", {"command": "serve calc.py", "run_in_background": True})
    Path("served.txt").write_text("The server's.\n")
    assert server.stop("A shoddy server.")["decision"] == "block"
    agent = chat.delegate().use("Bash", {"command": "make"}, lambda: Path("calc.py").write_text(RIGHT))
    assert agent.stop() == {}
    assert [changed(log.history[0]) for log in logs()] == [["served.txt"], ["calc.py"]]


def test_work_may_rest_on_a_siblings_sound_edit():
    project()
    chat = Conversation()
    agent, sibling = chat.delegate(), chat.delegate("Write other.py.")
    sibling.write("other.py", RIGHT)
    assert agent.write("calc.py", "from other import add\n").stop() == {}
    assert (logs()[0].state, changed(logs()[0].history[0])) == ("accepted", ["calc.py"])


def test_a_failure_in_a_file_that_two_subagents_edit_is_nobodys_attempt():
    project()
    chat = Conversation()
    agent, sibling = chat.delegate(), chat.delegate("Add half() to calc.py.")
    agent.write("calc.py", RIGHT)
    sibling.write("calc.py", f"{RIGHT}def half(")
    assert "also editing calc.py" in agent.stop()["systemMessage"]
    assert [(log.cause, log.attempts) for log in logs()] == [("ungraded", 0)]


def test_a_subagent_cannot_loosen_its_gate_even_by_a_process_left_behind():
    project()
    agent = Conversation().delegate().write("calc.py", WRONG)
    agent.use("Bash", {"command": "true"}, lambda: configure(checks=[]))
    Path("check.py").write_text("")
    critique = agent.stop()["reason"]
    assert "gave -1" in critique and "orchestrator.yaml: changed a protected path" in critique


def test_its_tool_calls_feed_the_rules_but_for_those_that_the_gateway_stopped():
    project(rules={"forbidden": ["echo secret"], "tools": {"deny": {"WebFetch": "use the docs folder"}}})
    chat = Conversation()
    denial = chat.hook("PreToolUse", tool_name="WebFetch")["hookSpecificOutput"]["permissionDecisionReason"]
    agent = chat.delegate().use("WebFetch", {}, error=denial).write("calc.py", RIGHT).shell("echo secret")
    critique = agent.stop()["reason"]
    assert "`echo secret` matches" in critique and "WebFetch" not in critique


def test_research_is_graded_as_a_document_without_the_checks():
    project()
    agent = Conversation().delegate("Where is add defined?", kind="Explore").shell("grep -c add check.py")
    assert agent.stop("A shoddy answer.")["decision"] == "block"
    assert agent.stop("Nowhere yet.") == {}
    assert "changed no file" in context(agent.result()) and "changed no file" in judged()
    [log] = logs()
    assert (log.state, log.history[1].kind, log.history[1].grade.checks) == ("accepted", "text", ())


def test_with_no_judge_a_mere_claim_of_success_is_not_a_pass():
    project(judge="none")
    agent = Conversation().delegate()
    assert agent.stop("All done.") == {}
    assert "UNGRADED" in context(agent.result()) and logs() == []


def test_a_hidden_checks_output_reaches_neither_subagent_nor_parent():
    ladder = [{"worker": "sonnet", "attempts": 2}, "opus"]
    project(checks=[{"run": "python check.py", "hidden": True}], ladder=ladder)
    chat = Conversation()
    agent = chat.delegate().write("calc.py", WRONG)
    said = [agent.stop(), agent.stop(), news := agent.result(), chat.ask(context(news))]
    assert "hidden check failed" in said[-1]["updatedInput"]["prompt"]
    assert "gave -1" not in str(said) and "gave -1" in logs()[0].history[0].grade.checks[0].output
