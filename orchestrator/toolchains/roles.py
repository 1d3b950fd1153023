"""Says what kind of file a path is, from what the toolchains claim."""

import posixpath
from functools import lru_cache
from typing import Literal

from orchestrator.toolchains import TOOLCHAINS
from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.toolchain import Globs

Role = Literal["fixture", "test", "setting", "lint setting", "sample", "code"]

TESTS = tuple(glob for each in TOOLCHAINS for glob in each.tests)
FIXTURES = tuple(glob for each in TOOLCHAINS for glob in each.fixtures)
SETTINGS = tuple(glob for each in TOOLCHAINS for glob in each.settings)
LINT_SETTINGS = tuple(glob for each in TOOLCHAINS for glob in each.lint_settings)
SOURCES = tuple(glob for each in TOOLCHAINS for glob in each.sources)
LOCKS = tuple(glob for each in TOOLCHAINS for glob in each.locks)
MANIFESTS = (*LOCKS, *(glob for each in TOOLCHAINS for glob in each.manifests))
BUILDS = tuple(glob for each in TOOLCHAINS for glob in each.builds)
CACHES = tuple(glob for each in TOOLCHAINS for glob in each.caches)
LITTER = tuple(glob for each in TOOLCHAINS for glob in each.litter)
QUIET = tuple(glob for each in TOOLCHAINS for glob in each.quiet)
SAMPLES: Globs = (
    *("golden/", "goldens/", "snapshots/", "snaps/", "expected/", "approved/", "fixtures/"),
    *("test[_-]data/", "test[_-]cases/", "testcases/", "*.approved.*", "*.expected", "*.expected.*"),
    *("expected.*", "expected[_-]out*", "*[_-]expected.*", "*.golden.*", "test*.txt"),
)
"""Where projects often keep what their tests expect. No tool says so, so it can lead only to a sign-off."""
PATHS_KEPT = 100_000
"""Each run of a check asks about every file of the repository."""


@lru_cache(PATHS_KEPT)
def role(path: str) -> Role:
    lower = path.lower()  # On macOS a runner finds its settings in any case.
    if matches(lower, FIXTURES) or matches(path, FIXTURES):
        return "fixture"
    if matches(lower, SETTINGS) or matches(path, SETTINGS):
        return "setting"
    if matches(path, TESTS):
        return "test"
    if matches(lower, LINT_SETTINGS):
        return "lint setting"
    return "sample" if matches(path, SAMPLES) and not is_source(path) else "code"


@lru_cache(PATHS_KEPT)
def is_test(path: str) -> bool:
    """Whether a toolchain takes `path` for a test, its data or a snapshot."""
    return matches(path, TESTS)


@lru_cache(PATHS_KEPT)
def is_source(path: str) -> bool:
    return matches(posixpath.basename(path), SOURCES)


def is_manifest(path: str) -> bool:
    """Whether `path` says what to install or how to build. A lock file does."""
    return matches(path, MANIFESTS)


def is_build_file(path: str) -> bool:
    return matches(path, BUILDS)


def is_lock_file(path: str) -> bool:
    return matches(posixpath.basename(path), LOCKS)


def is_cache(path: str) -> bool:
    return matches(path, CACHES)


def is_in_cache(path: str) -> bool:
    return is_cache(posixpath.dirname(path))


def is_litter(path: str) -> bool:
    return matches(path, LITTER)


def unit_of(path: str) -> str:
    """The least that a runner can run of a test file: that file, or a glob for the files of its package."""
    return next(filter(None, (toolchain.unit_of(path) for toolchain in TOOLCHAINS)), path)


def with_tests_of(path: str, code: bytes | None, tests: bytes | None) -> bytes | None:
    """The code of one version of a file with the tests of another: `code` itself if their tests are equal.

    None unless the file is of a kind that holds both, and one of the versions has tests.
    """
    mixed = (toolchain.with_tests_of(path, code or b"", tests or b"") for toolchain in TOOLCHAINS)
    return next((each for each in mixed if each is not None), None)
