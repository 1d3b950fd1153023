"""Java and Kotlin. Maven and Gradle write JUnit XML unasked."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from orchestrator.system import files
from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.report import Results
from orchestrator.toolchains.toolchain import Caches, Globs, Recipe, Toolchain

GRADLE_FILES = ("*.gradle", "*.gradle.kts")
# A cached task would not run its tests, and a daemon would outlive the check.
GRADLE_OPTIONS = "-Dorg.gradle.caching=false -Dorg.gradle.daemon=false -Dorg.gradle.continue=true"
SAMPLE_PROJECTS = ("src/test/", "src/it/", "fixtures/", "testdata/")

_MAVEN_UNCOMPILED = re.compile(r"(?m)^\[ERROR\] (\S+\.(?:java|kt)): ?[\[(]\d+, ?\d+[\])].*")
_MAVEN_UNRESOLVED = re.compile(r"(?m)^\[ERROR\] .*(?:Could not resolve dependencies|could not be resolved).*")
_MAVEN_CUT_SHORT = re.compile(r"(?m)^\[ERROR\] .*The forked VM terminated without")
_GRADLE_FAILED_TO_COMPILE = re.compile(r"Execution failed for task '\S*:compile\w+'")
_GRADLE_UNCOMPILED = re.compile(r"(?m)^(?:e: file://)?(\S+\.(?:java|kt)):\d+:(?: error:|\d+ ).*")
_GRADLE_UNRESOLVED = re.compile(r"(?m)^> Could not resolve all \w+ for configuration.*")


class Jvm(Toolchain):
    sources = ("*.java", "*.kt")
    tests = (
        *("src/test/", "src/it/", "src/*Test/", "src/testFixtures/"),
        *("*Test.java", "*Tests.java", "*Test.kt", "*Tests.kt"),
    )
    settings = (
        "pom.xml",
        ".mvn/",
        "mvnw",
        *GRADLE_FILES,
        "gradle.properties",
        "gradlew",
        "/gradle/",
        "buildSrc/",
    )
    lint_settings = ("checkstyle*.xml", "*suppressions.xml", "spotbugs*.xml", "pmd*.xml", "detekt*.yml")
    manifests = builds = ("pom.xml", *GRADLE_FILES, "*.versions.toml")
    quiet = (".gradle",)

    readers = ("javac", "kotlinc")
    linters = ("checkstyle", "ktlint", "detekt")
    installs = ("mvn*dependency:go-offline ", "gradle* dependencies ")
    downloaders = ("mvn", "mvnw", "gradle", "gradlew")

    silencing = rb"@Suppress(FB)?(Warnings)?\(.*?\)|//\s*(NOPMD|NOSONAR).*"
    silencing_all = rb"@file:Suppress\(.*?\)|//\s*CHECKSTYLE[:.]\s*OFF.*"
    skipping = rb"Assum(e|ptions)\."

    def detect(self, top: Path, names: Collection[str]) -> Recipe | None:
        if not any(name.endswith((".java", ".kt", ".scala", ".groovy")) for name in names):
            return None  # Such a build only packages the code of another language.
        # Both learn much of what they must download only while the tests run.
        if "pom.xml" in names:
            return Recipe("Maven", (), f"{'./mvnw' if 'mvnw' in names else 'mvn'} -B test", network=True)
        if any(f"{kind}.gradle{end}" in names for kind in ("build", "settings") for end in ("", ".kts")):
            return Recipe(
                "Gradle", (), f"{'./gradlew' if 'gradlew' in names else 'gradle'} test", network=True
            )
        return None

    def cache_variables(self, caches: Caches) -> dict[str, str]:
        own = {"GRADLE_USER_HOME": str(caches.folder / "gradle")}
        if (downloads := _gradle_home() / "caches").is_dir():
            own["GRADLE_RO_DEP_CACHE"] = str(downloads)
        if "mvn" in caches.online or "mvnw" in caches.online:
            mine, theirs = caches.folder / "maven", files.home() / ".m2/repository"
            places = f"-Dmaven.repo.local={mine} -Dmaven.repo.local.tail={theirs}"
            own["MAVEN_OPTS"] = f"{places} {caches.variables.get('MAVEN_OPTS', '')}"
            own["MAVEN_USER_HOME"] = str(caches.folder / "maven-wrapper")
        return own

    def user_settings(self) -> dict[str, Path]:
        names = ("gradle.properties", "init.gradle", "init.d")
        return {f"gradle/{name}": _gradle_home() / name for name in names}

    def attach(self, variables: Mapping[str, str], workspace: Path) -> dict[str, str]:
        own = {"GRADLE_OPTS": f"{variables.get('GRADLE_OPTS', '')} {GRADLE_OPTIONS}"}
        if variables["ORCHESTRATOR_KNOWN_FAILURES"] != "[]":  # One would keep the later modules from running.
            own["MAVEN_OPTS"] = f"{variables.get('MAVEN_OPTS', '')} -Dmaven.test.failure.ignore=true"
        return own

    def report_folders(self, names: Collection[str]) -> Iterator[tuple[str, str]]:
        for module in sorted(_modules(names, ("pom.xml",))):
            for plugin in ("failsafe", "surefire"):
                yield "maven", posixpath.join(module, f"target/{plugin}-reports")
        if projects := _modules(names, GRADLE_FILES):
            # A subproject needs no build file of its own.
            projects |= {name.partition("/src/test/")[0] for name in names if "/src/test/" in name}
        for project in sorted(projects):
            yield "gradle", posixpath.join(project, "build/test-results")

    def read_output(self, output: str, results: Results) -> None:
        for error in _MAVEN_UNCOMPILED.finditer(output):
            results.add_unloaded("maven", error[1], error[0], error[1])
        if _GRADLE_FAILED_TO_COMPILE.search(output):
            for error in _GRADLE_UNCOMPILED.finditer(output):
                results.add_unloaded("gradle", error[1], error[0], error[1])
        for runner, pattern in (("maven", _MAVEN_UNRESOLVED), ("gradle", _GRADLE_UNRESOLVED)):
            if unresolved := pattern.search(output):
                results.add_unloaded(runner, "the dependencies", unresolved[0])
        if _MAVEN_CUT_SHORT.search(output):
            results.add_unfinished("maven", "maven")


def _gradle_home() -> Path:
    return Path(os.environ.get("GRADLE_USER_HOME") or files.home() / ".gradle")


def _modules(names: Collection[str], builds: Globs) -> set[str]:
    """The folders with one of these build files, but for the sample projects that tests build."""
    endings = tuple(build.lstrip("*") for build in builds)  # a quick sieve for a large repository
    found = (name for name in names if name.endswith(endings) and matches(name, builds))
    return {posixpath.dirname(name) for name in found if not matches(name, SAMPLE_PROJECTS)}
