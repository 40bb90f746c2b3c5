"""One turn of a `ChatAgent`: ask the model, run the tools that it calls, and ask again until it answers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from pydantic import BaseModel

from .._errors import InvalidOutput, ModelError
from .._messages import ChatMessage
from .._models.output import checked_output
from .._models.protocol import ModelRequest, ModelResponse, ToolSpec
from .public_turn import Turn
from .tool_calls import ToolResult, is_surprising

_REPAIRS = 2
_LAST_ROUND = ChatMessage(content="You have no tool calls left. Answer now, with what you know.")
_READ_THE_RESULTS = (
    "Not done, because another call in this reply did not go as you asked. Read its result, and decide again."
)


@dataclass(slots=True)
class ToolLoop:
    """A call to one of the pattern's signals ends the turn, unless the reply that holds it cannot stand.

    That is so if a call beside it failed, or if it offers an answer that does not fit `output_type`.
    """

    turn: Turn
    run_model: Callable[..., Awaitable[ModelResponse]]
    run_tools: Callable[..., Awaitable[list[ToolResult]]]
    tools: Sequence[ToolSpec]
    output_type: type[BaseModel] | None
    check_output: Callable[[Any], object] | None
    max_rounds: int
    _prompt: list[ChatMessage] = field(default_factory=list)
    _said: list[ChatMessage] = field(default_factory=list)
    _rejected: list[str] = field(default_factory=list)
    """The steps of the answers that did not fit, since the last tool round."""
    _premature: list[int] = field(default_factory=list)
    """Where in `_said` the model spoke beside a call that then did not go as it asked."""
    _rounds: int = 0

    async def run(self, prompt: list[ChatMessage]) -> list[ChatMessage]:
        """The turn's messages."""
        self._prompt, signals = prompt, {signal.name for signal in self.turn.signals}
        for number in count():
            step = f"model.{number}"
            if sent := await self.turn.hear(step):
                self._prompt = [*self._prompt, *sent]
            reply = await self._ask(step)
            if called := {call.name for call in reply.tool_calls}:
                if not called <= signals:
                    if self._rounds == self.max_rounds:
                        self.turn.forget(step)
                        break
                    self._rounds += 1
                    self._rejected.clear()
                if await self._run_calls(number, reply, called & signals):
                    return self._messages(reply)
                continue
            try:
                self._said.append(self._checked(reply))
                return self._messages(self._said[-1])
            except ValueError as problem:
                self._prompt = [*self._prompt, reply, ChatMessage(content=self._reject(step, problem))]
        raise ModelError(f"The model was still calling tools after {self._rounds} rounds: raise max_tool_rounds.")

    def _messages(self, last: ChatMessage) -> list[ChatMessage]:
        """If the last reply has no text, an earlier one's is the turn's answer. It must not be a claim that failed."""
        for place in () if last.content else self._premature:
            self._said[place] = self._said[place].model_copy(update={"content": ""})
        return self._said

    async def _ask(self, step: str) -> ChatMessage:
        turn, agent = self.turn, self.turn.context.agent
        # A repair needs no tools, and without them the server can enforce the format.
        offer = [*turn.signals] if self._rejected else [*self.tools, *turn.signals]
        request = ModelRequest(agent=agent, messages=self._prompt, tools=offer, output_type=self.output_type)
        return _signed(await self.run_model(step, request=request), agent)

    async def _run_calls(self, number: int, reply: ChatMessage, signals: set[str]) -> bool:
        """Returns whether the turn is over. `signals` are those that the reply calls."""
        step, calls = f"tool.{number}", reply.tool_calls
        results = await self.run_tools(step, calls)
        objection = ""
        if any(map(is_surprising, results)):
            self._premature.append(len(self._said))
            objection = _READ_THE_RESULTS if signals else ""
        elif signals.intersection(self.turn.final_signals):
            try:
                reply = self._checked(reply)
            except ValueError as problem:
                objection = f"Not done. {self._reject(f'model.{number}', problem)}"
        answers = [
            result.message.model_copy(update={"content": objection})
            if objection and call.name in signals
            else result.message
            for call, result in zip(calls, results, strict=True)
        ]
        last = self._rounds == self.max_rounds and not self._rejected
        self._prompt = [*self._prompt, reply, *answers, *([_LAST_ROUND] if last else ())]
        # What an overruled reply claimed must not pass for the turn's answer.
        self._said += [reply.model_copy(update={"content": ""}) if objection else reply, *answers]
        return bool(signals) and not objection

    def _checked(self, reply: ChatMessage) -> ChatMessage:
        """With its text as `output_type` writes it. Raises `ValueError`, worded for the model."""
        if self.output_type is None:
            return reply
        try:
            output, text = checked_output(reply.content, self.output_type)
        except ValueError:
            if reply.metadata.get("truncated"):
                raise ValueError("it was cut off at the token limit, so it must be shorter") from None
            raise
        if self.check_output:
            self.check_output(output)
        return reply.model_copy(update={"content": text})

    def _reject(self, step: str, problem: ValueError) -> str:
        """What the model is told of an answer that does not fit. Raises `InvalidOutput` after too many."""
        assert self.output_type is not None
        self._rejected.append(step)
        if len(self._rejected) > _REPAIRS:
            for name in self._rejected:
                # A reply whose tools have run stays, or a retry would take their results for those of its new calls.
                if not any(each.startswith(f"tool.{name.removeprefix('model.')}.") for each in self.turn.steps):
                    self.turn.forget(name)
            raise InvalidOutput(f"The answer does not fit {self.output_type.__name__}: {problem}") from None
        return f"That answer cannot be used: {problem}. Answer again."


def _signed(response: ModelResponse, agent: str) -> ChatMessage:
    update: dict[str, Any] = {"role": "assistant", "name": agent}
    if response.finish_reason == "length":
        update["metadata"] = {**response.message.metadata, "truncated": True}
    return response.message.model_copy(update=update)
