"""What Retinue needs of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel

from .._messages import ChatMessage, Usage


class ToolSpec(BaseModel, frozen=True):
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    agent: str
    messages: Sequence[ChatMessage]
    tools: Sequence[ToolSpec] = ()
    output_type: type[BaseModel] | None = None


class ModelResponse(BaseModel, frozen=True):
    message: ChatMessage
    usage: Usage = Usage(model_calls=1)
    finish_reason: str = "stop"


@runtime_checkable
class Model(Protocol):
    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelResponse:
        """Make one attempt, and pass text to `on_text` as it arrives. Raises `ModelError`; Retinue retries."""
