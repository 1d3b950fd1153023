"""C and C++ with CMake. Shims hand `ctest` and `cmake --build` to their relays in `hooks/`."""

import re
from collections.abc import Collection
from pathlib import Path

from orchestrator.toolchains.toolchain import Caches, Recipe, Toolchain, text_of

BUILD_FOLDER = "cmake-build-test"
"""Not `build`, which a project may track, or may not ignore."""
ENDINGS = ("c", "cc", "cpp", "cxx")
_TESTS_OFF = re.compile(
    r"""(?imx) ^\s* (?:cmake_dependent_)?option \s*\(\s*
        ( (?:\w+_)? (?:build|enable|with)_(?:unit_?)?test(?:s|ing)? )
        \s+ "[^"]*" \s* (?: (?:off|false|no|0)\b | \) )"""
)
"""An option that builds the tests, and is off unless asked for."""


class CMake(Toolchain):
    sources = tuple(f"*.{end}" for end in (*ENDINGS, "h", "hh", "hpp", "hxx"))
    tests = tuple(
        f"{stem}.{end}"
        for stem in ("test", "tests", "test_*", "*_test", "*_tests", "*_unittest")
        for end in ENDINGS
    )
    settings = ("CMakeLists.txt", "*.cmake", "*.cmake.in", "CMakePresets.json", "CMakeUserPresets.json")
    lint_settings = (".clang-tidy", ".clang-format", ".clang-format-ignore", "CPPLINT.cfg")
    builds = ("CMakeLists.txt", "*.cmake", "*.cmake.in")
    manifests = (*builds, "conanfile.*", "vcpkg.json")
    caches = ("cmake-build-*", "CMakeFiles", "CMakeCache.txt", "CTestTestfile.cmake", "cmake_install.cmake")
    quiet = ("*.o", "compile_commands.json")

    readers = ("cc", "gcc", "g++", "c++", "clang", "clang++")
    linters = ("clang-tidy", "clang-format", "cppcheck", "cpplint")
    excusers = ("ctest",)

    silencing = rb"//\s*(NOLINT|cppcheck-suppress\s).*|/\*\s*(NOLINT|cppcheck-suppress\s)[^*]*\*/"
    silencing_all = (
        rb"//\s*(NOLINTBEGIN|clang-format off).*|/\*\s*(NOLINTBEGIN|clang-format off)[^*]*\*/"
        rb"|#\s*pragma\s+(GCC|clang)\s+diagnostic\s+ignored.*"
    )
    skipping = rb"GTEST_SKIP|TEST_IGNORE"

    shims = dict.fromkeys(("cmake", "ctest"), "relay.sh")

    def detect(self, top: Path, names: Collection[str]) -> Recipe | None:
        if "CMakeLists.txt" not in names:
            return None
        scripts = (name for name in names if name.endswith(("CMakeLists.txt", ".cmake")))
        said = "".join(text_of(top / name) for name in scripts).lower()
        if "enable_testing" not in said and "ctest" not in said:
            return None
        options = _TESTS_OFF.findall(text_of(top / "CMakeLists.txt"))
        steps = (
            " ".join([f"cmake -B {BUILD_FOLDER}", *(f"-D{name}=ON" for name in options)]),
            f"cmake --build {BUILD_FOLDER} --parallel 4",
            f"ctest --test-dir {BUILD_FOLDER} --output-on-failure --no-tests=error",
        )
        downloads = any(command in said for command in ("fetchcontent_", "externalproject_", "cpmaddpackage"))
        return Recipe("CMake", (), " && ".join(steps), network=downloads)

    def cache_variables(self, caches: Caches) -> dict[str, str]:
        return {"CCACHE_DIR": str(caches.folder / "ccache")}
