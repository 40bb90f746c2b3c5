"""From a run's messages to a pydantic model, in the process that called `invoke`."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from runtime_core import InProcessRuntime

from .._agents.chat import ChatAgent
from .._errors import InvalidOutput, RunFailed
from .._models.protocol import Model
from .sequential import SequentialOrchestration
from .typed import as_text, read_output

M = TypeVar("M", bound=BaseModel)

_RESTATE = "Restate what you are given in the required form. Keep to its content, and add nothing."


def structured_outputs_transform(output_type: type[M], model: Model) -> Callable[[Any], Awaitable[M]]:
    """An `output_transform` that has `model` restate the result as `output_type`. It is no part of the run's usage."""
    agent = ChatAgent("output_transform", model=model, instructions=_RESTATE, output_type=output_type)

    async def transform(result: Any) -> M:
        # A run of its own gives the call an agent's retries and repairs.
        async with InProcessRuntime() as runtime:
            run = await SequentialOrchestration([agent]).invoke(as_text(result), runtime)
            try:
                return read_output(output_type, await run.get())
            except RunFailed as failure:
                raise InvalidOutput(str(failure)) from None

    return transform
