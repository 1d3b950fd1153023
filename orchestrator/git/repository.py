"""Runs git in private repositories and, read-only, in the user's."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrator.model.errors import SetupError
from orchestrator.system.files import Edits, FileEntry
from orchestrator.system.process import OUTPUT_LIMIT, Feed, Output, execute
from orchestrator.system.secrets import mask

OLDEST_GIT = (2, 38)
"""The first with `merge-tree --write-tree`."""
GIT_SECONDS = 1800
GIT_OUTPUT_BYTES = 1_000_000_000
SUBMODULE = "160000"
SHA256_LENGTH = 64

OWN_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_ATTR_NOSYSTEM": "1"}
READ_ONLY = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}
FIXED_DATES = {"GIT_AUTHOR_DATE": "@0 +0000", "GIT_COMMITTER_DATE": "@0 +0000"}
NO_HELPERS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "gc.auto=0")
EXACT_BYTES = "* -text -eol -filter -ident -working-tree-encoding !diff !merge\n"
"""Outranks every .gitattributes, so that a file on disk is the very bytes of its blob."""

Listing = dict[str, tuple[str, str]]
"""The mode and the id of each file of a tree."""

_REDIRECTS = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|NAMESPACE|\w*OBJECT_DIRECTOR\w+)$")
"""Set when we run from a git hook. They would point git at the repository of that hook."""


class GitError(SetupError):
    """A git command failed. `said` is its error output."""

    def __init__(self, command: str, said: str) -> None:
        super().__init__(f"git {command} failed: {said}")
        self.said = said


def require_version() -> None:
    """Raise SetupError unless git is installed, and new enough."""
    said = _version(os.environ.get("PATH"))
    if tuple(map(int, re.findall(r"\d+", said)[:2])) < OLDEST_GIT:
        found = f"this is {said}" if said else "there is none on the PATH"
        needed = ".".join(map(str, OLDEST_GIT))
        raise SetupError(f"git {needed} or newer is needed, and {found}. Install it.")


@lru_cache
def _version(_search_path: str | None) -> str:
    with suppress(OSError):
        return subprocess.run(["git", "--version"], capture_output=True, text=True).stdout.strip()
    return ""


async def user_git(
    cwd: Path, *args: str, env: Mapping[str, str] = {}, stdin: bytes = b"", codes: tuple[int, ...] = (0,)
) -> bytes:
    """Run git with the user's settings and credentials, and without the writes that it makes in passing."""
    return await _git(cwd, args, {**user_environment(), **READ_ONLY, **env}, stdin, codes)


def user_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _REDIRECTS.match(name)}


async def common_folder(checkout: Path) -> Path:
    """The git directory that holds the objects and settings of the user's checkout."""
    return checkout / os.fsdecode(await user_git(checkout, "rev-parse", "--git-common-dir")).rstrip("\n")


async def ignored(checkout: Path) -> list[str]:
    """What git ignores in the user's checkout. A folder that is ignored as a whole is not entered."""
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return split(await user_git(checkout, "ls-files", *options, codes=(0, 128)))


async def setting(checkout: Path, name: str, *options: str) -> str:
    """One of the user's git settings. Empty if it is not set."""
    with suppress(GitError):
        return os.fsdecode(await user_git(checkout, "config", *options, "--get", name)).strip()
    return ""


async def is_partial(checkout: Path) -> bool:
    """Whether it was cloned with a filter, and so may lack the files of its history."""
    keys = r"^(remote\..*\.promisor|extensions\.partialclone)$"
    return bool(await user_git(checkout, "config", "--get-regexp", keys, "!^false$", codes=(0, 1)))


def own_environment() -> dict[str, str]:
    """An environment for git without the user's settings: no ignore file, filter or line-end conversion."""
    return {"PATH": os.environ.get("PATH", os.defpath), **OWN_SETTINGS}


async def _git(
    cwd: Path,
    args: tuple[str, ...],
    env: Mapping[str, str],
    stdin: bytes | Feed,
    codes: tuple[int, ...],
    strict: bool = False,
) -> bytes:
    """With `strict`, a warning is an error: git only warns of a folder that it leaves out."""
    out, err = Output(GIT_OUTPUT_BYTES), Output(OUTPUT_LIMIT)
    argv = ["git", *NO_HELPERS, *args]
    code, timed_out = await execute(argv, cwd, {**env, "LC_ALL": "C"}, GIT_SECONDS, stdin, out, err)
    command = next((word for word in args if word[:1] != "-" and "=" not in word), args[0])
    if timed_out or out.cut:
        raise GitError(command, f"it passed the limit of {GIT_SECONDS} s or {GIT_OUTPUT_BYTES:,} bytes")
    if code not in codes or (strict and bytes(err)):
        raise GitError(command, mask(bytes(err).decode(errors="replace").strip()))
    return bytes(out)


