"""The log for people who watch or debug a run: events with a level and flat fields.

Nothing is configured here. A program that has configured structlog gets the events through its own
processors. Otherwise they go to the standard logger `orchestrator`, if that has a handler.
"""

import logging
import sys
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from orchestrator.system.secrets import mask

STANDARD = logging.getLogger("orchestrator")
_RESERVED = {"message", "asctime", *vars(logging.makeLogRecord({}))}
"""Attributes of a standard log record, which a field must not replace."""
_BOUND: ContextVar[Mapping[str, object]] = ContextVar("log_fields")
"""Not structlog's own variables, which would put our fields on the events of the user's code."""


class Logger:
    """Use as `log.debug("check ran", check=name)`: a fixed phrase, and fields for whatever varies."""

    def debug(self, event: str, /, **fields: object) -> None:
        self.at(logging.DEBUG, event, **fields)

    def info(self, event: str, /, **fields: object) -> None:
        self.at(logging.INFO, event, **fields)

    def at(self, level: int, event: str, /, **fields: object) -> None:
        """Log `event` with the bound fields and these. A field that is None is left out."""
        if logger := _logger(level):
            given = {**_BOUND.get({}), **fields}
            flat = {name: _flat(value) for name, value in given.items() if value is not None}
            getattr(logger.bind(**flat), logging.getLevelName(level).lower())(event)

    def wants(self, level: int) -> bool:
        """Whether anyone listens at that level. Ask before working out costly fields."""
        return _logger(level) is not None

    @contextmanager
    def bound(self, **fields: object) -> Iterator[None]:
        """Add these fields to each event of the block, and of the asyncio tasks that it starts."""
        token = _BOUND.set({**_BOUND.get({}), **fields})
        try:
            yield
        finally:
            _BOUND.reset(token)


log = Logger()


def _logger(level: int) -> Any:
    # structlog is slow to import, and a program that has not imported it cannot have configured it.
    if "structlog" in sys.modules:
        import structlog

        if structlog.is_configured():
            return structlog.get_logger(STANDARD.name)
    return _standard() if STANDARD.isEnabledFor(level) and STANDARD.hasHandlers() else None


@cache
def _standard() -> Any:
    import structlog

    # It writes each value's `repr`, so no text can start a line of its own or steer a terminal.
    render = structlog.processors.KeyValueRenderer()

    def to_record(logger: Any, method: str, event: MutableMapping[str, Any]) -> dict[str, Any]:
        fields = {name: value for name, value in event.items() if name != "event"}
        extra = {f"{name}_" if name in _RESERVED else name: value for name, value in event.items()}
        return {"msg": f"{event['event']} {render(logger, method, fields)}".rstrip(), "extra": extra}

    return structlog.BoundLogger(STANDARD, [to_record], {})


def _flat(value: object) -> str | float:
    """`value` as a number, a truth value or a text with its secrets masked."""
    if isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return ", ".join(str(_flat(each)) for each in value)
    return mask(str(value))
