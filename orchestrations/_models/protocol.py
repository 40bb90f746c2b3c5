"""What Retinue needs of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel

from runtime_core import ConfigurationError

from .._messages import ChatMessage, Usage
from .._values import Value

DEFAULT_RETRIES = 4


class ToolSpec(Value, frozen=True):
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    """The schema of `output_type` is in the system message too, so a model is free to ignore the field."""

    agent: str
    messages: Sequence[ChatMessage]
    tools: Sequence[ToolSpec] = ()
    output_type: type[BaseModel] | None = None


class ModelResponse(Value, frozen=True):
    """A `finish_reason` of `length` says that the message is cut short."""

    message: ChatMessage
    usage: Usage = Usage(model_calls=1)
    finish_reason: str = "stop"


@runtime_checkable
class Model(Protocol):
    """A model may also have `prepare()`, `model`, `retries`, `rate_limit` and `context_tokens`, like `OpenAIModel`."""

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelResponse:
        """Make one attempt, and pass text to `on_text` as it arrives. Raises `ModelError`; Retinue retries."""


def check_model(model: object, user: str) -> None:
    if isinstance(model, type) or not hasattr(model, "complete"):
        # Only the type: what is passed by mistake is often a client or a key.
        raise ConfigurationError(f"{user} needs a model such as OpenAIModel(...), not a {type(model).__name__}.")


def prepare(model: Model) -> None:
    if hook := getattr(model, "prepare", None):
        hook()


def at_least(least: float, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not (isinstance(value, int | float) and value >= least):
            raise ConfigurationError(f"{name} must be a number, {least:g} or more, not {value!r}.")
