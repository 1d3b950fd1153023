"""Runs a command with a time limit and bounded output, and leaves nothing of it running."""

import asyncio
import errno
import io
import itertools
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from orchestrator.model.errors import SetupError
from orchestrator.system import reaper
from orchestrator.system.capacity import stalled, wait_for_a_core

OUTPUT_LIMIT = 1_000_000
"""The bytes kept of each stream: the first half and the last."""
ENDLESS = 128 * 1024 * 1024
"""The bytes of progress messages after which an agent is taken to be printing without end."""
LINE_LIMIT = 32_000_000
"""A longer line is not shown to `on_line`."""
RESULT_GRACE = 2.0
"""The seconds that a command may take to exit once its result is in."""
OUTPUT_GRACE = 0.5
"""The seconds that what a finished command left behind may go on writing."""
MOST_DELAY = 4
"""The time that a command waits for a core is added to its limit, up to this many times that limit."""
LEAST_DELAY = 0.05
CHUNK = 1 << 16
_CODES = {errno.ENOENT: 127, errno.ENOTDIR: 127, errno.EACCES: 126, errno.ENOEXEC: 126}
CANNOT_START = frozenset(_CODES.values())
"""The shell's exit codes for a program that is missing, or is no program."""


@dataclass(frozen=True)
class Completed:
    """How a command ended. A negative `code` is the signal that ended it."""

    code: int
    stdout: str
    stderr: str
    timed_out: bool
    endless: bool = False
    """It printed more than `most`."""


class StopCommand(Exception):
    """Raised by `on_line` to end the command at once."""


class Feed:
    """Standard input that is written while a command runs. To end it is to say that the result is in."""

    def __init__(self, parts: Iterable[bytes] = (), *, ended: bool = False) -> None:
        self.unsent, self.ended = deque(memoryview(part) for part in parts), ended
        self.on_change: Callable[[], None] = lambda: None

    def write(self, data: bytes) -> None:
        self.unsent.append(memoryview(data))
        self.on_change()

    def end(self) -> None:
        self.ended = True
        self.on_change()


class Output:
    """Collects a stream within a size limit, by keeping its start and its end."""

    def __init__(self, limit: int, most: float = math.inf) -> None:
        self._half, self._most, self._total = limit // 2, most, 0
        self._head, self._tail = io.BytesIO(), bytearray()  # A BytesIO gives its value without a copy.

    def add(self, data: bytes) -> None:
        self._total += len(data)
        room = self._half - self._head.tell()
        self._head.write(data[:room])
        self._tail += data[room:]
        del self._tail[: max(0, len(self._tail) - self._half)]

    @property
    def cut(self) -> int:
        return self._total - self._head.tell() - len(self._tail)

    @property
    def endless(self) -> bool:
        return self._total > self._most

    def __bytes__(self) -> bytes:
        marker = f"\n[... {self.cut:,} bytes cut ...]\n".encode() if self.cut else b""
        return self._head.getvalue() + (marker + self._tail)


async def run(
    command: str | Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    stdin: bytes | Feed = b"",
    merge_stderr: bool = False,
    limit: int = OUTPUT_LIMIT,
    most: tuple[float, float] = (math.inf, math.inf),
    on_line: Callable[[str], bool] | None = None,
    watch_stderr: bool = False,
) -> Completed:
    """Run `command`, through `sh` if it is a string. Bytes that are not UTF-8 are replaced.

    It is ended once its standard output or its standard error has more bytes than `most` gives for each.
    `on_line` sees each whole line of standard output. True means that the result is in: a command that
    lingers after it is ended, and counts as having exited with 0. A later False withdraws that.
    With `watch_stderr`, it sees the lines of standard error too.
    """
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    out, err = Output(limit, most[0]), Output(limit, most[1])
    code, timed_out = await execute(
        argv,
        cwd,
        env,
        timeout,
        stdin,
        out,
        None if merge_stderr else err,
        on_line,
        strays=True,
        watch_stderr=watch_stderr,
    )
    stdout, stderr = (bytes(each).decode(errors="replace") for each in (out, err))
    return Completed(code, stdout, stderr, timed_out, out.endless or err.endless)


