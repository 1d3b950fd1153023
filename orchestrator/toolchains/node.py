"""JavaScript and TypeScript. `hooks/preload.cjs` sees Jest, Vitest or Mocha start, and adds its hook."""

import os
import posixpath
import re
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.model.text import decode
from orchestrator.system import files
from orchestrator.system.secrets import REFERENCE
from orchestrator.toolchains.bun import uses_bun
from orchestrator.toolchains.report import Results
from orchestrator.toolchains.toolchain import (
    HOOKS,
    Caches,
    Globs,
    Read,
    Recipe,
    Toolchain,
    parse_manifest,
    pick,
    read_manifest,
    text_of,
)

RUNNER_KEYS = ("scripts", "config", "jest", "vitest", "mocha", "ava", "tap", "babel")
LINT_KEYS = ("eslintConfig", "eslintIgnore", "prettier", "stylelint", "xo", "standard", "c8", "nyc")
DEPENDENCY_KEYS = ("dependencies", "devDependencies", "peerDependencies", "optionalDependencies")

_JEST_UNLOADED = re.compile(r"(?m)^ ?FAIL +(?:\./)?(.+?)(?: \(.* s\))?\n +● Test suite failed to run\s+(.*)")
_NO_PACKAGE = re.compile(
    r"""(?:Cannot find (?:module|package)|Failed to (?:load url|resolve import))"""
    r""" ['"]?((?:@[\w.-]+/)?\w[\w.-]*)"""
)


def _scripts(*stems: str) -> Globs:
    """Globs for JavaScript and TypeScript files with these names."""
    return tuple(f"{stem}.{end}" for stem in stems for end in ("[jt]s", "[cm][jt]s", "[jt]sx"))


def _comment(*openings: bytes) -> bytes:
    """The pattern of a comment that begins with one of these, in either style or in JSX."""
    opening = b"|".join(openings)
    return rb"\{/\*+\s*(%b)[^*]*\*/\}|/\*+\s*(%b)[^*]*\*/|//+\s*(%b).*" % (opening, opening, opening)


INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
IDLE_SCRIPTS = ("husky", "husky install", "simple-git-hooks", "lefthook install", "npx only-allow pnpm")
"""Install scripts that make nothing of the project's code."""


