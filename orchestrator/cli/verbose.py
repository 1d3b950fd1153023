"""What `-v` does: show the log on standard error."""

import logging
import sys

from orchestrator.system.logs import STANDARD


class _StandardError(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # The live board replaces it, to keep lines above itself.
        super().emit(record)


_HANDLER = _StandardError()
_HANDLER.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(levelname)-7s %(message)s", "%H:%M:%S"))


def show_log() -> None:
    STANDARD.addHandler(_HANDLER)
    STANDARD.setLevel(logging.DEBUG)
    STANDARD.propagate = False  # A library's own handler would show each line again.
