"""Lets a workspace's git ask for the old files that a thin pin lacks, as `git blame` needs them.

The workspace is a partial clone of its pin. Before it fetches, it rings the pin's bell, and the process that
opened the workspace fills the pin. So the workspace itself never reads the user's objects.
"""

import asyncio
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from orchestrator.git import repository as git
from orchestrator.git.clones import Clone
from orchestrator.git.pins import BELL, is_thin

LISTEN_SECONDS = 0.1


def offer(pin: Path, git_folder: Path) -> None:
    """Tell a workspace's git where to ask, if `pin` is thin. It cannot push there."""
    if not is_thin(pin):
        return
    serve = "git -c uploadpack.allowFilter=true -c uploadpack.allowAnySHA1InWant=true upload-pack"
    settings = {
        "url": str(pin),
        "uploadpack": f"cat {shlex.quote(str(pin / BELL))}; {serve}",
        "receivepack": "false",
        "promisor": "true",
        "skipFetchAll": "true",
    }
    with (git_folder / "config").open("ab") as config:
        config.write(b'[remote "history"]\n')
        for name, value in settings.items():
            escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            config.write(os.fsencode(f'{name} = "{escaped}"\n'))


@asynccontextmanager
async def serving(clone: Clone) -> AsyncIterator[None]:
    """Answer the bell of a thin pin. Enter this before `offer`, since a pin may be filled at any time."""
    if not is_thin(clone.folder):
        yield
        return
    listener = asyncio.create_task(_listen(clone))
    try:
        yield
    finally:
        listener.cancel()
        await asyncio.wait([listener])


async def _listen(clone: Clone) -> None:
    while True:
        await asyncio.sleep(LISTEN_SECONDS)
        # It opens only while somebody reads it. If the pin cannot be filled, their git says what is missing.
        with suppress(OSError, git.GitError):
            bell = os.open(clone.folder / BELL, os.O_WRONLY | os.O_NONBLOCK)
            try:
                await clone.fill()
            finally:
                os.close(bell)
