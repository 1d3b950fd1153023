"""Where the built-in `configs/` and `workflows/` are: inside a wheel, or beside the package in a clone."""

from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

CONFIGS = _ROOT / "configs"
WORKFLOWS = _ROOT / "workflows"
SAMPLE_TASKS = WORKFLOWS / "examples" / "starter.yaml"


@cache
def read_bundled(path: Path) -> dict[str, Any]:
    """The data of one of those files. It is shared, so it must not be changed."""
    import yaml

    return dict(yaml.safe_load(path.read_bytes()))