async def execute(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    stdin: bytes | Feed,
    out: Output,
    err: Output | None,
    on_line: Callable[[str], bool] | None = None,
    strays: bool = False,
    watch_stderr: bool = False,
) -> tuple[int, bool]:
    """`run`, for callers that need bytes. Gives the exit code, and whether time ran out.

    With `strays`, processes that left the command's group are looked for and ended too, which takes time.
    """
    try:
        child = _Child(argv, cwd, env, merge_stderr=err is None, strays=strays)
    except (OSError, ValueError) as error:
        if not isinstance(error, OSError) or error.errno not in _CODES:
            raise SetupError(f"could not start {argv[0]}: {error}") from None
        (err or out).add(f"{error.filename}: {error.strerror}\n".encode(errors="replace"))
        return _CODES[error.errno], False
    watch = _Watch(on_line, timeout, child.delay)
    source = Feed([stdin], ended=True) if isinstance(stdin, bytes) else stdin

    def pass_on() -> None:
        child.write(source)
        watch.set_result(source.ended)

    source.on_change = pass_on
    try:
        take_errors = watch.add if watch_stderr else watch.collect
        child.connect(partial(watch.add, out), partial(take_errors, err or out))
        child.write(source)
        endings: list[asyncio.Future[Any]] = [child.exited, watch.expired]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if finished := child.exited.done():
            await child.drain()
    finally:
        watch.stop()
        await child.close()
    watch.finish()
    if finished:
        return child.exited.result(), False
    return (0, False) if watch.has_result else (-signal.SIGKILL, not watch.interrupted)


class _Watch:
    """Follows the output, and says when to stop waiting for the command."""

    def __init__(
        self, on_line: Callable[[str], bool] | None, timeout: float, delay: Callable[[], float]
    ) -> None:
        self._on_line = on_line
        self._lines: dict[Output, bytearray] = defaultdict(bytearray)
        """The unfinished line of each stream."""
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + timeout
        self._delay, self._most_delay = delay, MOST_DELAY * timeout
        self.expired: asyncio.Future[None] = self._loop.create_future()
        self._timer = self._loop.call_at(self._deadline, self._at_deadline)
        self._error: Exception | None = None
        self.has_result = self.interrupted = False

    def collect(self, output: Output, data: bytes) -> None:
        output.add(data)
        if output.endless:
            self._interrupt()

    def add(self, output: Output, data: bytes) -> None:
        self.collect(output, data)
        if self._on_line:
            for index, piece in enumerate(data.split(b"\n")):
                if index:
                    self._end_line(output)
                if len(self._lines[output]) <= LINE_LIMIT:
                    self._lines[output] += piece

    def stop(self) -> None:
        self._timer.cancel()
        if not self.expired.done():
            self.expired.set_result(None)

    def finish(self) -> None:
        for output in [each for each, line in self._lines.items() if line]:
            self._end_line(output)
        if self._error and not isinstance(self._error, StopCommand):
            raise self._error

    def _at_deadline(self) -> None:
        later = self._deadline + min(self._delay(), self._most_delay)
        if self.has_result or later < self._loop.time() + LEAST_DELAY:
            self.stop()
        else:
            self._timer = self._loop.call_at(later, self._at_deadline)

    def _interrupt(self) -> None:
        self.interrupted = True
        self.stop()

    def _end_line(self, output: Output) -> None:
        line = self._lines.pop(output, b"")
        if self._on_line is None or len(line) > LINE_LIMIT:
            return
        try:
            has_result = self._on_line(line.decode(errors="replace"))
        except Exception as error:  # raised in a callback of the loop, it would only be logged
            self._error, self._on_line = error, None
            self._interrupt()
            return
        self.set_result(has_result)

    def set_result(self, has_result: bool) -> None:
        if has_result != self.has_result and not self.expired.done():
            self._timer.cancel()
            when = min(self._deadline, self._loop.time() + RESULT_GRACE) if has_result else self._deadline
            self._timer = self._loop.call_at(when, self._at_deadline)
        self.has_result = has_result


