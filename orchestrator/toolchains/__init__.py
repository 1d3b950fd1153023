"""What is particular to each ecosystem, in one file for each."""

from collections.abc import Collection
from pathlib import Path

from orchestrator.toolchains.bun import Bun
from orchestrator.toolchains.cmake import CMake
from orchestrator.toolchains.go import Go
from orchestrator.toolchains.jvm import Jvm
from orchestrator.toolchains.node import Node
from orchestrator.toolchains.others import Others
from orchestrator.toolchains.python import Python
from orchestrator.toolchains.ruby import Ruby
from orchestrator.toolchains.rust import Rust
from orchestrator.toolchains.toolchain import Recipe, Toolchain

TOOLCHAINS: tuple[Toolchain, ...] = (Python(), Node(), Bun(), Go(), Rust(), Jvm(), Ruby(), CMake(), Others())


def detect(top: Path, names: Collection[str]) -> list[Recipe]:
    """How to install and test each project in `top`, which tracks `names`."""
    return [recipe for toolchain in TOOLCHAINS if (recipe := toolchain.detect(top, names))]
