"""The pydantic models that an orchestration takes and gives, as in `SequentialOrchestration[In, Out]`."""

from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_json

from .._errors import InvalidOutput
from .._messages import ChatMessage
from .._models.output import parse_output

M = TypeVar("M", bound=BaseModel)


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


def read_output(output_type: type[M], result: Any) -> M:
    try:
        return parse_output(as_text(result), output_type)
    except ValueError as problem:
        raise InvalidOutput(
            f"The result does not fit {output_type.__name__}: {problem}. Give the last agent that output_type, "
            "or pass output_transform=structured_outputs_transform(...)."
        ) from None


def as_text(result: Any) -> str:
    if isinstance(result, str | ChatMessage):
        return str(result)
    if isinstance(result, list) and all(isinstance(each, ChatMessage) for each in result):
        return "\n\n".join(f"{each.name}: {each.error or each.content}" for each in result)
    return to_json(result).decode()
