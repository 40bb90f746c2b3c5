"""A tool that a pattern calls itself, as an agent with no model. So it runs on a worker, as any tool call does."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from runtime_core import ConfigurationError

from .._errors import StepFailed
from .._messages import ChatMessage
from .._tools.tool import Tool
from .member import Agent
from .tool_calls import ToolRunner
from .turn import AgentTurn

_STEP = "tool.0"


class ToolAgent(Agent):
    """It is shown one message, which holds the call."""

    def __init__(self, team: str, given: Callable[..., Any]) -> None:
        self.given = given
        self.tool: Tool[..., Any] = given if isinstance(given, Tool) else Tool(given)
        super().__init__(f"{team}.{self.tool.name}", self.tool.spec.description)

    async def _respond(self, turn: AgentTurn) -> list[ChatMessage]:
        asked, runner = turn.view.lines[-1].message, ToolRunner(turn, {self.tool.name: self.tool}, (), None)
        [result] = await runner.run(_STEP, asked.tool_calls)
        if result.failed:
            if result.text.startswith("Error:"):  # not a denial, nor a call that did its work: a retry tries it again
                turn.forget(f"{_STEP}.0")
            raise StepFailed(result.text.removeprefix("Error: "))
        [answer] = runner.messages(_STEP, asked.tool_calls, [result])
        return [asked, answer.model_copy(update={"metadata": {**answer.metadata, "json": result.is_json}})]


def value_of(messages: Sequence[ChatMessage]) -> Any:
    """What the tool returned, from the messages of its agent's turn."""
    result = messages[-1]
    return json.loads(result.content) if result.metadata.get("json") else result.content


def tool_agents(team: str, tools: Iterable[Callable[..., Any]]) -> dict[str, ToolAgent]:
    """By the tools' names."""
    if not isinstance(tools, Iterable):
        raise ConfigurationError(f"The tools of {team!r} are a list, such as [{tools!r}].")
    agents: dict[str, ToolAgent] = {}
    for agent in (ToolAgent(team, each) for each in tools):
        if agents.setdefault(agent.tool.name, agent) is not agent:
            raise ConfigurationError(f"{team!r} has two tools called {agent.tool.name!r}: give one a name=.")
    return agents
