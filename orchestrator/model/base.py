"""The base of every record, and the field types whose large values the journal stores once, by hash.

The journal passes its store as pydantic's `context`, with `put(data) -> hash` and `get(hash) -> data`.
"""

import base64
import hashlib
from functools import lru_cache
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
)

INLINE_LIMIT = 200
"""Texts shorter than this cost less in place than as a reference."""
REMEMBERED_SIZE = 20_000
"""The hash of a shorter text is remembered, since each prompt repeats parts of the last."""


class Record(BaseModel):
    """An immutable value. Schemas are built on first use, which keeps start-up short."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, validate_by_name=True, serialize_by_alias=True
    )


def digest(data: bytes | str) -> str:
    """The SHA-256 of `data`, in hexadecimal."""
    return (_recent_digest if len(data) < REMEMBERED_SIZE else _digest)(data)


def _digest(data: bytes | str) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


_recent_digest = lru_cache(maxsize=512)(_digest)


def scrub(value: Any) -> Any:
    """Replace lone surrogates, which JSON can spell and UTF-8 cannot hold, anywhere in `value`."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {scrub(key): scrub(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrub(item) for item in value]
    return value


def _read_text(value: Any, info: ValidationInfo) -> Any:
    if type(value) is str and value.isascii():
        return value
    if info.context is not None and isinstance(value, dict):
        return info.context.get(value["hash"]).decode()
    return scrub(value)


def _write_text(value: str, info: SerializationInfo) -> Any:
    if info.context is None or len(value) < INLINE_LIMIT:
        return value
    return {"hash": info.context.put(value)}


def _read_blob(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, dict):
        return value
    if info.context is not None:
        return info.context.get(value["hash"])
    return base64.b64decode(value["base64"])


def _write_blob(value: bytes, info: SerializationInfo) -> Any:
    if info.context is not None:
        return {"hash": info.context.put(value)}
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


Text = Annotated[str, BeforeValidator(_read_text), PlainSerializer(_write_text, when_used="json")]
"""Text from a user, a model or a program."""

Blob = Annotated[bytes, BeforeValidator(_read_blob), PlainSerializer(_write_blob, when_used="json")]
"""The content of a file, or a patch."""

Data = Annotated[dict[str, Any], BeforeValidator(scrub)]
"""A JSON object from a user or a model."""
