"""Steps for the calls that are not part of an agent's rounds: those of graphs, middleware and agents inside tools."""

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from .._agents.own_calls import Attempt
from .._agents.tool_calls import ToolResult
from .._errors import ModelError
from .._messages import ChatMessage, ToolCall
from .._models.protocol import ModelResponse
from .._sets import with_sets_sorted
from .._tools.context import ToolContext
from ._options import Options
from ._round import Output, Unrecorded
from ._rounds import Rounds
from ._steps import RunTool, model_step, tool_step

T = TypeVar("T")

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def digest(plain: Any) -> str:
    return blake2b(json.dumps(plain, sort_keys=True, default=str).encode(), digest_size=8).hexdigest()


def _steady(value: Any) -> Any:
    """As JSON data that is the same in every process, which the order of a set and an object's address are not."""
    plain = to_jsonable_python(value, bytes_mode="hex", fallback=lambda other: _ADDRESS.sub("", str(other)))
    return with_sets_sorted(value, plain)


class ForFramework(BaseException):
    """Takes `error` out of a step, unrecorded, and raises it in the framework, for which it is no failure."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


@dataclass
class _RunningTool:
    step: str
    fatal: Exception | None = None
    """Raised by a step inside the tool, such as a spent budget. It must not pass for the tool's own failure."""


_running: ContextVar[_RunningTool | None] = ContextVar("retinue_running_tool", default=None)


def running_tool() -> str | None:
    """The step of the tool call that this code runs in."""
    return tool.step if (tool := _running.get()) else None


def as_tool(step: str, run: RunTool) -> RunTool:
    """`run`, with the steps inside it named after `step`."""

    async def inside(arguments: dict[str, Any], ctx: ToolContext) -> Output:
        token = _running.set(tool := _RunningTool(step))
        try:
            output = await run(arguments, ctx)
        except Exception:
            if not tool.fatal:
                raise
        finally:
            _running.reset(token)
        if tool.fatal:
            raise Unrecorded(tool.fatal)
        return output

    return inside


class SideSteps:
    """Of one turn. Such calls may run at once, so a step is named by where it is made and by what it asks."""

    def __init__(self, rounds: Rounds, options: Options) -> None:
        self._turn = rounds.turn
        self._guard = rounds.guard
        self._options = options
        self._made = Counter[str]()
        self._results: dict[str, Any] = {}

    def name(self, kind: str, *what: Any) -> str:
        """A new step's. `what` is what the call asks, which is equal in a replay."""
        stem = f"{kind}.{digest(_steady([running_tool(), *what]))}"
        self._made[stem] += 1
        return f"{stem}.{self._made[stem] - 1}"

    def begin_again(self) -> None:
        """The framework runs unfinished code again from its top, so the same calls get the same names."""
        self._made.clear()

    async def call(self, ours: Callable[[], Awaitable[T]]) -> T:
        """`Guard.call`, but the framework gets a `ForFramework`'s error, and a `ModelError`, for its fallbacks."""

        async def caught() -> T | ForFramework:
            try:
                return await ours()
            except ForFramework as passing:
                return passing
            except ModelError as error:
                return ForFramework(error)
            except Exception as error:
                if tool := _running.get():
                    tool.fatal = error
                raise

        if isinstance(outcome := await self._guard.call(caught), ForFramework):
            raise outcome.error
        return outcome

    async def once(self, name: str, ours: Callable[[], Awaitable[T]]) -> T:
        """`call`, for a step that the framework may come to again in this same try of the turn."""
        if name not in self._results:
            self._results[name] = await self.call(ours)
        result: T = self._results[name]
        return result

    async def model(self, name: str, attempt: Attempt, model: str, messages: Sequence[ChatMessage]) -> ModelResponse:
        return await self.once(name, partial(model_step, self._turn, self._options, name, attempt, model, messages))

    async def tool(self, name: str, call: ToolCall, run: RunTool) -> ToolResult:
        return await self.once(name, partial(tool_step, self._turn, name, call, as_tool(name, run)))


class RoundSteps:
    """`Rounds`, for a framework with hooks of its own around ours: they may catch a model's error, or call again."""

    def __init__(self, rounds: Rounds, side: SideSteps) -> None:
        self._rounds = rounds
        self._side = side
        self._prompt: list[Any] | None = None
        self.number = -1
        self.calls: dict[str, tuple[str, ToolCall]] = {}
        """Those of the last reply, each after the name of its step, by id."""

    async def request(self, messages: Sequence[T], convert: Any, results: Any) -> list[T]:
        if self._prompt is None:  # else the last attempt failed, and this is the framework's fallback
            self._prompt = await self._rounds.request(messages, convert, results)
        return self._prompt

    async def model(self, attempt: Attempt, *, model: str, instructions: str | None) -> ChatMessage:
        reply = await self._side.call(partial(self._rounds.model, attempt, model=model, instructions=instructions))
        self.number, self._prompt = self.number + 1, None
        self.calls = {call.id: (f"tool.{self.number}.{place}", call) for place, call in enumerate(reply.tool_calls)}
        return reply

    async def tool(self, call_id: str, run: RunTool) -> Output:
        step, _ = self.calls[call_id]
        return await self._side.once(step, partial(self._rounds.tool, call_id, as_tool(step, run)))

    async def settled(self, call_id: str) -> str:
        """What the model is told of a call that is not to run: a signal, a denied call or a finished one."""

        async def never(arguments: dict[str, Any], ctx: ToolContext) -> Output:
            raise AssertionError("This call is not to run.")

        return (await self.tool(call_id, never)).text
