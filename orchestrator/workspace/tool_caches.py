"""Points each package manager and compiler at a workspace's own copy of the project's caches."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrator.model.task import TaskSpec
from orchestrator.system import files

FOLDERS = {
    "UV_CACHE_DIR": "uv",
    "PIP_CACHE_DIR": "pip",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "npm_config_store_dir": "pnpm",  # up to pnpm 10
    "pnpm_config_store_dir": "pnpm",
    "npm_config_cache_dir": "pnpm-metadata",
    "pnpm_config_cache_dir": "pnpm-metadata",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "GOCACHE": "go-build",
    "CARGO_BUILD_BUILD_DIR": "cargo-build/{workspace-path-hash}",  # it goes by time, true only in one slot
    "GRADLE_USER_HOME": "gradle",
}
SETTINGS = {
    "UV_LINK_MODE": "copy",  # a hard link changes the file in the cache, which would then be copied again
    "POETRY_VIRTUALENVS_IN_PROJECT": "true",
    "pnpm_config_verify_deps_before_run": "false",
}
USER_SETTINGS = {
    "cargo": ("CARGO_HOME", ("config", "config.toml")),
    "gradle": ("GRADLE_USER_HOME", ("gradle.properties", "init.gradle", "init.d")),
}
"""These tools keep settings beside their caches, so the user's are copied in."""
DOWNLOADERS = {"go", "cargo", "mvn", "mvnw", "gradle", "gradlew"}
"""These keep what they download in their caches, and not in the workspace."""


def variables(caches: Path, task: TaskSpec, given: Mapping[str, str], workspace: Path) -> dict[str, str]:
    """`given`, with the caches moved.

    Go, Cargo and Maven need their downloads when a check runs, so those move only if the task can fill them.
    """
    online = _words([*task.setup, *(check.run for check in task.checks if check.network)])
    own = {name: str(caches / folder) for name, folder in FOLDERS.items()} | SETTINGS
    if not (workspace / "pnpm-lock.yaml").exists() and "pnpm" not in online:
        del own["npm_config_store_dir"], own["npm_config_cache_dir"]  # npm warns of settings that it lacks
    if (workspace / ".yarnrc.yml").exists():
        del own["YARN_CACHE_FOLDER"]  # from Yarn 2 on, that folder may be part of the repository
    if (gradle := _user_folder("gradle") / "caches").is_dir():
        own["GRADLE_RO_DEP_CACHE"] = str(gradle)
    if "go" in online:
        own |= {"GOMODCACHE": str(caches / "go"), **_go_proxy(given.get("PATH"), given.get("GOPROXY"))}
    if "cargo" in online:
        own["CARGO_HOME"] = str(caches / "cargo")
    if {"mvn", "mvnw"} & online:
        places = f"-Dmaven.repo.local={caches}/maven -Dmaven.repo.local.tail={files.home()}/.m2/repository"
        own["MAVEN_OPTS"] = f"{places} {given.get('MAVEN_OPTS', '')}"
        own["MAVEN_USER_HOME"] = str(caches / "maven-wrapper")
    replaced = {name.lower() for name in (*own, "CARGO_TARGET_DIR")}  # npm reads them in either case
    return {name: value for name, value in given.items() if name.lower() not in replaced} | own


def copy_settings(caches: Path) -> None:
    for tool, (_, names) in USER_SETTINGS.items():
        for name in names:
            source, target = _user_folder(tool) / name, caches / tool / name
            files.remove(target)
            if source.exists():
                target.parent.mkdir(exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)


def keeps_downloads(task: TaskSpec) -> bool:
    """Whether `setup` installs into the caches."""
    return not DOWNLOADERS.isdisjoint(_words(task.setup))


def _words(commands: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(commands)))


def _user_folder(tool: str) -> Path:
    return Path(os.environ.get(USER_SETTINGS[tool][0]) or files.home() / f".{tool}")


@lru_cache
def _ask_go(search_path: str | None, _settings: tuple[str | None, ...]) -> list[str]:
    with suppress(OSError):
        ask, env = ["go", "env", "GOMODCACHE", "GOPROXY"], {**os.environ, "PATH": search_path or ""}
        return subprocess.run(ask, cwd="/", env=env, capture_output=True, text=True).stdout.splitlines()
    return []


def _go_proxy(search_path: str | None, proxy: str | None) -> dict[str, str]:
    """The user's downloaded modules as the first proxy, which Go only reads."""
    match _ask_go(search_path, (proxy, *map(os.getenv, ("HOME", "GOPATH", "GOMODCACHE")))):
        case [modules, proxies] if (folder := Path(modules, "cache/download")).is_dir():
            return {"GOPROXY": f"{folder.as_uri()},{proxies}"}
    return {}
