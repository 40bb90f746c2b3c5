"""The seam through which a process measures every agent's calls, for traces and metrics."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from .._messages import ToolCall
from .._models.protocol import Model, ModelRequest, ModelResponse
from .turn import AgentTurn


class Probe(Protocol):
    """Wraps work that really happens, so never a replayed step. It awaits `proceed` once and changes nothing."""

    async def model_call(
        self, turn: AgentTurn, model: Model, request: ModelRequest, proceed: Callable[[], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """One attempt at one model. `proceed` raises what the model raises."""

    async def tool_call(self, turn: AgentTurn, call: ToolCall, proceed: Callable[[], Awaitable[str]]) -> str:
        """One try of a tool. `proceed` raises what the tool raises."""


probes: list[Probe] = []
