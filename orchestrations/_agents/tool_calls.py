"""The tool calls of one model reply, each a step."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from .._errors import describe
from .._messages import ChatMessage, ToolCall
from .._models.output import problems
from .._requests import Question
from .._tools.tool import Tool, ToolContext
from .member import MemberTool
from .turn import AgentTurn, Delegation, Paused


async def run_calls(
    turn: AgentTurn, step: str, calls: tuple[ToolCall, ...], tools: Mapping[str, Tool | MemberTool]
) -> list[ChatMessage]:
    """A result for every call. If one call pauses the turn, the others finish first."""
    results = await asyncio.gather(
        *(_result(turn, f"{step}.{index}", call, tools) for index, call in enumerate(calls)), return_exceptions=True
    )
    for result in sorted(results, key=lambda result: isinstance(result, Paused)):
        if isinstance(result, BaseException):
            raise result
    return [
        ChatMessage(role="tool", name=turn.view.agent, tool_call_id=call.id, content=str(result))
        for call, result in zip(calls, results, strict=True)
    ]


async def _result(turn: AgentTurn, step: str, call: ToolCall, tools: Mapping[str, Tool | MemberTool]) -> str:
    signals = [signal.name for signal in turn.signals]
    if call.name in signals:
        return "Done."
    if call.name not in tools:
        return (
            f"Error: you have no tool called {call.name!r}. Your tools are: {', '.join([*tools, *signals]) or 'none'}."
        )
    tool = tools[call.name]
    try:
        arguments = json.loads(call.arguments or "{}")
        if isinstance(tool, MemberTool):
            answer = turn.need(step, Delegation(member=tool.member.name, task=arguments["task"]))
            return f"{answer.text}" if answer.approve else f"Error: {answer.text}"
        return await _approved(turn, step, tool, arguments)
    except ValidationError as error:
        return f"Error: the arguments do not fit. {problems(error)}"
    except (json.JSONDecodeError, KeyError, TypeError):
        return "Error: the arguments are not a complete JSON object."


async def _approved(turn: AgentTurn, step: str, tool: Tool, arguments: dict[str, Any]) -> str:
    valid = tool._validate(arguments)
    if tool.requires_approval(valid) if callable(tool.requires_approval) else tool.requires_approval:
        prompt = f"May {turn.view.agent} call {tool.name}?"
        question = Question(kind="approval", prompt=prompt, tool=tool.name, arguments=arguments, deadline=tool.deadline)
        answer = turn.need(step, question)
        if not answer.approve:
            return f"This call was denied, and did not run. {answer.text or ''}".strip()
        if answer.arguments is not None:
            arguments, valid = answer.arguments, tool._validate(answer.arguments)

    async def run() -> str:
        turn.emit("tool_call", tool=tool.name, arguments=arguments, step=step)
        context = ToolContext(
            run_id=turn.run_id, agent=turn.view.agent, idempotency_key=turn.key(step), metadata=turn.metadata
        )
        try:
            result = await tool._run(valid, context)
        except Exception as error:
            result = f"Error: {describe(error)}"
        turn.emit("tool_result", result, tool=tool.name, step=step)
        return result

    return await turn.step(step, run)
