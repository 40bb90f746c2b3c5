"""The outgoing copy of a conversation, in the shape that the strictest chat templates take."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from .._files import File
from .._messages import ChatMessage, ToolCall

_PORTABLE_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(slots=True)
class Outgoing:
    """`kept` is what this model asked to have sent back with the message."""

    role: str
    texts: list[str]
    images: tuple[str, ...] = ()
    files: tuple[File, ...] = ()
    calls: Sequence[ToolCall] = ()
    call_id: str = ""
    kept: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, self.texts))


def normalised(messages: Sequence[ChatMessage], origin: str, *, system_role: bool = True) -> list[Outgoing]:
    """At most one system message, first; then user and assistant in turn, from a user to a user or a tool result."""
    out: list[Outgoing] = []
    ids: dict[str | None, str] = {}
    for message in messages:
        role, last = message.role, out[-1].role if out else "system"
        if role == "system" and not (system_role and last == "system"):
            role = "user"
        if role == "tool":
            out.append(
                Outgoing(role, [message.content], files=message.files, call_id=ids.get(message.tool_call_id, ""))
            )
            continue
        if role == "assistant" and last == "system":
            out.append(Outgoing("user", ["Begin."]))
        elif role == "user" and last == "tool":
            out.append(Outgoing("assistant", ["Noted."]))
        if not out or out[-1].role != role:
            out.append(Outgoing(role, []))
        merged = out[-1]
        merged.texts.append(message.content)
        if role == "user":
            merged.images += message.images
            merged.files += message.files
        elif role == "assistant":
            own = origin in message.provider_data
            merged.kept = message.provider_data.get(origin, {})
            ids = {call.id: call.id if own else _portable(call.id) for call in message.tool_calls}
            merged.calls = [_sendable(call, ids[call.id]) for call in message.tool_calls]
    if not out or out[-1].role in ("system", "assistant"):  # some servers would go on with the assistant's text
        out.append(Outgoing("user", ["Continue." if len(out) > 1 else "Begin."]))
    for each in out:
        if not (any(each.texts) or each.calls or each.images or each.files):
            each.texts = ["(empty)"]
    return out


def _portable(id: str) -> str:
    """Nine letters and digits, which every server takes."""
    return id if _PORTABLE_ID.fullmatch(id) else blake2b(id.encode(), digest_size=5).hexdigest()[:9]


def _sendable(call: ToolCall, id: str) -> ToolCall:
    """Servers parse the arguments of earlier calls, and would refuse every request after a broken one."""
    try:
        whole = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        whole = False
    if whole and id == call.id:
        return call
    return ToolCall(id=id, name=call.name or "unnamed", arguments=call.arguments if whole else "{}")
