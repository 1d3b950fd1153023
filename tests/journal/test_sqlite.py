"""The embedded store on disks that fail, and in files that are removed or damaged."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import zstandard
from support.mounts import mounted, needs_mounts

from orchestrator import Orchestrator, StoreError

FILE = Path("store/journal.db")


def noise(request):
    return json.dumps({"a": os.urandom(8000).hex()})


def run(count, worker=noise, name="t"):
    tasks = [{"id": f"{name}{n}", "prompt": f"Task {n}", "required_fields": ["a"]} for n in range(count)]
    with Orchestrator("store") as store:
        return store.run(tasks, workflow={"ladder": [worker], "judge": "none"}, jobs=1)


@pytest.mark.parametrize(
    "removed", ["store", "store/journal.db", "store/journal.db-wal", "store/journal.db-*"]
)
def test_a_removed_store_stops_the_run_and_is_put_back(removed):
    calls = []

    def worker(request):
        calls.append(request.task_id)
        if len(calls) == 3:
            subprocess.run(f"rm -r {removed}", shell=True, check=True)
        return noise(request)

    with pytest.raises(StoreError, match="was removed"):
        run(6, worker)
    assert len(calls) == 3
    assert run(6, worker).accepted and len(calls) == 6


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_store_that_was_cut_short_is_called_damaged(share):
    run(20)
    os.truncate(FILE, int(FILE.stat().st_size * share))
    with Orchestrator("store") as store, pytest.raises(StoreError, match="is damaged") as caught:
        store.status()
    assert "lost" not in str(caught.value)


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 program")
def test_doctor_finds_damage_and_its_advice_saves_the_rest():
    run(20)
    os.truncate(FILE, FILE.stat().st_size - 8192)
    with Orchestrator("store") as store:
        found = store.doctor()[0]
    assert found.status == "problem"
    subprocess.run(re.search("`(mkdir .*?)`", found.detail)[1], shell=True, check=True)
    with Orchestrator("saved") as saved:
        assert json.loads(saved.output("t0"))["a"]


@pytest.mark.parametrize("where", ["header", "content", "event"])
def test_a_changed_byte_is_damage_to_that_task_alone(where):
    run(2)
    table, column = ("events", "key") if where == "event" else ("blobs", "rowid")
    with closing(sqlite3.connect(FILE)) as database, database:
        [(key, data)] = database.execute(f"SELECT max({column}), data FROM {table}")
        if where == "event":
            data = f"[{data[1:]}"
        elif where == "header":
            data = b"?" + data[1:]
        else:
            data = zstandard.compress(zstandard.decompress(data).replace(b"1", b"2", 1))
        database.execute(f"UPDATE {table} SET data = ? WHERE {column} = ?", (data, key))
    with Orchestrator("store") as store:
        with pytest.raises(StoreError, match="is damaged"):
            store.output("t1")
        found = store.doctor()[0]
        assert found.status == "problem" and "/t1." in found.detail and "/t0" not in found.detail
        assert json.loads(store.output("t0"))["a"]


@needs_mounts
def test_a_read_only_store_can_be_read():
    run(1)
    said = mounted(
        "mount --bind -o ro store store; o output t0 --store store; ! o reject t0 --store store 2>&1"
    )
    assert said.startswith('{"a": ') and "Cannot use the store" in said


@needs_mounts
def test_a_read_only_copy_with_a_log_and_no_index_of_it_can_be_read():
    with Orchestrator("store") as store:
        task = {"id": "t", "prompt": "Do it.", "required_fields": ["a"]}
        store.run(task, workflow={"ladder": [noise], "judge": "none"})
        shutil.copytree("store", "copy", ignore=shutil.ignore_patterns("*-shm"))
    assert mounted("mount --bind -o ro copy copy; o output t --store copy").startswith('{"a": ')


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"blobs", b"blobz"),
        lambda data: data.replace(b"attempt INTEGER, data", b"attempt INTEGER, datx"),
        lambda data: data[:47] + b"\xff" + data[48:],
        lambda data: data.replace(b"accepted", b"acc\xffpted"),
    ],
    ids=["table", "column", "header", "text"],
)
def test_damage_that_sqlite_reports_as_a_plain_error_is_damage(damage):
    run(1)
    FILE.write_bytes(damage(FILE.read_bytes()))
    with Orchestrator("store") as store:
        assert "is damaged" in store.doctor()[0].detail


def test_doctor_reports_a_missing_journal_whose_logs_are_left():
    run(1)
    FILE.unlink()
    with Orchestrator("store") as store:
        assert "journal is gone" in store.doctor()[0].detail


def test_a_store_that_was_removed_and_made_anew_is_saved_beside_it():
    calls = []

    def worker(request):
        calls.append(request.task_id)
        if len(calls) == 2:
            shutil.rmtree("store")
            run(1, name="other")
        return noise(request)

    with pytest.raises(StoreError, match="was removed") as caught:
        run(3, worker)
    [saved] = Path().glob("store-*")
    assert f"resume --store {saved.resolve()}`" in str(caught.value)
    with Orchestrator(saved) as first, Orchestrator("store") as second:
        assert json.loads(first.output("t0"))["a"] and json.loads(second.output("other0"))["a"]


@needs_mounts
def test_prune_works_each_time_that_the_disk_is_full():
    def long(request):
        return json.dumps({"a": os.urandom(400_000).hex()})

    runs = " ".join(run(1, long, name).run for name in "abc")
    said = mounted(f"""
        mkdir disk; mount -t tmpfs -o size=8m small disk; cp -r store disk
        for run in {runs}; do
            cat /dev/zero >>disk/filler 2>/dev/null || true; o prune $run --store disk/store
        done
    """)
    assert said.count("removed 1 run") == 3


@needs_mounts
def test_prune_gives_space_back_on_a_disk_with_none():
    old = run(100).run
    run(100, name="kept")
    said = mounted(f"""
        mkdir disk; mount -t tmpfs -o size=8m small disk; cp -r store disk
        export ORCHESTRATOR_STORE=disk/store
        cat /dev/zero >disk/filler 2>/dev/null || true
        o prune {old} >&2; o output kept0 >&2; df -k --output=avail disk
    """)
    assert int(said.split()[-1]) > 900


@needs_mounts
@pytest.mark.parametrize("fill", ["cat /dev/zero >filler", "touch $(seq 50)"])
def test_prune_needs_neither_free_bytes_nor_inodes_nor_a_long_log(fill):
    old = run(1).run
    said = mounted(f"""
        mkdir disk; mount -t tmpfs -o size=2m,nr_inodes=50 small disk; cp -r store disk
        (cd disk; {fill}) 2>/dev/null || true
        o prune {old} --store disk/store
    """)
    assert "removed 1 run" in said
