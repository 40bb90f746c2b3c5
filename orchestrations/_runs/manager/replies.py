"""What a turn or a team has said, as the one message that a pattern is given."""

from collections.abc import Sequence
from typing import Any

from ..._files import described
from ..._messages import ChatMessage
from ..._patterns.typed import as_reply
from ..._requests import Answer
from ..stored.state import Assignment, Frame
from ..stored.transcript import Entry


def last_words(member: str, messages: Sequence[ChatMessage]) -> ChatMessage:
    for message in reversed(messages):
        if message.role == "assistant" and (message.content or message.files or message.error):
            plain = not (message.tool_calls or message.provider_data)
            return message if plain else message.model_copy(update={"tool_calls": (), "provider_data": {}})
    return ChatMessage(role="assistant", name=member)


def turn_reply(assignment: Assignment, messages: Sequence[ChatMessage]) -> ChatMessage:
    """A turn as one message: its last text, with the calls to the pattern's signals that ended it."""
    reply = last_words(assignment.member, messages)
    if not assignment.brief.signals:
        return reply
    signals = {signal.name for signal in assignment.brief.signals}
    last = next((message for message in reversed(messages) if message.role == "assistant"), reply)
    calls = tuple(call for call in last.tool_calls if call.name in signals)
    return reply.model_copy(update={"tool_calls": calls})


def team_reply(team: str, result: Any) -> ChatMessage:
    return as_reply(team, result)


def answer_to_caller(reply: ChatMessage) -> Answer:
    """What a member that was used as a tool gives back. See `Delegation`."""
    files: Any = {"files": [described(file) for file in reply.files]} if reply.files else None
    return Answer(approve=not reply.error, text=reply.error or reply.content, arguments=files)


def outputs(entries: Sequence[Entry], id: str, frame: Frame) -> list[ChatMessage]:
    said = (entry.message for entry in entries[frame.began :] if entry.frame == id)
    return [
        message.model_copy(update={"tool_calls": (), "provider_data": {}})
        for message in said
        if message.role == "assistant"
        and message.name in frame.output_from
        and (message.content.strip() or message.files)
    ]
