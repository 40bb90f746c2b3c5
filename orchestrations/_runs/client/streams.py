"""From a run's events to the messages and chunks that its callbacks get."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..._files import files_in
from ..._messages import ChatMessage, ToolCall
from ..stored.events import Event

Chunk: TypeAlias = tuple[ChatMessage, bool]
"""A piece of text, and whether it is the last of its message."""


def message_of(event: Event) -> ChatMessage | None:
    """What an agent said or did, if the event is about that."""
    data, metadata = event.data, _place(event)
    if event.message:
        return event.message if event.message.role == "assistant" else None
    if event.turn is None:  # a pattern's own event, whatever its type
        return None
    if event.type == "remark":
        return ChatMessage(role="assistant", name=event.agent, content=event.text, metadata=metadata)
    id = str(data.get("id") or data.get("step"))
    if event.type == "tool_call":
        call = ToolCall(id=id, name=str(data["tool"]), arguments=json.dumps(data["arguments"], ensure_ascii=False))
        return ChatMessage(role="assistant", name=event.agent, tool_calls=(call,), metadata=metadata)
    if event.type == "tool_result":
        metadata["tool"] = data["tool"]
        return ChatMessage(
            role="tool", name=event.agent, tool_call_id=id, content=event.text, files=files_in(data), metadata=metadata
        )
    return None


@dataclass
class _Open:
    first: Event
    text: str


class Streams:
    """Each message's chunks add up to its text, and the last one is final.

    Text that was streamed and does not stand, as when a model call is made again, ends with a final chunk whose
    metadata has `discarded`.
    """

    def __init__(self) -> None:
        self._open: dict[tuple[Any, Any], _Open] = {}
        self._remarks: dict[tuple[Any, Any], str] = {}

    def chunks(self, event: Event) -> Iterator[Chunk]:
        speaker = event.turn, event.agent
        if event.type == "delta":
            stream = self._open.get(speaker)
            if stream and stream.first.attempt != event.attempt:
                yield from self._discard(speaker)
            self._open.setdefault(speaker, _Open(event, "")).text += event.text
            yield _chunk(event, event.text), False
        elif event.type == "run_ended":
            for speaker in list(self._open):
                yield from self._discard(speaker)
        elif (message := message_of(event)) and event.type in ("message", "remark"):
            remark = self._remarks.pop(speaker, None)
            if event.type == "remark":
                self._remarks[speaker] = message.content
            elif message.content == remark and speaker not in self._open:
                return  # the turn ended without further text, so its last remark stands as its message
            if speaker in self._open and not message.content.startswith(self._open[speaker].text):
                yield from self._discard(speaker)
            streamed = self._open.pop(speaker).text if speaker in self._open else ""
            yield _chunk(event, message.content[len(streamed) :]), True

    def _discard(self, speaker: tuple[Any, Any]) -> Iterator[Chunk]:
        yield _chunk(self._open.pop(speaker).first, "", discarded=True), True


def _place(event: Event) -> dict[str, Any]:
    place = {"team": event.team, "turn": event.turn, "step": event.data.get("step")}
    return {name: value for name, value in place.items() if value is not None}


def _chunk(event: Event, text: str, **more: bool) -> ChatMessage:
    return ChatMessage(role="assistant", name=event.agent, content=text, metadata=_place(event) | more)
