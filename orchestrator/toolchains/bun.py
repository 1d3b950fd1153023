"""Bun. A shim hands `bun test` to `hooks/bun_relay.py`. `node.py` has what all JavaScript shares."""

from collections.abc import Collection
from pathlib import Path

from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.toolchain import Caches, Recipe, Toolchain, read_manifest

LOCKS = ("bun.lock", "bun.lockb")
TEST_FILES = ("*[._]test.*[jt]s*", "*[._]spec.*[jt]s*")


class Bun(Toolchain):
    settings = manifests = ("bunfig.toml",)
    locks = LOCKS

    interpreters = ("bun",)
    installs = ("bun ci *", "bun i *", "bun install *")
    excusers = omitters = ("bun",)
    shims = {"bun": "bun.sh"}

    def detect(self, top: Path, names: Collection[str]) -> Recipe | None:
        if not uses_bun(top, names):
            return None
        has_script = "test" in read_manifest(top / "package.json").get("scripts", {})
        if not (has_script or any(matches(name, TEST_FILES) for name in names)):
            return None
        install = "bun install --frozen-lockfile" if any(lock in names for lock in LOCKS) else "bun install"
        setup = (install,) if "package.json" in names else ()
        return Recipe("Bun", setup, "bun run test" if has_script else "bun test", "node_modules")

    def cache_variables(self, caches: Caches) -> dict[str, str]:
        return {"BUN_INSTALL_CACHE_DIR": str(caches.folder / "bun")}


def uses_bun(top: Path, names: Collection[str]) -> bool:
    if declared := read_manifest(top / "package.json").get("packageManager"):
        return str(declared).startswith("bun@")
    is_locked = any(name in names for name in ("package-lock.json", "pnpm-lock.yaml", "yarn.lock"))
    return any(lock in names for lock in LOCKS) or ("bunfig.toml" in names and not is_locked)
