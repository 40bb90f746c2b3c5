"""One call of a LangChain tool."""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from runtime_core import ConfigurationError

from .._agents.tool_calls import LONGEST_RESULT
from .._models.text import clip
from .._tools.context import ToolContext
from ._langchain_hooks import Original
from ._langchain_messages import as_text
from ._langgraph_values import Values
from ._round import Output, Unrecorded
from ._side_steps import ForFramework


def parameters_of(tool: BaseTool) -> dict[str, Any]:
    schema: Any = tool.tool_call_schema
    return schema if isinstance(schema, dict) else schema.model_json_schema()


@dataclass
class ToolUse:
    """`given` has the injected arguments too. `asked` are those that its step shows, which a person may change."""

    original: Original
    tool: BaseTool
    given: Any
    options: dict[str, Any]
    asked: dict[str, Any] = field(init=False)
    whole: Any = None
    """What `run` has returned as `native`, which a step does not keep if a person has changed the arguments."""

    def __post_init__(self) -> None:
        self.asked = to_jsonable_python(self.not_injected, fallback=str)

    @property
    def not_injected(self) -> dict[str, Any]:
        return self.tool._filter_injected_args(self.given) if isinstance(self.given, dict) else {"input": self.given}

    @property
    def call_id(self) -> str | None:
        return self.options.get("tool_call_id")

    @property
    def config(self) -> RunnableConfig:
        return self.options.get("config") or ensure_config()

    async def run(self, arguments: dict[str, Any], ctx: ToolContext) -> Output:
        given = self.given
        if arguments != self.asked:
            injected = {k: v for k, v in given.items() if k not in self.asked} if isinstance(given, dict) else None
            given = arguments["input"] if injected is None else {**arguments, **injected}
        config: RunnableConfig = {
            **self.config,
            "configurable": {**self.config.get("configurable", {}), "retinue": ctx},
        }
        try:
            result = await self.original(self.tool, given, **{**self.options, "config": config})
        except GraphBubbleUp as interrupt:
            raise ForFramework(interrupt) from None
        except ValidationError as error:  # without its input, which may be the graph's whole state
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return Output(f"Error: the arguments do not fit. {'; '.join(problems)}", failed=True)
        except ConfigurationError as error:
            raise Unrecorded(error) from None
        message = next((each for each in _messages_in(result) if each.tool_call_id == self.call_id), None)
        text = as_text(result) if message is None else str(message.text)
        if message is result and message.status == "error":
            return Output(text, failed=True)
        if message and isinstance(message.content, str):  # the model reads this, not `text`, if all of it is kept
            message.content = clip(message.content, LONGEST_RESULT)
        plain = result if message is not result else None if message.artifact is not None else message.content
        try:
            self.whole = None if isinstance(plain, str) else Values().dump(result)
        except ConfigurationError as error:
            raise Unrecorded(error) from None
        return Output(text, self.whole)

    def result(self, output: Output) -> Any:
        """What LangChain's own method would have returned."""
        if (native := self.whole if output.native is None else output.native) is not None:
            return Values().load(native)
        if self.call_id is None:
            return output.text
        status = "error" if output.failed else "success"
        return ToolMessage(output.text, tool_call_id=self.call_id, name=self.tool.name, status=status)


def _messages_in(result: Any) -> list[ToolMessage]:
    if isinstance(result, Command):
        return _messages_in(result.update.get("messages") if isinstance(result.update, dict) else result.update)
    if isinstance(result, list):
        return [message for each in result for message in _messages_in(each)]
    return [result] if isinstance(result, ToolMessage) else []
