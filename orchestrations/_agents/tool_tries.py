"""Running one tool call that is allowed to run: through the middleware, and as often as its retries say."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from runtime_core.internal import running

from .._errors import NotFound, describe
from .._files import File
from .._messages import ToolCall
from .._tools.base import BaseTool, ToolFailed, UnusableResult
from .._tools.context import ToolContext
from .._tools.results import ResultText
from .call_context import CallContext
from .middleware import Middleware
from .model_call import backoff
from .probes import probes
from .turn import AgentTurn, Paused

logger = logging.getLogger("retinue.tools")

T = TypeVar("T")


@dataclass(slots=True)
class Tries:
    turn: AgentTurn
    step: str
    call: ToolCall
    tool: BaseTool
    approved_by: str | None
    failed: bool = False
    """Whether the tool gave no result, whatever a middleware then made of that."""
    files: tuple[File, ...] = ()
    """Those that the tool returned."""

    async def run(self, arguments: dict[str, Any], middleware: Sequence[Middleware]) -> str:
        """What the model is told."""
        ctx = CallContext.of(self.turn, self.step, self.approved_by)
        proceed: Callable[[dict[str, Any]], Awaitable[str]] = partial(self._until_done, ctx)
        for each in reversed(middleware):
            proceed = partial(_through, each, self.tool.name, ctx, proceed)
        async with running(f"the tool {self.tool.name!r}"):
            return await proceed(arguments)

    async def _until_done(self, ctx: CallContext, arguments: dict[str, Any]) -> str:
        tool, failures = self.tool, 0
        self.failed = True
        while True:
            try:  # afresh: a middleware may have changed the arguments, or the last try its copy
                valid = await self.turn.files.with_data(tool._validate(arguments))
            except (ValueError, NotFound) as problem:
                return f"Error: the arguments do not fit. {problem}"
            ctx.begin_try()
            proceed: Callable[[], Awaitable[str]] = partial(
                one_try, tool.name, tool.timeout, partial(tool._run, valid, ctx)
            )
            for probe in probes(self.turn.runtime):
                proceed = partial(probe.tool_call, self.turn.view.agent, self.call, proceed)
            try:
                result = await proceed()
            except UnusableResult as error:
                logger.warning("In run %r: %s", ctx.run_id, describe(error))
                self.turn.emit("warning", describe(error), tool=tool.name, step=self.step)
                return describe(error)
            except Exception as error:
                # The type alone: the text may hold what a middleware is there to redact.
                logger.info("The tool %r raised %s in run %r", tool.name, type(error).__name__, ctx.run_id)
                logger.debug("The traceback of %r", tool.name, exc_info=True)
                failures += 1
                if failures > tool.retries:
                    return f"Error: {describe(error)}"
            else:
                self.failed = False
                self.files = result.files if isinstance(result, ResultText) else ()
                return result
            await asyncio.sleep(backoff(failures))


async def one_try(name: str, timeout: float | None, run: Callable[[], Awaitable[T]]) -> T:
    """Of a user's tool or function. However that ends, it raises an `Exception`, `Paused` or a real cancellation."""
    limit = asyncio.timeout(timeout)
    try:
        async with limit:
            return await run()
    except TimeoutError:
        if not limit.expired():
            raise
        raise ToolFailed(f"{name} timed out after {timeout:g} s. It may still have taken effect.") from None
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ToolFailed(f"Something that {name} waited for was cancelled.") from None
    except SystemExit as error:  # as from argparse; it would end the worker, and then the next one
        raise ToolFailed(f"{name} exited with {error.code!r}.") from None
    except BaseExceptionGroup as group:
        if group.subgroup(Paused):  # it waits inside a task group
            raise Paused from None
        raise


async def _through(
    middleware: Middleware,
    name: str,
    ctx: ToolContext,
    proceed: Callable[[dict[str, Any]], Awaitable[str]],
    arguments: dict[str, Any],
) -> str:
    result = await middleware.on_tool_call(name, arguments, ctx, proceed)
    if not isinstance(result, str):
        raise TypeError(f"{type(middleware).__name__}.on_tool_call must return a string.")
    return result
