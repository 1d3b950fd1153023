"""Go. A shim hands `go test` to `hooks/go_relay.py`, which reads its JSON events."""

import os
import subprocess
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrator.toolchains.toolchain import Caches, Read, Recipe, Toolchain

SETUP = ("go mod download", "go list -e -export -test ./... > /dev/null")
"""The second command compiles the packages and their tests, so that checks find them in the cache."""


class Go(Toolchain):
    sources = ("*.go",)
    tests = ("*_test.go", "testdata/", "*.golden")
    settings = ("go.mod", "go.work")
    lint_settings = (".golangci.*", "staticcheck.conf", "revive.toml")
    manifests = builds = ("go.mod", "go.work")
    locks = ("go.sum",)

    readers = ("vet",)
    linters = ("gofmt", "goimports", "golangci-lint", "staticcheck", "revive")
    downloaders = builders = ("go",)
    parsers = {".go": "gofmt -e -l"}

    silencing = rb"//\s*(nolint|lint:ignore|#nosec).*"
    silencing_all = rb"//\s*(lint:file-ignore|revive:disable).*"

    shims = {"go": "relay.sh"}

    def detect(self, top: Path, names: Collection[str]) -> Recipe | None:
        return Recipe("Go", SETUP, "go test ./...") if "go.mod" in names else None

    def cache_variables(self, caches: Caches) -> dict[str, str]:
        own = {"GOCACHE": str(caches.folder / "go-build")}
        if "go" in caches.online:  # A check needs the downloads, so they move only if the task can fill them.
            own["GOMODCACHE"] = str(caches.folder / "go")
            own |= _proxy(caches.variables.get("PATH"), caches.variables.get("GOPROXY"))
        return own

    def dependency_trials(
        self, said: str, runners: Collection[str], names: Collection[str], read: Read
    ) -> dict[str, str]:
        return {"the modules of go.mod": "go mod download"} if "go" in runners and "go.mod" in names else {}


@lru_cache
def _ask_go(search_path: str | None, _settings: tuple[str | None, ...]) -> list[str]:
    with suppress(OSError):
        ask, env = ["go", "env", "GOMODCACHE", "GOPROXY"], {**os.environ, "PATH": search_path or ""}
        return subprocess.run(ask, cwd="/", env=env, capture_output=True, text=True).stdout.splitlines()
    return []


def _proxy(search_path: str | None, proxy: str | None) -> dict[str, str]:
    """The user's downloaded modules as the first proxy, which Go only reads."""
    match _ask_go(search_path, (proxy, *map(os.getenv, ("HOME", "GOPATH", "GOMODCACHE")))):
        case [modules, proxies] if (folder := Path(modules, "cache/download")).is_dir():
            return {"GOPROXY": f"{folder.as_uri()},{proxies}"}
    return {}
