import asyncio
from dataclasses import replace
from pathlib import Path

import pytest
from support.calls import agent, call, request, workspace

from orchestrator.model.agent import Access, PriceSpec


def script(name, text="#!/bin/sh\necho beside\n", mode=0o755):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def test_the_whole_prompt_goes_in_as_text_and_the_output_is_the_reply():
    reply = call(agent("command:cat; echo noise >&2"), "$(touch x) é" * 200_000, system="Be brief.")
    assert (reply.text, reply.cost_usd) == ("Be brief.\n\n" + "$(touch x) é" * 200_000, 0)


def test_it_runs_in_the_workspace_and_knows_its_task(monkeypatch):
    monkeypatch.setenv("GIT_DIR", "the-users-own")
    monkeypatch.setenv("MINE", "mine")
    line = "echo $ORCHESTRATOR_TASK $ORCHESTRATOR_ATTEMPT $ORCHESTRATOR_ROLE $ORCHESTRATOR_TASK_DIR"
    line += " $(pwd) $GIT_DIR $A"
    reply = call(
        agent(f"command:{line}", env={"A": "${MINE}"}, args=("a;b",)), task="x/0", attempt=3, role="judge"
    )
    assert reply.text.split() == ["x/0", "3", "judge", str(Path.cwd()), str(workspace()), "mine", "a;b"]


@pytest.mark.parametrize(
    "line",
    [
        "./w.sh",
        "./w.sh --flag",
        '"./w.sh"',
        "A=1 ./w.sh",
        "sh w.sh",
        "bash -e ./w.sh",
        "cat >/dev/null; ./w.sh",
    ],
)
def test_a_script_is_found_beside_the_file_that_names_it(line):
    script("my tasks/w.sh")
    worker = agent(f"command:{line}", dir="my tasks")
    assert worker.problem() is None and call(worker).text == "beside\n"


def test_it_gets_the_workspaces_variables_but_its_own_script_keeps_the_users_interpreter():
    script("venv/bin/python3", "#!/bin/sh\necho project\n")
    script("agent.py", "import os; print(os.environ['A'], os.environ['B'])")

    def environment(given):
        return given | {"PATH": f"{Path.cwd()}/venv/bin:{given['PATH']}", "A": "workspace", "B": "workspace"}

    worker = agent("command:python3 -u agent.py; python3 -V", env={"B": "agent"})
    reply = asyncio.run(worker.call(replace(request(), access=lambda: Access(environment=environment))))
    assert reply.text.split() == ["workspace", "agent", "project"]


def test_a_file_that_the_command_writes_is_never_the_users_own():
    script("a.py", "mine")
    call(agent("command:echo new > ./a.py; tee ./a.py"))
    assert Path("a.py").read_text() == "mine" and (workspace() / "a.py").exists()


def test_a_bare_script_name_prefers_the_workspace():
    script("w.sh")
    script(workspace() / "w.sh", "echo inside")
    assert call(agent("command:sh w.sh")).text == "inside\n"


def test_a_failing_command_is_an_outage_with_the_end_of_its_complaint():
    reply = call(agent("command:echo half; seq 100000 >&2; exit 7"))
    fault = reply.fault
    assert (reply.text, fault.cause, fault.transient, fault.shared) == ("", "outage", False, False)
    assert "code 7" in fault.message and fault.message.endswith("100000") and len(fault.message) < 2200


def test_a_command_that_never_reads_or_ends_times_out():
    reply = call(agent("command:echo half; sleep 600"), "x" * 10**6, timeout=0.3)
    assert (reply.stop, reply.text) == ("timed_out", "")


@pytest.mark.parametrize("line", ["head -c 17000000 /dev/zero", "yes Again.", "yes Again. >&2"])
def test_a_worker_that_prints_past_the_limit_is_stopped_there(line):
    reply = call(agent(f"command:{line}"))
    assert (reply.stop, "size limit" in reply.detail) == ("cut_off", True)


def test_a_long_log_beside_a_short_reply_is_no_fault():
    assert call(agent("command:head -c 17000000 /dev/zero >&2; echo done")).text == "done\n"


@pytest.mark.parametrize(
    ("line", "fix"), [("./none.sh", "beside"), ("./plain.sh", "chmod +x"), ("no-such-program -x", "PATH")]
)
def test_a_program_that_cannot_start_is_a_problem(line, fix):
    script("plain.sh", mode=0o644)
    assert fix in agent(f"command:{line}").problem()


@pytest.mark.parametrize("line", ["exit 1", "if true; then cat; fi", "f () { cat; }; f", "$TOOL x", "(cat)"])
def test_the_shells_own_words_are_no_problem(line):
    assert agent(f"command:{line}").problem() is None


def test_a_price_for_each_call_is_exact_and_one_for_tokens_is_an_estimate():
    flat, metered = (
        agent("command:cat", price=price) for price in (PriceSpec(call=0.25), PriceSpec(input=1, output=2))
    )
    assert (flat.quote(request()).fixed_usd, flat.quote(request()).soft) == (0.25, False)
    assert (call(flat).cost_usd, call(flat).cost_estimated) == (0.25, False)
    reply = call(metered, "x" * 4000)
    assert (reply.cost_usd, reply.cost_estimated) == (pytest.approx(0.003), True)
    assert metered.quote(request("x" * 4000)).fixed_usd == pytest.approx(0.005)
