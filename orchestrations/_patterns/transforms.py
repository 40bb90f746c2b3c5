"""From a run's messages to a pydantic model, in the process that called `invoke`."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_json

from runtime_core import InProcessRuntime

from .._agents.chat import ChatAgent
from .._errors import InvalidOutput, RunFailed
from .._messages import ChatMessage
from .._models.output import parse_output
from .._models.protocol import Model

M = TypeVar("M", bound=BaseModel)

_RESTATE = "Restate what you are given in the required form. Keep to its content, and add nothing."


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
        return parse_output(_as_text(result), output_type)
    except ValueError as problem:
        raise InvalidOutput(
            f"The result does not fit {output_type.__name__}: {problem}. Give the last agent that output_type, "
            "or pass output_transform=structured_outputs_transform(...)."
        ) from None


def structured_outputs_transform(output_type: type[M], model: Model) -> Callable[[Any], Awaitable[M]]:
    """An `output_transform` that has `model` restate the result as `output_type`. It is no part of the run's usage."""
    from .sequential import SequentialOrchestration

    agent = ChatAgent("output_transform", model=model, instructions=_RESTATE, output_type=output_type)

    async def transform(result: Any) -> M:
        # A run of its own gives the call an agent's retries and repairs.
        async with InProcessRuntime() as runtime:
            run = await SequentialOrchestration([agent]).invoke(_as_text(result), runtime)
            try:
                return read_output(output_type, await run.get())
            except RunFailed as failure:
                raise InvalidOutput(str(failure)) from None

    return transform


def _as_text(result: Any) -> str:
    if isinstance(result, str | ChatMessage):
        return str(result)
    if isinstance(result, list) and all(isinstance(each, ChatMessage) for each in result):
        return "\n\n".join(f"{each.name}: {each.error or each.content}" for each in result)
    return to_json(result).decode()
