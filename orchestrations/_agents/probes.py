"""The seam through which a runtime's observers measure its agents' calls, for traces and metrics."""

from collections.abc import Awaitable, Callable

from runtime_core import Runtime
from runtime_core.internal import Observer, observers

from .._messages import ToolCall
from .._models.protocol import Model, ModelRequest, ModelResponse


class Probe(Observer):
    """An observer that also wraps the calls that are really made, so never a replayed step.

    It awaits `proceed` once, and changes nothing.
    """

    async def model_call(
        self, agent: str, model: Model, request: ModelRequest, proceed: Callable[[], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """One attempt at one model. `proceed` raises what the model raises."""
        return await proceed()

    async def tool_call(self, agent: str, call: ToolCall, proceed: Callable[[], Awaitable[str]]) -> str:
        """One try of a tool. `proceed` raises what the tool raises."""
        return await proceed()

    def failure(self, error: BaseException) -> None:
        """A member or a manager reports this to its run. It is not raised, so `turn` never sees it."""


def probes(runtime: Runtime) -> list[Probe]:
    return [observer for observer in observers(runtime) if isinstance(observer, Probe)]


def note_failure(runtime: Runtime, error: BaseException) -> None:
    for probe in probes(runtime):
        probe.failure(error)