class Node(Toolchain):
    sources = (*_scripts("*"), "*.vue", "*.svelte")
    tests = (
        *("test/", "__tests__/", "__snapshots__/", "__mocks__/", "__fixtures__/", "*.snapshot"),
        *_scripts("test", "tests", "test[_-]*", "*[._-]test", "*.spec", "*.test-d"),
    )
    fixtures = ("jest.setup.*", "vitest.setup.*", *_scripts("setupTests"))
    settings = (
        *("package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", "node.config.json", ".mocharc*", "mocha.opts"),
        *("jest.config.*", "babel.config.*", ".babelrc*", "vite.config.*", "vitest*.config.*"),
        *("vitest.workspace.*", ".taprc", "playwright.conf*", "cypress.conf*", "ava.conf*", "karma.conf*"),
    )
    lint_settings = (
        *("eslint.config.*", ".eslintrc*", ".eslintignore", "eslint-suppressions.json", "biome.json*"),
        *(".prettierrc*", "prettier.config.*", ".prettierignore", ".oxlintrc*", ".stylelint*"),
        *("stylelint.config.*", "tsconfig*.json", "jsconfig*.json", ".c8rc*", ".nycrc*"),
    )
    manifests = ("package.json", "pnpm-*.yaml", ".npmrc", ".yarnrc*", "patches/", "*.prisma")
    locks = ("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml")
    caches = ("node_modules",)
    litter = (".eslintcache",)
    quiet = (".vite*", "*.tsbuildinfo")

    selectors = ("--filter", "--filter-prod", "--scope", "--workspace")
    interpreters = ("node", "deno", "tsx", "ts-node")
    readers = ("--check",)
    installs = (
        *("npm ci *", "npm i *", "npm install *", "pnpm i *", "pnpm install *", "corepack enable *"),
        *("yarn ", "yarn install *", "yarn --frozen-lockfile ", "yarn --immutable "),
    )
    linters = ("eslint", "prettier", "biome", "oxlint", "stylelint", "xo", "standard", "tsc")
    excusers = omitters = ("jest", "vitest", "mocha", "node")
    parsers = dict.fromkeys((".cjs", ".mjs"), "node --check")

    silencing = _comment(
        *(rb"(es|ox|style)lint-disable-(next-)?line", rb"@ts-(ignore|expect-error)", rb"prettier-ignore"),
        *(rb"biome-ignore\s", rb"(istanbul|[cv]8) ignore (next|if|else)", rb"node:coverage ignore"),
    )
    silencing_all = (
        _comment(
            *(rb"(es|ox|style)lint-disable(?!-)", rb"@ts-nocheck", rb"biome-ignore-(all|start)"),
            *(rb"(istanbul|[cv]8) ignore (file|start)", rb"node:coverage disable"),
        )
        + rb"|/\*\s*(eslint|globals?)\s[^*]*\*/"
    )

    shims = {"node": "node.sh"}

    def builds_on_install(self, manifest: str, content: bytes) -> bool:
        if posixpath.basename(manifest) != "package.json":
            return False
        try:
            scripts = dict(parse_manifest(manifest, decode(content, "replace")).get("scripts", {}))
        except (ValueError, TypeError):
            return False  # It is a test's data, or the installer would have failed.
        steps = (str(scripts[name]).strip() for name in INSTALL_SCRIPTS if name in scripts)
        return b'"file:' in content or any(step not in IDLE_SCRIPTS for step in steps)

    def detect(self, top: Path, names: Collection[str]) -> Recipe | None:
        package = read_manifest(top / "package.json")
        script = package.get("scripts", {}).get("test", "no test specified")
        if "no test specified" in script or uses_bun(top, names):
            return None
        manager, install = _installer(names, package.get("packageManager", ""))
        return Recipe(manager, (f"{manager} {install}",), f"{manager} test", "node_modules")

    def cache_variables(self, caches: Caches) -> dict[str, str]:
        folders = {"npm_config_cache": "npm", "YARN_GLOBAL_FOLDER": "yarn-berry"}
        folders |= {"pnpm_config_store_dir": "pnpm", "pnpm_config_cache_dir": "pnpm-metadata"}
        if (caches.workspace / "pnpm-lock.yaml").exists() or "pnpm" in caches.online:
            # pnpm 10 and older read these, of which npm warns.
            folders |= {"npm_config_store_dir": "pnpm", "npm_config_cache_dir": "pnpm-metadata"}
        if not (caches.workspace / ".yarnrc.yml").exists():  # From Yarn 2 on, it may be in the repository.
            folders["YARN_CACHE_FOLDER"] = "yarn"
        is_pinned = '"packageManager"' in text_of(caches.workspace / "package.json")
        if is_pinned and any(manager in caches.online for manager in ("npm", "pnpm", "yarn", "corepack")):
            folders |= {"COREPACK_HOME": "corepack", "PNPM_HOME": "pnpm-home"}  # They fetch that version.
        own = {name: str(caches.folder / folder) for name, folder in folders.items()}
        return own | _stand_ins(caches) | {"pnpm_config_verify_deps_before_run": "false"}

    def attach(self, variables: Mapping[str, str], workspace: Path) -> dict[str, str]:
        return {
            "NODE_OPTIONS": f'{variables.get("NODE_OPTIONS", "")} -r "{HOOKS}/preload.cjs"',
            # Their look-ups would pass for connections that the tests need.
            "npm_config_update_notifier": "false",
            "YARN_DISABLE_SELF_UPDATE_CHECK": "true",
        }

    def read_output(self, output: str, results: Results) -> None:
        """Jest's JUnit reporter leaves out a file that did not load."""
        if "junit" in results.runners:
            for file, message in _JEST_UNLOADED.findall(output):
                results.add_unloaded("junit", file, message, file)

    def sections(self, path: str, content: bytes) -> tuple[object, object] | None:
        if posixpath.basename(path) != "package.json":
            return None
        package = parse_manifest(path, decode(content, "replace"))
        return pick(package, RUNNER_KEYS), pick(package, LINT_KEYS)

    def dependency_trials(
        self, said: str, runners: Collection[str], names: Collection[str], read: Read
    ) -> dict[str, str]:
        missed, trials = set(_NO_PACKAGE.findall(said)), {}
        for name in names:
            if missed and posixpath.basename(name) == "package.json":
                for package in missed & _declared(read(name) or b""):
                    tops = (posixpath.dirname(name), "")
                    places = (shlex.quote(posixpath.join(top, "node_modules", package)) for top in tops)
                    trials[package] = " || ".join(f"test -e {place}" for place in places)
        return trials


def _stand_ins(caches: Caches) -> dict[str, str]:
    """A value for each withheld variable that the settings name, since Yarn does not start without one."""
    top = caches.workspace
    settings = (
        path
        for name in (".npmrc", ".yarnrc", ".yarnrc.yml")
        for path in (files.home() / name, top / name, *top.glob(f"*/{name}"))
    )
    named: set[str] = set()
    for path in settings:
        with suppress(OSError):
            named.update(REFERENCE.findall(text_of(path)))
    return {name: "withheld" for name in named if name in os.environ and name not in caches.variables}


def _installer(names: Collection[str], declared: str) -> tuple[str, str]:
    """The package manager, and the words with which it installs from the lock file if there is one."""
    if "pnpm-lock.yaml" in names:
        return "pnpm", "install --frozen-lockfile"
    if "yarn.lock" in names:
        return "yarn", "install --immutable" if ".yarnrc.yml" in names else "install --frozen-lockfile"
    if declared.startswith(("pnpm", "yarn")):
        return declared.partition("@")[0], "install"
    return "npm", "ci" if "package-lock.json" in names or "npm-shrinkwrap.json" in names else "install"


def _declared(manifest: bytes) -> set[str]:
    """The packages that it depends on. One of the same repository may be the work's to write."""
    with suppress(ValueError, AttributeError):
        tables = pick(parse_manifest("package.json", decode(manifest, "replace")), DEPENDENCY_KEYS).values()
        versions = {name: version for table in tables for name, version in table.items()}
        return {name for name in versions if not versions[name].startswith(("workspace:", "file:"))}
    return set()
