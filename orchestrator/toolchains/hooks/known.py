"""Matches tests with a check's `known_failures`. The gate and some hooks use it."""

import re
from collections.abc import Iterable

EVERY_TEST = "(every test)"
"""The entry with which `init` sees how a check would end once its red tests are known."""


def dotted(test: str) -> str:
    """One spelling for `tests/test_a.py::Suite::test_b` and `tests.test_a.Suite.test_b`."""
    name, bracket, parameters = re.sub(r"^\./", "", test).partition("[")
    return re.sub(r"(\.py)?(::|$)|/", ".", name).rstrip(".") + bracket + parameters


def is_among(test: str, known: "Iterable[str]") -> bool:
    """Whether `known` names this test, or its file, its class or all its rows."""
    name = dotted(test)
    return any(
        each in (name, EVERY_TEST) or name.startswith((f"{each}.", f"{each}[")) for each in map(dotted, known)
    )
