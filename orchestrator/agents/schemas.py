"""What a JSON Schema needs in order to be asked for as structured output."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

BEYOND_STRUCTURED_OUTPUT = {"allOf", "oneOf", "if", "patternProperties", "prefixItems", "dependentSchemas"}


def schema_in_words(schema: Mapping[str, Any]) -> str:
    """Text to add to a prompt that asks for JSON, for a backend that has no structured output."""
    return f"\n\nAnswer with one JSON object that fits this schema:\n{json.dumps(dict(schema))}"


def format_name(schema: Mapping[str, Any]) -> str:
    """The name under which a server's refusal of this schema is remembered. It may take other schemas."""
    return f"format {json.dumps(dict(schema))}"


def subschemas(schema: Any) -> Iterator[Any]:
    """A JSON Schema and those inside it, where structured output would look for them."""
    yield schema
    if isinstance(schema, Mapping):
        named = [each for key in ("properties", "$defs") for each in schema.get(key, {}).values()]
        listed = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
        for inner in (*named, *listed):
            yield from subschemas(inner)
        if "items" in schema:
            yield from subschemas(schema["items"])


def is_closed(schema: Mapping[str, Any]) -> bool:
    """Whether each object in a schema has all its properties and no others, as OpenAI's `strict` needs."""
    return all(
        each.get("additionalProperties") is False and set(each.get("required", ())) == set(each["properties"])
        for each in subschemas(schema)
        if "properties" in each
    )


def is_enforceable(schema: Mapping[str, Any]) -> bool:
    """Whether structured output can give what a task's schema asks for. It allows only named properties."""
    return schema.get("type") == "object" and all(map(_is_definite, subschemas(schema)))


def _is_definite(schema: Any) -> bool:
    if not isinstance(schema, Mapping) or schema.keys() & BEYOND_STRUCTURED_OUTPUT:
        return False
    kinds, named = schema.get("type", ()), schema.get("properties", {})
    if "object" in kinds or named:
        closed = not schema.get("additionalProperties") and "anyOf" not in schema
        return "object" in kinds and closed and bool(named) and set(schema.get("required", ())) <= set(named)
    if "array" in kinds:
        return "items" in schema
    literals = schema.get("enum", [schema["const"]] if "const" in schema else [])
    if literals:
        return not any(isinstance(each, dict | list) for each in literals)
    return bool(kinds) or "anyOf" in schema or schema.get("$ref", "").startswith("#/$defs/")