class _Child:
    """A process group and its pipes. asyncio's own would wait for a grandchild to close them."""

    def __init__(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], merge_stderr: bool, strays: bool
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._mark, self._older = _reaper_pipe.new_mark(), reaper.process_ids() if strays else None
        self._began, self._stalled = time.monotonic(), stalled() if strays else 0
        self._process = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**env, reaper.MARK: self._mark},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        _reaper_pipe.tell(f"+{self._process.pid}")
        self._reading: dict[IO[bytes], asyncio.Future[None]] = {}
        self.exited: asyncio.Future[int] = self._loop.create_future()
        threading.Thread(target=self._wait, daemon=True).start()

    def connect(self, out: Callable[[bytes], None], err: Callable[[bytes], None]) -> None:
        for pipe, sink in ((self._process.stdout, out), (self._process.stderr, err)):
            if pipe:
                self._reading[pipe] = self._loop.create_future()
                self._loop.add_reader(pipe, self._read, pipe, sink)
        if pipe := self._process.stdin:
            os.set_blocking(pipe.fileno(), False)

    def write(self, source: Feed) -> None:
        """Pass on as much as the pipe takes now, and the rest when it has room."""
        pipe = self._process.stdin
        if pipe is None or pipe.closed:
            return
        try:
            while source.unsent:
                part = source.unsent.popleft()
                if rest := part[pipe.write(part) or 0 :]:
                    source.unsent.appendleft(rest)
                    break
        except BrokenPipeError:
            source.unsent.clear()
        if source.unsent:
            self._loop.add_writer(pipe, self.write, source)
        elif source.ended:
            self._disconnect(pipe)
        else:
            self._loop.remove_writer(pipe)

    def delay(self) -> float:
        """How long other work on this machine has held the command up, as far as can be seen."""
        if self._older is None:
            return 0
        return wait_for_a_core(reaper.marked(self._mark, self._older), self._began, self._stalled)

    async def drain(self) -> None:
        if waiting := [ended for ended in self._reading.values() if not ended.done()]:
            await asyncio.wait(waiting, timeout=OUTPUT_GRACE)

    async def close(self) -> None:
        reaper.end_group(self._process.pid)
        if self._older is not None:
            reaper.end_strays(self._mark, self._older)
        _reaper_pipe.tell(f"-{self._process.pid}")
        try:
            await self.drain()
            if not self.exited.done():
                await asyncio.wait([self.exited], timeout=RESULT_GRACE)
        finally:
            for pipe in (self._process.stdin, *self._reading):
                if pipe and not pipe.closed:
                    self._disconnect(pipe)

    def _wait(self) -> None:
        code = self._process.wait()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.exited.set_result, code)

    def _read(self, pipe: IO[bytes], sink: Callable[[bytes], None]) -> None:
        if data := pipe.read(CHUNK):
            sink(data)
        else:
            self._disconnect(pipe)
            self._reading[pipe].set_result(None)

    def _disconnect(self, pipe: IO[bytes]) -> None:
        self._loop.remove_reader(pipe.fileno())
        self._loop.remove_writer(pipe.fileno())
        pipe.close()


class _ReaperPipe:
    """The pipe to the reaper: the helper process that kills this process's commands if it dies."""

    def __init__(self) -> None:
        self._reaper: subprocess.Popen[bytes] | None = None
        self._numbers = itertools.count()
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        """Drop the parent's reaper after a fork, or it would not see the parent die."""
        if self._reaper and self._reaper.stdin:
            self._reaper.stdin.close()
        self._reaper, self._lock, self._owner = None, threading.Lock(), os.urandom(8).hex()

    def new_mark(self) -> str:
        with self._lock:
            if self._reaper is None or self._reaper.poll() is not None:
                self._reaper = subprocess.Popen(
                    [sys.executable, "-I", "-S", reaper.__file__, self._owner],
                    cwd="/",
                    env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )
        return f"{self._owner}.{next(self._numbers)}."

    def tell(self, line: str) -> None:
        if self._reaper and self._reaper.stdin:
            with suppress(BrokenPipeError):
                self._reaper.stdin.write(f"{line}\n".encode())


_reaper_pipe = _ReaperPipe()
