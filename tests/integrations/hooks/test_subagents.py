"""Subagents go up the ladder, and no parent can get round it."""

import os
import re
import subprocess
import time
from pathlib import Path

from support.cli import cli, report
from support.hooks import PYTEST, RETESTED, RIGHT, TESTED, WRONG, Conversation, context, judged, logs, project

from orchestrator.integrations.hooks.transcript import CLOCK_SLACK

SHORT = [{"worker": "sonnet", "attempts": 1}, {"worker": "opus", "attempts": 1}]


def token(answer):
    return re.search(r"\[orchestrator-task:\w+\]", context(answer))[0]


def spend_the_first_rung(chat):
    first = chat.delegate().write("calc.py", WRONG)
    first.stop()
    return first, token(first.result())


def test_each_stop_is_graded_until_our_own_count_hands_the_task_off():
    project()
    chat = Conversation()
    first = chat.delegate().write("calc.py", WRONG)
    answer = first.stop()
    assert answer["decision"] == "block" and "add(2, 3) gave -1" in answer["reason"]
    assert "decision" not in first.write("calc.py", WRONG.replace("-", "*")).stop(stop_hook_active=True)
    given = chat.ask(token(first.result()))["updatedInput"]
    assert (given["model"], given["subagent_type"]) == ("opus", "general-purpose")
    assert all(text in given["prompt"] for text in ("Write add(a, b)", "gave -1", "gave 6"))
    last = chat.delegate(given["prompt"]).write("calc.py", WRONG.replace("-", "%"))
    assert "inbox" in last.stop(stop_hook_active=True)["systemMessage"]
    assert "did NOT pass" in context(last.result())
    [log] = logs()
    assert (log.state, log.cause, log.prompt) == ("handoff", "exhausted", "Write add(a, b) in calc.py.")
    assert [(each.rung, each.kind) for each in log.history] == [(1, "patch"), (1, "patch"), (2, "patch")]
    assert log.history[0].worker == "claude-code:claude-sonnet-5-5"
    assert [task["id"] for task in report("inbox")["tasks"]] == [log.id]
    assert "decision" not in last.write("calc.py", RIGHT).stop(stop_hook_active=True)
    assert [(each.state, each.attempts) for each in logs()] == [("handoff", 3)]


def test_a_pass_sends_the_subagent_nothing_and_only_new_work_is_graded_again():
    project()
    chat = Conversation()
    agent = chat.delegate().write("calc.py", RIGHT)
    assert agent.stop(background_tasks=[{"id": agent.id, "type": "subagent", "status": "running"}]) == {}
    stop = chat.hook("Stop")
    assert list(stop) == ["systemMessage"] and "passed the gate" in stop["systemMessage"]
    assert agent.stop("Still done.") == {}
    assert [(log.state, log.accepted_by) for log in logs()] == [("accepted", "gate")]
    agent.resume("Now tidy it.")
    assert agent.write("calc.py", WRONG).stop()["decision"] == "block"
    assert logs()[1].prompt == "Write add(a, b) in calc.py.\n\nNow tidy it."


def test_in_auto_mode_the_report_is_graded_before_it_is_handed_back_and_only_once():
    project()
    agent = Conversation().delegate().write("calc.py", RIGHT)
    assert "did not pass" in agent.hand_back("It is shoddy.")
    assert agent.write("calc.py", RIGHT.replace("a + b", "b + a")).hand_back("It adds.") is None
    assert agent.stop("A shoddy afterthought.") == {}
    assert "passed the gate" in context(agent.result())
    assert [[each.report for each in log.history] for log in logs()] == [["It is shoddy.", "It adds."]]


def test_work_that_follows_the_handback_is_graded_too():
    project()
    agent = Conversation().delegate().write("calc.py", RIGHT)
    assert agent.hand_back("It adds.") is None
    assert agent.write("calc.py", WRONG).stop()["decision"] == "block"


def test_the_workflows_setup_and_link_prepare_the_checks():
    project(setup=["cp .venv/tool made"], link=[".venv"], checks=["test -f made", "python check.py"])
    Path(".venv").mkdir()
    Path(".venv/tool").touch()
    assert Conversation().delegate().write("calc.py", RIGHT).stop() == {}
    assert [log.state for log in logs()] == ["accepted"]


