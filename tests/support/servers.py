"""A real PostgreSQL and a real Temporal on loopback, and workers that share no folder with anyone."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / ".tools" / "servers" / "bin"
PASSWORD = "not-a-real-password"
_databases = itertools.count()


def until(condition, what, seconds=120):
    """Poll until `condition()` gives something. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Still waiting for {what}."
        time.sleep(0.05)
    return found


def program(name):
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([str(TOOLS), os.environ["PATH"], *debian, "/usr/sbin"]))
    assert found, f"{name} is not installed. Run tests/cluster/install.sh."
    return Path(found).resolve()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A child process with a scratch folder and a port, both of which it keeps through a restart."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="server-")), free_port()
        self.process, self.identity = None, {}

    def __enter__(self):
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def spawn(self, *command):
        with (self.folder / "log").open("a") as log:
            env = {"HOME": str(self.folder), "PATH": os.defpath}
            return subprocess.Popen(
                list(map(str, command)), cwd=self.folder, env=env, stdout=log, stderr=log, **self.identity
            )

    def start(self):
        def is_up():
            assert self.process.poll() is None, self.log
            return self.answers()

        self.process = self.spawn(*self.command())
        until(is_up, type(self).__name__)

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()

    @contextmanager
    def down(self):
        """Crash, and start again after the block."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    @property
    def log(self):
        return (self.folder / "log").read_text()


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # No checkpoint is made, so the next start is a crash recovery.

    def prepare(self):
        self.bin = program("initdb").parent
        (self.folder / "password").write_text(PASSWORD)
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        options = "-D data -U tester --pwfile password --auth scram-sha-256 -E UTF8 --locale C --no-sync"
        assert self.spawn(self.bin / "initdb", *options.split()).wait() == 0, self.log

    def command(self):
        return self.bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""

    def answers(self):
        return self.spawn(self.bin / "pg_isready", "-qh127.0.0.1", "-Utester", "-p", self.port).wait() == 0

    def url(self, database="postgres", password=PASSWORD, port=None):
        return f"postgresql://tester:{password}@127.0.0.1:{port or self.port}/{database}"

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def new_store(self):
        """The URL of an empty database."""
        name = f"store{next(_databases)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Pooler(Server):
    """PgBouncer in transaction mode. It wipes a session after each transaction, so that none is relied on."""

    def __init__(self, postgres):
        super().__init__()
        self.postgres, self.identity = postgres, postgres.identity

    def prepare(self):
        self.folder.chmod(0o755)
        (self.folder / "users").write_text(f'"tester" "{PASSWORD}"')
        (self.folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_file = users\n"
            "pool_mode = transaction\nserver_reset_query_always = 1\n"
        )

    def command(self):
        return program("pgbouncer"), "pooler.ini"

    def answers(self):
        return "listening on" in self.log


class Temporal(Server):
    namespace = "team"

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def command(self):
        options = f"--headless --ip 127.0.0.1 --port {self.port} -n {self.namespace} -f state.db"
        # It has one writer, which would spend its time waiting for the disk. A kill still loses nothing.
        options += " --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=OFF --log-level error"
        return program("temporal"), "server", "start-dev", *options.split()

    def answers(self):
        ask = f"task-queue describe -t none -n {self.namespace} --address {self.address} --command-timeout 5s"
        return self.spawn(program("temporal"), *ask.split()).wait() == 0


class Workers:
    """`orchestrator worker` processes, each with a folder, a HOME and so a cache of its own."""

    def __init__(self, folder, settings):
        self.folder, self.settings, self.processes = Path(folder), settings, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def start(self, count=1, jobs=4, **variables):
        """In a variable, `{machine}` stands for the name of the worker's folder."""
        started = [self._start(jobs, variables) for _ in range(count)]
        for process in started:
            until(
                lambda each=process: "Taking tasks" in self.said(each) or each.poll() is not None, "a worker"
            )
            assert "Taking tasks" in self.said(process), self.said(process)
        return started

    def home(self, process):
        return self.folder / f"machine{self.processes.index(process)}"

    def said(self, process):
        return (self.home(process) / "said").read_text()

    def _start(self, jobs, variables):
        home = self.folder / f"machine{len(self.processes)}"
        (home / "work").mkdir(parents=True)
        variables = {name: value.replace("{machine}", home.name) for name, value in variables.items()}
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", **self.settings, **variables}
        with (home / "said").open("w") as said:
            command = [sys.executable, "-m", "orchestrator", "worker", "--jobs", str(jobs)]
            self.processes.append(
                subprocess.Popen(command, cwd=home / "work", env=env, stdout=said, stderr=said)
            )
        return self.processes[-1]