def split(output: bytes) -> list[str]:
    """The fields of what git prints with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def join(names: Iterable[str]) -> bytes:
    """What git reads with `-z`."""
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def create(folder: Path, commit: str, lender: Path | None = None, *, bare: bool = True) -> None:
    """Make an empty git directory that can hold `commit`, and that reads the objects of `lender`."""
    version = "1\n[extensions]\nobjectformat = sha256" if len(commit) == SHA256_LENGTH else "0"
    content = {
        "config": f"[core]\nbare = {bare}\nautocrlf = false\nrepositoryformatversion = {version}\n"
        "[user]\nname = orchestrator\nemail = orchestrator@localhost\n[commit]\ngpgsign = false\n",
        "info/attributes": EXACT_BYTES,
        "objects/info/alternates": f"{lender / 'objects'}\n" if lender else "",
        "HEAD": "ref: refs/heads/work\n",
    }
    if lender:  # Unpacking takes a second process, and is of no use in a repository that is soon removed.
        content["config"] += "[fastimport]\nunpackLimit = 0\n"
    if lender and (lender / "shallow").exists():
        content["shallow"] = (lender / "shallow").read_text()
    for name in ("refs/heads", "info", "objects/info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, text in content.items():
        (folder / name).write_bytes(os.fsencode(text))


class Repository:
    """A private git directory. Its methods take and return files as `Edits`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    async def git(
        self,
        *args: str,
        stdin: bytes | Feed = b"",
        tree: Path | None = None,
        index: str = "index",
        codes: tuple[int, ...] = (0,),
        strict: bool = False,
    ) -> bytes:
        env = {"GIT_DIR": str(self.folder), "GIT_INDEX_FILE": str(self.folder / index), **own_environment()}
        env |= FIXED_DATES
        if tree:
            env["GIT_WORK_TREE"] = str(tree)
        return await _git(tree or self.folder, args, env, stdin, codes, strict)

    async def id(self, *args: str, index: str = "index") -> str:
        return (await self.git(*args, index=index)).decode().strip()

    async def fetch(self, source: str, refspec: str, *options: str) -> None:
        quiet = ("--quiet", "--update-shallow", "--no-write-fetch-head", "--no-recurse-submodules")
        args = ("fetch", *quiet, "--no-auto-gc", *options, "--", source, refspec)
        await user_git(self.folder, *args, env={"GIT_DIR": str(self.folder)})

    async def fetch_from(self, checkout: Path, *commits: str) -> None:
        """Fetch commits, given by their ids, from the user's checkout."""
        await common_folder(checkout)  # fails unless the user trusts it. A fetch would ask again, of `.git`
        options = ["--upload-pack=git -c 'safe.directory=*' upload-pack", "--no-tags"]
        if await is_partial(checkout):
            options.append("--depth=1")
        for commit in commits:
            await self.fetch(str(checkout), commit, *options)

    def borrow(self, lender: "Repository") -> None:
        """Read the objects of `lender` too, for as long as it lasts."""
        with (self.folder / "objects/info/alternates").open("ab") as alternates:
            alternates.write(bytes(lender.folder / "objects") + b"\n")

    async def listing(self, tree: str) -> Listing:
        rows = (row.split("\t", 1) for row in split(await self.git("ls-tree", "-r", "-z", tree)))
        return {name: (about.split()[0], about.split()[2]) for about, name in rows}

    async def read(self, tree: str, names: Iterable[str]) -> Edits:
        listing = await self.listing(tree)
        wanted = {name: listing.get(name) for name in names}
        entries = await self._entries(row for row in wanted.values() if row)
        return {name: entries.get(row) if row else None for name, row in wanted.items()}

    async def diff(self, old: str, new: str, known: Edits | None = None) -> tuple[Edits, Edits]:
        """The files that differ between two trees, as they are in each. Submodules are left out.

        The `known` files of `new` are not read again.
        """
        fields = split(await self.git("diff-tree", "-r", "-z", "--no-renames", old, new))
        before, after = {}, {}
        for about, name in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = about[1:].split()
            if SUBMODULE not in (old_mode, new_mode):
                before[name], after[name] = (old_mode, old_id), (new_mode, new_id)
        entries = {after[name]: entry for name, entry in (known or {}).items() if entry and name in after}
        entries |= await self._entries({*before.values(), *after.values()} - entries.keys())
        return {n: entries.get(r) for n, r in before.items()}, {n: entries.get(r) for n, r in after.items()}

    async def commit(self, parent: str, edits: Edits) -> str:
        """A commit of `edits` on `parent`. The same input gives the same id."""
        return (await self.commit_and_tree(parent, edits))[0] if edits else parent

    async def commit_tree(self, tree: str, parent: str | None = None) -> str:
        """A commit of `tree`. The same input gives the same id."""
        parents = ["-p", parent] if parent else []
        return await self.id("commit-tree", "-m", "Start of the task", *parents, tree)

    async def commit_and_tree(self, parent: str, edits: Edits) -> tuple[str, str]:
        stream = [
            b"commit refs/heads/work\nmark :1\ncommitter orchestrator <orchestrator@localhost> 0 +0000\n",
            b"data <<END\nStart of the task\nEND\nfrom %s\n" % parent.encode(),
            *(b"D %s\n" % quoted(name) for name, entry in edits.items() if entry is None),
        ]
        for name, entry in edits.items():
            if entry:
                head = b"M %s inline %s\ndata %d\n" % (entry.mode.encode(), quoted(name), len(entry.data))
                stream += head, entry.data, b"\n"
        feed = Feed([*stream, b'\nget-mark :1\nls :1 ""\n'], ended=True)
        ids = (await self.git("fast-import", "--quiet", "--force", stdin=feed)).decode().split()
        return ids[0], ids[3]

    async def patch(self, old: str, new: str) -> bytes:
        return await self.git("diff-tree", "-r", "--binary", "--full-index", "--no-renames", old, new)

    async def apply(self, tree: str, patch: bytes) -> str:
        """The tree that `patch` leads to from `tree`."""
        await self.git("read-tree", tree, index="draft")
        if patch:
            await self.git("apply", "--cached", "--whitespace=nowarn", stdin=patch, index="draft")
        return await self.id("write-tree", index="draft")

    async def ancestor(self, tree: str, patch: bytes) -> str:
        """The files that `patch` was made against; or `tree`, if this repository lacks them."""
        await self.git("read-tree", tree, index="draft")
        try:
            await self.git("apply", f"--build-fake-ancestor={self.folder}/base", stdin=patch, index="draft")
            return await self.id("write-tree", index="base")
        except GitError:
            return tree

    async def attributes(
        self, checkout: Path, tree: str | None, names: Iterable[str], *wanted: str
    ) -> list[tuple[str, str, str]]:
        """The file, name and value of each attribute that the user's git finds in `tree`, or on disk."""
        asked, env = ["check-attr", "-z", "--stdin"], {}
        if tree:
            await self.git("read-tree", tree, index="draft")
            asked.append("--cached")
            env["GIT_INDEX_FILE"] = str(self.folder / "draft")
            env["GIT_OBJECT_DIRECTORY"] = str(self.folder / "objects")
        fields = split(await user_git(checkout, *asked, *wanted, env=env, stdin=join(names)))
        rows = zip(fields[::3], fields[1::3], fields[2::3], strict=True)
        return [row for row in rows if row[2] != "unspecified"]

    async def _entries(self, rows: Iterable[tuple[str, str]]) -> dict[tuple[str, str], FileEntry]:
        wanted = [(mode, blob) for mode, blob in set(rows) if int(mode) and mode != SUBMODULE]
        if not wanted:
            return {}
        output = await self.git("cat-file", "--batch", stdin="".join(f"{b}\n" for _, b in wanted).encode())
        entries, at = {}, 0
        for row in wanted:
            start = output.index(b"\n", at) + 1
            end = start + int(output[at:start].split()[-1])
            entries[row], at = FileEntry(row[0], output[start:end]), end + 1
        return entries


def attribute(name: str, value: str) -> str:
    """An attribute as a file of attributes spells it, from the value that `check-attr` gives."""
    return {"set": name, "unset": f"-{name}"}.get(value, f"{name}={value}")


def quoted(name: str) -> bytes:
    """`name` in double quotes, as git reads it."""
    return b'"%s"' % re.sub(rb'["\\\n]', lambda match: b"\\%03o" % ord(match[0]), os.fsencode(name))
