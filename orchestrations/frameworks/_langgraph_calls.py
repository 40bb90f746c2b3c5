"""The model calls and tool calls of any graph, as steps that are named after the task that makes them."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, _interrupt_id

from .._agents.turn import Paused
from .._errors import ModelError
from .._messages import ChatMessage, ToolCall
from .._requests import Question
from .._tools.base import ToolFailed
from ._failures import causes
from ._langchain_hooks import Original
from ._langchain_messages import FRAMEWORK, as_text, calls_in, to_ours
from ._langchain_models import ModelCall
from ._langchain_tools import ToolUse, parameters_of
from ._langgraph_interrupts import StepApproval
from ._langgraph_values import Values
from ._options import Options
from ._round import Output
from ._rounds import Rounds
from ._side_steps import SideSteps, digest
from ._steps import RunTool

T = TypeVar("T")

GIVEN = "retinue-given-"
"""Begins the id of each message that the graph is given."""
STEP = "retinue_step"
"""In the `response_metadata` of a tool's result: the metadata that our message for it has."""


class GraphCalls:
    """The hooks' handler for one turn. A subclass says where a call is made, and may treat some calls otherwise.

    Attributes:
        resumes: People's answers so far, by the ids of their interrupts.
    """

    def __init__(self, rounds: Rounds, options: Options, side: SideSteps) -> None:
        self.loop = asyncio.get_running_loop()
        self.has_ended = False
        self.side = side
        self.resumes: dict[str, Any] = {}
        self._rounds = rounds
        self._options = options
        self._in_flight: set[asyncio.Future[None]] = set()
        self._raised: dict[ToolFailed, str] = {}
        """The steps of the tool calls whose failures were raised in the graph."""

    async def place(self, config: RunnableConfig) -> Any:
        """JSON that names the running task, and is the same in a replay."""
        raise NotImplementedError

    async def finish(self) -> None:
        """A node that is interrupted leaves its other calls running. They must not be cut short, and then repeated."""
        while self._in_flight:
            await asyncio.wait(self._in_flight)

    def forget_cause(self, error: BaseException) -> None:
        """If a tool's failure has ended the graph, a retry of the run calls that tool again."""
        for cause in causes(error):
            if isinstance(cause, ToolFailed) and cause in self._raised:
                self._rounds.turn.forget(self._raised[cause])

    async def model(
        self, original: Original, model: BaseChatModel, messages: list[Any], options: dict[str, Any], by_agent: bool
    ) -> AIMessage:
        config = ensure_config()
        shown = TAG_NOSTREAM not in [*config.get("tags", ()), *(options.get("tags") or ()), *(model.tags or ())]
        call = ModelCall(original, model, messages, options, self._rounds.call_id, shown)
        reply: ChatMessage = await self._watched(self.ask(call, config, by_agent))
        return Values().load(reply.provider_data[FRAMEWORK])  # type: ignore[no-any-return]

    async def tool(self, original: Original, tool: BaseTool, given: Any, options: dict[str, Any]) -> Any:
        return await self._watched(self.use(ToolUse(original, tool, given, options)))

    async def ask(self, call: ModelCall, config: RunnableConfig, by_agent: bool) -> ChatMessage:
        return await self.model_step(await self.model_name(call, config), call)

    async def model_name(self, call: ModelCall, config: RunnableConfig) -> str:
        said = [[each.type, each.content, calls_in(each)] for each in call.messages]
        return self.side.name("model", await self.place(config), call.name, said)

    async def model_step(self, name: str, call: ModelCall) -> ChatMessage:
        reply = (await self.side.model(name, call.attempt, call.name, [*map(to_ours, call.messages)])).message
        rounds = sum(bool(calls_in(each)) and not (each.id or "").startswith(GIVEN) for each in call.messages)
        if rounds >= self._options.max_tool_rounds and {c.name for c in reply.tool_calls} - self._rounds.signals.keys():
            self._rounds.turn.forget(name)
            raise ModelError(f"The model was still calling tools after {rounds} rounds: raise max_tool_rounds.")
        return reply

    async def use(self, use: ToolUse) -> Any:
        name = self.side.name("tool", await self.place(use.config), use.tool.name, use.call_id, use.not_injected)
        self._approve(name, use)
        use.options = {**use.options, "config": self._apart(name, use.config)}
        call = ToolCall(id=use.call_id or digest(name)[:9], name=use.tool.name, arguments=as_text(use.asked))
        done = await self.stepped(name, use.run, partial(self.side.tool, name, call))
        if done.failed and use.call_id is None:  # code has called it, and would take the text for a result
            self._raised[failure := ToolFailed(done.message.content.removeprefix("Error: "))] = name
            raise failure
        if isinstance(result := use.result(Output(done.message.content, done.data, done.failed)), ToolMessage):
            result.response_metadata[STEP] = done.message.metadata
        return result

    async def stepped(self, name: str, run: RunTool, step: Callable[[RunTool], Awaitable[T]]) -> T:
        return await step(run)

    def _approve(self, name: str, use: ToolUse) -> None:
        """It waits by an interrupt, so that the graph's other tasks finish first."""
        turn, tool = self._rounds.turn, use.tool.name
        if tool in self._options.requires_approval and not (turn.reuses_tools or name in turn.steps):
            prompt, parameters = f"May {turn.context.agent} call {tool}?", parameters_of(use.tool)
            question = Question(kind="approval", prompt=prompt, tool=tool, arguments=use.asked, parameters=parameters)
            try:
                turn.ask({name: question})
            except Paused:
                raise GraphInterrupt([Interrupt(StepApproval(name, question), _interrupt_id(name, 0))]) from None

    def _apart(self, name: str, config: RunnableConfig) -> RunnableConfig:
        """Gives a tool call its own interrupts and subgraphs.

        LangGraph tells those of one task apart by their order, which changes once a finished call is skipped.
        """
        settings = config.get("configurable", {})
        if CONFIG_KEY_SCRATCHPAD not in settings:
            return config
        space = f"{settings['checkpoint_ns']}|{int(digest(name), 16)}"  # numbered as its further subgraphs are
        answers: list[Any] = []
        while (id := _interrupt_id(space, len(answers))) in self.resumes:
            answers.append(self.resumes[id])
        counters = {counter: count().__next__ for counter in ("interrupt_counter", "subgraph_counter")}
        own = {
            "checkpoint_ns": space,
            CONFIG_KEY_SCRATCHPAD: replace(settings[CONFIG_KEY_SCRATCHPAD], resume=answers, **counters),
            CONFIG_KEY_SEND: partial(_without_resumes, settings[CONFIG_KEY_SEND]),
        }
        return {**config, "configurable": {**settings, **own}}

    async def _watched(self, call: Any) -> Any:
        self._in_flight.add(ended := self.loop.create_future())
        try:
            return await call
        finally:
            self._in_flight.discard(ended)
            ended.set_result(None)


def _without_resumes(send: Any, writes: Any) -> None:
    send([write for write in writes if write[0] != RESUME])
