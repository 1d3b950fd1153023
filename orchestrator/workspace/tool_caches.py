"""Points each package manager and compiler at a workspace's own copy of the project's caches."""

import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.model.task import TaskSpec
from orchestrator.system import files
from orchestrator.toolchains import TOOLCHAINS
from orchestrator.toolchains.toolchain import Caches
from orchestrator.workspace.slots import Slot


def variables(folder: Path, task: TaskSpec, given: Mapping[str, str], workspace: Path) -> dict[str, str]:
    """`given`, with the caches moved to `folder`."""
    online = _words([*task.setup, *(check.run for check in task.checks if check.network)])
    caches = Caches(folder, workspace, given, online)
    for toolchain in TOOLCHAINS:
        toolchain.seed_caches(caches)
    own = {name: value for each in TOOLCHAINS for name, value in each.cache_variables(caches).items()}
    replaced = {name.lower() for name in own}  # npm reads them in either case
    return {name: value for name, value in given.items() if name.lower() not in replaced} | own


def take(slot: Slot) -> None:
    """Give `slot` the project's caches as they now are, and the user's settings."""
    slot.take_caches()
    for toolchain in TOOLCHAINS:
        for name, source in toolchain.user_settings().items():
            files.remove(target := slot.caches / name)
            if source.exists():
                target.parent.mkdir(exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)


def keeps_downloads(task: TaskSpec) -> bool:
    """Whether `setup` installs into the caches."""
    return any(_words(task.setup).intersection(each.downloaders) for each in TOOLCHAINS)


def _words(commands: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(commands)))
