"""A function's parameters as a JSON Schema, and a model's arguments as a call of that function."""

import inspect
import json
import sys
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, PydanticUserError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from runtime_core import ConfigurationError

from .._models.output import problems
from .._models.schemas import sendable
from .context import ToolContext
from .wrappers import underlying


class _Schema(GenerateJsonSchema):
    ignored_warning_kinds: ClassVar[Any] = {"skipped-choice", "non-serializable-default"}  # type: ignore[misc]

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # a title repeats the name, and is paid for in every request


class Parameters:
    """The model neither sees nor sets a `ToolContext`, `*args`, or what a partial has fixed."""

    def __init__(self, tool: str, fn: Callable[..., Any], notes: Mapping[str, str | None], *, method: bool) -> None:
        target, fixed = underlying(fn)
        try:
            declared = list(inspect.signature(fn).parameters.values())[method:]
        except ValueError:
            raise ConfigurationError(f"The tool {tool!r} has no signature: wrap it in a function.") from None
        self._all = [p for p in declared if p.name not in fixed and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        hints = {p.name: _hint(tool, target, p) for p in self._all}
        self._context = {name for name, hint in hints.items() if _is_context(hint)}
        self._reserved = fixed | self._context
        # Fields have neutral names, as pydantic gives meanings to `model_config`, `schema`, `_x` and others.
        self._fields = {p.name: f"p{index}" for index, p in enumerate(self._all) if p.name not in self._context}
        names = {field: name for name, field in self._fields.items()}
        fields: dict[str, Any] = {
            self._fields[p.name]: (hints[p.name], ... if p.default is p.empty else p.default)
            for p in self._all
            if p.name in self._fields
        }
        open_ended = any(p.kind is p.VAR_KEYWORD for p in declared)
        config = ConfigDict(extra="allow" if open_ended else "forbid", alias_generator=lambda key: names.get(key, key))
        try:
            self._model: type[BaseModel] = create_model("Arguments", __config__=config, **fields)
            self.schema = sendable(self._model.model_json_schema(schema_generator=_Schema))
        except PydanticUserError as error:
            culprits = ", ".join(name for name in self._fields if not _has_schema(hints[name]))
            raise ConfigurationError(
                f"The tool {tool!r} has a parameter with no JSON form ({culprits}): fix it with functools.partial."
            ) from error
        del self.schema["title"]
        for name, schema in self.schema["properties"].items():
            if note := notes.get(name) or _note(hints.get(name)):
                schema.setdefault("description", note)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the function's own types. Raises `ValueError`, worded for the model."""
        try:
            valid = self._model.model_validate_json(json.dumps(arguments))  # as JSON, which strict types allow for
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
        return values

    def bind(self, values: dict[str, Any], context: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        keywords = values | dict.fromkeys(self._context, context)
        return [keywords.pop(p.name) for p in self._all if p.kind is p.POSITIONAL_ONLY], keywords


def _hint(tool: str, target: Any, parameter: Parameter) -> Any:
    """One at a time: a return type that is imported only for type checkers must not matter."""
    if parameter.annotation is parameter.empty:
        return Any
    source = inspect.unwrap(target if inspect.isroutine(target) or inspect.isclass(target) else target.__call__)
    module = getattr(source, "__globals__", None) or getattr(inspect.getmodule(source), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return typing.get_type_hints(holder, module, _enclosing_names(source), include_extras=True)["hint"]
    except NameError as error:
        if error.name == ToolContext.__name__:
            return ToolContext
        raise ConfigurationError(
            f"The type of {parameter.name!r} in the tool {tool!r} is unknown ({error}): import it at run time."
        ) from None


def _enclosing_names(function: Any) -> dict[str, Any]:
    """The locals of the function that is defining this one, which a postponed annotation may name."""
    code = getattr(function, "__code__", None)
    frame: FrameType | None = sys._getframe()
    while frame and code:
        if any(constant is code for constant in frame.f_code.co_consts):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _is_context(hint: Any) -> bool:
    if typing.get_origin(hint) in (Annotated, typing.Union, UnionType):
        return any(map(_is_context, typing.get_args(hint)))
    return hint is ToolContext


def _note(hint: Any) -> str | None:
    """The text in `Annotated[int, "text"]`."""
    return next((each for each in getattr(hint, "__metadata__", ()) if isinstance(each, str)), None)


def _has_schema(hint: Any) -> bool:
    try:
        create_model("Probe", value=(hint, ...)).model_json_schema()
    except PydanticUserError:
        return False
    return True
