"""Where the built-in `configs/` and `workflows/` are: inside a wheel, or beside the package in a clone."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

CONFIGS = _ROOT / "configs"
WORKFLOWS = _ROOT / "workflows"
