"""The keys of a task, its id, and its `needs`."""

import json
import subprocess
import tracemalloc
from pathlib import Path

import pytest
from support.loading import faults, ids, loaded, tasks, write

from orchestrator.loading import task_list
from orchestrator.loading.forms import Check, Task
from orchestrator.model.identity import fingerprint

PNG = b"\x89PNG\r\n\x1a\n\xff\x00"


def test_paths_are_relative_to_the_task_file():
    write("sub/data.bin", b"\xff\r\n")
    write("sub/notes.md", "été\r\n".encode("utf-16"))
    write("sub/shape.json", '{"type": "object", "maxProperties": 3}')
    write("sub/ref.png", PNG)
    [task] = tasks(
        """
        prompt: x
        output: ./out\\a.py
        files: {in/data.bin: {from: data.bin}, empty.py: , a.txt: text}
        context: notes.md
        schema: shape.json
        reference: ref.png
        checks: {run: python more.py, files: data.bin, hidden: yes, timeout: 60, env: DATABASE_URL}
        """,
        "sub/tasks.yaml",
    )
    assert (task.dir, task.output, task.reference) == ("sub", "out/a.py", PNG)
    assert task.files == {"in/data.bin": b"\xff\r\n", "empty.py": b"", "a.txt": b"text"}
    assert task.context == {"notes.md": "été\n"}
    assert task.json_schema == {"type": "object", "maxProperties": 3}
    [check] = task.checks
    assert (check.hidden, check.timeout, check.env, list(check.files)) == (
        True,
        60,
        ("DATABASE_URL",),
        ["data.bin"],
    )


def test_folders_and_globs_stand_for_their_files():
    for name in ("src/a.py", "src/deep/b.py", "src/c.txt", "src/__pycache__/a.pyc"):
        write(name, "x")
    [task] = tasks("prompt: x\nfiles: {lib: {from: src}}\ncontext: ['src/**/*.py']")
    assert list(task.files) == ["lib/a.py", "lib/c.txt", "lib/deep/b.py"]
    assert list(task.context) == ["src/a.py", "src/deep/b.py"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("ref.md", b"from the file"),
        ("{from: ref.md}", b"from the file"),
        ("{text: ref.md}", b"ref.md"),
        ("The answer is in ref.md", b"The answer is in ref.md"),
        ("os.path", b"os.path"),
    ],
)
def test_a_reference_is_a_file_if_it_names_one(written, expected):
    write("ref.md", "from the file")
    assert tasks(f"prompt: x\nreference: {written}")[0].reference == expected


def test_an_inline_schema_gets_json_types():
    [task] = tasks("prompt: x\nschema: {enum: [no, 010, 3, 1.5, true, '4', null]}")
    assert task.json_schema == {"enum": ["no", "010", 3, 1.5, True, "4", None]}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("criteira: [a]", "Did you mean 'criteria'?"),
        ("depends_on: [a]", "Did you mean 'needs'?"),
        ("checks: [{run: a, hiden: true}]", "Did you mean 'hidden'?"),
        ("checks: [{name: a}]", "`run` is missing"),
        ("checks: [{run: a, timeout: 0}]", "more than 0"),
        ("checks: [{run: a, hidden: maybe}]", "true or false"),
        ("checks: [{run: a, probe: hung}]", "unknown probe"),
        ("checks: [{run: a, name: n}, {run: b, name: n}]", "another check is named 'n'"),
        ("checks: ['']", "is empty"),
        ("type: cod", "Did you mean 'code'?"),
        ('id: "a\\0"', "NUL"),
        ("output: ../x", "not inside the workspace"),
        ("output: /etc/x", "not inside the workspace"),
        ("output: a\\..\\..\\x", "not inside the workspace"),
        ("output: .git/config", "git's own folder"),
        ("files: {../x: a}", "not inside the workspace"),
        ("files: {a: x, a/b: y}", "both a file and the folder"),
        ("checks: [{run: a, junit: ../x}]", "not inside the workspace"),
        ("checks: [{run: a, files: {../x: a}}]", "not inside the workspace"),
        ("link: [../x]", "not inside the workspace"),
        ("files: {a: {from: gone.txt}}", "gone.txt does not exist"),
        ("context: gone.md", "gone.md does not exist"),
        ("context: '*.gone'", "no file matches"),
        ("reference: gone.md", "'gone.md' does not exist"),
        ("schema: gone.json", "gone.json does not exist"),
        ("each: gone.csv", "gone.csv does not exist"),
        ("schema: {type: objekt}", "not a valid JSON Schema"),
        ("schema: {$schema: 'http://['}", "not a valid JSON Schema"),
        ('schema: "\\U0001F600.json"', "does not exist"),
        ("schema: {pattern: '('}", "not a valid JSON Schema"),
        ("rules: {forbidden: ['a(']}", "not a regular expression"),
        ("base: main", "Add `repo`"),
        ("repo: .", "git"),
        ("needs: other", "no task has the id 'other'"),
    ],
)
def test_a_faulty_key_is_named_with_its_line(keys, expected):
    [fault] = faults(f"prompt: x\n{keys}")
    assert fault.startswith("tasks.yaml:2: ") and expected in fault, fault


