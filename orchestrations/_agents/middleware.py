"""Users' code around an agent's model calls and tool calls."""

from collections.abc import Awaitable, Callable
from typing import Any

from .._context import ModelContext
from .._models.protocol import ModelRequest, ModelResponse
from .._tools.context import ToolContext


class Middleware:
    """Override either method. What it returns is what is recorded, and it does not run for a recorded call.

    It may change what it passes to `proceed`, change the result, or answer without `proceed`. An exception fails
    the run.
    """

    allow_streaming = False
    """Text is streamed before `on_model_call` sees it, so a middleware that has one stops that, unless this is set."""

    async def on_model_call(
        self, request: ModelRequest, ctx: ModelContext, proceed: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """`proceed` includes retries and fallbacks."""
        return await proceed(request)

    async def on_tool_call(
        self,
        name: str,
        arguments: dict[str, Any],
        ctx: ToolContext,
        proceed: Callable[[dict[str, Any]], Awaitable[str]],
    ) -> str:
        """Called after any approval. `proceed` returns what the model would be told, errors included."""
        return await proceed(arguments)


def holds_text(middleware: Middleware) -> bool:
    return not middleware.allow_streaming and type(middleware).on_model_call is not Middleware.on_model_call
