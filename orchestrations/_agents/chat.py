"""A model with instructions and tools."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pydantic import BaseModel

from runtime_core import ConfigurationError

from .._errors import InvalidOutput, ModelError
from .._messages import ChatMessage
from .._models.output import parse_output
from .._models.protocol import Model, ModelRequest, ToolSpec
from .._tools.names import legal_names
from .._tools.tool import Tool
from .member import Agent, Member, MemberTool
from .model_call import call_model
from .tool_calls import run_calls
from .turn import AgentTurn

_TASK = {"type": "object", "properties": {"task": {"type": "string"}}, "required": ["task"]}
_REPAIRS = 2


class ChatAgent(Agent):
    def __init__(
        self,
        name: str,
        *,
        model: Model,
        instructions: str = "",
        description: str = "",
        tools: Iterable[Callable[..., Any] | MemberTool] = (),
        output_type: type[BaseModel] | None = None,
        max_tool_rounds: int = 20,
    ) -> None:
        super().__init__(name, description)
        if not isinstance(model, Model):
            raise ConfigurationError(f"The agent {name!r} needs a model such as OpenAIModel(...), not {model!r}.")
        self.model = model
        self.instructions = instructions
        self.output_type = output_type
        self.max_tool_rounds = max_tool_rounds
        self._tools: dict[str, Tool | MemberTool] = {}
        self._specs: list[ToolSpec] = []
        for given in tools:
            tool = given if isinstance(given, Tool | MemberTool) else Tool(given)
            spec = tool.spec if isinstance(tool, Tool) else _member_spec(tool)
            if spec.name in self._tools:
                raise ConfigurationError(f"The agent {name!r} has two tools called {spec.name!r}: rename one.")
            self._tools[spec.name] = tool
            self._specs.append(spec)

    def _parts(self) -> Sequence[Member]:
        return [tool.member for tool in self._tools.values() if isinstance(tool, MemberTool)]

    def _prepare(self) -> None:
        getattr(self.model, "prepare", lambda: None)()

    async def _respond(self, turn: AgentTurn) -> list[ChatMessage]:
        output_type = turn.output_type or self.output_type
        form = (
            f"Answer with one JSON object in this schema: {json.dumps(output_type.model_json_schema())}"
            if output_type
            else ""
        )
        system = "\n\n".join(filter(None, [self.instructions, turn.instructions, form]))
        prompt = [ChatMessage(role="system", content=system)] if system else []
        prompt += turn.view.for_model()
        said: list[ChatMessage] = []
        rejected: list[str] = []
        for round in range(self.max_tool_rounds + _REPAIRS + 1):
            step = f"model.{round}"
            request = ModelRequest(
                agent=self.name, messages=prompt, tools=[*self._specs, *turn.signals], output_type=output_type
            )
            response = await call_model(turn, step, self.model, request)
            reply = response.message.model_copy(update={"role": "assistant", "name": self.name})
            if reply.tool_calls:
                exchange = [reply, *await run_calls(turn, f"tool.{round}", reply.tool_calls, self._tools)]
                said += exchange
                prompt = prompt + exchange
                if {call.name for call in reply.tool_calls} & {signal.name for signal in turn.signals}:
                    return said
                continue
            if not output_type:
                return [*said, reply]
            try:
                output = parse_output(reply.content, output_type)
                if turn.check_output:
                    turn.check_output(output)
                return [*said, reply.model_copy(update={"content": output.model_dump_json(by_alias=True)})]
            except ValueError as problem:
                rejected.append(step)
                if len(rejected) > _REPAIRS:
                    for name in rejected:
                        turn.forget(name)
                    raise InvalidOutput(f"The answer does not fit {output_type.__name__}: {problem}") from None
                prompt = [*prompt, reply, ChatMessage(content=f"That answer cannot be used: {problem}. Answer again.")]
        raise ModelError(f"The model was still calling tools after {self.max_tool_rounds} rounds.")


def _member_spec(tool: MemberTool) -> ToolSpec:
    member = tool.member
    name = tool.name or legal_names("ask_", [member.name])[member.name]
    description = tool.description or member.description or f"Give a task to {member.name}."
    return ToolSpec(name=name, description=description, parameters=_TASK)
