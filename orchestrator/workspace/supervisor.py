"""Run as a script, in a command's sandbox: starts its services, runs it, and stops them.

It imports nothing of the package, which the sandbox may hide. All stay in one process group, so whatever
ends the command from outside ends the services too.
"""

import ctypes
import json
import os
import random
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from string import Template
from typing import Any

HOST = "127.0.0.1"
PORTS = range(10_000, 32_000)
"""Below those that the system hands to outgoing connections."""
POLL_SECONDS = 0.05
STOP_SECONDS = 3
LOG_SHOWN = 2000
PR_SET_CHILD_SUBREAPER = 36


class NotStarted(Exception):
    """A service ended, or was not ready in time."""


def main(plan: dict[str, Any], command: list[str]) -> int:
    """The file `note` exists until all the services are ready, and says which is not."""
    note, variables = Path(plan["note"]), dict(os.environ)
    with ExitStack() as stack:
        if sys.platform == "linux":  # a server that puts itself in the background then stays our child
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            stack.callback(_end_children)
        for service in plan["services"]:
            note.write_text(f"The service {service['name']} was not ready within the check's time limit.")
            own = {
                "PORT": str((plan["is_isolated"] and service["port"]) or _reserve_port(stack)),
                "DATA": stack.enter_context(
                    tempfile.TemporaryDirectory(dir=note.parent, ignore_cleanup_errors=True)
                ),
                "PASSWORD": secrets.token_hex(8),
            }
            variables |= {
                name: Template(value).safe_substitute(own) for name, value in service["variables"].items()
            }
            try:
                _start(service, variables | own, stack)
            except NotStarted as error:
                if plan["is_required"]:
                    note.write_text(str(error))
                    return 1
                sys.stderr.write(f"{error}\n")
        note.unlink()
        code = _wait_for(subprocess.Popen(command, env=variables))
    return code if code >= 0 else 128 - code


def _wait_for(command: "subprocess.Popen[bytes]") -> int:
    """Orphans that end meanwhile are collected too, or they would look alive to the tests."""
    while command.returncode is None:
        pid, status = os.wait()
        if pid == command.pid:
            command.returncode = os.waitstatus_to_exitcode(status)
    return command.returncode


def _end_children() -> None:
    """Each one that ends hands its own children to this process."""
    listing = Path(f"/proc/self/task/{os.getpid()}/children")
    with suppress(OSError):
        while children := listing.read_text().split():
            for pid in map(int, children):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _reserve_port(stack: ExitStack) -> int:
    """A free TCP port. Holding the UDP port of that number keeps other supervisors from choosing it."""
    claim = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    for port in random.sample(PORTS, 1000):
        with suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port))
            claim.bind((HOST, port))
            return port
    raise OSError("no port is free")


def _start(service: dict[str, Any], variables: dict[str, str], stack: ExitStack) -> None:
    log = stack.enter_context(tempfile.TemporaryFile(dir=variables["DATA"]))  # noqa: SIM115
    server = subprocess.Popen(
        service["run"], shell=True, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
    )
    stack.callback(_stop, server)
    deadline = time.monotonic() + service["timeout"]
    while not _is_ready(service["ready"], variables, deadline):
        # Status 0 may be that of a server which has put itself in the background.
        if server.poll() or time.monotonic() > deadline:
            code = server.returncode
            how = f"exited with {code}" if code else f"was not ready in {service['timeout']:g} s"
            log.seek(0)
            said = log.read()[-LOG_SHOWN:].decode(errors="replace")
            raise NotStarted(f"The service {service['name']} {how}.\n{said}".strip())
        time.sleep(POLL_SECONDS)


def _is_ready(test: str | None, variables: dict[str, str], deadline: float) -> bool:
    seconds, nowhere = max(deadline - time.monotonic(), POLL_SECONDS), subprocess.DEVNULL
    try:
        if test:
            streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), nowhere)
            subprocess.check_call(test, shell=True, env=variables, timeout=seconds, **streams)
        else:
            socket.create_connection((HOST, int(variables["PORT"])), seconds).close()
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def _stop(server: "subprocess.Popen[bytes]") -> None:
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(STOP_SECONDS)
    server.kill()


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1]), sys.argv[2:]))