def test_a_value_under_env_is_refused_without_being_repeated():
    [fault] = faults("prompt: x\nchecks: [{run: a, env: [TOKEN=hunter2]}]")
    assert "names of variables" in fault and "hunter2" not in fault


def test_every_fault_is_reported_at_once():
    other = write("more.jsonl", '{"id": "a", "prompt": "x"}\n{oops\n{"prompt": 1, "typ": "code"}')
    first = write(
        "tasks.yaml",
        """
        defaults: {type: kode}
        tasks:
          - id: a
            promt: x
            context: gone.md
          - prompt: y
            needs: [a, b]
            checks:
              - {run: a, timeout: soon}
              - {run: b, files: [gone.py]}
        """,
    )
    places = sorted(fault.partition(": ")[0] for fault in faults([first, other]))
    assert places == sorted(
        [f"tasks.yaml:{line}" for line in (1, 3, 4, 5, 7, 9, 10)]
        + [f"more.jsonl:{line}" for line in (1, 2, 3)]
    )


def test_a_flood_of_faults_is_counted():
    assert faults("{}\n" * 1500, "t.jsonl")[-1] == "and 500 more problems"


def test_a_task_replaces_a_default_and_mappings_merge():
    first, second = loaded(
        """
        defaults: {type: code, checks: [a], files: {f: one, g: one}, rules: {forbidden: [x]}}
        tasks:
          - prompt: x
          - {prompt: y, Checks: [b], files: {g: two}, rules: {judge_from: 50}}
        """
    )
    assert [check.run for each in (first, second) for check in each.task.checks] == ["a", "b"]
    assert (second.task.type, second.task.files) == ("code", {"f": b"one", "g": b"two"})
    assert "x" in second.workflow.rules.forbidden and second.workflow.rules.judge_from == 50


def test_default_check_names_are_short_and_unique():
    commands = ["python -m pytest -q", "CI=1 uv run pytest a", "npm run test", "./bin/lint.sh", "python -c 1"]
    [task] = tasks([{"prompt": "x", "checks": [*commands, "ruff check", {"name": "ruff", "run": "x"}]}])
    names = [check.name for check in task.checks]
    assert names == ["pytest", "pytest-2", "npm-test", "lint.sh", "python", "ruff-2", "ruff"]


def test_default_ids_are_readable_and_do_not_shift():
    before = ids("- prompt: Write slugify(text) in Python, with care\n- prompt: 翻译")
    after = ids("- prompt: Write slugify(text) in Python, fast\n" + Path("tasks.yaml").read_text())
    assert after[1:] == before and len(set(after)) == 3
    assert before[0].startswith("write-slugify-text-in-python-") and before[1].startswith("翻译-")


def test_equal_prompts_get_different_ids():
    first, *others = ids([{"prompt": "x"}] * 3)
    assert others == [f"{first}-2", f"{first}-3"]


def test_a_repeated_id_names_both_places():
    [fault] = faults("- {id: a/b, prompt: x}\n- {id: a/b, prompt: y}")
    assert fault.startswith("tasks.yaml:2") and "first at tasks.yaml:1" in fault


def chain(length):
    return [
        {"id": f"t{n}", "prompt": "x", "needs": [f"t{n + 1}"] if n + 1 < length else []}
        for n in range(length)
    ]


