"""Go. A shim hands `go test` to `hooks/go_relay.py`, which reads its JSON events."""

import os
import posixpath
import re
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.system import files
from orchestrator.toolchains.toolchain import Caches, Read, Recipe, Toolchain, text_of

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
    installs = ("go mod download *", "go list *")
    downloaders = builders = omitters = ("go",)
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
            if user := _settings(caches.variables):  # Go only reads a proxy.
                own["GOPROXY"] = f"{user.downloads.as_uri()},{user.proxies}"
        return own

    def seed_caches(self, caches: Caches) -> None:
        """Sending private modules through the proxies would tell a public one their names."""
        if "go" not in caches.online or not (user := _settings(caches.variables)) or not user.private:
            return
        for sums in (*caches.workspace.glob("go*.sum"), *caches.workspace.glob("*/go.sum")):
            for name in _downloads(text_of(sums)):
                own = files.resolve(caches.folder, f"go/cache/download/{name}", follow=False)
                if own and not (caches.folder / own).exists() and (entry := files.load(user.downloads, name)):
                    files.put(caches.folder, own, entry)

    def unit_of(self, path: str) -> str | None:
        return posixpath.join(posixpath.dirname(path), "*_test.go") if path.endswith("_test.go") else None

    def dependency_trials(
        self, said: str, runners: Collection[str], names: Collection[str], read: Read
    ) -> dict[str, str]:
        return {"the modules of go.mod": "go mod download"} if "go" in runners and "go.mod" in names else {}


class _Settings(NamedTuple):
    downloads: Path
    proxies: str
    private: str
    """The modules for which Go asks no proxy."""


def _settings(variables: Mapping[str, str]) -> _Settings | None:
    """The user's settings, if they have downloaded any module."""
    deciding = ("HOME", "GOPATH", "GOMODCACHE", "GOPROXY", "GOPRIVATE", "GONOPROXY")
    match _ask_go(variables.get("PATH"), tuple(map(os.getenv, deciding))):
        case [modules, proxies, private] if (folder := Path(modules, "cache/download")).is_dir():
            return _Settings(folder, proxies, private)
    return None


@lru_cache
def _ask_go(search_path: str | None, _deciding: tuple[str | None, ...]) -> list[str]:
    with suppress(OSError):
        ask = ["go", "env", "GOMODCACHE", "GOPROXY", "GONOPROXY"]
        env = {**os.environ, "PATH": search_path or ""}
        return subprocess.run(ask, cwd="/", env=env, capture_output=True, text=True).stdout.splitlines()
    return []


def _downloads(sums: str) -> Iterator[str]:
    """The files of a module cache that a `go.sum` vouches for."""
    for module, version, only_manifest in re.findall(r"(?m)^(\S+) ([^\s/]+)(/go\.mod)? ", sums):
        stem = re.sub("[A-Z]", lambda capital: f"!{capital[0].lower()}", f"{module}/@v/{version}")
        yield from (stem + end for end in ((".mod", ".info") if only_manifest else (".zip", ".ziphash")))
