"""A model with instructions and tools."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

from pydantic import BaseModel

from runtime_core import ConfigurationError

from .._callables import call
from .._context import ModelContext
from .._messages import ChatMessage
from .._models.output import format_instructions
from .._models.protocol import Model, at_least, check_model, prepare
from .._tools.mcp import MCPServer
from .agent import Agent
from .member import Member, MemberTool, tools_by_name
from .middleware import Middleware
from .public_turn import Turn
from .tool_loop import ToolLoop


class ChatAgent(Agent):
    """An agent that asks its model, runs the tools that it calls, and asks again until it answers.

    Args:
        model: The model, or a function of the context that gives one for each turn.
        instructions: Its system prompt, or such a function.
        description: What managers and other agents are told of this one.
        output_type: The answer is this model's JSON. One that does not fit is sent back, twice at most.
        max_tool_rounds: How many replies with tool calls one turn may have, before the model must answer.
        max_result_chars: The model gets a longer tool result without its middle. It is kept whole, as a file.
        context_tokens: The most that a prompt may hold. Older messages are left out to keep to it.
        summarize: Whether a summary stands in for those messages, or the model that writes it.
        middleware: Outermost first.
    """

    listens = True
    hands_over = True
    _check_output: Callable[[Any], object] | None = None

    def __init__(
        self,
        name: str,
        *,
        model: Model | Callable[[ModelContext], Model | Awaitable[Model]],
        instructions: str | Callable[[ModelContext], str | Awaitable[str]] = "",
        description: str = "",
        tools: Iterable[Callable[..., Any] | MemberTool | MCPServer] = (),
        output_type: type[BaseModel] | None = None,
        max_tool_rounds: int = 20,
        max_result_chars: int = 50_000,
        context_tokens: int | None = None,
        summarize: bool | Model = False,
        middleware: Iterable[Middleware] = (),
    ) -> None:
        super().__init__(name, description)
        self._choose_model = model if _is_function(model) else None
        if not self._choose_model:
            check_model(model, f"The agent {name!r}")
        if not isinstance(summarize, bool):
            check_model(summarize, f"summarize= of the agent {name!r}")
        if not (isinstance(instructions, str) or _is_function(instructions)):
            raise ConfigurationError(f"The instructions of {name!r} are text, not a {type(instructions).__name__}.")
        if not (isinstance(tools, Iterable) and isinstance(middleware, Iterable)):
            raise ConfigurationError(f"The agent {name!r} takes its tools and its middleware as lists.")
        at_least(1, max_tool_rounds=max_tool_rounds, max_result_chars=max_result_chars, context_tokens=context_tokens)
        if output_type:
            format_instructions(output_type)
        self.model: Any = model
        self.instructions: Any = instructions
        self.output_type = output_type
        self.max_tool_rounds = max_tool_rounds
        self.max_result_chars = max_result_chars
        self.context_tokens = context_tokens
        self._summarize = summarize
        self._middleware = tuple(middleware)
        if not all(isinstance(each, Middleware) for each in self._middleware):
            raise ConfigurationError(f"The middleware of {name!r} must be instances of Middleware subclasses.")
        given = list(tools)
        self._servers = [each for each in given if isinstance(each, MCPServer)]
        self._tools = tools_by_name(name, (each for each in given if not isinstance(each, MCPServer)))
        self._specs = [tool.spec for tool in self._tools.values()]

    def _tool_names(self) -> Collection[str]:
        return self._tools

    def _answering_as(self, output_type: type[BaseModel] | None, check: Callable[[Any], object] | None) -> Self:
        """A copy, for a manager that consults it. `check` raises `ValueError` if a well-formed answer is wrong."""
        advisor = copy(self)
        advisor.output_type, advisor._check_output = output_type or self.output_type, check
        return advisor

    def _parts(self) -> Sequence[Member]:
        return [tool.member for tool in self._tools.values() if isinstance(tool, MemberTool)]

    def _prepare(self) -> None:
        prepare(self.model)
        if not isinstance(self._summarize, bool):
            prepare(self._summarize)
        for server in self._servers:
            server._prepare()

    async def respond(self, turn: Turn) -> list[ChatMessage]:
        tools, specs, of_servers = self._tools, self._specs, list[str]()
        if self._servers:
            offered = await asyncio.gather(*(server._tools(turn.context) for server in self._servers))
            tools = tools_by_name(self.name, [*tools.values(), *(tool for each in offered for tool in each)])
            specs = [tool.spec for tool in tools.values()]
            of_servers = await asyncio.gather(*(server._instructions(turn.context) for server in self._servers))
        if clash := {signal.name for signal in turn.signals} & tools.keys():
            raise ConfigurationError(f"The team has its own tool {min(clash)!r}: rename that of {self.name!r}.")
        model, instructions = await self._for_this_run(turn.context)
        ask = partial(
            turn.run_model,
            model=model,
            middleware=self._middleware,
            context_tokens=self.context_tokens,
            summarizer=model if self._summarize is True else self._summarize or None,
            _may_end_turn=not self.output_type,
        )
        run_tools = partial(
            turn.run_tools, tools=tools.values(), middleware=self._middleware, max_result_chars=self.max_result_chars
        )
        loop = ToolLoop(turn, ask, run_tools, specs, self.output_type, self._check_output, self.max_tool_rounds)
        return await loop.run(self._opening(turn, [instructions, *of_servers]))

    async def _for_this_run(self, ctx: ModelContext) -> tuple[Model, str]:
        model, instructions = self.model, self.instructions
        if self._choose_model:
            check_model(model := await call(model, ctx), f"The function that gives {self.name!r} its model")
        if callable(instructions) and not isinstance(instructions := await call(instructions, ctx), str):
            raise ConfigurationError(
                f"The instructions of {self.name!r} are text, not a {type(instructions).__name__}."
            )
        return model, instructions

    def _opening(self, turn: Turn, instructions: Sequence[str]) -> list[ChatMessage]:
        form = format_instructions(self.output_type) if self.output_type else ""
        system = "\n\n".join(filter(None, (*instructions, turn.instructions, form)))
        seen = turn.messages(for_model=True)
        return [ChatMessage(role="system", content=system), *seen] if system else seen


def _is_function(given: object) -> bool:
    return callable(given) and not (isinstance(given, type) or hasattr(given, "complete"))