def test_a_subagents_change_must_pass_the_repo_checks():
    project(checks=[], repo_checks=["python check.py"])
    assert "gave -1" in Conversation().delegate().write("calc.py", WRONG).stop()["reason"]


def test_the_next_step_can_be_pasted_where_the_hook_has_a_store_of_its_own(monkeypatch):
    project(ladder=SHORT[:1])
    monkeypatch.setenv("ORCHESTRATOR_STORE", str(Path.home() / "team store"))
    said = Conversation().delegate().write("calc.py", WRONG).stop()["systemMessage"]
    monkeypatch.delenv("ORCHESTRATOR_STORE")
    assert "gave -1" in subprocess.check_output(said.partition("See: ")[2], shell=True, text=True)


def test_a_changed_expectation_waits_for_the_users_sign_off_and_is_not_sent_back():
    project(files=TESTED, checks=[PYTEST])
    agent = Conversation().delegate()
    for name, text in RETESTED.items():
        agent.write(name, text)
    answer = agent.stop()
    assert "decision" not in answer and "This is no failure" in context(agent.result())
    subprocess.run(answer["systemMessage"].partition("To accept it: ")[2], shell=True, check=True)
    assert [(log.state, log.accepted_by) for log in logs()] == [("accepted", "human")]


def test_the_parent_hears_that_a_test_proves_the_change():
    project(files={"test_old.py": "def test_old():\n    assert 2 > 1\n"}, checks=[PYTEST])
    agent = Conversation().delegate()
    for name, text in RETESTED.items():
        agent.write(name, text)
    assert agent.stop() == {} and "proved by its tests" in context(agent.result())


def test_a_further_request_is_graded_though_the_subagent_changed_nothing_more():
    project()
    agent = Conversation().delegate().write("calc.py", RIGHT)
    assert agent.stop() == {}
    agent.resume("Now mend the shoddy names.")
    assert agent.stop("Mended.")["decision"] == "block"


def test_a_task_that_was_cancelled_is_not_said_to_be_in_the_inbox():
    project()
    agent = Conversation().delegate().write("calc.py", WRONG)
    agent.stop()
    cli("cancel", logs()[0].id)
    assert "did NOT pass, and is cancelled" in agent.stop()["systemMessage"]


def test_a_token_works_once_and_only_for_its_own_task():
    project(ladder=SHORT)
    chat = Conversation()
    first, marked = spend_the_first_rung(chat)
    assert "decision" not in first.write("calc.py", RIGHT).stop()  # The next attempt is not its to use.
    assert Conversation("two").ask(marked)["permissionDecision"] == "deny"
    assert chat.ask("[orchestrator-task:0123]")["permissionDecision"] == "deny"
    prompt = chat.ask(f"Just say hello. {marked}")["updatedInput"]["prompt"]
    assert "hello" not in prompt
    assert chat.ask(marked)["permissionDecision"] == "deny"
    assert chat.delegate(prompt).write("notes.txt", "More.\n").stop() == {}
    assert "UNGRADED" in chat.delegate(prompt).stop()["systemMessage"]
    task, copy = logs()
    assert (task.state, task.attempts, copy.cause) == ("accepted", 2, "ungraded")
    assert "+    return a + b" in task.history[1].output and "+More." in task.history[1].output


def test_the_same_prompt_without_its_token_does_not_start_the_count_again():
    project(ladder=SHORT)
    chat = Conversation()
    _, marked = spend_the_first_rung(chat)
    assert chat.ask("Something else.") is None
    assert marked in chat.ask("Write add(a, b) in calc.py.")["updatedInput"]["prompt"]


def test_a_task_rests_while_subagents_run_and_is_handed_off_when_its_parent_stops():
    project(ladder=SHORT)
    chat = Conversation()
    chat.delegate().write("calc.py", WRONG).stop()
    marked = token(chat.hook("Stop"))
    assert chat.hook("Stop", background_tasks=[{"type": "subagent", "status": "running"}]) == {}
    cli("resume", code=None)
    assert [(log.state, log.attempts) for log in logs()] == [("generating", 1)]
    answer = chat.hook("Stop", stop_hook_active=True)
    assert list(answer) == ["systemMessage"] and "not delegated again" in answer["systemMessage"]
    assert [(log.state, log.cause) for log in logs()] == [("handoff", "ungraded")]
    assert chat.ask(marked)["permissionDecision"] == "deny"
    assert chat.hook("Stop") == {}


