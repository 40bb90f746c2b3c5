"""A function's parameters as a JSON Schema, and a model's arguments as a call of that function."""

import inspect
import json
import re
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from typing import Any, ClassVar, Unpack, get_args, get_origin

import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError

from runtime_core import ConfigurationError

from .._models.output import problems
from .._models.schemas import sendable
from .context import ToolContext
from .docstrings import Docstring, read_docstring
from .hints import hint_of, is_context, keys_of, refusal
from .wrappers import underlying

_LEFT_OUT: Any = object()  # the default of what is passed only if the model gives it


class _Schema(GenerateJsonSchema):
    ignored_warning_kinds: ClassVar[Any] = {"skipped-choice", "non-serializable-default"}  # type: ignore[misc]

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # a title repeats the name, and is paid for in every request


class Parameters:
    """The model neither sees nor sets a `ToolContext`, `*args` with no type, or what a partial has fixed.

    `description` is what is left of the docstring once its notes on parameters are in `schema`.
    """

    def __init__(self, tool: str, fn: Callable[..., Any], docstring: str, *, method: bool) -> None:
        target, fixed = underlying(fn)
        try:
            declared = list(inspect.signature(fn).parameters.values())[method:]
        except ValueError as error:
            cure = "correct the partial" if "partial object" in str(error) else "wrap it in a function"
            raise ConfigurationError(
                f"The tool {tool!r} has no signature ({error.__cause__ or error}): {cure}."
            ) from None
        resolved = [each for p in declared if p.name not in fixed for each in _resolved(tool, target, p)]
        self._all = [p for p in resolved if p.name not in fixed]  # a key of **kwargs may be fixed too
        open_ended = self._all.pop() if self._all and self._all[-1].kind is Parameter.VAR_KEYWORD else None
        self._context = {p.name for p in self._all if is_context(p.annotation)}
        self._reserved = fixed | self._context
        offered = [p for p in self._all if p.name not in self._context]
        # The name of each parameter's field in the pydantic model.
        self._fields = {p.name: f"p{index}" for index, p in enumerate(offered)}
        try:
            self._model, self.schema = _arguments_model(offered, open_ended)
        except Exception as error:
            refusals = (refusal(tool, p.name, p.annotation, why) for p in offered if (why := _problem(p)))
            raise next(refusals, ConfigurationError(f"The tool {tool!r} has no JSON Schema: {error}")) from error
        # The entries of hidden parameters are taken out too: they would only tempt the model.
        fixed_by_position = inspect.signature(target).parameters.keys() - {p.name for p in declared}
        docs = read_docstring(docstring, self._fields.keys() | self._reserved | fixed_by_position)
        self.description = docs.description
        for p in offered:
            self._describe(p, docs)

    def _describe(self, parameter: Parameter, docs: Docstring) -> None:
        alias = self._model.model_fields[self._fields[parameter.name]].validation_alias
        schema = self.schema["properties"].get(alias if isinstance(alias, str) else parameter.name, {})
        note, kind = docs.notes.get(parameter.name, ""), docs.types.get(parameter.name, "")
        # Such as "{'a', 'b'}" or "int, in cents", which say more than the annotation does.
        if kind and (parameter.annotation is Any or re.search(r"""["'{<>]|\w \w""", kind)):
            note = f"({kind}) {note}".strip()
        if note and note != schema.get("description"):
            schema["description"] = f"{schema.get('description', '')}\n{note}".strip()

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the function's own types. Raises `ValueError`, worded for the model."""
        # In `limit: int = None` the type does not allow for the default, which the model is shown all the same.
        nullable = {p.name for p in self._all if p.default is None and p.name in self._fields}
        given = {name: value for name, value in arguments.items() if value is not None or name not in nullable}
        try:
            valid = self._model.model_validate_json(json.dumps(given))  # as JSON, which strict types allow for
        except Exception as error:
            raise ValueError(problems(error)) from None
        extra = valid.model_extra or {}
        if taken := (self._reserved | self._fields.keys()) & extra.keys():
            raise ValueError(f"{', '.join(sorted(taken))}: Extra inputs are not permitted")
        values = dict(extra)
        for p in self._all:
            if field := self._fields.get(p.name):
                # A plain default is the function's own object, not pydantic's copy: it may be a sentinel.
                own = p.default is not p.empty and not isinstance(p.default, FieldInfo)
                values[p.name] = p.default if own and field not in valid.model_fields_set else getattr(valid, field)
        return {name: value for name, value in values.items() if value is not _LEFT_OUT}

    def bind(self, values: dict[str, Any], context: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        keywords: dict[str, Any] = values | dict.fromkeys(self._context, context)
        rest = [each for p in self._all if p.kind is p.VAR_POSITIONAL for each in keywords.pop(p.name, ())]
        last_kind = Parameter.POSITIONAL_OR_KEYWORD if rest else Parameter.POSITIONAL_ONLY
        return [*(keywords.pop(p.name) for p in self._all if p.kind <= last_kind), *rest], keywords


def _resolved(tool: str, target: Any, parameter: Parameter) -> list[Parameter]:
    """What the model is offered for one declared parameter, with real types for annotations."""
    if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        return [parameter.replace(annotation=hint_of(tool, target, parameter))]
    try:
        hint = hint_of(tool, target, parameter)
    except ConfigurationError:  # the function can be called without these arguments
        hint = Any
    if get_origin(hint) in (Unpack, typing_extensions.Unpack) and typing_extensions.is_typeddict(get_args(hint)[0]):
        return [
            Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=Parameter.empty if needed else _LEFT_OUT)
            for name, (kind, needed) in keys_of(get_args(hint)[0]).items()
        ]
    typed = hint not in (Any, object) and not _problem(parameter.replace(annotation=hint))
    if parameter.kind is Parameter.VAR_KEYWORD:
        return [parameter.replace(annotation=hint if typed else Any)]
    return [parameter.replace(annotation=list[hint])] if typed else []  # type: ignore[valid-type]


def _arguments_model(offered: list[Parameter], open_ended: Parameter | None) -> tuple[type[BaseModel], dict[str, Any]]:
    # Fields have neutral names, as pydantic gives meanings to `model_config`, `schema`, `_x` and others.
    names = {f"p{index}": p.name for index, p in enumerate(offered)}
    fields: dict[str, Any] = {}
    for field, p in zip(names, offered, strict=True):
        default = _LEFT_OUT if p.kind is p.VAR_POSITIONAL else p.default
        fields[field] = (p.annotation, Field() if default is p.empty else default)
    if open_ended and open_ended.annotation is not Any:
        fields["__pydantic_extra__"] = dict[str, open_ended.annotation]  # type: ignore[name-defined]
    config = ConfigDict(extra="allow" if open_ended else "forbid", alias_generator=lambda key: names.get(key, key))
    build: Callable[..., type[BaseModel]] = partial(create_model, "Arguments", **fields)
    try:
        model = build(__config__=config)
    except SchemaError:  # pydantic's own engine for patterns has no look-ahead
        model = build(__config__={**config, "regex_engine": "python-re"})
    schema = sendable(model.model_json_schema(schema_generator=_Schema))
    del schema["title"]
    return model, schema


def _problem(parameter: Parameter) -> Exception | None:
    """Why pydantic refuses this parameter, if it does."""
    try:
        _arguments_model([parameter], None)
    except Exception as error:
        return error
    return None
