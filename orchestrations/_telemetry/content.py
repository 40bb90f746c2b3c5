"""Messages in the form that the GenAI conventions give them."""

import json
from collections.abc import Iterable
from typing import Any

from .._messages import ChatMessage


def messages_json(messages: Iterable[ChatMessage], **more: str) -> str:
    """Without images and reasoning."""
    return json.dumps([{"role": each.role, "parts": _parts(each), **more} for each in messages], ensure_ascii=False)


def _parts(message: ChatMessage) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "tool_call_response", "id": message.tool_call_id, "response": message.content}]
    text = [{"type": "text", "content": message.content}] if message.content else []
    return text + [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
