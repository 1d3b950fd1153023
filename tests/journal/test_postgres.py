"""What can go wrong only between a client and a server."""

import select
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from support.cli import PASS
from support.journals import begin_call, claim, kinds, start
from support.scripted import Script, drafts, ladder
from support.servers import PASSWORD, Pooler, until

from orchestrator import Orchestrator
from orchestrator.journal.commit import Outcome
from orchestrator.model import event as e
from orchestrator.model.errors import StoreError

pytestmark = pytest.mark.cluster

FREEZING = """
import os, signal, sys
from pathlib import Path
from orchestrator.journal import postgres
from orchestrator.journal.location import Location
from orchestrator.journal.commit import Outcome
from orchestrator.journal.journal import Journal
from orchestrator.model.event import Produced, Resumed
from support.journals import begin_call, claim, record

postgres.LEASE_SECONDS, postgres.FROZEN_SECONDS = 1, 1
journal, froze = Journal(postgres.Postgres(sys.argv[1]), Location(Path("store"))), []
first, second = map(journal.index.task, "ab")

def work(commit):
    commit.note(first, [Resumed()])
    if not froze:
        froze.append(print(owner, flush=True))
        os.kill(os.getpid(), signal.SIGSTOP)

with journal.database.ownership() as owner:
    held = claim(journal, first, owner)
    begin_call(journal, held, 0.5)
    journal.commit(work)
    assert record(journal, held, Produced(), "produce") is Outcome.FENCED
    assert begin_call(journal, claim(journal, second, owner), 0.5) is Outcome.RECORDED
    print("carried on", flush=True)
    input()
"""


@pytest.fixture
def store(postgres):
    return postgres.new_store()


@contextmanager
def relay(port, cut):
    """Forwards to the server. While `cut` is set, the next COMMIT's `cut.side` is lost, with the line."""

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                peers = {server: self.request, self.request: server}
                while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                    if b"COMMIT" in data and cut.is_set() and (source is server) == (cut.side == "answer"):
                        cut.clear()
                        return
                    peers[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        yield listener.server_address[1]
        listener.shutdown()


@pytest.mark.parametrize("side", ["request", "answer"])
def test_a_commit_that_was_cut_off_is_recorded_once(postgres, store, connect, side):
    cut = threading.Event()
    cut.side = side
    with relay(postgres.port, cut) as port:
        journal = connect(store.replace(f":{postgres.port}/", f":{port}/"))
        cut.set()
        run, [task] = start(journal, "a")
        assert not cut.is_set()
        assert [each.run for each in journal.index.runs()] == [run.id]
        assert kinds(journal, task) == ["created"]


def test_a_deadlock_is_tried_again(journal, connect):
    _, tasks = start(journal, "a", "b")
    both, tries = threading.Barrier(2), []

    def lock_both(order):
        def work(commit):
            tries.append(order)
            commit.note(order[0], [e.Resumed()])
            if tries.count(order) == 1:
                both.wait()
            commit.note(order[1], [e.Resumed()])

        connect().commit(work)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lock_both, [tasks, tasks[::-1]]))
    assert len(tries) > 2
    assert [kinds(journal, task) for task in tasks] == [["created", "resumed", "resumed"]] * 2


def test_a_frozen_owner_loses_its_locks_and_its_task_and_then_carries_on(journal, store, request):
    _, [first, _] = start(journal, "a", "b")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": request.config.rootpath / "tests"}
    with subprocess.Popen([sys.executable, "-c", FREEZING, store], text=True, **options) as frozen:
        try:
            owner = frozen.stdout.readline().strip()
            with journal.database.ownership() as heir:
                assert until(lambda: claim(journal, first, heir), "the lease to run out").from_dead_owner
                assert not journal.database.alive(owner)
                frozen.send_signal(signal.SIGCONT)
                assert frozen.stdout.readline() == "carried on\n"
                until(lambda: journal.database.alive(owner), "the lease to be renewed")
        finally:
            frozen.kill()
    assert kinds(journal, first).count("resumed") == 1


def test_a_write_waits_for_a_server_that_restarts(postgres, journal, connect):
    _, [task] = start(journal, "a")
    with journal.database.ownership() as owner, ThreadPoolExecutor(1) as pool:
        held = claim(journal, task, owner)
        with postgres.down():
            writing = pool.submit(begin_call, journal, held, 0.5)
        assert writing.result() is Outcome.RECORDED
        other = connect().database  # A slow crash recovery can outlast the lease, which is then renewed.
        until(lambda: other.alive(owner), "the lease to be renewed")
    assert kinds(journal, task) == ["created", "attempt_started", "call_started"]


def test_the_wait_for_a_server_is_bounded(postgres, journal, monkeypatch):
    monkeypatch.setattr("orchestrator.journal.postgres.PATIENCE_SECONDS", 0.3)
    with postgres.down(), pytest.raises(StoreError, match=r"tester:\*\*\*@127.0.0.1"):
        journal.index.runs()
    assert journal.index.runs() == []


def test_the_password_may_come_from_a_variable(store, connect, monkeypatch):
    url = store.replace(PASSWORD, "${DB_WORD}")
    monkeypatch.setenv("DB_WORD", PASSWORD)
    assert connect(url).index.runs() == []
    monkeypatch.setenv("DB_WORD", "wrong@word/%")
    with pytest.raises(StoreError, match="password authentication failed") as raised:
        connect(url)
    assert "wrong" not in str(raised.value)


def test_a_store_works_through_a_pooler_that_keeps_no_session(postgres):
    worker, url = Script(drafts), postgres.new_store()
    with Pooler(postgres) as pooler, Orchestrator(url.replace(f":{postgres.port}/", f":{pooler.port}/")) as o:
        run = o.run([{"prompt": "One."}, {"prompt": "Two."}], workflow=ladder(worker, worker, Script(PASS)))
        assert run.accepted and o.reject(run.tasks[0])[0].state == "rejected"
        assert o.stats().accepted_by_gate == 2 and o.prune(run).runs == (run.run,)
