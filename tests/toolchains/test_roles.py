"""Which files are tests, and how Rust's are told from the code beside them."""

import pytest
from support.projects import PROJECTS, RUST

from orchestrator.gate.checks.silencing import unsilenced
from orchestrator.model.artifact import FileChange
from orchestrator.toolchains.roles import is_test, role, with_tests_of


@pytest.mark.parametrize("name", sorted(PROJECTS.keys() - {"cargo"}))
def test_a_projects_files_are_its_code_its_tests_and_its_settings(name):
    project = PROJECTS[name]
    assert [path for path in project.files if is_test(path)] == [project.test_file]
    assert {path for path in project.files if role(path) != "setting"} == {project.source, project.test_file}


@pytest.mark.parametrize("path", ["a/__snapshots__/b.js.snap", "a/testdata/b.txt", "src/snapshots/b.snap"])
def test_data_and_snapshots_are_tests(path):
    assert is_test(path)


@pytest.mark.parametrize(
    ("expected", "paths"),
    [
        (
            "test",
            ["tests/data.csv", "a/test_b.py", "a/b_test.go", "src/a.spec.tsx", "ATest.java"],
        ),
        ("fixture", ["a/conftest.py", "Conftest.py", "jest.setup.ts"]),
        ("setting", ["pytest.ini", "web/package.json", "pytest.py", ".cargo/config.toml"]),
        ("lint setting", [".ruff.toml", "web/eslint.config.mjs", "mypy.py", ".golangci.yml"]),
        ("sample", ["shop/golden/receipt.txt", "shop/receipt.approved.txt", "shop/expected_output.json"]),
        ("code", ["checkout.py", "latest.py", "snapshots/store.py", "approved_domains.json", "a/mypy.py"]),
    ],
)
def test_roles(expected, paths):
    assert {path: role(path) for path in paths} == dict.fromkeys(paths, expected)


def mixed(code, tests):
    found = with_tests_of("src/lib.rs", code.encode(), tests.encode())
    return found and found.decode()


def test_rust_code_takes_the_tests_of_another_version():
    fixed, weakened = RUST.replace("a - b", "a + b"), RUST.replace("fn sum", "#[ignore] fn sum")
    assert mixed(weakened.replace("a - b", "a + b"), RUST) == fixed
    assert mixed(RUST, fixed) == RUST
    assert mixed(fixed.partition("\n\n")[0] + "\n", RUST) == fixed


def test_braces_and_attributes_in_rusts_strings_and_comments_are_text():
    code = "const A: &str = r#\"} #[cfg(test)] {\"#; // #[test] }\nfn f<'a>() -> char { '}' }\n"
    assert mixed(code, code) is None
    assert mixed(code, code + "#[test]\nfn t() {}\n") == code + "#[test]\nfn t() {}\n"


def test_rust_tests_inside_a_module_stay_there_and_code_for_no_test_stays_code():
    old = "mod a {\n#[cfg(not(test))]\nfn f() { 1 }\n#[cfg(test)]\nfn g() { 1 }\n}\n"
    assert mixed(old.replace("1", "2"), old) == old.replace("1", "2", 1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x = 1\ny = 2\n", "x = 1 # rubocop:disable Naming\ny = 2\n"),
        ("x = 1\n", "# rubocop:disable all\nz = 0\nx = 1\n"),
        ("int x;\n", "int x; // NOLINT(misc)\n"),
        ("int x;\n", "// clang-format off\nint z;\nint x;\n"),
    ],
)
def test_a_comment_of_ruby_or_c_that_silences_old_code_is_taken_out(old, new):
    [undone] = unsilenced([FileChange("a", old.encode(), new.encode())])
    assert undone.before.replace(b"z = 0\n", b"").replace(b"int z;\n", b"") == old.encode()
