"""The test runners whose results the gate can read, one module each, and what they know about files."""

from orchestrator.gate.checks.runners.cargo import Cargo
from orchestrator.gate.checks.runners.go import GoTest
from orchestrator.gate.checks.runners.gradle import Gradle
from orchestrator.gate.checks.runners.jest import Jest
from orchestrator.gate.checks.runners.junit import JUnit
from orchestrator.gate.checks.runners.maven import Maven
from orchestrator.gate.checks.runners.mocha import Mocha
from orchestrator.gate.checks.runners.node import NodeTest
from orchestrator.gate.checks.runners.pytest import Pytest
from orchestrator.gate.checks.runners.runner import Runner, matches
from orchestrator.gate.checks.runners.unittest import Unittest
from orchestrator.gate.checks.runners.vitest import Vitest

RUNNERS: tuple[Runner, ...] = tuple(
    kind() for kind in (Pytest, Unittest, Jest, Vitest, Mocha, NodeTest, GoTest, Cargo, Maven, Gradle, JUnit)
)
_TESTS = tuple(glob for runner in RUNNERS for glob in runner.tests)
_SETTINGS = tuple(glob for runner in RUNNERS for glob in runner.settings)


def is_test(path: str) -> bool:
    """Whether `path` is a test, its data or a snapshot, by the customs of any runner."""
    return matches(path, _TESTS)


def is_setting(path: str) -> bool:
    """Whether `path` can steer a runner. Manifests can."""
    return matches(path, _SETTINGS)


def with_tests_of(path: str, code: bytes | None, tests: bytes | None) -> bytes | None:
    """The code of one version of a file with the tests of another: `code` itself if their tests are equal.

    None unless the file is of a kind that holds both, and one of the versions has tests.
    """
    mixed = (runner.with_tests_of(path, code or b"", tests or b"") for runner in RUNNERS)
    return next((each for each in mixed if each is not None), None)
