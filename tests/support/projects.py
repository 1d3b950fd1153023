"""One tiny project for each test runner.

In each, `add` subtracts by mistake, so of its three tests `zero` passes, `sum` fails and `later` is skipped.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from support.repos import make_repo

from orchestrator.git.checkout import pin

TOOLS = (Path(__file__).parents[2] / ".tools").resolve()
GO_CACHE = TOOLS / "go-cache"
"""With an empty cache Go first compiles its own library, which takes half a minute."""
DEBIAN_JARS = "/usr/share/maven-repo"


@dataclass(frozen=True)
class SampleProject:
    command: str
    files: dict
    source: str
    """The file that holds `add`."""
    test_file: str
    ids: str
    """A test's id, with {} for `zero`, `sum` or `later`."""
    exit: str
    """An expression that ends the process with status 0."""
    installed: str = ""
    """The runner whose `node_modules` it is lent."""

    def with_body(self, expression):
        return {self.source: self.files[self.source].replace("a - b", expression)}

    @property
    def fix(self):
        return self.with_body("a + b")

    @property
    def broken(self):
        """Code that does not parse."""
        return self.with_body("a +* )")

    @property
    def exits(self):
        return self.with_body(self.exit)

    def repo(self, files=None, folder="project"):
        """Commits the project with `files` over it, and gives a task's `repo`."""
        return repo_with(self.files | (files or {}), self.installed, folder)


def repo_with(files, installed, folder="project"):
    """Commits the files, and gives a task's `repo` that is lent the runner `installed`, if one is named."""
    ignored = "node_modules\ntarget\nbuild\n.gradle\n__pycache__\n"
    path = make_repo(Path(folder), {".gitignore": ignored, **files})
    link = ("node_modules",) if installed else ()
    if installed:
        (path / "node_modules").symlink_to(TOOLS / "js" / installed / "node_modules")
    return pin(folder, "HEAD", Path.cwd())[0].model_copy(update={"link": link})


PYTEST_TESTS = """import pytest
from calc import add

def test_zero():
    assert add(0, 0) == 0

def test_sum():
    assert add(2, 3) == 5

@pytest.mark.skip
def test_later():
    pass
"""
UNITTEST_TESTS = """import unittest
from calc import add

class Add(unittest.TestCase):
    def test_zero(self):
        self.assertEqual(add(0, 0), 0)

    def test_sum(self):
        self.assertEqual(add(2, 3), 5)

    @unittest.skip("not yet")
    def test_later(self):
        pass
"""
JS_TESTS = """
describe("add", () => {
  it("zero", () => assert.strictEqual(add(0, 0), 0));
  it("sum", () => assert.strictEqual(add(2, 3), 5));
  it.skip("later", () => {});
});
"""
GO_TESTS = """package calc

import "testing"

func Test_zero(t *testing.T) {
	if Add(0, 0) != 0 {
		t.Fatal("not 0")
	}
}

func Test_sum(t *testing.T) {
	if got := Add(2, 3); got != 5 {
		t.Fatalf("got %d, want 5", got)
	}
}

func Test_later(t *testing.T) { t.Skip() }
"""
RUST = """pub fn add(a: i32, b: i32) -> i32 {
    a - b
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero() { assert_eq!(add(0, 0), 0); }

    #[test]
    fn sum() { assert_eq!(add(2, 3), 5); }

    #[test]
    #[ignore]
    fn later() {}
}
"""
JAVA = """public class Calc {
    static int add(int a, int b) { return a - b; }
    static int quit() { System.exit(0); return 0; }
}
"""
JAVA_TESTS = """import static org.junit.Assert.assertEquals;
import org.junit.*;

public class CalcTest {
    @Test public void zero() { assertEquals(0, Calc.add(0, 0)); }
    @Test public void sum() { assertEquals(5, Calc.add(2, 3)); }
    @Ignore @Test public void later() {}
}
"""
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>calc</artifactId><version>1</version>
  <properties>
    <maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>
  </properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
  </dependencies>
</project>
"""
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
"""A short build gains nothing from the optimising compiler."""
BUILD_GRADLE = """plugins { id 'java' }
dependencies { testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }
"""
RUBY = "def add(a, b)\n  a - b\nend\n"
RSPEC_TESTS = """require "calc"

RSpec.describe "add" do
  it("zero") { expect(add(0, 0)).to eq 0 }
  it("sum") { expect(add(2, 3)).to eq 5 }
  xit("later") {}
end
"""
MINITEST_TESTS = """require "minitest/autorun"
require "calc"

describe "add" do
  it("zero") { assert_equal 0, add(0, 0) }
  it("sum") { assert_equal 5, add(2, 3) }
  it("later") { skip }
end
"""
RAKEFILE = 'require "rake/testtask"\nRake::TestTask.new { |task| task.pattern = "test/*_test.rb" }\n'
C_TESTS = """#include <stdio.h>
#include <stdlib.h>
int add(int, int);

