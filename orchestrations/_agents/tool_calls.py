"""The tool calls of one model reply. Each is a step, refusals and errors too, so a replay hears what the model did."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from .. import _callables
from .._errors import describe
from .._messages import ChatMessage, ToolCall
from .._models.text import clip, storable
from .._requests import Answer, Question
from .._tools.base import BaseTool, ToolFailed
from .._tools.context import ToolContext
from .member import MemberTool
from .middleware import Middleware
from .model_call import backoff
from .probes import probes
from .turn import AgentTurn, Delegation, Paused

logger = logging.getLogger("retinue.tools")


@dataclass(frozen=True, slots=True)
class ToolRunner:
    turn: AgentTurn
    tools: Mapping[str, BaseTool | MemberTool]
    middleware: Sequence[Middleware]
    longest_result: int

    async def run(self, step: str, calls: Sequence[ToolCall]) -> list[ChatMessage]:
        """A result for every call. If one call pauses or fails the turn, the others finish first."""
        pending = [self._result(f"{step}.{index}", call) for index, call in enumerate(calls)]
        results = await asyncio.gather(*pending, return_exceptions=True) if pending[1:] else [await pending[0]]
        for result in sorted(results, key=lambda result: isinstance(result, Paused)):
            if isinstance(result, BaseException):
                raise result
        return [
            ChatMessage(role="tool", name=self.turn.view.agent, tool_call_id=call.id, content=str(result))
            for call, result in zip(calls, results, strict=True)
        ]

    async def _result(self, step: str, call: ToolCall) -> str:
        if any(signal.name == call.name for signal in self.turn.signals):
            return "Done."
        return await self.turn.step(step, partial(self._outcome, step, call))

    async def _outcome(self, step: str, call: ToolCall) -> str:
        tool = self.tools.get(call.name)
        if tool is None:
            known = ", ".join([*self.tools, *(signal.name for signal in self.turn.signals)]) or "none"
            return self._refused(step, call, f"you have no tool called {call.name!r}. Your tools are: {known}.")
        try:
            arguments = _arguments(call)
            valid = tool._validate(arguments)
        except ValueError as problem:
            return self._refused(step, call, f"the arguments do not fit. {problem}")
        if isinstance(tool, MemberTool):
            answer = self.turn.need(step, Delegation(member=tool.member.name, task=valid["task"]))
            return self._fitted(f"{'' if answer.approve else 'Error: '}{answer.text or ''}")
        note = ""
        for answer in await self._permissions(step, tool, arguments, valid):
            if not answer.approve:
                return self._fitted(answer.text or "")
            if answer.arguments is not None:
                arguments = answer.arguments
                note = f"A person changed the arguments to {json.dumps(arguments, ensure_ascii=False)}.\n"
        self.turn.emit("tool_call", tool=tool.name, arguments=arguments, step=step)
        result = self._fitted(note + await self._through_middleware(step, call, tool, arguments))
        self.turn.emit("tool_result", result, tool=tool.name, step=step)
        return result

    def _refused(self, step: str, call: ToolCall, reason: str) -> str:
        result = self._fitted(f"Error: {reason}")
        self.turn.emit("tool_result", result, tool=call.name, step=step)
        return result

    def _fitted(self, result: str) -> str:
        return storable(clip(result, self.longest_result))

    async def _permissions(
        self, step: str, tool: BaseTool, arguments: dict[str, Any], valid: dict[str, Any]
    ) -> list[Answer]:
        """What people said of this call, in order. A refusal comes last, with what the model is told as its text."""
        turn, answers = self.turn, list[Answer]()

        def agrees(name: str, prompt: str, refusal: str) -> bool:
            shown = next((each.arguments for each in reversed(answers) if each.arguments is not None), arguments)
            question = Question(kind="approval", prompt=prompt, tool=tool.name, arguments=shown, deadline=tool.deadline)
            answer = turn.need(name, question)
            answers.append(answer if answer.approve else Answer(text=f"{refusal} {answer.text or ''}".strip()))
            return bool(answer.approve)

        # An answer counts even if today's code would not have asked.
        asks = step in (turn.answers or ()) or await self._needs_approval(step, tool, valid)
        if asks and not agrees(
            step, f"May {turn.view.agent} call {tool.name}?", "This call was denied, and did not run."
        ):
            return answers
        for number in () if tool.repeatable else count():
            if not turn.recorded(started := f"{step}.started.{number}"):
                await turn.step(started, _nothing)
                break
            prompt = f"A call of {tool.name} was interrupted, and may or may not have taken effect. Run it again?"
            refusal = "This call was interrupted and was not run again. It may or may not have taken effect."
            if not agrees(f"{step}.again.{number}", prompt, refusal):
                break
        return answers

    async def _needs_approval(self, step: str, tool: BaseTool, valid: dict[str, Any]) -> bool:
        predicate = tool.requires_approval
        if not callable(predicate):
            return bool(predicate)

        async def decide() -> bool:
            try:
                return bool(await _callables.call(predicate, dict(valid)))
            except Exception:
                logger.warning("requires_approval of %r raised, so a person is asked", tool.name, exc_info=True)
                return True

        return await self.turn.step(f"{step}.asks", decide)

    async def _through_middleware(self, step: str, call: ToolCall, tool: BaseTool, arguments: dict[str, Any]) -> str:
        turn = self.turn
        ctx = ToolContext(
            run_id=turn.run_id, agent=turn.view.agent, idempotency_key=turn.key(step), metadata=turn.metadata
        )
        proceed: Callable[[dict[str, Any]], Awaitable[str]] = partial(self._tries, call, tool, ctx)
        for each in reversed(self.middleware):
            proceed = partial(_through, each, tool.name, ctx, proceed)
        return await proceed(arguments)

    async def _tries(self, call: ToolCall, tool: BaseTool, ctx: ToolContext, arguments: dict[str, Any]) -> str:
        failures = 0
        while True:
            try:  # afresh: a person or a middleware may have changed the arguments, or the last try its copy
                valid = tool._validate(arguments)
            except ValueError as problem:
                return f"Error: the arguments do not fit. {problem}"
            proceed: Callable[[], Awaitable[str]] = partial(_try, tool, valid, ctx)
            for probe in probes(self.turn.runtime):
                proceed = partial(probe.tool_call, self.turn.view.agent, call, proceed)
            try:
                return await proceed()
            except Exception as error:
                # The type alone: the text may hold what a middleware is there to redact.
                logger.info("The tool %r raised %s in run %r", tool.name, type(error).__name__, ctx.run_id)
                logger.debug("The traceback of %r", tool.name, exc_info=True)
                failures += 1
                if failures > tool.retries:
                    return f"Error: {describe(error)}"
            await asyncio.sleep(backoff(failures))


async def _try(tool: BaseTool, valid: dict[str, Any], ctx: ToolContext) -> str:
    limit = asyncio.timeout(tool.timeout)
    try:
        async with limit:
            return await tool._run(valid, ctx)
    except TimeoutError:
        if not limit.expired():
            raise
        raise ToolFailed(f"{tool.name} timed out after {tool.timeout:g} s. It may still have taken effect.") from None
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ToolFailed(f"Something that {tool.name} waited for was cancelled.") from None
    except SystemExit as error:  # as from argparse; it would end the worker, and then the next one
        raise ToolFailed(f"{tool.name} exited with {error.code!r}.") from None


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


async def _nothing() -> None:
    pass


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments.strip() or "{}", strict=False, parse_int=_integer, parse_constant=str)
        # What cannot be stored, such as half a surrogate pair, could not be shown in an event or a request.
        arguments = json.loads(storable(json.dumps(arguments, ensure_ascii=False)))
    except (ValueError, RecursionError):
        arguments = ""
    if not isinstance(arguments, dict | None):
        raise ValueError("They are not one complete JSON object.")
    return arguments or {}


def _integer(digits: str) -> int | str:
    """Beyond 64 bits it stays text, which can be stored, and which an `int` parameter still takes."""
    return int(digits) if -(2**63) <= int(digits) < 2**63 else digits
