"""Rust, which keeps tests in the same files as code. A shim hands `cargo test` to `hooks/cargo_relay.py`."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.system import files
from orchestrator.toolchains.toolchain import Caches, Read, Recipe, Toolchain

_TOKEN = re.compile(
    rb"""//[^\n]* | /\*.*?(?:\*/|\Z) | \b[bc]?r(\#*)".*?(?:"\1|\Z) | "(?:\\.|[^"\\])*"?
       | '(?:\\.[^'\n]*|[^'\\\x80-\xff]|[\x80-\xff]{2,4})' | \#!?\[ | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
_FOR_TESTS = re.compile(
    rb"#!?\[(cfg\((test|all\((.*,)?test(,.*)?\))\)|(\w+::)*(test|rstest|test_case)(\(.*)?)\]", re.DOTALL
)
_CONTAINER = re.compile(rb"(pub (\( .*? \) )?)?(unsafe )?(mod|impl|trait) ")
_DEEPEST = 20


class Rust(Toolchain):
    sources = ("*.rs",)
    tests = ("tests/", "tests.rs", "*_tests.rs", "*_test.rs", "*.snap")
    settings = ("Cargo.toml", ".cargo/", "build.rs", "rust-toolchain", "rust-toolchain.toml", "nextest.toml")
    lint_settings = ("clippy.toml", ".clippy.toml", "rustfmt.toml", ".rustfmt.toml", "deny.toml")
    manifests = builds = ("Cargo.toml", "build.rs")

    readers = ("rustc",)
    linters = ("rustfmt", "cargo-fmt", "cargo-clippy")
    installs = ("cargo fetch *",)
    downloaders = builders = omitters = ("cargo",)

    silencing = (
        rb"#\[(cfg_attr\([^\]]*\ballow\([^\]]*|(allow|expect)\([^\]]*\)|rustfmt::skip|coverage\(off\))\]"
    )
    silencing_all = rb"#!\[(cfg_attr\([^\]]*\b)?(allow|expect)\([^\]]*\)\]"

    shims = {"cargo": "relay.sh"}

    def detect(self, top: Path, names: Collection[str]) -> Recipe | None:
        return Recipe("Cargo", ("cargo fetch",), "cargo test --workspace") if "Cargo.toml" in names else None

    def cache_variables(self, caches: Caches) -> dict[str, str]:
        # A build goes by the times of files, which are true only in one slot.
        own = {"CARGO_BUILD_BUILD_DIR": str(caches.folder / "cargo-build/{workspace-path-hash}")}
        if "CARGO_TARGET_DIR" in caches.variables:
            own["CARGO_TARGET_DIR"] = str(caches.workspace / "target")
        # A check needs the downloads, so they move only if the task can fill them.
        if "cargo" in caches.online:
            own["CARGO_HOME"] = str(caches.folder / "cargo")
        return own

    def user_settings(self) -> dict[str, Path]:
        home = Path(os.environ.get("CARGO_HOME") or files.home() / ".cargo")
        return {f"cargo/{name}": home / name for name in ("config", "config.toml")}

    def dependency_trials(
        self, said: str, runners: Collection[str], names: Collection[str], read: Read
    ) -> dict[str, str]:
        is_used = ("cargo" in runners or "nextest" in runners) and "Cargo.toml" in names
        return {"the crates of Cargo.toml": "cargo tree --offline --depth 0"} if is_used else {}

    def with_tests_of(self, path: str, code: bytes, tests: bytes) -> bytes | None:
        if not path.endswith(".rs"):
            return None
        if any(item.is_test and not item.head for item in _items(code) + _items(tests)):
            return tests  # `#![cfg(test)]` makes the whole file a test
        return _mix(code, tests) if _mix(code, b"") != code or _mix(tests, b"") != tests else None


@dataclass(frozen=True, slots=True)
class _RustItem:
    """A function, module or the like, with the comments and attributes before it."""

    text: bytes
    head: bytes
    """Its words up to its body, which tell it from the others."""
    is_test: bool
    body: int
    """Where in `text` its braces open."""


def _items(source: bytes) -> list[_RustItem]:
    """Joined, they are `source` again."""
    items: list[_RustItem] = []
    head: list[bytes] = []
    start = depth = body = 0
    attribute, is_test = b"", False
    for token in _TOKEN.finditer(source):
        word, ends = token[0], False
        if word.startswith((b"//", b"/*")):
            continue
        depth += (word in (b"(", b"[", b"{", b"#[", b"#![")) - (word in (b")", b"]", b"}"))
        if attribute or (not head and word in (b"#[", b"#![")):
            attribute += word
            if depth == 0:
                is_test |= bool(_FOR_TESTS.fullmatch(attribute))
                ends, attribute = attribute.startswith(b"#!"), b""
        else:
            if not body:
                head.append(word)
            body = body or (token.end() - start if word == b"{" and depth == 1 else 0)
            needs_semicolon = b"=" in head and not {b"fn", b"impl", b"struct", b"enum", b"trait"} & {*head}
            ends = depth == 0 and (
                word == b";" or (word == b"}" and not (needs_semicolon or b"use" in head[:5]))
            )
        if ends:
            items.append(_RustItem(source[start : token.end()], b" ".join(head), is_test, body))
            start, head, body, is_test = token.end(), [], 0, False
    return [*items, _RustItem(source[start:], b"end", False, 0)]


def _mix(code: bytes, tests: bytes, depth: int = 0) -> bytes:
    """`code` with the test items of `tests` for its own, each after the item that it followed there."""
    mine, theirs = _items(code), _items(tests)
    bodies: dict[bytes, list[bytes]] = {}
    for item in theirs:
        bodies.setdefault(item.head, []).extend([] if item.is_test else [item.text[item.body : -1]])
    for index, item in enumerate(mine):
        if item.body and not item.is_test and _CONTAINER.match(item.head) and depth < _DEEPEST:
            other = bodies[item.head].pop(0) if bodies.get(item.head) else b""
            inner = _mix(item.text[item.body : -1], other, depth + 1)
            mine[index] = replace(item, text=item.text[: item.body] + inner + b"}")
    if [each.text.strip() for each in mine if each.is_test] != [e.text.strip() for e in theirs if e.is_test]:
        mine, at = [item for item in mine if not item.is_test], 0
        for item in theirs[:-1]:
            if item.is_test:
                mine.insert(at, replace(item, text=b"\n" + item.text) if item is theirs[0] else item)
            later = (index for index in range(at, len(mine) - 1) if mine[index].head == item.head)
            at = next(later, at - 1) + 1
    return b"".join(item.text for item in mine)
