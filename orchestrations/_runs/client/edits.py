"""Checking a person's edited arguments against the tool's schema, before the answer uses up the request."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pydantic import JsonValue, TypeAdapter, ValidationError

from ..._errors import InvalidAnswer

_SHOWN_PROBLEMS = 5


def check_edit(request: Mapping[str, Any], arguments: Mapping[str, JsonValue] | None) -> None:
    """A schema that cannot be used here is left to the worker, which checks again with the tool's own code."""
    schema = request.get("parameters")
    if arguments is None or not schema:
        return
    from jsonschema.exceptions import SchemaError, best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        _validator().check_schema(schema)
        errors = list(
            _validator()(schema, registry=Registry()).iter_errors(arguments)
        )  # a registry that fetches nothing
    except (SchemaError, Unresolvable, re.error):
        return
    problems = [
        f"{'.'.join(map(str, error.absolute_path)) or 'arguments'}: {error.message[:200]}"
        for error in (best_match([each]) for each in errors)
    ]
    if "properties" in schema and not schema.keys() & {"additionalProperties", "patternProperties"}:
        # Many schemas leave unknown names open, though the tool would ignore them.
        unknown = arguments.keys() - schema["properties"].keys() - (request.get("arguments") or {}).keys()
        problems += [f"{name}: there is no such parameter" for name in sorted(unknown)]
    if problems:
        listed = "; ".join(problems[:_SHOWN_PROBLEMS])
        raise InvalidAnswer(f"The arguments do not fit {request['tool']} ({listed}): correct them, and answer again.")


@cache
def _validator() -> Any:
    """As lenient as a tool is: it takes "20" for a number, and "true" for a boolean."""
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
