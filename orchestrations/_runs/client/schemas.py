"""Checking JSON against a schema that an app has registered, with none of the app's code."""

from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter, ValidationError

_SHOWN_PROBLEMS = 5
_TYPES = {"integer": int, "number": float, "boolean": bool}
_FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}


def misfits(schema: Mapping[str, Any], value: Any, name: str, also_known: Mapping[str, Any] | None = None) -> str:
    """Why `value`, which is called `name`, does not fit; or nothing.

    Names that the schema lacks do not fit either. With `also_known`, that holds only at the top, and not for its names,
    and formats such as dates are left to the app.
    A schema that cannot be used here is left to the app, which checks again with its own types.
    """
    from jsonschema.exceptions import best_match
    from referencing import Registry

    validator = _validator(closed=also_known is None)
    try:
        errors = list(validator(schema, registry=Registry()).iter_errors(value))  # a registry that fetches nothing
        if errors:
            validator.check_schema(schema)  # which takes milliseconds
    except Exception:  # a broken schema makes jsonschema raise anything
        return ""
    if also_known is not None:
        errors += _unknown_fields(schema, value, also_known)
    found = (best_match([each]) for each in errors[:_SHOWN_PROBLEMS])
    return "; ".join(f"{'.'.join(map(str, error.absolute_path)) or name}: {error.message[:200]}" for error in found)


def _unknown_fields(schema: Mapping[str, Any], value: Any, also_known: Mapping[str, Any]) -> Iterator[Any]:
    """Whatever reads the value would ignore them."""
    from jsonschema import ValidationError as Misfit

    left_open = schema.keys() & {"additionalProperties", "patternProperties"}
    if "properties" in schema and not left_open and isinstance(value, dict):
        for each in sorted(value.keys() - schema["properties"].keys() - also_known.keys()):
            yield Misfit("there is no such field", path=[each])


@cache
def _validator(*, closed: bool) -> Any:
    """As lenient as pydantic is: it takes "20" for a number, and "true" for a boolean."""
    from jsonschema import Draft202012Validator, validators
    from jsonschema import ValidationError as Misfit

    usual = Draft202012Validator.VALIDATORS
    readers = {name: TypeAdapter[Any](cls).validate_python for name, cls in (_TYPES | _FORMATS).items()}

    def check_type(validator: Any, types: str | list[str], instance: Any, schema: Any) -> Any:
        if not any(_reads(readers.get(name), instance) for name in ([types] if isinstance(types, str) else types)):
            yield from usual["type"](validator, types, instance, schema)

    def check_format(validator: Any, format: str, instance: Any, schema: Any) -> Any:
        if closed and format in _FORMATS and isinstance(instance, str) and not _reads(readers[format], instance):
            yield Misfit(f"{instance!r} is not a {format}")

    def check_properties(validator: Any, properties: Any, instance: Any, schema: Any) -> Any:
        yield from usual["properties"](validator, properties, instance, schema)
        if closed:
            yield from _unknown_fields(schema, instance, {})

    checks = {"type": check_type, "format": check_format, "properties": check_properties}
    return validators.extend(Draft202012Validator, checks)  # type: ignore[no-untyped-call]


def _reads(reader: Callable[[Any], Any] | None, value: Any) -> bool:
    try:
        return reader is not None and reader(value) is not None
    except ValidationError:
        return False
