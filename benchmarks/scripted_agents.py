"""The instant worker and judge of `features.py`, which copies this file into each project."""

import re
import uuid
from pathlib import Path

import workload


def edits(prompt: str, folder: Path) -> dict[str, str]:
    """A blank line for each file that the prompt names, and a new note with a word that could be a token."""
    changed = {name: (folder / name).read_text() + "\n" for name in re.findall("<(.+?)> ", prompt)}
    return changed | {f"note-{uuid.uuid4()}.txt": f"{uuid.uuid4()} {workload.text(prompt[:99])}\n"}


async def worker(request):
    if "Edit <" in request.prompt:
        for name, text in edits(re.search("Edit <.*", request.prompt)[0], request.workspace).items():
            (request.workspace / name).write_text(text)
        return "Done."
    size = re.search(r"Write (\d+) bytes", request.prompt)
    return workload.document(request.task_id, int(size[1]) if size else workload.SIZE)


async def judge(request):
    return workload.judge_reply(request.task_id, 1 if "Fail this" in request.prompt else workload.ATTEMPTS)
