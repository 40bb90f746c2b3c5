"""The pydantic models that an orchestration takes and gives, as in `SequentialOrchestration[In, Out]`."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar, cast, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter
from pydantic_core import to_json

from .._errors import InvalidOutput
from .._messages import ChatMessage, json_message
from .._models.output import parse_output
from .._models.schemas import sendable

T = TypeVar("T")


def declared_types(team: object, base: type) -> tuple[type[BaseModel] | None, type[BaseModel] | None]:
    """The pydantic models in `Team[TIn, TOut](...)`, or in the bases of a subclass."""
    bases = (each for cls in type(team).__mro__ for each in vars(cls).get("__orig_bases__", ()))
    for alias in (getattr(team, "__orig_class__", None), *bases):
        origin = get_origin(alias)
        if isinstance(origin, type) and issubclass(origin, base):
            takes, gives, *_ = (*map(_as_model, get_args(alias)), None)
            if takes or gives:
                return takes, gives
    return None, None


def _as_model(argument: Any) -> type[BaseModel] | None:
    fits = isinstance(argument, type) and issubclass(argument, BaseModel) and argument is not ChatMessage
    return argument if fits else None


def schemas_of(takes: Any, gives: Any) -> dict[str, Any]:
    """As fields of `MemberInfo`. A type that has no JSON Schema is left out, and is checked only where it is read."""
    schemas = {}
    for name, kind in (("input_schema", takes), ("output_schema", gives)):
        with suppress(PydanticUserError):
            schemas[name] = sendable(TypeAdapter(kind).json_schema()) if kind else None
    return schemas


def read_as(kind: Any, result: Any) -> Any:
    """A result, or the JSON in a message, as a pydantic model or any type that pydantic knows. Raises `ValueError`."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return parse_output(as_text(result), kind)
    text = as_text(result)
    try:
        return text if kind is str else parse_output(text, _root(kind)).root
    except ValueError:
        with suppress(ValueError):  # text has no quotes, and may itself fit, as in `str | None` or a `Literal`
            return _root(kind).model_validate_json(to_json(text)).root
        raise


@lru_cache(maxsize=256)
def _root(kind: Any) -> type[RootModel[Any]]:
    return RootModel[kind]


def read_output(output_type: type[T], result: Any) -> T:
    try:
        return cast(T, read_as(output_type, result))
    except ValueError as problem:
        raise InvalidOutput(
            f"The result does not fit {type_name(output_type)}: {problem}. Give the last agent that output_type, "
            "or pass output_transform=structured_outputs_transform(...)."
        ) from None


def type_name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)


def as_reply(author: str, result: Any) -> ChatMessage:
    """A team's result as one message, with the files that are in it."""
    results = result if isinstance(result, list) and result else [result]
    if isinstance(result, str):
        reply = ChatMessage(content=as_text(result))
    elif all(isinstance(each, ChatMessage) for each in results):
        reply = ChatMessage(content=as_text(result), files=tuple(file for each in results for file in each.files))
    else:
        reply = json_message(result)
    return reply.model_copy(update={"role": "assistant", "name": author})


def as_text(result: Any) -> str:
    if isinstance(result, str | ChatMessage):
        return str(result)
    if isinstance(result, list) and result and all(isinstance(each, ChatMessage) for each in result):
        return "\n\n".join(f"{each.name}: {each.error or each.content}" for each in result)
    return to_json(result).decode()
