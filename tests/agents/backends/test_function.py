import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.calls import agent, call, request

from orchestrator.agents.functions import load_function
from orchestrator.model.agent import PriceSpec, Reply, Usage
from orchestrator.model.errors import OrchestratorError

USE = "python:given:function"


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def module(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


async def echo(request):
    return f"{request.task_id} {request.attempt} {request.role} {request.prompt}"


@pytest.mark.parametrize("function", [echo, lambda request: echo(request), lambda r: asyncio.run(echo(r))])
def test_sync_and_async_functions_get_the_request(function):
    reply = call(agent(USE, function), attempt=2)
    assert (reply.text, reply.cost_usd) == ("t 2 worker Write add.", 0)
    assert not Path("workspace").exists()


def test_sync_functions_are_not_capped_by_a_pool():
    everyone = threading.Barrier(100, timeout=60)
    worker = agent(USE, lambda request: str(everyone.wait()))

    async def together():
        return await asyncio.gather(*(worker.call(request()) for _ in range(100)))

    assert len({reply.text for reply in asyncio.run(together())}) == 100


def test_a_function_that_hangs_times_out_and_does_not_hold_up_the_exit():
    code = """
import time
from support.calls import agent, call
print(call(agent("python:a:b", lambda request: time.sleep(600)), timeout=0.05).stop)
"""
    command = [
        sys.executable,
        "-c",
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n{code}",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert (done.stdout, done.stderr) == ("timed_out\n", "")


@pytest.mark.parametrize("kind", [KeyError, TimeoutError, SystemExit, StopIteration])
def test_an_exception_is_an_outage_that_shows_the_users_own_line(kind):
    def broken(request):
        raise kind("the cause")

    fault = call(agent(USE, broken)).fault
    assert (fault.cause, fault.transient, fault.shared) == ("outage", False, False)
    assert "in broken" in fault.message and kind.__name__ in fault.message
    assert "orchestrator/agents" not in fault.message


def test_a_full_reply_reports_its_cost_or_has_its_usage_priced():
    price = PriceSpec(input=2)
    assert call(agent(USE, lambda _: {"text": "a", "cost_usd": 0.5}, price=price)).cost_usd == 0.5
    reply = call(agent(USE, lambda _: Reply(text="a", usage=Usage(input_tokens=10**6)), price=price))
    assert (reply.cost_usd, reply.cost_estimated) == (2, False)


@pytest.mark.parametrize("result", [42, b"bytes", {"score": 1}, {"text": "a", "cost_usd": -1}])
def test_any_other_result_is_a_fault_of_the_set_up(result):
    fault = call(agent(USE, lambda _: result)).fault
    assert fault.cause == "setup" and "Return text or a Reply" in fault.message


def test_a_reply_that_claims_a_fault_has_one():
    assert "it is down" in call(agent(USE, lambda _: Reply(stop="fault", detail="it is down"))).fault.message


def test_modules_of_one_name_in_two_folders_stay_apart_and_so_do_their_neighbours():
    for folder in ("one", "two"):
        module(f"{folder}/workers.py", "from neighbour import NAME\ndef solve(request): return NAME")
        module(f"{folder}/neighbour.py", f"NAME = {folder!r}")
    replies = [call(agent("python:workers:solve", dir=folder)).text for folder in ("one", "two", "one")]
    assert replies == ["one", "two", "one"]
    assert not list(Path().rglob("__pycache__"))


def test_a_file_named_like_a_loaded_module_is_used_and_does_not_replace_it():
    module("json.py", "def solve(request): return 'mine'")
    real = sys.modules["json"]
    assert call(agent("python:json:solve")).text == "mine"
    assert sys.modules["json"] is real


def test_a_function_comes_from_a_package_or_from_the_environment():
    module("team/writers.py", "class Poet:\n    write = staticmethod(lambda request: 'verse')")
    assert call(agent("python:team.writers:Poet.write")).text == "verse"
    assert load_function("python:asyncio:run", Path()) is asyncio.run


@pytest.mark.parametrize(
    ("use", "says"),
    [
        ("python:mine", "MODULE:FUNCTION"),
        ("python:absent:f", "no module `absent`"),
        ("python:mine:slove", "Its functions: solve"),
        ("python:needy:f", "No module named 'absent'"),
        ("python:garbled:f", "SyntaxError"),
        ("python:__main__:<lambda>", "Pass it again"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_a_problem(use, says):
    module("mine.py", "def solve(request): ...")
    module("needy.py", "import absent")
    module("garbled.py", "def (")
    with pytest.raises(OrchestratorError, match=says):
        load_function(use, Path())
    assert says in call(agent(use)).fault.message
