"""State that the hooks of one conversation share, kept as files in the user's cache folder."""
# Importing pathlib would take much of the time that a hook has.
# ruff: noqa: PTH103, PTH105, PTH108, PTH110, PTH111, PTH117, PTH119, PTH120, PTH123, PTH204, PTH208

import json
import os
import time
from binascii import crc32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    Json = dict[str, Any]
    Kind = Literal["agents", "open", "news", "tokens", "redeemed"]

PRIVATE = 0o600
IDLE_SECONDS = 24 * 3600
"""After this long without a subagent, a conversation is taken to have died without a `SessionEnd`."""
TOKEN = r"\[orchestrator-task:(\w+)\]"


def project_root(start: str) -> str:
    """The top of the checkout that holds `start`, or else `start`."""
    folder = start = os.path.realpath(start)
    while not os.path.exists(f"{folder}/.git"):
        if folder == (folder := os.path.dirname(folder)):
            return start
    return folder


def project_folder(root: str) -> str:
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    cache = chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache")
    return f"{cache}/orchestrator/hooks/{os.path.basename(root)[:40]}-{crc32(os.fsencode(root)):08x}"


def read(path: str) -> "Any":
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except (FileNotFoundError, ValueError):
        return None


def write(path: str, value: object) -> None:
    """Write a JSON file atomically, readable only by the user."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    draft = f"{folder}/.{os.urandom(8).hex()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT, PRIVATE), "w") as file:
        json.dump(value, file)
    os.replace(draft, path)


class Session:
    """One conversation's JSON files, by kind and name. Names come from the host, so they are hex-encoded.

    `agents`: each subagent. `open`: those whose work has no outcome yet. `news`: what a parent has yet to
    hear. `tokens`: delegations that a parent may make, which move to `redeemed` when it does.
    """

    def __init__(self, root: str, name: str) -> None:
        self.root, self.name = root, name
        self.folder = f"{project_folder(root)}/sessions/{name.encode().hex()}"

    def names(self, kind: "Kind") -> list[str]:
        return _names(f"{self.folder}/{kind}")

    def get(self, kind: "Kind", name: str) -> "Any":
        return read(self._path(kind, name))

    def put(self, kind: "Kind", name: str, value: object) -> None:
        write(self._path(kind, name), value)
        os.utime(self.folder)

    def take(self, kind: "Kind", name: str) -> "Any":
        """Read and remove. Of two hooks that try at once, one gets None."""
        value = self.get(kind, name)
        try:
            os.unlink(self._path(kind, name))
        except FileNotFoundError:
            return None
        return value

    def tell(self, agent: str, text: str, for_user: str = "", *, passed: bool = False) -> "Json":
        """Save a message about `agent` for its parent. Gives a hook answer that shows it to the user."""
        shown = {"systemMessage": f"orchestrator: {for_user or text}"}
        self.put("news", agent, {"text": f"orchestrator: {text}", "passed": passed, **shown})
        return shown

    def expired_sessions(self) -> "list[Session]":
        others = (Session(self.root, name) for name in _names(os.path.dirname(self.folder)))
        limit = time.time() - IDLE_SECONDS
        return [each for each in others if each.name != self.name and os.path.getmtime(each.folder) < limit]

    def _path(self, kind: "Kind", name: str) -> str:
        return f"{self.folder}/{kind}/{name.encode().hex()}"


def _names(folder: str) -> list[str]:
    found = os.listdir(folder) if os.path.isdir(folder) else []
    return [bytes.fromhex(name).decode() for name in sorted(found) if not name.startswith(".")]
