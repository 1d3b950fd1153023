"""The gate for pull requests and commits: `grade --base`, `--staged` and `--format github`."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from support.cli import FAIL, PASS, cli
from support.hooks import CHECK, PYTEST, RETESTED, RIGHT, TESTED, WRONG
from support.repos import commit, git, make_repo, write

from orchestrator import Orchestrator, OrchestratorError

HOOKS = Path(__file__).parents[2] / ".pre-commit-hooks.yaml"
GATE = "judge: none\nchecks: [python check.py]\n"
HERE = Path()
READS = "import pathlib\njudge = lambda _: (pathlib.Path.home() / {!r}).read_text()"


def branch(gate=GATE, **files):
    """A repository here, on a branch that has just left `main`."""
    start = {"orchestrator.yaml": gate, "check.py": CHECK, "calc.py": "", ".gitignore": "deps\n__pycache__\n"}
    make_repo(HERE, start | files)
    git(HERE, "switch", "-qc", "work")


def grade(base="main", **options):
    return Orchestrator().grade(HERE, base=base, **options)


def test_the_work_is_all_since_the_merge_base_committed_or_not():
    branch()
    git(HERE, "switch", "-q", "main")
    commit(HERE, {"later.txt": "On main alone.\n"})
    git(HERE, "switch", "-q", "work")
    write(HERE, {"calc.py": RIGHT})
    git(HERE, "commit", "-qam", "Teach it to add")
    write(HERE, {"draft.txt": "Not yet committed.\n"})
    asked = []
    assert grade(judge=lambda request: asked.append(request.prompt) or PASS).passed
    assert all(text in asked[0] for text in ("a + b", "Not yet committed", "Teach it to add"))
    assert "later.txt" not in asked[0] and git(HERE, "status", "--short") == "?? draft.txt"


@pytest.mark.parametrize("name", ["orchestrator.yaml", "ci/gate.yaml"])
@pytest.mark.parametrize("named", [False, True])
def test_the_work_cannot_change_its_own_gate(name, named):
    branch("extends: ci/gate.yaml\n", **{"ci/gate.yaml": GATE})
    commit(HERE, {"calc.py": WRONG, name: "judge: none\nchecks: ['true']\n"})
    assert "gave -1" in grade(workflow=name if named else None).critique


def test_a_gate_that_only_the_work_has_is_not_used():
    make_repo(HERE, {"calc.py": ""})
    commit(HERE, {"orchestrator.yaml": "checks: ['true']\n"})
    with pytest.raises(OrchestratorError, match="nothing would grade"):
        grade("HEAD~1", judge="none")


@pytest.mark.parametrize("in_file", [False, True])
def test_setup_and_link_prepare_the_checks(in_file):
    needs = {"setup": ["cp deps/tool made"], "link": ["deps"]}
    branch(yaml.safe_dump({"judge": "none", "checks": ["test -f made"], **(needs if in_file else {})}))
    commit(HERE, {"calc.py": RIGHT, "deps/tool": ""})
    assert grade(**{} if in_file else needs).passed
    git(HERE, "add", "-f", "deps")
    with pytest.raises(OrchestratorError, match="deps/tool, which is linked"):
        grade(**{} if in_file else needs)


def test_only_what_is_staged_is_graded_and_nothing_staged_is_no_failure():
    branch()
    write(HERE, {"calc.py": WRONG})
    assert "Nothing is staged" in cli("grade", ".", "--staged").stdout
    git(HERE, "add", "calc.py")
    write(HERE, {"calc.py": RIGHT})
    assert not grade(None, staged=True).passed and grade("HEAD").passed


def test_a_missing_base_and_a_shallow_clone_are_explained(tmp_path_factory):
    branch()
    commit(HERE, {"calc.py": RIGHT})
    with pytest.raises(OrchestratorError, match="Name a branch, tag or commit"):
        grade("trunk")
    clone = tmp_path_factory.mktemp("clone")
    git(HERE, "clone", "-q", "--depth=1", "--no-single-branch", Path.cwd().as_uri(), clone)
    with pytest.raises(OrchestratorError, match="fetch-depth: 0"):
        Orchestrator().grade(clone, base="origin/main")
    git(clone, "fetch", "-q", "--unshallow")
    assert Orchestrator().grade(clone, base="origin/main", judge="none", checks=["python check.py"]).passed


def test_github_gets_annotations_and_a_summary_in_which_a_judges_text_stays_text():
    words = "100%\\n::notice::forged\\r::notice::too ##[error]old\\n```\\n<img src=x> [a](b)"
    branch("judge: 'command:cat \"$HOME/reply\"'\n")
    commit(HERE, {"calc.py": WRONG})
    write(Path.home(), {"reply": FAIL.replace("It is wrong", words).replace("output.txt:1", "calc.py:1-2")})
    summary = Path.home() / "summary"
    options = {"env": {"GITHUB_STEP_SUMMARY": str(summary)}, "code": 1}
    said = cli("grade", ".", "--base", "main", "--format", "github", **options).stdout
    obeyed = re.sub(r"(?s)::stop-commands::(\w+)\n.*?::\1::\n", "", said)
    verdict, finding = obeyed.splitlines()
    assert verdict.startswith("::error title=Did not pass") and "##[" not in obeyed
    assert finding.startswith("::error file=calc.py,line=1,endLine=2,") and "100%25%0A" in finding
    page = MarkdownIt().enable("table").render(summary.read_text())
    assert "&lt;img src=x&gt;" in page and "<img" not in page and "<a " not in page and "<table>" in page


def test_a_changed_expectation_is_a_warning_that_needs_sign_off():
    branch(f"judge: none\nchecks: [{PYTEST}]\n", **TESTED)
    commit(HERE, RETESTED)
    said = cli("grade", ".", "--base", "main", "--format", "github", code=1).stdout
    assert "::warning file=test_calc.py,title=Needs sign-off" in said and "::error" not in said
    assert grade(unprotect=["test_calc.py"]).passed


def test_github_is_told_why_nothing_was_graded():
    branch()
    said = cli("grade", ".", "--base", "trunk", "--format", "github", code=2).stdout
    assert "::error title=Not graded::HEAD has no merge base with 'trunk'" in said


@pytest.mark.toolchains
def test_the_real_pre_commit_refuses_a_commit_that_fails_the_gate():
    ours = make_repo(Path.home() / "published", {HOOKS.name: HOOKS.read_text()})
    entry = {"repo": str(ours), "rev": git(ours, "rev-parse", "HEAD"), "hooks": [{"id": "grade"}]}
    config = yaml.safe_dump({"repos": [entry]})
    branch(**{".pre-commit-config.yaml": config})
    subprocess.run(["pre-commit", "install"], check=True)

    def committing(code, *options):
        write(HERE, {"calc.py": code})
        return subprocess.run(["git", "commit", "-m", "Add", *options], capture_output=True, text=True)

    refused = committing(WRONG, "-a")
    assert refused.returncode and "gave -1" in refused.stderr, refused.stderr
    assert committing(RIGHT, "calc.py").returncode == 0
    assert committing(RIGHT, "--amend").returncode == 0
    assert git(HERE, "status", "--short") == "" and not os.path.lexists(".orchestrator")


@pytest.mark.parametrize(
    ("gate", "script", "old", "new"),
    [
        (GATE, "check.py", CHECK, ""),
        ("{judge: none, checks: ['sh $ORCHESTRATOR_TASK_DIR/ci.sh']}", "ci.sh", "python check.py", "true"),
        ("{judge: none, checks: [sh ci.sh]}", "ci.sh", "python check.py", "true"),
        ("judge: command:sh judge.sh", "judge.sh", "cat ~/fail", "cat ~/pass"),
        ("judge: python:own:judge", "own.py", READS.format("fail"), READS.format("pass")),
        (
            "{judge: none, rules: {custom: ['python:own:rule']}}",
            "own.py",
            "rule = lambda work: ['calc.py']",
            "rule = lambda work: []",
        ),
    ],
    ids=["check", "beside the workflow", "shell script", "command judge", "python judge", "rule"],
)
def test_the_work_cannot_pass_by_changing_a_program_of_the_gate(gate, script, old, new):
    branch(gate, **{script: old})
    write(Path.home(), {"pass": PASS, "fail": FAIL})
    commit(HERE, {"calc.py": WRONG, script: new})
    assert not grade().passed
