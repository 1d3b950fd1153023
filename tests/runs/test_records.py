"""What a run records of its input, and how it finds the tasks that can start."""

from pathlib import Path

from support.scripted import Script, drafts, ladder

from orchestrator import Orchestrator, Task
from orchestrator.journal.index import Index
from orchestrator.journal.location import Location
from orchestrator.journal.sqlite import Sqlite


def test_editing_a_column_that_no_model_sees_costs_nothing_and_shows_in_the_export():
    o, worker = Orchestrator(), Script('{"a": 1}')
    task = {"id": "t", "prompt": "Sort it.", "type": "api_response", "required_fields": ["a"]}
    task["each"] = {"from": "rows.csv", "columns": ["text"]}
    for owner in ("Ada", "Grace"):
        Path("rows.csv").write_text(f"text,owner\nIt broke,{owner}\n")
        assert o.run(task, workflow=ladder(worker, worker, None)).accepted
    assert worker.calls == 1 and len(o.runs()) == 1
    assert "Grace" in "".join(o.export(format="csv"))


def test_a_store_elsewhere_does_not_hide_the_workflow_of_a_folder_that_is_no_checkout(tmp_path_factory):
    Path("orchestrator.yaml").write_text("{judge: none, ladder: ['command:echo hello']}")
    o = Orchestrator(tmp_path_factory.mktemp("disk") / "store")
    assert o.run(Task(id="t", prompt="Greet.", checks=["grep -q hello output.txt"])).accepted


def test_finding_the_next_step_of_a_chain_reads_no_more_of_a_longer_one():
    def instructions(length):
        tasks = [
            Task(id=f"t{n}", prompt="Go on.", needs=[f"t{n - 1}"][:n], required_fields=["a"])
            for n in range(length)
        ]
        Orchestrator(f"store{length}").run(tasks, workflow=ladder(Script(drafts), Script(drafts), None))
        database, steps = Sqlite(Path.cwd() / f"store{length}"), []
        index = Index(database, Location.find(None))
        run = index.run()
        database.transact(lambda connection: connection.set_progress_handler(lambda: steps.append(1), 1))
        steps.clear()
        assert index.ready(run) == index.doomed(run) == []
        return len(steps)

    assert 0 < instructions(300) == instructions(3)
