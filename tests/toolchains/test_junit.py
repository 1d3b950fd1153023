"""JUnit XML as other programs write it."""

import subprocess
from pathlib import Path

import pytest
from support.examining import read_reports

NODE_TESTS = """const { describe, it } = require("node:test");
describe("a", () => it("same", () => {}));
describe("b", () => it("same", () => { throw Error("wrong"); }));
it("planned", { todo: true }, () => { throw Error("not yet"); });
"""


@pytest.mark.toolchains
def test_nodes_suites_keep_tests_of_one_name_apart_and_its_failing_todo_is_skipped():
    Path("a.test.js").write_text(NODE_TESTS)
    done = subprocess.run(["node", "--test", "--test-reporter=junit"], capture_output=True)
    assert list(read_reports([done.stdout]).tests.values()) == ["passed", "failed", "skipped"]


def test_a_namespace_hides_no_test():
    cases = '<testcase name="a"/><testcase name="b"><failure message="no"/></testcase>'
    report = read_reports([f'<testsuite xmlns="urn:example">{cases}</testsuite>'.encode()])
    assert report.tests == {"a": "passed", "b": "failed"}


def test_a_suites_own_error_counts():
    report = read_reports([b'<testsuite name="db"><error message="down"/><testcase name="a"/></testsuite>'])
    assert (report.unloaded, report.messages) == (("db",), {"db": "down"})


def test_rows_that_share_an_id_stay_apart_in_whatever_order_they_come():
    cases = ['<testcase name="a"><skipped/></testcase>', '<testcase name="a"/>']
    for order in (cases, cases[::-1]):
        report = read_reports([f"<testsuite>{''.join(order)}</testsuite>".encode()])
        assert report.tests == {"a": "passed", "a[#2]": "skipped"}


@pytest.mark.parametrize("name", ["src/a.test.js", "/top/web/src/a.test.js", "[build failed]"])
def test_a_case_that_stands_for_a_file_that_did_not_load_is_no_test(name):
    case = f'<testsuite><testcase name="{name}"><failure message="no"/></testcase></testsuite>'
    report = read_reports([case.encode()], ["web/src/a.test.js"])
    assert not report.tests and len(report.unloaded) == 1
