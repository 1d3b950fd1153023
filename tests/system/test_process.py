import asyncio
import fcntl
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from support.repos import PATIENCE, SANDBOX_MODES, eventually, needs_sandbox

from orchestrator.system import process, reaper

# Holds a lock for as long as it lives, which shows from outside any process namespace.
LINGER = """
import fcntl, os, sys, time
if sys.argv[2:]:
    os.setsid()
lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
open(sys.argv[1] + ".up", "w").close()
time.sleep(200)
"""
OWNER = """
import asyncio, sys
from pathlib import Path
from orchestrator.model.task import TaskSpec
from orchestrator.workspace.workspaces import Workspaces

async def main():
    async with Workspaces(Path.cwd(), None).open(TaskSpec(id="t", prompt="p"), sandbox=sys.argv[1]) as w:
        await w.run(sys.argv[2], timeout=200, writable=[Path.cwd()])
asyncio.run(main())
"""


def run(command, timeout=PATIENCE, **options):
    return asyncio.run(process.run(command, cwd=Path.cwd(), env=os.environ, timeout=timeout, **options))


def linger(name, *, detached=False):
    Path("linger.py").write_text(LINGER)
    here = Path.cwd()
    start = f"python {here}/linger.py {here}/{name} {'detached' if detached else ''}"
    return f"{start} & until [ -e {here}/{name}.up ]; do sleep 0.02; done"


def gone(name):
    with Path(name).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_gives_the_exit_code_and_each_stream():
    done = run("cat; echo oops >&2; exit 3", stdin=b"x" * 300_000)
    assert done == process.Completed(3, "x" * 300_000, "oops\n", timed_out=False)


def test_merged_streams_keep_their_order():
    assert run("echo 1; echo 2 >&2; echo 3", merge_stderr=True).stdout == "1\n2\n3\n"


def test_a_missing_program_exits_as_in_a_shell():
    done = run(["no-such-program"])
    assert (done.code, done.stderr) == (127, "no-such-program: No such file or directory\n")


def test_bytes_that_are_not_utf8_are_replaced():
    assert run(r"printf 'a\377b'").stdout == "a\ufffdb"


def test_500_mb_of_output_takes_little_memory_and_the_cut_is_marked():
    tracemalloc.start()
    done = run("echo first; head -c 500000000 /dev/zero; echo last")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * process.OUTPUT_LIMIT
    assert "[... 499,000,011 bytes cut ...]" in done.stdout
    assert done.stdout.startswith("first\n") and done.stdout.endswith("last\n")


@pytest.mark.parametrize(("size", "truncated"), [(100, False), (101, True)])
def test_output_is_whole_up_to_the_limit(size, truncated):
    assert ("bytes cut" in run("cat", stdin=b"x" * size, limit=100).stdout) is truncated


def test_the_time_limit_covers_a_command_that_never_reads_its_input():
    assert run("sleep 200", timeout=0.3, stdin=b"x" * 5_000_000).timed_out


def test_a_command_may_exit_without_reading_its_input():
    assert run("echo done", stdin=b"x" * 5_000_000).stdout == "done\n"


@pytest.mark.parametrize("detached", [False, True])
def test_a_child_that_holds_the_output_open_is_ended(detached):
    done = run(f"{linger('child', detached=detached)}; echo result")
    assert (done.code, done.stdout, done.timed_out) == (0, "result\n", False)
    assert eventually(lambda: gone("child"))


def test_a_time_out_ends_the_whole_group():
    done = run("mkfifo held; exec 9<>held; (trap '' TERM; sleep 200) & wait", timeout=1)
    assert done.timed_out
    reader = os.open("held", os.O_RDONLY | os.O_NONBLOCK)

    def no_writer_is_left():
        try:
            return os.read(reader, 1) == b""
        except BlockingIOError:
            return False

    assert eventually(no_writer_is_left)
    os.close(reader)


def test_a_result_is_kept_when_the_command_stays_alive(monkeypatch):
    monkeypatch.setattr(process, "RESULT_GRACE", 0.1)
    done = run("echo result; sleep 200", timeout=200, on_line=lambda line: line == "result")
    assert (done.code, done.stdout, done.timed_out) == (0, "result\n", False)


def test_a_result_can_be_withdrawn(monkeypatch):
    monkeypatch.setattr(process, "RESULT_GRACE", 0.1)
    done = run(r"printf 'result\nmore\n'; sleep 0.5; exit 4", on_line=lambda line: line == "result")
    assert done.code == 4


def test_lines_arrive_whole_even_past_the_output_limit():
    lines = []
    run("cat", stdin=b"a" * 200_000 + b"\n\nend", limit=10, on_line=lambda line: bool(lines.append(line)))
    assert lines == ["a" * 200_000, "", "end"]


def test_an_error_in_the_line_reader_is_not_lost():
    with pytest.raises(ZeroDivisionError):
        run("echo a; sleep 200", on_line=lambda line: 1 / 0)


def test_cancelling_ends_the_command():
    async def main():
        command = f"{linger('child')}; wait"
        running = asyncio.create_task(process.run(command, cwd=Path.cwd(), env=os.environ, timeout=200))
        await asyncio.to_thread(eventually, Path("child.up").exists)
        assert not gone("child")
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(main())
    assert eventually(lambda: gone("child"))


def test_the_end_of_one_command_spares_the_others():
    async def main():
        commands = [f"sleep 0.{number % 4}; echo {number}" for number in range(24)]
        options = {"cwd": Path.cwd(), "env": os.environ, "timeout": PATIENCE}
        return await asyncio.gather(*(process.run(command, **options) for command in commands))

    assert [done.stdout for done in asyncio.run(main())] == [f"{number}\n" for number in range(24)]


@pytest.mark.parametrize("mode", SANDBOX_MODES)
@pytest.mark.parametrize("detached", [False, True])
def test_grandchildren_die_when_the_owner_is_killed(mode, detached):
    command = f"{linger('child', detached=detached)}; wait"
    with subprocess.Popen([sys.executable, "-c", OWNER, mode, command]) as owner:
        try:
            assert eventually(Path("child.up").exists) and not gone("child")
        finally:
            owner.kill()
    assert eventually(lambda: gone("child"))


def test_a_child_that_left_its_group_is_found_without_proc_too(monkeypatch):
    monkeypatch.setattr(reaper, "PROC", "/no-such-folder")
    run(linger("child", detached=True))
    assert eventually(lambda: gone("child"))


@pytest.mark.skipif(sys.platform != "linux", reason="only bubblewrap has a process namespace")
@needs_sandbox
def test_the_sandbox_ends_even_a_child_that_left_its_group_and_its_variables():
    command = "env -i PATH=$PATH " + linger("child", detached=True)
    subprocess.run([sys.executable, "-c", OWNER, "required", command], check=True)
    assert eventually(lambda: gone("child"))
