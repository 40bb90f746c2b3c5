"""The model requests of one run of a Pydantic AI agent, as steps."""

from collections.abc import AsyncIterable, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from pydantic import TypeAdapter
from pydantic_ai import exceptions as errors
from pydantic_ai import messages as theirs
from pydantic_ai.durable_exec import ModelRequestParams
from pydantic_ai.models import Model
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from .._errors import ModelError
from .._messages import Usage
from .._models.protocol import ModelResponse
from .._models.pydantic_ai_errors import check_finish, from_error, one_attempt
from .._models.pydantic_ai_messages import from_response, from_usage, text_in, to_messages
from .._models.text import all_storable
from ._rounds import Rounds
from ._side_steps import RoundSteps, SideSteps, running_tool

FRAMEWORK = "pydantic-ai"

Body: TypeAlias = Callable[[Any], Awaitable[Any]]
"""Carries an operation out with these parameters, and returns its result as JSON."""

_RESPONSE = TypeAdapter(theirs.ModelResponse)
_on_text: ContextVar[Callable[[str], None] | None] = ContextVar("retinue_pydantic_ai_text", default=None)


class Requests:
    """`schemas` are those of the parameters of the tools on offer, by name."""

    def __init__(self, base: Rounds, rounds: RoundSteps, side: SideSteps, schemas: dict[str, dict[str, Any]]) -> None:
        self._base = base
        self._rounds = rounds
        self._side = side
        self._schemas = schemas
        self.models: dict[str | None, Model] = {}
        """Those that capabilities have chosen in place of the agent's own, by id."""
        self.failure: ModelError | None = None
        """Of the last request, in our terms."""
        self._causes: dict[Exception, Exception] = {}

    async def make(self, name: str, params: ModelRequestParams, body: Body) -> Any:
        try:
            return await self._make(name, params, body)
        except ModelError as ours:
            self.failure = ours
            raise self._causes.pop(ours, ours) from None  # a fallback knows only Pydantic AI's own errors

    async def _make(self, name: str, params: ModelRequestParams, body: Body) -> Any:
        last = params.messages[-1]
        if running_tool() or last.run_id != params.run_context.run_id:  # a capability's own question to the model
            said = [[getattr(part, "content", None) for part in each.parts] for each in params.messages]
            step = self._side.name("model", self._rounds.number, said)
            reply = (await self._side.model(step, partial(self._attempt, params, body, False), name, ())).message
        else:
            messages = await self._rounds.request(params.messages, lambda m: to_messages([m], FRAMEWORK), results_in)
            attempt = partial(self._attempt, replace(params, messages=messages), body, True)
            reply = await self._rounds.model(attempt, model=name, instructions=getattr(last, "instructions", None))
            await self._base.approve(self._schemas)  # before a capability of the agent's can approve them itself
        self.failure, native = None, self._base.native(reply)
        return {**native["around"], "response": native["response"]} if native["around"] else native["response"]

    async def _attempt(
        self, params: ModelRequestParams, body: Body, shown: bool, on_text: Callable[[str], None]
    ) -> ModelResponse:
        model: Any = self.models.get(params.model_id) or params.run_context.model
        token = _on_text.set(on_text if shown else None)
        try:
            with one_attempt(model) as once:
                payload = await body(replace(params, model_settings={**(params.model_settings or {}), **once}))
        except errors.AgentRunError as error:
            problem = from_error(error, model)
            self._causes[problem] = error
        except errors.FallbackExceptionGroup as errors_of_all:
            problem = from_error(errors_of_all.exceptions[-1], model)
        else:
            return self._response(payload, model.model_name)
        finally:
            _on_text.reset(token)
        raise problem

    def _response(self, payload: dict[str, Any], model: str) -> ModelResponse:
        """Its native form is what `to_messages` takes, and has the rest of the operation's result `around` it."""
        around = {key: value for key, value in payload.items() if key != "response"} if "response" in payload else {}
        response = _RESPONSE.validate_python(all_storable(payload.get("response", payload)))
        check_finish(response, model)
        for call in response.tool_calls:
            call.tool_call_id = self._base.call_id(call.tool_call_id)
        message = from_response(response, FRAMEWORK)
        native = {
            "response": _RESPONSE.dump_python(response, mode="json"),
            "text_lengths": [len(part.content) for part in response.parts if isinstance(part, theirs.TextPart)],
            "around": around,
        }
        reply = self._base.reply(message.content, message.tool_calls, native)
        return ModelResponse(
            message=reply.model_copy(update={"files": message.files}),
            usage=from_usage(response.usage) or Usage(),
            finish_reason="length" if response.finish_reason == "length" else "stop",
        )


async def pass_on_text(ctx: object, events: AsyncIterable[theirs.AgentStreamEvent]) -> None:
    """The handler of the run's events."""
    async for event in events:
        if (text := text_in(event)) and (listener := _on_text.get()):
            listener(text)


def results_in(message: theirs.ModelMessage) -> dict[str, str]:
    results = {}
    for part in message.parts:
        if isinstance(part, theirs.ToolReturnPart):
            results[part.tool_call_id] = part.model_response_str()
        elif isinstance(part, theirs.RetryPromptPart) and part.tool_name:
            results[part.tool_call_id] = part.model_response()
    return results


def can_stream(model: object) -> bool:
    while isinstance(model, WrapperModel):
        model = model.wrapped
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return not isinstance(model, Model) or type(model).request_stream is not Model.request_stream