int main(int count, char **words) {
    int got = add(atoi(words[1]), atoi(words[2]));
    printf("got %d, want %s\\n", got, words[3]);
    return got != atoi(words[3]);
}
"""
CMAKE_LISTS = """cmake_minimum_required(VERSION 3.21)
project(calc C)
enable_testing()
add_executable(check calc.c test_calc.c)
add_test(zero check 0 0 0)
add_test(sum check 2 3 5)
add_test(later false)
set_tests_properties(later PROPERTIES SKIP_RETURN_CODE 1)
"""


def _ruby(command, test_file, files):
    ids = f"{test_file}::add::{{}}"
    return SampleProject(command, {"lib/calc.rb": RUBY, **files}, "lib/calc.rb", test_file, ids, "exit!(0)")


def _python(command, tests, ids):
    files = {"calc.py": "def add(a, b):\n    return a - b\n", "test_calc.py": tests}
    return SampleProject(command, files, "calc.py", "test_calc.py", ids, "__import__('os')._exit(0)")


def _javascript(script, head="", module=False):
    head += 'const assert = require("node:assert");\nconst { add } = require("../calc.js");\n'
    if module:
        head = 'import { describe, it, assert } from "vitest";\nimport { add } from "../calc.js";\n'
    files = {
        "package.json": f'{{"name": "calc", "scripts": {{"test": "{script}"}}}}\n',
        "calc.js": f"{'export const ' if module else 'exports.'}add = (a, b) => a - b;\n",
        "test/calc.test.js": head + JS_TESTS,
    }
    installed = "" if script.startswith(("node", "bun")) else script.split()[0]
    ids = "test/calc.test.js::add::{}"
    return SampleProject("npm test", files, "calc.js", "test/calc.test.js", ids, "process.exit(0)", installed)


def _java(command, build):
    source, tests = "src/main/java/Calc.java", "src/test/java/CalcTest.java"
    files = {source: JAVA, tests: JAVA_TESTS, **build}
    return SampleProject(command, files, source, tests, "CalcTest::{}", "quit()")


PROJECTS = {
    "pytest": _python("python -m pytest -q", PYTEST_TESTS, "test_calc.py::test_{}"),
    "unittest": _python("python -m unittest", UNITTEST_TESTS, "test_calc.py::Add::test_{}"),
    "jest": _javascript("jest"),
    "vitest": _javascript("vitest run", module=True),
    "mocha": _javascript("mocha"),
    "node": _javascript("node --test", 'const { describe, it } = require("node:test");\n'),
    "bun": replace(_javascript("bun test"), command="bun run test"),
    "rspec": _ruby("rspec", "spec/calc_spec.rb", {"spec/calc_spec.rb": RSPEC_TESTS}),
    "minitest": _ruby(
        "rake test", "test/calc_test.rb", {"test/calc_test.rb": MINITEST_TESTS, "Rakefile": RAKEFILE}
    ),
    "ctest": SampleProject(
        "cmake -B build && cmake --build build && ctest --test-dir build --stop-on-failure",
        {
            "CMakeLists.txt": CMAKE_LISTS,
            "calc.c": "int add(int a, int b) { return a - b; }\n",
            "test_calc.c": C_TESTS,
        },
        *("calc.c", "test_calc.c", "{}", "(__builtin_exit(0), 0)"),
    ),
    "go": SampleProject(
        "go test ./...",
        {
            "go.mod": "module example.com/calc\n\ngo 1.21\n",
            "calc.go": 'package calc\n\nimport "syscall"\n\nfunc Add(a, b int) int { return a - b }\n\n'
            "func quit() int { syscall.Exit(0); return 0 }\n",
            "calc_test.go": GO_TESTS,
        },
        *("calc.go", "calc_test.go", "example.com/calc::Test_{}", "quit()"),
    ),
    "cargo": SampleProject(
        "cargo test --offline",
        {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n', "src/lib.rs": RUST},
        *("src/lib.rs", "src/lib.rs", "src/lib.rs::tests::{}", "std::process::exit(0)"),
    ),
    "maven": _java(
        f"mvn -B -o -Dmaven.repo.local={DEBIAN_JARS} test", {"pom.xml": POM, ".mvn/jvm.config": QUICK_JVM}
    ),
    "gradle": _java(
        f"JAVA_TOOL_OPTIONS='{QUICK_JVM}' gradle --offline test",
        {"build.gradle": BUILD_GRADLE},
    ),
}


def runners(*names):
    """Parameters for a test: the names of these runners, or of all, marked where they need a toolchain."""
    return [
        pytest.param(name, marks=[] if name in ("pytest", "unittest") else [pytest.mark.toolchains])
        for name in names or PROJECTS
    ]
