import ast
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.toolchains.python_syntax import parse_python


def test_a_warning_in_the_work_is_no_fault_even_where_warnings_are_errors():
    with warnings.catch_warnings(action="error"):
        assert parse_python(rb'pattern = "\d"').body


def test_threads_that_parse_at_once_leave_the_warning_filters_as_they_were(monkeypatch):
    parse, before = ast.parse, list(warnings.filters)

    def slowly(source, *name):
        time.sleep(0.01 * len(source))  # The first thread in is the first out, while the others are inside.
        return parse(source, *name)

    with monkeypatch.context() as patch, ThreadPoolExecutor(3) as pool:
        patch.setattr(ast, "parse", slowly)
        list(pool.map(parse_python, [b"a", b"abc", b"abcde"]))
    assert warnings.filters == before


def test_python_past_the_limit_is_refused_unparsed():
    with pytest.raises(ValueError, match="over the limit of 4,000,000 bytes"):
        parse_python(b"x = 1\n" * 700_000)