def test_a_long_chain_loads_and_a_long_cycle_is_refused():
    links = chain(3000)
    assert len(ids(links, only=["t0"])) == 3000
    links[-1]["needs"] = ["t0"]
    [fault] = faults(links)
    assert "is a cycle" in fault and len(fault) < 200


def test_each_cycle_is_reported():
    found = faults(
        "[{id: a, prompt: x, needs: a}, {id: b, prompt: x, needs: c}, {id: c, prompt: x, needs: b}]"
    )
    assert len(found) == 2 and "'a' -> 'a'" in found[0]


def test_only_and_limit_keep_what_is_needed():
    sources = [*chain(3), {"id": "other", "prompt": "x"}]
    assert ids(sources, only=["t1"]) == ["t1", "t2"]
    assert ids(sources, limit=1) == ["t0", "t1", "t2"]
    assert "Did you mean 'other'?" in faults(sources, only=["othre"])[0]


def test_python_forms_take_the_keys_of_files():
    write("in.txt", "data")
    task = Task(
        prompt="x",
        checks=["a", Check(run="b", hidden=True)],
        schema={"type": "object"},
        files={"f": Path("in.txt"), "g": b"bytes"},
        reference="42",
        workflow="qa",
    )
    [from_file] = loaded(
        "prompt: x\nchecks: [a, {run: b, hidden: true}]\nschema: {type: object}\n"
        "files: {f: {from: in.txt}, g: bytes}\nreference: 42\nworkflow: qa"
    )
    [from_python] = loaded([task])
    assert fingerprint(from_python.task, from_python.workflow) == fingerprint(
        from_file.task, from_file.workflow
    )
    assert from_python.workflow == from_file.workflow


def test_json_lines_stream(monkeypatch):
    monkeypatch.setattr(task_list, "SPOOL_MEMORY", 1000)
    count, size = 4000, 8000
    lines = (json.dumps({"id": str(n), "prompt": f"{n:0{size}}"}) for n in range(count))
    path = write("t.jsonl", "\n".join(lines).encode())
    tracemalloc.start()
    tasks = task_list.load([path], root=Path.cwd())
    in_order = all(
        one.task.id == two.task.id == str(n) for n, (one, two) in enumerate(zip(tasks, tasks, strict=True))
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert in_order and len(tasks) == count and len(tasks.workflows) == 1
    assert peak < count * size


def git(*arguments):
    return subprocess.run(
        ["git", "-C", "repo", *arguments], check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture
def repo():
    write("repo/AGENTS.md", "Use tabs.")
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "start")
    return git("rev-parse", "HEAD").strip()


def test_a_repository_is_pinned_with_its_conventions(repo):
    write("repo/AGENTS.md", "Use spaces.")
    Path("repo/CLAUDE.md").symlink_to(write("private.txt", "private").resolve())
    found = task_list.load(
        [{"prompt": "a", "repo": "repo", "link": ".venv"}, {"prompt": "b", "repo": "./repo/"}],
        root=Path.cwd(),
    )
    first, second = (each.task for each in found)
    assert (first.repo.source, first.repo.commit, first.repo.link) == ("repo", repo, (".venv",))
    assert (second.repo.commit, second.repo.link) == (repo, ())
    assert list(first.context) == ["AGENTS.md"] and len(found.warnings) == 1


def test_the_task_file_and_the_workflow_are_no_edits_that_the_work_lacks(repo):
    write("repo/orchestrator.yaml", "judge: none")
    file = Path(write("repo/tasks.yaml", "prompt: x\nrepo: .\nchecks: [make]"))
    assert not task_list.load([file], root=Path("repo")).warnings
    write("repo/notes.yaml", "")
    [warning] = task_list.load([file], root=Path("repo")).warnings
    assert "has uncommitted edits (notes.yaml)" in warning


def test_base_worktree_includes_uncommitted_edits(repo):
    write("repo/AGENTS.md", "Use spaces.")
    assert b"Use spaces." in tasks("prompt: x\nrepo: repo\nbase: worktree")[0].repo.patches[0]
    assert "nowhere" in faults("prompt: x\nrepo: repo\nbase: nowhere")[0]
