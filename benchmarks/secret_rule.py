"""Count the merged commits of real projects that the rule `new_secrets` would stop.

Usage: python benchmarks/secret_rule.py CLONE... [--commits N]

It takes the latest N commits on each clone's main line, each against its first parent, and runs no tests.
"""

import argparse
import subprocess
import time
from pathlib import Path

from orchestrator.gate.rules.leaks import ADVICE, new_secrets
from orchestrator.model.artifact import FileChange

NO_FILE = ("000000", "160000")
"""The modes of a missing path and of a submodule."""


def git(clone: Path, *arguments: str) -> bytes:
    return subprocess.check_output(["git", "-C", clone, *arguments])


def changes(clone: Path, commit: str) -> list[FileChange]:
    fields = git(clone, "diff-tree", "-r", "-z", f"{commit}^", commit).decode().split("\0")
    found = []
    for entry, path in zip(fields[::2], fields[1::2], strict=False):
        words = entry.removeprefix(":").split()
        before, after = (
            None if mode in NO_FILE else git(clone, "cat-file", "blob", blob)
            for mode, blob in zip(words[:2], words[2:4], strict=True)
        )
        found.append(FileChange(path, before, after))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", nargs="+", type=Path)
    parser.add_argument("--commits", type=int, default=100)
    options = parser.parse_args()
    seconds, stopped = [], 0
    for clone in options.clones:
        listing = git(clone, "rev-list", "--first-parent", "--min-parents=1", f"-{options.commits}", "HEAD")
        for commit in listing.decode().split():
            work = changes(clone, commit)
            began = time.perf_counter()
            places = new_secrets(work, ())
            seconds.append(time.perf_counter() - began)
            stopped += bool(places)
            for place in places:
                print(clone, commit[:10], place.removesuffix(ADVICE))
    median = sorted(seconds)[len(seconds) // 2]
    print(f"{stopped} of {len(seconds)} commits stopped. The median one took {median * 1000:.1f} ms.")


if __name__ == "__main__":
    main()
