"""Any server that speaks OpenAI's API."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from runtime_core import ConfigurationError

from .._errors import ModelError
from .._messages import ChatMessage, ToolCall, Usage
from .protocol import ModelRequest, ModelResponse

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class OpenAIModel:
    """`base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`."""

    def __init__(self, model: str, *, base_url: str | None = None, api_key: str | None = None) -> None:
        self.model = model
        self._base_url = base_url
        self._api_key = api_key
        self._client: AsyncOpenAI | None = None

    def prepare(self) -> None:
        """Check the settings and load the client, so that no turn has to."""
        from openai import AsyncOpenAI

        base_url = self._base_url or os.environ.get("OPENAI_BASE_URL")
        api_key = self._api_key or os.environ.get("OPENAI_API_KEY")
        if not api_key and not base_url:
            raise ConfigurationError(f"The model {self.model!r} has no API key: set OPENAI_API_KEY, or pass api_key=.")
        self._client = self._client or AsyncOpenAI(base_url=base_url, api_key=api_key or "unused", max_retries=0)

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelResponse:
        import openai

        self.prepare()
        assert self._client is not None
        body: dict[str, Any] = {"model": self.model, "messages": [_wire(message) for message in request.messages]}
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
        if request.output_type:
            schema = {"name": "output", "schema": request.output_type.model_json_schema()}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        text, finish, usage = "", None, Usage(model_calls=1)
        calls: dict[int, dict[str, str]] = {}
        try:
            stream = await self._client.chat.completions.create(
                **body, stream=True, stream_options={"include_usage": True}
            )
            async with stream:
                async for chunk in stream:
                    if chunk.usage:
                        usage = Usage(
                            model_calls=1,
                            input_tokens=chunk.usage.prompt_tokens,
                            output_tokens=chunk.usage.completion_tokens,
                        )
                    for choice in chunk.choices:
                        finish = choice.finish_reason or finish
                        if choice.delta.content:
                            text += choice.delta.content
                            on_text(choice.delta.content)
                        for part in choice.delta.tool_calls or ():
                            call = calls.setdefault(part.index, {"id": part.id, "name": "", "arguments": ""})
                            call["name"] += part.function.name or ""
                            call["arguments"] += part.function.arguments or ""
        except openai.APIStatusError as error:
            status = error.status_code
            raise ModelError(f"{self.model} answered {status}.", retryable=status == 429 or status >= 500) from None
        except openai.APIError as error:
            raise ModelError(f"{self.model} cannot be reached: {error}", retryable=True) from None
        if finish is None:
            raise ModelError(f"The stream of {self.model} closed early.", retryable=True)
        message = ChatMessage(role="assistant", content=text, tool_calls=tuple(ToolCall(**c) for c in calls.values()))
        return ModelResponse(message=message, usage=usage, finish_reason=finish)


def _wire(message: ChatMessage) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_call_id:
        wire["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        wire["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    return wire
