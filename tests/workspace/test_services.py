"""Each run of a check, and each worker, gets servers of its own."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.examining import PYTEST, baseline, check, examine, repository, task, workflow
from support.repos import SANDBOX_MODES, make_repo, needs_sandbox

from orchestrator import Orchestrator
from orchestrator.gate.checks.failures import Execution
from orchestrator.gate.checks.hints import sandbox_hint
from orchestrator.loading.task_list import load
from orchestrator.model.errors import InputError, SetupError
from orchestrator.model.identity import fingerprint
from orchestrator.model.task import ServiceSpec
from orchestrator.workspace.services import ServiceHost

REDIS = (ServiceSpec(name="redis"),)
FIRST_VISIT = 'test "$(redis-cli -u "$REDIS_URL" incr visits)" = 1'


def run(tasks, **keys):
    with Orchestrator(Path.home() / "store") as o:
        return o.run(tasks, workflow={"judge": "none", **keys}).tasks


def worker(line):
    return [{"worker": f"command:sh -ec {shlex.quote(line)}", "attempts": 1}]


@pytest.mark.parametrize("sandbox", SANDBOX_MODES)
def test_the_worker_and_every_run_of_a_check_find_an_empty_server_and_leave_nothing(sandbox, monkeypatch):
    monkeypatch.setenv("REDIS_URL", "redis://127.0.0.1:1/0")
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=Path.home()))
    spec = {"prompt": "Say done.", "checks": [FIRST_VISIT, f"{FIRST_VISIT} && grep done output.txt"]}
    (done,) = run(spec, services="Redis", sandbox=sandbox, ladder=worker(f"{FIRST_VISIT}; echo done"))
    assert done.state == "accepted"
    assert not list(Path(tempfile.gettempdir()).glob("orchestrator-services-*"))


@needs_sandbox
def test_in_the_sandbox_a_server_has_its_usual_port_and_waiting_for_it_is_no_refusal():
    tests = "from socket import *\ndef test_a(): assert not create_connection(('127.0.0.1', 6379)), 'got in'"
    before = baseline(task(PYTEST, files={"test_a.py": tests}, services=REDIS))
    assert "got in" in before.messages["check"]["test_a.py::test_a"]
    with pytest.raises(SetupError, match=r"\n  services: \[redis\]\n"):
        baseline(task(PYTEST, files={"test_a.py": tests}))


@needs_sandbox
@pytest.mark.skipif(not Path("/proc/net/if_inet6").exists(), reason="there is no IPv6")
@pytest.mark.parametrize(
    ("name", "port"), [("redis", 6379), pytest.param("postgres", 5432, marks=pytest.mark.cluster)]
)
def test_a_ready_made_server_is_at_both_addresses_of_localhost(name, port):
    tests = f"from socket import *\ndef test_a(): create_connection(('::1', {port}))"
    before = baseline(task(PYTEST, files={"test_a.py": tests}, services=(ServiceSpec(name=name),)))
    assert before.tests["check"] == {"test_a.py::test_a": "passed"}


@pytest.mark.parametrize(
    ("said", "names"), [("redis, then port 5432", "redis, postgres]"), ("redis", "redis, {name: server")]
)
def test_the_line_to_add_keeps_the_services_that_the_check_had(said, names):
    assert f"services: [{names}" in sandbox_hint(
        Execution(output=said, was_refused=True, services=("redis",))
    )


@pytest.mark.parametrize(
    ("service", "said"),
    [
        ({"run": "echo no licence; exit 3"}, "The service own exited with 3.\nno licence"),
        ({"run": "sleep 60", "timeout": 0.2}, "The service own was not ready in 0.2 s"),
        ({"run": "sleep 60", "ready": "false"}, "not ready within the check's time limit"),
    ],
)
def test_a_service_that_does_not_start_pauses_the_task_before_the_worker_is_called(service, said):
    called, checks = [], [{"run": "true", "timeout": 60 if "ready" not in service else 2}]
    spec = {"prompt": "x", "checks": checks, "services": [{"name": "own", **service}]}
    (paused,) = run(spec, ladder=[called.append])
    assert (paused.state, called) == ("paused", []) and said in paused.reason


def test_work_that_breaks_the_projects_own_server_fails():
    own = ServiceSpec(name="app", run="sh serve.sh", ready='test -e "$DATA/up"', variables={"UP": "$DATA/up"})
    repo = repository({"serve.sh": 'touch "$DATA/up"; exec sleep 60'})
    spec = task(check('test -e "$UP"'), repo=repo, services=(own,))
    assert examine(spec, {"new": ""}, workflow()).checks[0].passed
    (result,) = examine(spec, {"serve.sh": "exit 4"}).checks
    assert not result.passed and "The service app exited with 4" in result.output


def test_a_check_may_have_other_services_than_its_task_and_they_are_part_of_its_identity():
    def loaded(**keys):
        (one,) = load(
            [{"prompt": "x", "checks": ["a", {"run": "b", "services": []}], **keys}], root=Path.cwd()
        )
        return one

    plain, served = loaded(), loaded(services=["redis"])
    assert [served.task.services_of(each) for each in served.task.checks] == [REDIS, ()]
    assert fingerprint(plain.task, plain.workflow) != fingerprint(served.task, served.workflow)


@pytest.mark.parametrize(
    ("services", "said"),
    [
        (["postgress"], "Did you mean .postgres."),
        (["redis", "Redis"], "two services are named"),
        ([{"name": "a", "run": "b", "port": 70000}], "at most 65535"),
        ([{"name": "a", "run": "b", "variables": {"A=B": "c"}}], "cannot be a variable"),
    ],
)
def test_a_wrong_service_is_refused_at_load(services, said):
    with pytest.raises(InputError, match=said):
        list(load([{"prompt": "x", "services": services}], root=Path.cwd()))


@pytest.mark.cluster
@pytest.mark.parametrize("sandbox", SANDBOX_MODES)
def test_two_tasks_migrate_postgres_at_once_and_neither_sees_the_others_table(sandbox, tmp_path_factory):
    """Each worker holds its migrated database open until the other has migrated too."""
    meeting = tmp_path_factory.mktemp("meeting")
    tables = 'psql "$DATABASE_URL" -Atc "select tablename from pg_tables where schemaname = \'public\'"'
    migrate = 'cat migrations/*.sql | psql "$DATABASE_URL" -q -v ON_ERROR_STOP=1'
    script = f"""
        echo "create table $ORCHESTRATOR_TASK (id int);" >migrations/1.sql
        {migrate}
        touch {meeting}/$ORCHESTRATOR_TASK
        until [ -e {meeting}/users ] && [ -e {meeting}/orders ]; do sleep 0.1; done
        {tables} >seen
    """
    make_repo(Path("project"), {"migrations/0.sql": "select 1;\n"})
    tasks = [
        {
            "id": name,
            "prompt": f"Add {name}.",
            "repo": "project",
            "checks": [f'{migrate} && test "$({tables})" = {name} && test "$(cat seen)" = {name}'],
        }
        for name in ("users", "orders")
    ]
    done = run(tasks, services=["postgres"], sandbox=sandbox, ladder=worker(script))
    assert [each.state for each in done] == ["accepted", "accepted"]


@pytest.mark.cluster
def test_postgres_starts_for_an_ordinary_user_and_asks_others_for_a_password():
    services = ServiceHost()
    line = 'psql -Atc "select 41 + 1" && ! PGPASSWORD=wrong psql -c "select 1"'
    command = services.around([ServiceSpec(name="postgres")], line)
    ordinary = ["unshare", "--map-user=nobody"] if os.getuid() == 0 and sys.platform == "linux" else []
    done = subprocess.run([*ordinary, *command], capture_output=True, text=True)
    services.require_started()
    services.folder.rmdir()
    assert (done.returncode, done.stdout) == (0, "42\n")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt its orphans")
def test_a_server_that_puts_itself_in_the_background_ends_with_the_command():
    """Redis also writes over its variables, by which other strays are found."""
    start = "redis-server --bind 127.0.0.1 --port $PORT --dir $DATA --pidfile $DATA/pid --daemonize yes"
    own = ServiceSpec(name="kv", run=start)
    line = "(true &); redis-cli -p $KV_PORT info server | grep process_id; exit 7"
    done = subprocess.run(ServiceHost().around([own], line), capture_output=True, text=True)
    assert done.returncode == 7
    assert not Path("/proc", str(int(done.stdout.partition(":")[2]))).exists()
