"""For each runner, a project with many files of tests, in which each test notes that it ran.

`calc` has `add`, and the usual work gives it `sub`, with one more test in one file.
"""

from dataclasses import dataclass, field
from pathlib import Path

from support.examining import examining, task, workflow, write
from support.projects import GO_CACHE, PROJECTS, RAKEFILE, repo_with

from orchestrator.gate.verdict import decide


@dataclass(frozen=True)
class Layout:
    command: str
    source: str
    code: str
    sub: str
    """What `code` gains."""
    path: str
    """A test file's, with NUMBER in it."""
    file: str
    """Its text, with TESTS in it."""
    test: str
    """With NAME, STEP, CALL, WANTED and LOG in it."""
    more: dict = field(default_factory=dict)
    installed: str = ""

    def name(self, number):
        return self.path.replace("NUMBER", f"{number:02}")

    def one(self, name, call="add(2, 3)", wanted=5, step=""):
        text = self.test.replace("NAME", name).replace("STEP", step).replace("WANTED", str(wanted))
        call = call.capitalize() if self.source.endswith(".go") else call
        return text.replace("CALL", call).replace("LOG", str(Path.cwd() / "ran"))

    def tests(self, number, *more, head=""):
        """The file with this number, with its usual two tests and then `more`."""
        tests = head + self.one("first") + self.one("second", "add(0, 0)", 0) + "".join(more)
        return {self.name(number): self.file.replace("NUMBER", f"{number:02}").replace("TESTS", tests)}

    def usual_work(self, number=1):
        return {self.source: self.code + self.sub} | self.tests(number, self.one("sub", "sub(3, 2)", 1))

    def task(self, count, files=None, command=None, **keys):
        start = {
            ".gitignore": "node_modules\n__pycache__\ntarget\nCargo.lock\n",
            self.source: self.code,
            **self.more,
        }
        for number in range(count):
            start |= self.tests(number)
        return task(command or self.command, repo=repo_with(start | (files or {}), self.installed), **keys)


def _python(command, file, test):
    code = "def add(a, b):\n    return a + b\n", "def sub(a, b):\n    return a - b\n"
    return Layout(command, "calc.py", *code, "tests/test_NUMBER.py", file, test, {"tests/__init__.py": ""})


def _javascript(name, head=""):
    head += 'const assert = require("assert"), fs = require("fs"), calc = require("../calc.js");\n'
    test = 'it("NAME", () => { fs.appendFileSync("LOG", "."); STEP; assert.equal(calc.CALL, WANTED); });\n'
    code = "exports.add = (a, b) => a + b;\n", "exports.sub = (a, b) => a - b;\n"
    sample = PROJECTS[name]
    more = {"package.json": sample.files["package.json"]}
    path, file = "test/nNUMBER.test.js", head + "TESTS"
    return Layout(sample.command, "calc.js", *code, path, file, test, more, sample.installed)


def _ruby(command, path, head, assertion, more):
    code = "def add(a, b) = a + b\n", "def sub(a, b) = a - b\n"
    test = f'it("NAME") {{ File.write("LOG", ".", mode: "a"); STEP; {assertion} }}\n'
    file = f'require "calc"\n{head}describe "NUMBER" do\nTESTSend\n'
    return Layout(command, "lib/calc.rb", *code, path, file, test, more)


LAYOUTS = {
    "pytest": _python(
        "python -m pytest -q",
        "import calc\nTESTS",
        "def test_NAME():\n    with open('LOG', 'a') as log: log.write('.')\n"
        "    STEP\n    assert calc.CALL == WANTED\n",
    ),
    "unittest": _python(
        "python -m unittest",
        "import calc, unittest\nclass Calc(unittest.TestCase):\nTESTS",
        "    def test_NAME(self):\n        with open('LOG', 'a') as log: log.write('.')\n"
        "        STEP\n        assert calc.CALL == WANTED\n",
    ),
    "jest": _javascript("jest"),
    "vitest": _javascript("vitest", 'import { it } from "vitest";\n'),
    "node": _javascript("node", 'const { it } = require("node:test");\n'),
    "go": Layout(
        f"GOCACHE={GO_CACHE} go test ./...",
        "calc.go",
        "package calc\n\nfunc Add(a, b int) int { return a + b }\n",
        "func Sub(a, b int) int { return a - b }\n",
        "pNUMBER/p_test.go",
        'package p\n\nimport (\n\t"example.com/calc"\n\t"os"\n\t"testing"\n)\n\nTESTS',
        'func Test_NAME(t *testing.T) {\n\tlog, _ := os.OpenFile("LOG", os.O_APPEND|os.O_WRONLY, 0)\n'
        '\tlog.WriteString(".")\n\tSTEP\n\tif calc.CALL != WANTED {\n\t\tt.Fail()\n\t}\n}\n',
        {"go.mod": PROJECTS["go"].files["go.mod"]},
    ),
    "cargo": Layout(
        "cargo test --offline",
        "src/lib.rs",
        "pub fn add(a: i32, b: i32) -> i32 { a + b }\n",
        "pub fn sub(a: i32, b: i32) -> i32 { a - b }\n",
        "tests/nNUMBER.rs",
        "use std::{fs::File, io::Write};\nTESTS",
        '#[test]\nfn NAME() {\n    let mut log = File::options().append(true).open("LOG").unwrap();\n'
        '    log.write_all(b".").unwrap();\n    STEP\n    assert_eq!(calc::CALL, WANTED);\n}\n',
        {"Cargo.toml": PROJECTS["cargo"].files["Cargo.toml"] + "[profile.dev]\ndebug = false\n"},
    ),
    "mocha": _javascript("mocha"),
    "rspec": _ruby("rspec", "spec/nNUMBER_spec.rb", "RSpec.", "expect(CALL).to eq WANTED", {}),
    "minitest": _ruby(
        "rake test",
        "test/nNUMBER_test.rb",
        'require "minitest/autorun"\n',
        "assert_equal WANTED, CALL",
        {"Rakefile": RAKEFILE},
    ),
    "bun": _javascript("bun"),
}


def attempts(spec, *works):
    """How many tests the baseline ran, and for each piece of work its grade and how many ran for it."""
    flow, log = workflow("off"), Path("ran")

    def count():
        ran = log.stat().st_size
        log.write_text("")
        return ran

    async def steps(gate, workspaces):
        log.write_text("")
        before = await gate.baseline(spec, flow)
        at_the_start, found = count(), []
        for work in works:
            async with workspaces.open(spec) as workspace:
                write(workspace.path, work)
                artifact = await workspace.snapshot("Done.")
            evidence = await gate.examine(await gate.unpack(spec, flow, artifact, before))
            found.append((decide(flow, artifact, evidence, None), count()))
        return at_the_start, found

    return examining(steps)
