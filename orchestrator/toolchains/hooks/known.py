"""Matches tests with a check's `known_failures`. The gate and some hooks use it."""

import re
from collections.abc import Iterable


def dotted(test: str) -> str:
    """One spelling for `tests/test_a.py::Suite::test_b` and `tests.test_a.Suite.test_b`."""
    name, bracket, parameters = re.sub(r"^\./", "", test).partition("[")
    return re.sub(r"(\.py)?(::|$)|/", ".", name).rstrip(".") + bracket + parameters


def is_among(test: str, known: "Iterable[str]") -> bool:
    """Whether `known` names this test, or its file, its class or all its rows."""
    name = dotted(test)
    return any(name == each or name.startswith((f"{each}.", f"{each}[")) for each in map(dotted, known))
