"""What one agent sees of a transcript. Stored history is never rewritten."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .._messages import ChatMessage, shown_files

ToolHistory: TypeAlias = Literal["own", "all", "none"]
"""Whose tool calls and results of earlier turns an agent sees."""


class Line:
    """A message, and how it sounds to others. Lines are cached, so what every view asks of one is worked out once."""

    __slots__ = ("_heard", "author", "message", "plain")

    def __init__(self, message: ChatMessage) -> None:
        self.message = message
        self.plain = message.role != "tool" and not (message.tool_calls or message.provider_data)
        self.author = "" if message.role == "user" else message.name  # no agent has the empty name
        self._heard: ChatMessage | None = None

    def heard(self) -> ChatMessage:
        self._heard = self._heard or _labelled(self.message)
        return self._heard


def _labelled(message: ChatMessage) -> ChatMessage:
    # Servers refuse or ignore the `name` field, so the speaker goes in the text.
    if message.role == "system" or (message.role == "user" and not message.name):
        return message
    parts = [message.content] if message.content else []
    parts += [f"(called {call.name} with {call.arguments})" for call in message.tool_calls]
    parts = parts or [f"(sent {file.name or 'a file'})" for file in message.files]
    text = "\n".join(parts) or ("(failed to answer)" if message.error else "(said nothing)")
    label = f"Tool result for {message.name}" if message.role == "tool" else message.name or "Assistant"
    return ChatMessage(role="user", content=f"{label}: {text}", images=message.images, files=shown_files(message))


@dataclass(frozen=True, slots=True)
class View:
    agent: str
    lines: Sequence[Line]
    tool_history: ToolHistory = "own"
    hidden_tools: Collection[str] = ()

    def messages(self) -> list[ChatMessage]:
        """With their own roles and authors."""
        return [line.message for line in self._visible()]

    def for_model(self) -> list[ChatMessage]:
        """Only the agent's own turns have the assistant role, and those of a given history that name nobody."""
        own = self.agent, None
        return [line.message if line.author in own else line._heard or line.heard() for line in self._visible()]

    def _visible(self) -> list[Line]:
        visible: list[Line] = []
        shown: set[tuple[str | None, str | None]] = set()
        for line in self.lines:
            if line.plain:
                visible.append(line)
            elif (message := line.message).role == "tool":
                if (message.name, message.tool_call_id) in shown:
                    visible.append(line)
            else:
                own = message.name in (self.agent, None)
                sees = self.tool_history == "all" or (own and self.tool_history == "own")
                calls = tuple(call for call in message.tool_calls if sees and call.name not in self.hidden_tools)
                shown = {(message.name, call.id) for call in calls}
                if own and calls == message.tool_calls:
                    visible.append(line)
                elif calls or message.content or message.files:
                    visible.append(Line(message.model_copy(update={"tool_calls": calls, "provider_data": {}})))
        return visible
