"""Structured output: the schema that a server is given, and reading the answer."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar, cast

from pydantic import BaseModel, PydanticUserError, ValidationError

from runtime_core import ConfigurationError

from .._errors import describe
from .schemas import sendable

M = TypeVar("M", bound=BaseModel)

_NOT_STRICT = {"allOf", "not", "if", "patternProperties", "prefixItems", "propertyNames", "uniqueItems"}
_STRICT_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def problems(error: Exception) -> str:
    """Why a value is not valid. Users' validators raise whatever they meet, such as a `KeyError`."""
    if not isinstance(error, ValidationError):
        return describe(error)
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors()[:10])


@lru_cache(maxsize=256)
def format_instructions(output_type: type[BaseModel]) -> str:
    if not (isinstance(output_type, type) and issubclass(output_type, BaseModel)):
        raise ConfigurationError(f"output_type is a pydantic model class, not {output_type!r}: wrap it in one.")
    try:
        schema = json.dumps(sendable(output_type.model_json_schema()), ensure_ascii=False)
    except PydanticUserError as error:
        raise ConfigurationError(
            f"{output_type.__name__} has no JSON Schema: {error.message.splitlines()[0]}"
        ) from None
    return f"Give your final answer as JSON alone, in this schema: {schema}"


@lru_cache(maxsize=256)
def json_schema_format(output_type: type[BaseModel]) -> dict[str, Any]:
    """In OpenAI's strict mode where the type can be put that way; a free-form dict, for one, cannot."""
    schema = sendable(output_type.model_json_schema())
    definitions = schema.get("$defs", {})
    if "$ref" in schema:  # a recursive type, whose root must still be an object
        schema = {**definitions[schema["$ref"].rpartition("/")[2]], "$defs": definitions}
    strict = schema.get("type") == "object" and _can_be_strict(schema)
    return {"name": "output", "strict": strict, "schema": _strict(schema) if strict else schema}


def _can_be_strict(schema: dict[str, Any]) -> bool:
    if _NOT_STRICT & schema.keys() or not schema.keys() & {"type", "$ref", "anyOf", "oneOf", "enum"}:
        return False
    if schema.get("type") == "object" and (schema.get("additionalProperties") or "properties" not in schema):
        return False
    parts = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    parts += [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *([schema["items"]] if "items" in schema else ())]
    return all(map(_can_be_strict, parts))


def _strict(schema: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    strict: dict[str, Any] = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            strict[key] = {name: _strict(part) for name, part in value.items()}
        elif key in ("anyOf", "oneOf"):
            strict["anyOf"] = [_strict(part) for part in value]
        elif key == "items":
            strict[key] = _strict(value)
        elif key not in ("default", "discriminator") and (key != "format" or value in _STRICT_FORMATS):
            strict[key] = value
    if "properties" in strict:
        strict |= {"required": list(strict["properties"]), "additionalProperties": False}
    return strict


def parse_output(text: str, output_type: type[M]) -> M:
    """The last JSON value in `text` that fits, whatever surrounds it. Raises `ValueError`, worded for the model."""
    return _found(text, output_type)[0]


def checked_output(text: str, output_type: type[M]) -> tuple[M, str]:
    """As `parse_output`, with JSON that reads back as the same. Aliases, secrets and excluded fields spoil a dump."""
    output, source = _found(text, output_type)
    dumped = output.model_dump_json(by_alias=True, round_trip=True)
    with suppress(Exception):
        if output_type.model_validate_json(dumped) == output:
            return output, dumped
    return output, source


def _found(text: str, output_type: type[M]) -> tuple[M, str]:
    if "{" not in text and (read := getattr(output_type, "_from_text", None)):  # a selector takes a bare name
        return cast(M, read(text)), text
    problem = None
    for value in reversed(_root_values(text) if output_type.__pydantic_root_model__ else _json_values(text, "{")):
        try:
            source = json.dumps(value, ensure_ascii=False)
            return output_type.model_validate_json(source), source
        except Exception as error:
            problem = problem or problems(error)
    raise ValueError(problem or "it holds no complete JSON object")


def _root_values(text: str) -> list[Any]:
    """A root model may be a bare number or string."""
    try:
        return [json.loads(text, strict=False)]
    except (ValueError, RecursionError):
        return _json_values(text, "{[")


def _json_values(text: str, openers: str) -> list[Any]:
    decoder, values, position = json.JSONDecoder(strict=False), [], 0
    while starts := [start for opener in openers if (start := text.find(opener, position)) >= 0]:
        try:
            value, position = decoder.raw_decode(text, min(starts))
            values.append(value)
        except json.JSONDecodeError as error:
            # Past what was read, so that a part of a broken object is not taken for the answer.
            position = max(error.pos, min(starts) + 1)
        except (ValueError, RecursionError):
            break
    return values
