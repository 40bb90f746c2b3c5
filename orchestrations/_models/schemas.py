"""JSON Schemas in a form that can be sent, and that servers take."""

import json
from collections.abc import Callable
from typing import Any

_NAMED = {"properties", "patternProperties", "$defs", "definitions"}
_NESTED = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"}
_NESTED |= {"propertyNames", "contains", "not", "if", "then", "else", "additionalItems"}


def sendable(schema: Any) -> Any:
    """Every array has `items`, without which OpenAI refuses the request. Infinite defaults and bounds are left out."""
    if isinstance(schema, list):
        return [sendable(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            result[key] = {name: sendable(part) for name, part in value.items()}
        elif key in _NESTED:
            result[key] = sendable(value)
        elif _is_json(value):
            result[key] = value
    kind = result.get("type")
    if "items" not in result and "array" in (kind if isinstance(kind, list) else [kind]):
        parts = result.get("prefixItems") or [{}]
        result["items"] = parts[0] if all(part == parts[0] for part in parts) else {"anyOf": parts}
    return result


def with_parts(schema: dict[str, Any], change: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    """A copy, with `change` applied to each schema directly inside. Defaults and names of properties are no schemas."""

    def changed(part: Any) -> Any:
        if isinstance(part, list):
            return [changed(each) for each in part]
        return change(part) if isinstance(part, dict) else part

    result = dict(schema)
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            result[key] = {name: changed(part) for name, part in value.items()}
        elif key in _NESTED:
            result[key] = changed(value)
    return result


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        return False
    return True
