"""Checking JSON against a schema that an app has registered, with none of the app's code."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

_SHOWN_PROBLEMS = 5


def misfits(schema: Mapping[str, Any], value: Any, name: str, also_known: Mapping[str, Any] | None = None) -> str:
    """Why `value`, which is called `name`, does not fit; or nothing. Names that the schema lacks do not fit either.

    A schema that cannot be used here is left to the app, which checks again with its own types.
    """
    from jsonschema.exceptions import SchemaError, best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        _validator().check_schema(schema)
        errors = list(_validator()(schema, registry=Registry()).iter_errors(value))  # a registry that fetches nothing
    except (SchemaError, Unresolvable, re.error):
        return ""
    problems = [
        f"{'.'.join(map(str, error.absolute_path)) or name}: {error.message[:200]}"
        for error in (best_match([each]) for each in errors)
    ]
    left_open = "properties" in schema and not schema.keys() & {"additionalProperties", "patternProperties"}
    if left_open and isinstance(value, dict):  # whatever reads it would ignore them
        unknown = value.keys() - schema["properties"].keys() - (also_known or {}).keys()
        problems += [f"{each}: there is no such field" for each in sorted(unknown)]
    return "; ".join(problems[:_SHOWN_PROBLEMS])


@cache
def _validator() -> Any:
    """As lenient as pydantic is: it takes "20" for a number, and "true" for a boolean."""
    from jsonschema import Draft202012Validator, validators

    strict = Draft202012Validator.VALIDATORS["type"]
    readers: dict[str, Callable[[Any], Any]] = {
        name: TypeAdapter(cls).validate_python for name, cls in (("integer", int), ("number", float), ("boolean", bool))
    }

    def check_type(validator: Any, types: str | list[str], instance: Any, schema: Any) -> Any:
        if not any(_reads(readers.get(name), instance) for name in ([types] if isinstance(types, str) else types)):
            yield from strict(validator, types, instance, schema)

    return validators.extend(Draft202012Validator, {"type": check_type})  # type: ignore[no-untyped-call]


def _reads(reader: Callable[[Any], Any] | None, value: Any) -> bool:
    try:
        return reader is not None and reader(value) is not None
    except ValidationError:
        return False