def test_a_conversation_that_ends_or_dies_leaves_its_work_ungraded():
    project()
    ended, killed = Conversation("ended"), Conversation("killed")
    ended.delegate("First.")
    killed.delegate("Second.")
    ended.hook("SessionEnd")
    Conversation("next").hook("SessionStart")
    assert [(log.prompt, log.cause) for log in logs()] == [("First.", "ungraded")]
    [folder] = Path.home().glob(".cache/orchestrator/hooks/*/sessions/*")
    os.utime(folder, (0, 0))
    Conversation("next").hook("SessionStart")
    assert [log.cause for log in logs()] == ["ungraded", "ungraded"] and not folder.exists()


def test_the_parent_hears_of_a_background_subagent_that_ended_without_a_stop():
    project()
    chat = Conversation()
    agent = chat.delegate().write("calc.py", RIGHT)
    notice = f"<task-notification>\n<task-id>{agent.id}</task-id>\n</task-notification>"
    assert "UNGRADED" in context(chat.hook("UserPromptSubmit", prompt=notice))
    assert logs()[0].cause == "ungraded"


def test_two_conversations_with_two_subagents_each_are_four_tasks_in_two_runs():
    project(budget={"usd": 20})
    for name in ("one", "two"):
        for agent in ("same-start-1", "same-start-2"):
            assert Conversation(name).delegate("Say hi.", name=agent, seen=False).stop("Hi.") == {}
    found = logs()
    assert len({log.ref for log in found}) == 4 and len({log.run for log in found}) == 2
    assert all(log.state == "accepted" for log in found)
    assert report("status")["budget_usd"] >= 2 * 20


def test_nothing_is_graded_or_spent_on_agents_that_are_not_ours_to_grade():
    project(subagents=["general-*"])
    chat = Conversation()
    assert chat.delegate(kind="").stop() == {}
    assert chat.delegate(kind="Explore").stop() == {}
    assert chat.hook("SubagentStop", agent_id="x", agent_type="general-purpose") == {}
    assert chat.delegate(seen=False).stop(env={"ORCHESTRATOR_ROLE": "worker"}) == {}
    chat.delegate().write("calc.py", WRONG)
    assert chat.hook("Stop", background_tasks=[{"type": "subagent", "status": "running"}]) == {}
    assert not Path(".orchestrator").exists() and not judged()


def test_work_that_fails_for_good_is_set_aside_and_either_version_can_be_had():
    project(ladder=SHORT)
    Path("calc.py").write_text("# my idea\n")
    chat = Conversation()
    _, marked = spend_the_first_rung(chat)
    last = chat.delegate(chat.ask(marked)["updatedInput"]["prompt"])
    last.write("new.py", "x = 1\n").write("shared.py", "x = 1\n").write("saved.py", "x = 1\n")
    chat.delegate("Something else.", seen=False).write("shared.py", "x = 2\n")
    time.sleep(2 * CLOCK_SLACK)
    Path("saved.py").write_text("x = 3\n")
    said = last.stop()["systemMessage"]
    assert Path("calc.py").read_text() == "# my idea\n" and not Path("new.py").exists()
    assert (Path("shared.py").read_text(), Path("saved.py").read_text()) == ("x = 2\n", "x = 3\n")
    assert "restored: calc.py" in said and "too: saved.py" in said
    copy = re.search("versions: (.*) DIR", said)[1]
    subprocess.run(
        f"{copy} ~/copy && cd ~/copy && grep -q - calc.py && git restore .", shell=True, check=True
    )
    assert (Path.home() / "copy/calc.py").read_text() == "# my idea\n"
    subprocess.run("rm shared.py saved.py; " + re.search("edits: (.*)", said)[1], shell=True, check=True)
    assert Path("calc.py").read_text() == WRONG


def test_a_report_is_graded_as_it_was_written(monkeypatch):
    project()
    monkeypatch.setenv("SHOP_API_KEY", key := "dummy-0123456789abcdefghij")
    Conversation().delegate().stop(f"The key is {key}.")
    assert cli("output", logs()[0].ref, "--attempt", "1").stdout.strip() == f"The key is {key}."
