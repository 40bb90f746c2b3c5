"""One model call as a step, with its retries and its stream of text."""

import asyncio
import os
import random
from itertools import count

from .._errors import ModelError
from .._models.protocol import Model, ModelRequest, ModelResponse
from .turn import AgentTurn

_TRIES = 5


async def call_model(turn: AgentTurn, step: str, model: Model, request: ModelRequest) -> ModelResponse:
    async def attempts() -> ModelResponse:
        turn.check_budget()
        for number in count(1):
            attempt = os.urandom(4).hex()
            try:
                return await model.complete(request, lambda text: turn.emit("delta", text, attempt=attempt, step=step))  # noqa: B023
            except ModelError as error:
                if not error.retryable or number == _TRIES:
                    raise
                turn.emit("retry", str(error), attempt=attempt, step=step)
                await asyncio.sleep(error.retry_after or 0.25 * 2**number * random.uniform(0.5, 1))
        raise AssertionError

    response = await turn.step(step, attempts, returns=ModelResponse)
    turn.charge(step, response.usage)
    return response
